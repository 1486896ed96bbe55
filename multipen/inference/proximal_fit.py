"""The final fit of a model with sparse penalties, from the proximal solver."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.design.column_reduction import ColumnReduction
from multipen.inference.covariance import Covariance
from multipen.inference.final_fit import FinalFit, FinalMode
from multipen.solvers.proximal.problem import ProximalProblem
from multipen.solvers.proximal.solution import ProximalSolution


@dataclass(frozen=True)
class ProximalFit(FinalFit):
    """A final fit with variable selection, which invalidates every standard error."""

    proximal_problem: ProximalProblem
    fits: ProximalSolution
    """The fits whose mean is the model."""
    posterior: ProximalSolution
    """The single fit to all training rows."""

    @classmethod
    def from_fold_fits(
        cls,
        column_reduction: ColumnReduction,
        problem: ProximalProblem,
        fold_fits: ProximalSolution,
        final: FinalMode,
    ) -> Self:
        """Fit the final model, at the lambdas of the fold fits."""
        posterior = fold_fits if final == "train" else refit_all_rows(problem, fold_fits)
        fits = posterior if final == "refit" else fold_fits
        return cls(column_reduction, problem.base, final, problem, fits, posterior)

    @property
    @override
    def converged(self) -> bool:
        return self.fits.converged

    @cached_property
    @override
    def deviance(self) -> float:
        row_set, theta = (
            self.posterior.folds[0].rows,
            self.fits.clipped_theta.mean(axis=0, keepdims=True),
        )
        active = np.flatnonzero(theta)
        fitted = row_set.predict(
            self.fits.base.mean(axis=0, keepdims=True), active, theta[:, active]
        )[0]
        return float(((row_set.response[row_set.indices] - fitted) ** 2).sum())

    @cached_property
    @override
    def is_withheld(self) -> Bools:
        return np.ones(self.column_reduction.full_dataset.design.width, bool)

    @cached_property
    @override
    def inverse_hessian(self) -> Covariance:
        """Zero, since no standard errors are reported."""
        return Covariance((np.zeros((len(self.is_withheld), 1)),))

    @property
    @override
    def _coefficients(self) -> Floats:
        return self.proximal_problem.to_design(
            self.fits.base.mean(axis=0), self.fits.clipped_theta.mean(axis=0)
        )

    @property
    @override
    def _mode(self) -> Floats:
        return self.proximal_problem.to_design(
            self.posterior.base[0], self.posterior.clipped_theta[0]
        )

    @property
    @override
    def _edf(self) -> Floats:
        fits, layout, base_width = self.fits, self.proximal_problem.layout, self.fits.base.shape[1]
        base_edf, sparse_edf = np.zeros(fits.base.shape), np.zeros(fits.theta.shape)
        for k, (fold, theta) in enumerate(zip(fits.folds, fits.theta, strict=True)):
            hessian, diagonalized = fold.factorize_hessian(theta)[0], fold.diagonalized_base
            sparse_edf[k, np.flatnonzero(theta)] = hessian.edf[base_width:]
            sparse_edf[k] *= np.abs(theta) < layout.clip
            rows = np.pad(diagonalized.vectors, [(0, 0), (0, int(np.count_nonzero(theta)))])
            penalty = fits.row_counts[k] * fits.base_penalties.sum(axis=0)
            base_edf[k] = 1 - penalty * (hessian.solve(rows) * rows).sum(axis=1)
        design = self.proximal_problem.dataset.design
        edf = np.zeros(design.width)
        edf[~design.is_sparse] = self._map_edf_to_columns(base_edf.mean(axis=0))
        edf[layout.columns] = sparse_edf.mean(axis=0)
        return edf


def refit_all_rows(problem: ProximalProblem, fold_fits: ProximalSolution) -> ProximalSolution:
    """Fit all the rows at the fold fits' lambdas, starting from the median of those fits."""
    equations, median_index = problem.full_equations, len(fold_fits.theta) // 2
    start = replace(
        fold_fits,
        row_counts=equations.row_counts,
        strengths=2 * fold_fits.strengths,
        base=fold_fits.base[:1],
        theta=np.sort(fold_fits.theta, axis=0)[median_index, None],
        correlations=equations.row_counts
        * (fold_fits.correlations / fold_fits.row_counts[:, None]).mean(axis=0, keepdims=True),
    )
    with np.errstate(divide="ignore"):
        return equations.with_start(start).solve(np.log(fold_fits.lambdas))
