"""One term of a `Design`: its columns, their names and their penalties."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from multipen.arrays import Floats, Ints, RowIndexer, Variables
from multipen.design.columns import Columns, evaluate_columns
from multipen.design.linear import LinearColumns
from multipen.design.random_effects import RandomEffectColumns
from multipen.design.smooth_spec import SmoothSpec
from multipen.penalties import AnyPenalty, QuadraticPenalty

MIN_INDICATOR_COLUMNS = 10
"""A factor with fewer columns than this is kept dense."""


@dataclass(frozen=True)
class Group:
    """One group of a grouped term's columns. Without `groups=`, it has all of them."""

    label: str
    columns: Ints
    size: int
    """The p in the group lasso's weight √p. It exceeds `len(columns)` after column reduction."""


@dataclass(frozen=True)
class Term:
    """A labeled, contiguous range of the model matrix's columns."""

    label: str
    kind: Literal["parametric", "smooth", "ridge", "sparse"]
    names: tuple[str, ...]
    columns: Columns
    shift: Floats
    """The value that `columns` subtracts from each original column, for numerical accuracy."""
    penalties: tuple[AnyPenalty, ...] = ()
    standardized: bool = False
    """Whether the penalty is on the coefficients of columns scaled to unit variance."""
    groups: tuple[Group, ...] = ()
    standard_deviations: Floats | None = None
    """For a grouped term, each column's standard deviation."""
    scale: Floats | None = None
    """For a grouped term, the divisor of each column before it is penalized."""
    clip: float = np.inf
    """The fitted coefficients of the scaled columns are clipped to [-clip, clip]."""
    smooth_spec: SmoothSpec | None = None
    """The specification of the smooth; None for other terms."""

    @property
    def is_random(self) -> bool:
        """Whether it is a random effect, `s(..., bs="re")`."""
        return self.smooth_spec is not None and self.smooth_spec.is_random

    @property
    def has_indicators(self) -> bool:
        """Whether it is a factor or random effect with enough levels to store as indicators."""
        columns = self.columns
        is_factor = isinstance(columns, LinearColumns) and columns.is_factor
        return (is_factor or isinstance(columns, RandomEffectColumns)) and len(
            self.names
        ) >= MIN_INDICATOR_COLUMNS

    @property
    def is_categorical(self) -> bool:
        """Whether its columns depend on factors alone."""
        columns = self.columns
        return isinstance(columns, LinearColumns) and all(
            coded.contrast is not None for product in columns.products for coded in product
        )

    @property
    def has_overlapping_penalties(self) -> bool:
        """Whether it is a smooth with several penalties on one column, as a tensor product is."""
        if self.smooth_spec is None or len(self.penalties) < 2:
            return False
        penalty_counts = sum(
            p.diagonal > 0 for p in self.penalties if isinstance(p, QuadraticPenalty)
        )
        return bool(np.max(penalty_counts) > 1)

    def evaluate(self, variables: Variables, rows: RowIndexer) -> Floats:
        """Return its columns at `rows`."""
        return evaluate_columns(self.columns, variables, rows)

    def get_penalty_columns(self, penalty: AnyPenalty) -> Ints:
        """Return the indices, within the term, of the columns that `penalty` applies to."""
        if not penalty.groups:
            return np.arange(len(self.names))
        return np.concatenate([self.groups[index].columns for index in penalty.groups])
