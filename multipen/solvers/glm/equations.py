"""Fit K training sets of a GLM at successive lambdas, with warm starts. The criteria call this."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from multipen.arrays import Floats
from multipen.families import Family
from multipen.families.responses import Responses
from multipen.solvers.glm.evaluation_point import TrainingRows
from multipen.solvers.glm.newton import (
    EXACT_TOLERANCE,
    SEARCH_TOLERANCE,
    GLMFit,
    minimize_deviance,
    run_quasi_newton,
    should_use_quasi_newton,
)
from multipen.solvers.glm.training_set import QuadraticExpansion, TrainingSet
from multipen.solvers.glm.working_model import build_constraint_rows, compute_null_coefficients
from multipen.solvers.model_matrix import ModelMatrix
from multipen.solvers.problem import LeastSquaresProblem


@dataclass
class GLMEquations:
    """K training sets, with the starting point of each one's next fit."""

    training_sets: list[TrainingSet]
    starts: list[Floats | QuadraticExpansion]
    is_searching: bool = False
    """Whether fits use `SEARCH_TOLERANCE` and each one starts from the previous fit."""

    @classmethod
    def from_problem(
        cls,
        problem: LeastSquaresProblem,
        matrix: ModelMatrix,
        responses: Responses,
        row_count: int | None,
    ) -> Self:
        """Build one set per fold if `row_count` is None.

        Otherwise build a single set of all rows, whose penalty is multiplied by `row_count`.
        """
        n, splits = problem.row_count, None if row_count else problem.splits
        row_counts = splits.get_training_sizes(n) if splits else [row_count or n]

        def build_training_set(fold: int) -> TrainingSet:
            constraint_rows = build_constraint_rows(
                problem, matrix.dataset, fold if splits else None
            )
            return TrainingSet(
                problem,
                TrainingRows(matrix, responses, splits, fold),
                row_counts[fold],
                constraint_rows,
            )

        training_sets = matrix.dataset.run_jobs(build_training_set, range(len(row_counts)))
        return cls(
            training_sets, [compute_null_coefficients(problem, responses)] * len(training_sets)
        )

    @property
    def problem(self) -> LeastSquaresProblem:
        """The working least-squares problem that supplies the coordinates and penalties."""
        return self.training_sets[0].problem

    @property
    def model_matrix(self) -> ModelMatrix:
        """The model matrix of all rows."""
        return self.training_sets[0].training_rows.model_matrix

    @property
    def responses(self) -> Responses:
        """The responses of all rows."""
        return self.training_sets[0].training_rows.responses

    def with_starts(self, starts: list[GLMFit] | Floats) -> Self:
        """Return equations with the exact tolerance that start from one fit per set, or one θ."""
        points = (
            [fit.expansion for fit in starts]
            if isinstance(starts, list)
            else [starts] * len(self.training_sets)
        )
        return type(self)(self.training_sets, [*points])

    def with_family(self, family: Family, fits: list[GLMFit]) -> Self:
        """Return the equations for another value of the family's parameter, starting at `fits`."""
        responses = self.responses.with_family(family)
        training_sets = [
            replace(training, training_rows=replace(training.training_rows, responses=responses))
            for training in self.training_sets
        ]
        return type(self)(training_sets, [fit.theta for fit in fits])

    def solve(self, log_lambdas: Floats) -> list[GLMFit]:
        """Fit at `log_lambdas`. Raises `LinAlgError` if no valid fit is found."""
        fits = self._map_training_sets(
            minimize_deviance,
            log_lambdas,
            SEARCH_TOLERANCE if self.is_searching else EXACT_TOLERANCE,
        )
        if self.is_searching and all(fit.converged for fit in fits):
            self.starts = [fit.expansion for fit in fits]
        return fits

    def refine_starts(self, log_lambdas: Floats) -> list[QuadraticExpansion]:
        """Return an expansion near each set's optimum at `log_lambdas`.

        A large model takes quasi-Newton steps, which also update `starts`. A small one is solved.
        """
        if not should_use_quasi_newton(self.training_sets[0]):
            return [fit.expansion for fit in self.solve(log_lambdas)]
        expansions = self._map_training_sets(run_quasi_newton, log_lambdas)
        self.starts = [*expansions]
        return expansions

    def _map_training_sets[T](self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """Return `function(training_set, start, *arguments)` for each training set."""
        pairs = list(zip(self.training_sets, self.starts, strict=True))
        return self.model_matrix.dataset.run_jobs(lambda pair: function(*pair, *arguments), pairs)
