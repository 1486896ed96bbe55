"""Per-row quantities of a GLM at one coefficient vector, in memory or by partition.

The solver and the criteria compute each statistic of a fit with `EvaluationPoint.map_reduce`, so
the same code runs on an in-memory dataset and on a Dask frame.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from multipen.arrays import Floats
from multipen.design.dataset import Dataset
from multipen.families import Family
from multipen.families.responses import DevianceDerivatives, Responses
from multipen.solvers.coordinates import Coordinates
from multipen.solvers.model_matrix import ModelMatrix
from multipen.solvers.solution import Solution
from multipen.solvers.splits import Splits


@dataclass(frozen=True)
class TrainingRows:
    """The training rows of `fold`, or all rows if `splits` is None."""

    model_matrix: ModelMatrix
    responses: Responses
    splits: Splits | None = None
    fold: int = 0

    @classmethod
    def from_partition(
        cls,
        coordinates: Coordinates,
        family: Family,
        splits: Splits | None,
        fold: int,
        partition: Dataset,
    ) -> Self:
        """Return the training rows of `fold` within one partition."""
        matrix = ModelMatrix.get_shared(partition, coordinates)
        return cls(
            matrix,
            partition.responses.with_family(family),
            splits and splits.select_partition(partition),
            fold,
        )

    @cached_property
    def multiplicities(self) -> Floats | float:
        """(n,): how many times each row occurs in the training set, or 1.0 without splits."""
        if self.splits is None:
            return 1.0
        row_count = self.responses.row_count
        indices = self.splits.get_training_indices(self.fold, row_count)
        return np.bincount(indices, minlength=row_count).astype(float)


@dataclass(frozen=True)
class EvaluationPoint:
    """Training rows with one coefficient vector. The per-row arrays require in-memory rows."""

    training_rows: TrainingRows
    theta: Floats
    _cache: dict[int, tuple[Any, Any]] = field(default_factory=dict, repr=False)

    def map_reduce[T](self, function: Callable[[EvaluationPoint], T]) -> T:
        """Apply `function` to this point on each partition, and sum the results."""
        return self.model_matrix.dataset.map_reduce(self._wrap_for_partitions(function))

    def map_partitions(self, transform: Callable[[EvaluationPoint], Dataset]) -> Dataset:
        """Return the dataset made by applying `transform` to this point on each partition."""
        return self.model_matrix.dataset.map_partitions(self._wrap_for_partitions(transform))

    @property
    def model_matrix(self) -> ModelMatrix:
        """The model matrix."""
        return self.training_rows.model_matrix

    @property
    def linear_predictor(self) -> Floats:
        """(n,): Xθ."""
        return self.get_or_compute(self.theta, lambda: self.model_matrix.matvec(self.theta))

    @property
    def row_terms(self) -> DevianceDerivatives:
        """Each row's deviance and its derivatives."""
        return self.get_or_compute(
            self.training_rows,
            lambda: self.training_rows.responses.differentiate_deviance(self.linear_predictor),
        )

    def get_leverages(self, solution: Solution) -> Floats:
        """Return x'H⁻¹x for each row x, cached by `solution`."""
        return self.get_or_compute(solution, lambda: self.model_matrix.compute_leverages(solution))

    def get_or_compute[T](self, key: Any, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached by the identity of `key`."""
        if id(key) not in self._cache:
            self._cache[id(key)] = key, compute()  # the reference prevents reuse of the id
        value: T = self._cache[id(key)][1]
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.training_rows, self.theta)

    def _wrap_for_partitions[T](
        self, function: Callable[[EvaluationPoint], T]
    ) -> Callable[[Dataset], T]:
        """Convert a function of an evaluation point to a function of a partition."""
        training, theta = self.training_rows, self.theta
        if training.model_matrix.dataset.is_in_memory:
            return lambda _: function(self)
        select_training_rows = partial(
            TrainingRows.from_partition,
            training.model_matrix.coordinates,
            training.responses.family,
            training.splits,
            training.fold,
        )
        return lambda partition: function(EvaluationPoint(select_training_rows(partition), theta))
