"""Factorize the Hessian of one fit on its a non-zero columns, where the penalty is smooth.

It is H = Z Z' + C, where the rows of Z (a, n) are the weighted columns. The penalty's Hessian C is
diagonal, except for a block c (I - uu') / ‖θ‖ for each group, where u = θ / ‖θ‖.
`FoldSolver.factorize_hessian` builds these for Newton steps, derivatives in lambda and the edf.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve, get_lapack_funcs, lapack

from multipen.arrays import Floats, Ints
from multipen.kernels import compile_kernel

RANK_TOLERANCE = 1e-10
"""A column is held fixed if its Cholesky pivot is below this fraction of its diagonal entry."""
JITTER, WOODBURY_JITTER = 1e-12, 1e-9
"""The fraction of each column's sum of squares that is added to make a singular H invertible.
Newton's method stalls on collinear columns if it exceeds the smallest eigenvalue of H. The
Woodbury identity needs a larger value."""


@dataclass(frozen=True)
class PenaltyHessian:
    """The penalty's Hessian C. The float arrays have one entry per column."""

    ridge: Floats
    """The ridge on the diagonal."""
    group_curvature: Floats
    """c / ‖θ‖ of the column's group."""
    direction: Floats
    """u, which is a unit vector within each group."""
    block_starts: Ints
    """The start of each group with an L2 penalty and of each other column, followed by a."""

    @classmethod
    def from_coefficients(
        cls, theta: Floats, l2: Floats, ridge: Floats, block_starts: Ints
    ) -> Self:
        """Compute C at `theta`. Only a column whose `l2` multiplier is zero may be zero."""
        norms = np.empty(len(theta))
        _fill_block_norms(theta, block_starts, norms)
        return cls(ridge, l2 / norms, theta / norms, block_starts)

    def add_to(self, matrix: Floats) -> None:
        """Add C to `matrix` in place."""
        _add_penalty_hessian(
            self.ridge, self.group_curvature, self.direction, self.block_starts, matrix
        )

    def solve(self, vectors: Floats, floor: Floats) -> Floats:
        """Return C⁻¹v for `vectors` (r, a), with each ridge raised to its group's max `floor`."""
        starts, sizes = self.block_starts[:-1], np.diff(self.block_starts)
        radial = np.repeat(np.add.reduceat(vectors * self.direction, starts, axis=1), sizes, axis=1)
        radial *= self.direction
        ridge = np.maximum(self.ridge, np.repeat(np.maximum.reduceat(floor, starts), sizes))
        return np.asarray(radial / ridge + (vectors - radial) / (ridge + self.group_curvature))


@dataclass(frozen=True)
class CholeskyHessian:
    """H, represented by the Cholesky factor of its independent columns."""

    gram: Floats
    """(a, a): Z Z'."""
    independent_columns: Ints | slice
    """The indices of a maximal set of independent columns."""
    factor: Floats

    @classmethod
    def from_gram(cls, gram: Floats, penalty_hessian: PenaltyHessian, jitter: float) -> Self | None:
        """Factorize, pivoting only if necessary. Return None if float32 is not accurate enough."""
        hessian = gram.copy()
        hessian.flat[:: len(gram) + 1] *= 1 + jitter
        penalty_hessian.add_to(hessian)
        scales, is_float32 = np.sqrt(hessian.diagonal()), gram.dtype == np.float32
        tolerance = jitter / 10 or RANK_TOLERANCE
        factor, failed = get_lapack_funcs("potrf", (gram,))(hessian.T, 1, 0, is_float32)
        if (
            not failed
            and (factor.diagonal() > (0.02 if is_float32 else tolerance**0.5) * scales).all()
        ):
            return cls(gram, slice(None), factor)
        if is_float32:
            return None
        scales[scales == 0] = 1
        factor, pivots, rank, _ = lapack.dpstrf(hessian / scales / scales[:, None], tolerance, 1)
        columns = pivots[:rank] - 1
        return cls(gram, columns, np.asfortranarray(factor[:rank, :rank] * scales[columns, None]))

    def solve(self, vectors: Floats) -> Floats:
        """Return H⁻¹v for `vectors` (r, a). Entries of dependent columns are zero."""
        out, scale = np.zeros(vectors.shape), np.abs(vectors).max(initial=1e-300)
        if vectors.size and self.factor.size:
            rhs = (vectors[:, self.independent_columns] / scale).astype(self.factor.dtype)
            solve = lapack.spotrs if rhs.dtype == np.float32 else lapack.dpotrs
            out[:, self.independent_columns] = solve(self.factor, rhs.T, 1, 1)[0].T
        return out * float(scale)

    @property
    def edf(self) -> Floats:
        """(a,): the diagonal of H⁻¹ Z Z'."""
        return self.solve(self.gram).diagonal().copy()


@dataclass(frozen=True)
class WoodburyHessian:
    """H with more columns than rows, inverted by the Woodbury identity."""

    columns: Floats
    """(a, n): Z."""
    penalty_hessian: PenaltyHessian
    floor: Floats
    """(a,): the minimum ridge, which makes C invertible."""
    solved_columns: Floats
    """(n, a): Z'C⁻¹."""
    factor: tuple[Floats, bool]
    """The Cholesky factor of I + Z'C⁻¹Z."""

    @classmethod
    def from_columns(cls, columns: Floats, penalty_hessian: PenaltyHessian) -> Self:
        """Factorize H, where Z is `columns`."""
        floor = WOODBURY_JITTER * np.einsum("ij,ij->i", columns, columns) + 1e-300
        solved = penalty_hessian.solve(columns.T, floor)
        factor = cho_factor(solved @ columns + np.eye(len(solved)), check_finite=False)
        return cls(columns, penalty_hessian, floor, solved, factor)

    def solve(self, vectors: Floats) -> Floats:
        """Return H⁻¹v for `vectors` (r, a)."""
        duals = cho_solve(self.factor, self.solved_columns @ vectors.T, check_finite=False)
        return self.penalty_hessian.solve(vectors - (self.columns @ duals).T, self.floor)

    @property
    def edf(self) -> Floats:
        """(a,): the diagonal of H⁻¹ Z Z'."""
        return np.asarray(
            np.einsum("ij,ji->j", cho_solve(self.factor, self.solved_columns), self.columns)
        )


@compile_kernel
def _fill_block_norms(theta: Floats, block_starts: Ints, out: Floats) -> None:
    """Write the norm of each column's block into `out`, or 1 where that norm is zero."""
    for block in range(len(block_starts) - 1):
        squared_norm = 0.0
        for i in range(block_starts[block], block_starts[block + 1]):
            squared_norm += theta[i] ** 2
        for i in range(block_starts[block], block_starts[block + 1]):
            out[i] = squared_norm**0.5 if squared_norm else 1.0


@compile_kernel
def _add_penalty_hessian(
    ridge: Floats, group_curvature: Floats, direction: Floats, block_starts: Ints, matrix: Floats
) -> None:
    for block in range(len(block_starts) - 1):
        start, stop = block_starts[block], block_starts[block + 1]
        for i in range(start, stop):
            matrix[i, i] += ridge[i]
            for j in range(start, stop if stop > start + 1 else start):
                matrix[i, j] += group_curvature[i] * ((i == j) - direction[i] * direction[j])
