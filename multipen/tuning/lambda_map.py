"""The map log λ = L ρ + c, which ties and fixes lambdas. The searches vary only the free ρ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from multipen.arrays import Floats
from multipen.errors import ArgumentError, format_names
from multipen.tuning.search_bounds import EDF_MARGIN, SearchBounds


@dataclass(frozen=True)
class LambdaMap:
    """Maps F free log lambdas to the J lambdas of the penalties."""

    matrix: Floats
    """(J, F): L. A row has a single one, or only zeros if its lambda is fixed."""
    fixed_values: Floats
    """(J,): exp(c), which is the value of each fixed lambda, and 1 for the others."""
    user_bounds: Floats
    """(J, 2): the user's bounds on each lambda. Where one is NaN, the data determine it."""

    @property
    def tied_groups(self) -> list[list[int]]:
        """For each free log lambda, the indices of the lambdas that it sets."""
        return [np.flatnonzero(column).tolist() for column in self.matrix.T]

    @property
    def shared_bounds(self) -> Floats:
        """(J, 2): the user's bounds, intersected over tied lambdas; 0 or infinite if absent."""
        shared = np.where(np.isnan(self.user_bounds), [0, np.inf], self.user_bounds)
        for group in self.tied_groups:
            shared[group] = shared[group, 0].max(), shared[group, 1].min()
        return shared

    @property
    def log_bounds(self) -> Floats:
        """(F, 2): the same bounds on the free log lambdas, infinite if absent."""
        with np.errstate(divide="ignore"):
            return np.log(self.shared_bounds[[group[0] for group in self.tied_groups]])

    @property
    def has_disjoint_bounds(self) -> bool:
        """Whether some tied lambdas have no value that is within all of their bounds."""
        return bool((np.diff(self.log_bounds) < 0).any())

    def to_lambdas(self, free: Floats) -> Floats:
        """Return the J lambdas for the `free` log lambdas (F,)."""
        lambdas: Floats = np.exp(self.matrix @ free) * self.fixed_values
        for bound in self.user_bounds.T:  # exp(log(bound)) differs from bound by rounding error
            np.copyto(lambdas, bound, where=np.abs(lambdas - bound) < 1e-13 * bound)
        return lambdas

    def to_log_lambdas(self, free: Floats) -> Floats:
        """Return the J log lambdas for the `free` log lambdas (F,)."""
        return self.matrix @ free + self._offset

    @cached_property
    def _offset(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.fixed_values)

    def to_free(self, log_lambdas: Floats) -> Floats:
        """Return the free log lambdas nearest to `log_lambdas` (J,): each tied group's mean."""
        sums: Floats = np.where(self.fixed_values > 0, log_lambdas, 0) @ self.matrix
        return np.asarray(sums / self.matrix.sum(axis=0))

    def build_search_bounds(self, data_bounds: SearchBounds) -> SearchBounds:
        """Return the bounds of the free log lambdas, given the `data_bounds` of all J.

        Tied lambdas get a range wide enough for each of them, within all the user's bounds.
        """
        groups = self.tied_groups

        def reduce_min(values: Floats) -> Floats:
            return np.array([values[group].min() for group in groups])

        def reduce_max(values: Floats) -> Floats:
            return -reduce_min(-values)

        low, high = self.log_bounds.T
        low = np.where(np.isinf(low), np.minimum(reduce_min(data_bounds.lower), high), low)
        high = np.where(np.isinf(high), np.maximum(reduce_max(data_bounds.upper), low), high)
        # Positions lose precision far outside the knees, so wide bounds move the knees outwards.
        low_knee = np.minimum(reduce_min(data_bounds.low_knee), low - np.log(EDF_MARGIN))
        high_knee = np.maximum(reduce_max(data_bounds.high_knee), high + np.log(EDF_MARGIN))
        return SearchBounds(
            low, high, self.to_free(data_bounds.middle).clip(low, high), low_knee, high_knee
        )


def build_lambda_map(
    labels: Sequence[str], ties: Sequence[Sequence[int]], fixed: Mapping[int, float]
) -> LambdaMap:
    """Build the map from sets of tied indices, and from fixed values by index.

    Ties that overlap are merged, and a lambda that is tied to a fixed one is fixed too.
    """
    group = np.arange(len(labels))
    for tie in ties:
        group[np.isin(group, group[list(tie)])] = group[list(tie)].min()
    values, is_free = np.ones(len(labels)), np.ones(len(labels), dtype=bool)
    for index, value in fixed.items():
        is_tied = group == group[index]
        if not is_free[index] and values[index] != value:
            tied = format_names(labels[j] for j in np.flatnonzero(is_tied).tolist())
            raise ArgumentError(
                f"The lambdas {tied} are tied, but fixed at different values: "
                f"{values[index]} and {value}. Fix them at one value, or remove the tie."
            )
        values[is_tied], is_free[is_tied] = value, False
    matrix = (group[:, None] == np.unique(group[is_free])).astype(float)
    return LambdaMap(matrix, values, np.full((len(labels), 2), np.nan))
