"""Penalized least squares in kernel form, for models with more coefficients than rows.

Projecting out the unpenalized columns leaves d contrasts: W of the penalized columns and b of the
response. With the kernels K_j = W S_j⁻¹ W' / n λ_j, the single d x d system

    V α = b,    V = I + Σ_j K_j

gives the residuals α, and from them the coefficients. No two penalties may share a column.
`LeastSquaresProblem.uses_kernels` selects this solver.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, override

import numpy as np
from scipy.linalg import lapack

from multipen.arrays import Floats, Ints
from multipen.linalg import (
    extract_upper_triangle,
    invert_upper_triangular,
    solve_cholesky_batch,
    stack_padded,
)
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.solution import Solution


def should_use_kernels(row_count: int, width: int, lambda_count: int, null_dimension: int) -> bool:
    """Return whether n x n kernels are clearly faster than the q x q normal equations.

    Near a tie the normal equations are preferred, because they are more accurate when a penalty
    spans many orders of magnitude.
    """
    return (
        width >= 1.5 * row_count
        and null_dimension < row_count // 2
        and lambda_count * row_count**2 <= 2 * width**2
    )


@dataclass(frozen=True)
class KernelEquations:
    """`Equations` of K training sets in kernel form. Smaller sets are padded with zero rows."""

    contrasts: Floats
    """(K, d, q + 1): [0 W b]."""
    projected_rows: Floats
    """(K, u, q + 1): [X y] projected on the unpenalized columns. It starts with their R factor."""
    kernels: Floats
    """(K, J, d, d): W S_j⁻¹ W'."""
    row_counts: Floats
    """(K,): the row count n that multiplies each set's penalty."""
    penalties: Floats
    """(J, q): the diagonals of the S_j."""
    rotation: Floats
    """(n, d): Z, which maps the contrasts of the first set back to its rows."""

    @classmethod
    def from_roots(
        cls, roots: Sequence[Floats], u: int, row_counts: Floats, penalties: Floats
    ) -> Self:
        """Build from a root of [X y] for each set, whose first `u` columns are unpenalized."""
        rows = stack_padded([_apply_q_transpose(root[:, :u], root) for root in roots])
        rotation = _apply_q_transpose(roots[0][:, :u], np.eye(len(roots[0]))).T
        contrasts = rows[:, u:].copy()
        contrasts[..., :u] = 0
        kernels = compute_kernels(contrasts, penalties)
        return cls(contrasts, rows[:, :u].copy(), kernels, row_counts, penalties, rotation[:, u:])

    @property
    def gram(self) -> Floats:
        """(K, q, q): G, recomputed on each access."""
        rows = np.concatenate([self.projected_rows, self.contrasts], axis=1)[..., :-1]
        return rows.mT @ rows

    @property
    def operation_count(self) -> float:
        """The approximate number of floating-point operations in one `solve`."""
        fold_count, lambda_count, d, _ = self.kernels.shape
        return float(fold_count * d**3 * (lambda_count + 1) + 100 * self.contrasts.size)

    @cached_property
    def unpenalized_inverse_root(self) -> Floats:
        """(K, u, u): R⁻¹."""
        u = self.projected_rows.shape[1]
        return np.stack(
            [
                invert_upper_triangular(extract_upper_triangle(rows[:, :u]))
                for rows in self.projected_rows
            ]
        )

    def solve(self, log_lambdas: Floats) -> KernelSolution:
        """Fit at `log_lambdas`. Raises `LinAlgError` if a system is numerically singular."""
        strengths = np.exp(log_lambdas) * self.row_counts[:, None]
        weights = np.divide(1, strengths, out=np.zeros_like(strengths), where=strengths > 0)
        fold_count, lambda_count, d, _ = self.kernels.shape
        flat = (weights[:, None] @ self.kernels.reshape(fold_count, lambda_count, -1))[:, 0]
        flat[:, :: d + 1] += 1
        factors = flat.reshape(fold_count, d, d)
        residuals = solve_cholesky_batch(factors, self.contrasts[..., -1])

        penalties = strengths[..., None] * self.penalties
        penalty = penalties.sum(axis=1, keepdims=True)
        variances = np.divide(1, penalty, out=np.zeros_like(penalty), where=penalty > 0)
        penalized = (residuals[:, None] @ self.contrasts[..., :-1]) * variances
        coefficients = self.fill_unpenalized(penalized, self.projected_rows[:, None, :, -1])[:, 0]
        return KernelSolution(penalties, coefficients, self, weights, variances, factors, residuals)

    def fill_unpenalized(self, coefficients: Floats, targets: Floats | float) -> Floats:
        """Set the unpenalized entries of `coefficients` (K, r, q) in place, and return the array.

        They must be zero on entry. On return, `projected_rows` times each vector equals `targets`.
        """
        residuals = targets - coefficients @ self.projected_rows[..., :-1].mT
        coefficients[..., : residuals.shape[2]] = residuals @ self.unpenalized_inverse_root.mT
        return coefficients


@dataclass(frozen=True)
class KernelSolution(Solution):
    """K fits with Cholesky factorizations of V."""

    equations: KernelEquations
    inverse_strengths: Floats
    """(K, J): 1 / n λ_j."""
    prior_variances: Floats
    """(K, 1, q): the inverse of the total penalty, and zero on the unpenalized columns."""
    factors: Floats
    """(K, d, d): the upper triangles are Cholesky factors of V."""
    residuals: Floats
    """(K, d): V⁻¹b."""

    @override
    def solve(self, vectors: Floats) -> Floats:
        # This is the Woodbury identity, after the unpenalized columns are eliminated.
        equations, rows = self.equations, self.equations.contrasts[..., :-1]
        targets = (
            vectors[..., : equations.projected_rows.shape[1]] @ equations.unpenalized_inverse_root
        )
        scaled = (vectors - targets @ equations.projected_rows[..., :-1]) * self.prior_variances
        duals = scaled @ rows.mT
        for k in range(len(duals)):
            lapack.dpotrs(self.factors[k].T, duals[k].T, 1, 1)
        return equations.fill_unpenalized(scaled - (duals @ rows) * self.prior_variances, targets)

    @override
    def decompose_inverse(self, columns: Ints, penalty_root: Floats) -> tuple[Floats, Floats]:
        # On `columns`, D^½ H⁻¹ D^½ = I - A A', where A has only d columns.
        rows = self.equations.contrasts.mT[:, columns]
        a = rows @ self._inverse_factors[:, None] / penalty_root[..., None]
        if a.shape[2] <= a.shape[3]:
            values, vectors = np.linalg.eigh(a @ a.mT)
            return 1 - values, vectors
        values, vectors = np.linalg.eigh(a.mT @ a)
        singular_values = np.sqrt(np.where(values > 1e-14 * values[..., -1:], values, np.inf))
        return 1 - values, a @ (vectors / singular_values[..., None, :])

    @cached_property
    @override
    def inverse_root(self) -> Floats:
        # Matheron's rule: a posterior draw is a prior draw, corrected by a fit to noisy rows.
        equations, rows = self.equations, self.equations.contrasts[..., :-1]
        u, q = equations.projected_rows.shape[1], rows.shape[2]
        gain = self.residual_maker @ rows * self.prior_variances
        prior_part = np.sqrt(self.prior_variances).mT * (np.eye(q) - rows.mT @ gain)
        draws = np.concatenate([prior_part, gain], axis=1)  # the first u are zero
        return equations.fill_unpenalized(draws, np.eye(draws.shape[1], u)).mT

    @cached_property
    def residual_maker(self) -> Floats:
        """(K, d, d): V⁻¹, which is I minus the hat matrix on the contrasts."""
        return self._inverse_factors @ self._inverse_factors.mT

    @cached_property
    def solved_kernels(self) -> Floats:
        """(J, d, d): V⁻¹K_j of the first fit. Its ∂V⁻¹ / ∂log λ_j is V⁻¹ K_j V⁻¹."""
        products: Floats = self.residual_maker @ self.equations.kernels[0]
        products *= self.inverse_strengths[0, :, None, None]
        return products

    @cached_property
    @override
    def edf(self) -> Floats:
        whitened = self._inverse_factors.mT @ self.equations.contrasts[..., :-1]
        return np.where(
            self.prior_variances[:, 0] > 0,
            (whitened**2).sum(axis=1) * self.prior_variances[:, 0],
            1,
        )

    @override
    def differentiate_total_edf(self) -> Derivatives:
        inverse, solved_kernels = self.residual_maker[0], self.solved_kernels
        inverse_derivatives = solved_kernels @ inverse
        gradient = -np.trace(inverse_derivatives, axis1=1, axis2=2)
        hessian = -np.diag(gradient) - 2 * compute_pairwise_traces(
            solved_kernels, inverse_derivatives
        )
        row_count = len(inverse) + self.equations.projected_rows.shape[1]
        return Derivatives(row_count - float(np.trace(inverse)), gradient, hessian)

    @cached_property
    @override
    def log_determinant_ratio(self) -> Derivatives:
        gradient = -np.trace(self.solved_kernels, axis1=1, axis2=2)
        hessian = -np.diag(gradient) - compute_pairwise_traces(
            self.solved_kernels, self.solved_kernels.mT
        )
        pivots = np.append(self.factors[0].diagonal(), self.equations.projected_rows[0].diagonal())
        return Derivatives(2 * np.log(np.abs(pivots)).sum(), gradient, hessian)

    @cached_property
    def _inverse_factors(self) -> Floats:
        return np.stack(
            [invert_upper_triangular(factor) for factor in extract_upper_triangle(self.factors)]
        )


def compute_kernels(rows: Floats, penalties: Floats) -> Floats:
    """Return W S_j⁻¹ W' (K, J, d, d), where W is the penalized columns of `rows` (K, d, q + 1)."""
    kernels = np.empty((len(rows), len(penalties), rows.shape[1], rows.shape[1]))
    for j, penalty in enumerate(penalties):
        scaled = rows.take(np.flatnonzero(penalty), axis=2) / np.sqrt(penalty[penalty > 0])
        kernels[:, j] = scaled @ scaled.mT
    return kernels


def _apply_q_transpose(columns: Floats, matrix: Floats) -> Floats:
    """Return Q' `matrix`, where Q is from the complete QR factorization of `columns`."""
    if not columns.size:
        return matrix
    reflectors, scales = lapack.dgeqrf(columns)[:2]
    product: Floats = lapack.dormqr(
        "R", "N", reflectors[:, : len(scales)], scales, matrix.T, 64 * len(matrix.T)
    )[0]
    return product.T


def compute_pairwise_traces(first: Floats, second: Floats) -> Floats:
    """Return tr(A_j B_k') (J, J), for the stacks of matrices A = `first` and B = `second`."""
    return first.reshape(len(first), -1) @ second.reshape(len(second), -1).T
