"""The final fit of a least-squares model whose penalties are all differentiable."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, override

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.design.column_reduction import ColumnReduction
from multipen.inference.covariance import Covariance, compute_woodbury_inverse
from multipen.inference.final_fit import FinalFit, FinalMode
from multipen.solvers.problem import LeastSquaresProblem
from multipen.solvers.solution import Solution

MAX_DENSE_COLUMNS = 3000
"""Above this column count, a model in kernel form stores no p x p root."""
MAX_WIDE_CELLS = 200_000_000
"""Above this many rows times columns, a column-reduced model has no standard errors."""


@dataclass(frozen=True)
class LeastSquaresFit(FinalFit):
    """A final least-squares fit, with quadratic or user-defined convex penalties."""

    lambdas: Floats
    fits: Solution
    """The fits whose mean is the model."""
    posterior: Solution
    """The single fit to all training rows."""

    @classmethod
    def from_log_lambdas(
        cls,
        column_reduction: ColumnReduction,
        problem: LeastSquaresProblem,
        log_lambdas: Floats,
        final: FinalMode,
    ) -> Self:
        """Fit the final model."""
        training = problem.folds.training_equations if final != "refit" and problem.folds else None
        fits = (training or problem.equations).solve(log_lambdas)
        posterior = problem.equations.solve(log_lambdas) if final == "average" else fits
        return cls(column_reduction, problem, final, np.exp(log_lambdas), fits, posterior)

    @cached_property
    @override
    def deviance(self) -> float:
        residuals = self.training_root[:, -1] - self.training_root[:, :-1] @ self._mean_coefficients
        return float(residuals @ residuals)

    @cached_property
    @override
    def interpolates(self) -> bool:
        problem = self.problem
        if (
            problem.can_interpolate
            and self.deviance < 1e-6 * problem.null_deviance
            and not problem.is_exact_fit
        ):
            # Duplicate rows raise the row count but carry no information about the scale.
            if super().interpolates:
                return True
            x = self.training_root[:, :-1]
            rank = np.linalg.matrix_rank(x / np.linalg.norm(x, axis=0).clip(1e-300))
            return bool(rank - self.edf.sum() < 0.5)
        return super().interpolates

    @property
    @override
    def is_withheld(self) -> Bools:
        full_dataset = self.column_reduction.full_dataset
        exceeds_limit = (
            self._is_wide and full_dataset.row_count * full_dataset.design.width > MAX_WIDE_CELLS
        )
        return np.full(full_dataset.design.width, exceeds_limit)

    @cached_property
    @override
    def inverse_hessian(self) -> Covariance:
        coordinates, full_dataset = self.problem.coordinates, self.column_reduction.full_dataset
        if self.is_withheld.all():
            return Covariance((np.zeros((full_dataset.design.width, 1)),))
        if not self._is_wide:
            return Covariance((coordinates.to_design(self.posterior.inverse_root[0]),))
        penalty = self.row_count * self.lambdas @ full_dataset.design.penalty_diagonals
        return compute_woodbury_inverse(
            full_dataset,
            self.training_indices,
            penalty,
            self._problem_columns[coordinates.unpenalized],
        )

    @property
    @override
    def _mode(self) -> Floats:
        return self.problem.coordinates.to_design(self.posterior.coefficients[0])

    @property
    def _is_wide(self) -> bool:
        problem = self.problem
        is_large = problem.uses_kernels and problem.dataset.design.width > MAX_DENSE_COLUMNS
        return is_large or bool(self.column_reduction.group_reductions)

    @property
    @override
    def _coefficients(self) -> Floats:
        return self.problem.coordinates.to_design(self._mean_coefficients)

    @property
    @override
    def _edf(self) -> Floats:
        return self._map_edf_to_columns(self.fits.edf.mean(axis=0))

    @cached_property
    def _mean_coefficients(self) -> Floats:
        mean: Floats = self.fits.coefficients.mean(axis=0)
        return mean
