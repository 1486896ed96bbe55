"""The rows that a model is fitted to, as arrays. `formula/` builds them for the solvers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from multipen import reducers
from multipen.arrays import Floats, RowIndexer, Variables
from multipen.design.design import Design
from multipen.families import Family, Gaussian
from multipen.families.responses import Responses
from multipen.threads import map_threads


@dataclass(frozen=True)
class Dataset:
    """A design, with the variables, response, weights and offset of n complete rows.

    Code that must also accept a `PartitionedDataset` reads the rows only through `map_reduce`,
    `compute_mean`, `compute_moments` and `map_partitions`. These pass one partition at a time to a
    function. An in-memory dataset is a single partition.
    """

    design: Design
    variables: Variables
    response: Floats
    weights: Floats | None
    """Positive. None means unit weights."""
    offset: Floats | None
    fixed_center: float | None = None
    """An override for `response_center`, so that several datasets can share one value."""
    family: Family = field(default_factory=Gaussian)
    trials: Floats | None = None
    """For a `cbind` response, the numbers of trials. `weights` already includes them."""

    is_in_memory: ClassVar[bool] = True

    def map_reduce[T](
        self, function: Callable[[Dataset], T], merge: reducers.Reducer = reducers.add_values
    ) -> T:
        """Apply `function` to each partition, and reduce the results pairwise with `merge`."""
        return function(self)

    def compute_mean[T](self, function: Callable[[Dataset], T]) -> T:
        """Return an unweighted mean over all rows, given a `function` for a partition's mean."""
        return function(self)

    def compute_moments(self, function: Callable[[Dataset], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Return a weighted (mean,) or (mean, variance), given a `function` for a partition's."""
        return self.map_reduce(
            lambda partition: (partition.total_weight, *function(partition)), reducers.merge_moments
        )[1:]

    def map_partitions(
        self, transform: Callable[[Dataset], Dataset], row_count: int | None = None
    ) -> Dataset:
        """Apply `transform` to each partition. Pass the new total `row_count` if it changes."""
        return transform(self)

    def run_jobs[T, R](
        self, function: Callable[[T], R], items: Sequence[T], workers: int = 1
    ) -> list[R]:
        """Apply `function` to each of `items`, as independent jobs that may read the rows."""
        return list(map_threads(function, items, workers))

    def with_design(self, design: Design) -> Dataset:
        """Return the same rows with another `design`."""
        return self.map_partitions(lambda partition: replace(partition, design=design))

    def require_rows(self, feature: str) -> None:
        """Raise `NoRowsError`, naming `feature`, unless the rows are in memory."""

    @property
    def example(self) -> Dataset:
        """An in-memory dataset with the same variables and factor levels."""
        return self

    @property
    def is_weighted(self) -> bool:
        """Whether the rows have weights."""
        return self.weights is not None

    @cached_property
    def total_weight(self) -> float:
        """The sum of the weights."""
        if not self.is_weighted:
            return float(self.row_count)
        return self.map_reduce(lambda partition: float(partition.row_weights.sum()))

    @cached_property
    def total_log_weight(self) -> float:
        """The sum of the logarithms of the weights."""
        if not self.is_weighted:
            return 0.0
        return self.map_reduce(lambda partition: float(np.log(partition.row_weights).sum()))

    @cached_property
    def responses(self) -> Responses:
        """The responses with their family, for evaluating the likelihood."""
        return Responses(self.family, self.response, self.row_weights, self.offset, self.trials)

    @property
    def row_count(self) -> int:
        """The number of rows, n."""
        return len(self.response)

    @property
    def matrix_order(self) -> int:
        """The approximate order of the matrices that a fit factorizes, for allocating threads."""
        return min(self.row_count, self.design.width - int(self.design.is_sparse.sum()))

    @property
    def all_rows(self) -> slice:
        """The slice that selects every row."""
        return slice(0, self.row_count)

    @property
    def row_weights(self) -> Floats:
        """The weights, or ones if the dataset is unweighted."""
        return np.broadcast_to(1.0, self.row_count) if self.weights is None else self.weights

    @cached_property
    def response_center(self) -> float:
        """The value subtracted from y - offset for accuracy. The intercept compensates for it."""
        if self.fixed_center is not None:
            return self.fixed_center
        if not self.design.constant_coefficients.any():
            return 0.0
        target = self.response if self.offset is None else self.response - self.offset
        return float(target[0] + np.average(target - target[0], weights=self.weights))

    def select_rows(self, rows: RowIndexer) -> Dataset:
        """Return the dataset of `rows`, with the same design."""
        weights, offset, trials = (
            None if array is None else array[rows]
            for array in (self.weights, self.offset, self.trials)
        )
        variables = {key: values[rows] for key, values in self.variables.items()}
        return Dataset(
            self.design, variables, self.response[rows], weights, offset, None, self.family, trials
        )

    def compute_target(self, rows: RowIndexer) -> Floats:
        """Return the least squares target, y - offset - `response_center`, at `rows`."""
        y = self.response[rows] if self.offset is None else self.response[rows] - self.offset[rows]
        return y - self.response_center

    def build_weighted_block(self, rows: RowIndexer) -> Floats:
        """Return √w [X, target] at `rows`, column-major."""
        block = self.design.build_block(self.variables, rows, extra_columns=1)
        block[:, -1] = self.compute_target(rows)
        if self.weights is not None:
            block *= np.sqrt(self.weights[rows])[:, None]
        return block
