"""Penalized least squares by Cholesky factorization of the q x q normal equations.

    (G + n Σ_j λ_j S_j) θ = X'Wy,    with every S_j diagonal.

This is the default solver. `LeastSquaresProblem.choose_equations` decides when to wrap it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from scipy.linalg import lapack

from multipen.arrays import Floats, Ints
from multipen.linalg import extract_upper_triangle, solve_cholesky_batch
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.solution import Solution


@dataclass(frozen=True)
class NormalEquations:
    """The normal equations of K training sets. Implements `Equations`."""

    gram: Floats
    """(K, q, q): G."""
    rhs: Floats
    """(K, q): the right-hand sides X'Wy."""
    row_counts: Floats
    """(K,): the row count n that multiplies each set's penalty."""
    penalties: Floats
    """(J, q): the diagonals of the S_j."""

    @property
    def operation_count(self) -> float:
        """The approximate number of floating-point operations in one `solve`."""
        return float(self.gram.size * (self.gram.shape[1] / 3 + 200))

    def scale_penalties(self, log_lambdas: Floats) -> Floats:
        """Return the diagonals of n λ_j S_j, (K, J, q)."""
        return np.exp(log_lambdas)[:, None] * self.penalties * self.row_counts[:, None, None]

    def solve(self, log_lambdas: Floats) -> CholeskySolution:
        """Fit at `log_lambdas`. Raises `LinAlgError` if a system is numerically singular."""
        penalties = self.scale_penalties(log_lambdas)
        fold_count, width = self.rhs.shape
        factors = self.gram.copy()  # `solve_cholesky_batch` factorizes in place
        factors.reshape(fold_count, -1)[:, :: width + 1] += penalties.sum(axis=1)
        return CholeskySolution(penalties, solve_cholesky_batch(factors, self.rhs), factors)


@dataclass(frozen=True)
class NormalEquationsWrapper:
    """Base class for `Equations` that solve `NormalEquations` by another algorithm."""

    normal: NormalEquations

    @property
    def row_counts(self) -> Floats:
        """(K,): the row count n that multiplies each set's penalty."""
        return self.normal.row_counts

    @property
    def gram(self) -> Floats:
        """(K, q, q): G."""
        return self.normal.gram


@dataclass(frozen=True)
class CholeskySolution(Solution):
    """K fits with dense Cholesky factorizations of their Hessians."""

    factors: Floats
    """(K, q, q): the upper triangles are Cholesky factors of H."""

    @override
    def solve(self, vectors: Floats) -> Floats:
        if vectors.shape[1] > vectors.shape[2] / 2:  # a product is much faster than many solves
            return vectors @ self.inverse
        out = vectors.copy()
        for k in range(len(out)):
            lapack.dpotrs(self.factors[k].T, out[k].T, 1, 1)
        return out

    @override
    def decompose_inverse(self, columns: Ints, penalty_root: Floats) -> tuple[Floats, Floats]:
        blocks = self.inverse[:, columns[:, :, None], columns[:, None]]
        return np.linalg.eigh(blocks * penalty_root[..., None] * penalty_root[..., None, :])

    @cached_property
    @override
    def inverse_root(self) -> Floats:
        roots = extract_upper_triangle(self.factors)
        for k in range(len(roots)):
            lapack.dtrtri(roots[k].T, 1, 0, 1)
        return roots

    @property
    @override
    def edf(self) -> Floats:
        edf: Floats = 1 - self.penalties.sum(axis=1) * self.inverse.diagonal(axis1=1, axis2=2)
        return edf

    @override
    def differentiate_total_edf(self) -> Derivatives:
        penalties, inverse = self.penalties[0], self.inverse[0]
        sandwich = inverse - (inverse * penalties.sum(axis=0)) @ inverse  # H⁻¹ G H⁻¹
        gradient = -penalties @ sandwich.diagonal()
        hessian = np.diag(gradient) + 2 * penalties @ (inverse * sandwich) @ penalties.T
        return Derivatives(float(self.edf.sum()), gradient, hessian)

    @cached_property
    @override
    def log_determinant_ratio(self) -> Derivatives:
        penalties, inverse = self.penalties[0], self.inverse[0]
        pivots, traces = self.factors[0].diagonal() ** 2, penalties @ inverse**2 @ penalties.T
        return compute_log_determinant_ratio(penalties, pivots, inverse.diagonal(), traces)


def compute_log_determinant_ratio(
    penalties: Floats, pivots: Floats, variances: Floats, traces: Floats
) -> Derivatives:
    """Return log |H| - log |Σ S_j|₊ with its derivatives, where S_j = diag(`penalties[j]`).

    The product of `pivots` (q,) is |H|, `variances` (q,) is the diagonal of H⁻¹, and `traces`
    (J, J) holds tr(S_i H⁻¹ S_j H⁻¹).
    """
    total_penalty = penalties.sum(axis=0)
    total_penalty[total_penalty == 0] = 1
    fractions = penalties / total_penalty
    gradient = penalties @ variances - fractions.sum(axis=1)
    hessian = np.diag(gradient) - traces + fractions @ fractions.T
    return Derivatives(np.log(pivots / total_penalty).sum(), gradient, hessian)
