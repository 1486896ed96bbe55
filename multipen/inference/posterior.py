"""The frequentist and corrected covariances and degrees of freedom of a penalized fit.

Everything is at unit scale, over the columns of the problem that was solved, with G = X'WX,
the summed penalty S, and V = (G + S)⁻¹.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from multipen.arrays import Floats
from multipen.inference.least_squares_fit import LeastSquaresFit

PRIOR_PRECISION = 0.1
"""Added to the curvature in log lambda for the second-order term, which a flat direction would
otherwise dominate."""


@dataclass(frozen=True)
class SmoothingPosterior:
    """The posterior of the single fit to all training rows. Aliased columns are zero throughout."""

    root: Floats
    """(r, p): R, with R'R = G."""
    inverse_hessian: Floats
    """(p, p): V."""
    penalties: Floats
    """(J, p): the diagonals of n λ_j S_j."""
    coefficients: Floats
    is_kept: Floats
    """(p,): zero for an aliased column, and otherwise one."""

    @classmethod
    def from_fit(cls, fit: LeastSquaresFit) -> Self:
        """Convert `fit` from solver coordinates, which mix the terms' unpenalized columns."""
        coordinates, null_dimension = fit.problem.coordinates, fit.problem.null_dimension
        inverse_root = coordinates.to_design(fit.posterior.inverse_root[0])
        root, is_kept = (
            np.zeros((len(fit.training_root), len(inverse_root))),
            np.ones(len(inverse_root)),
        )
        root[:, coordinates.unpenalized] = (
            fit.training_root[:, :null_dimension] @ coordinates.unwhitening
        )
        root[:, coordinates.penalized], is_kept[coordinates.aliased] = (
            fit.training_root[:, null_dimension:-1],
            0,
        )
        penalties = (
            fit.row_count * fit.lambdas[:, None] * fit.problem.dataset.design.penalty_diagonals
        )
        coefficients = coordinates.to_design(fit.posterior.coefficients[0])
        return cls(root, inverse_root @ inverse_root.T, penalties, coefficients, is_kept)

    @cached_property
    def frequentist_root(self) -> Floats:
        """(p, r): a root of V G V, the covariance of the estimate at fixed lambdas."""
        return self.inverse_hessian @ self.root.T

    @cached_property
    def reference_df(self) -> Floats:
        """(p,): the diagonal of 2F - FF for F = V G, which allows for smoothing bias."""
        penalty = self.penalties.sum(axis=0)
        return np.asarray(self.is_kept - penalty * (self.inverse_hessian**2 @ penalty))

    def compute_correction(
        self, hessian: Floats, directions: Floats, scale: float
    ) -> tuple[Floats, Floats]:
        """Return the correction to V for uncertainty in the lambdas (Wood, Pya and Säfken 2016).

        `hessian` (F, F) is that of the REML score, along `directions` (J, F) in log lambda. The
        variation of the posterior mean adds L L', and that of the posterior's symmetric root adds V
        M V. Returns L and M.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(hessian)
        penalty_derivatives = eigenvectors.T @ directions.T @ self.penalties
        log_lambda_sd = np.where(eigenvalues > 1e-12, eigenvalues, np.inf) ** -0.5
        first_order_root = (
            self.inverse_hessian
            @ (penalty_derivatives * self.coefficients).T
            * log_lambda_sd
            / scale**0.5
        )
        penalty_covariance = (
            penalty_derivatives.T / (eigenvalues.clip(0) + PRIOR_PRECISION) @ penalty_derivatives
        )
        return first_order_root, self.inverse_hessian * penalty_covariance / 4

    def compute_corrected_edf(self, first_order_root: Floats, second_order: Floats) -> float:
        """Return tr((V + the correction) G), or the total reference df if that is less."""
        root = self.frequentist_root
        total = np.vdot(self.root.T, root) + ((self.root @ first_order_root) ** 2).sum()
        return float(min(total + np.vdot(second_order @ root, root), self.reference_df.sum()))
