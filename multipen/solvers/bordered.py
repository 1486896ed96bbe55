"""Solve the normal equations when a random effect has many levels.

Each row has one level, so the Gram matrix of the effect's m columns is diagonal. With them last,
the Hessian is a bordered diagonal matrix, and its inverse is diagonal plus low rank:

    H = [A  B']      H⁻¹ = diag(e) + L L',    e = [0, 1 / D],    L = [I; -B / D] R⁻¹,
        [B  D ]

where the Schur complement R'R = A - B'D⁻¹B is r x r, for the r other columns. A fit and all its
derivatives then cost O(m r²), not O(m³). `LeastSquaresProblem.choose_equations` selects this.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, override

import numpy as np

from multipen.arrays import Floats, Ints
from multipen.linalg import invert_upper_triangular
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.quadratic import (
    NormalEquations,
    NormalEquationsWrapper,
    compute_log_determinant_ratio,
)
from multipen.solvers.solution import Solution

MIN_ELIMINATED_COLUMNS = 150
"""With fewer columns to eliminate, the dense normal equations are as fast."""


@dataclass(frozen=True)
class BorderedEquations(NormalEquationsWrapper):
    """`Equations` of K training sets, whose Gram matrices have a large diagonal block."""

    level_columns: Ints
    """(m,): the columns of D."""
    border_columns: Ints
    """(r,): the columns of A."""
    border_gram: Floats
    """(K, r, r): A, without its penalty."""
    cross_gram: Floats
    """(K, m, r): B."""

    @classmethod
    def from_normal_equations(cls, normal: NormalEquations, level_columns: Ints) -> Self:
        """Partition `normal`, whose Gram matrices must be diagonal on `level_columns`."""
        border = np.delete(np.arange(normal.rhs.shape[1]), level_columns)
        border_gram, cross_gram = (
            normal.gram[:, rows[:, None], border] for rows in (border, level_columns)
        )
        return cls(normal, level_columns, border, border_gram, cross_gram)

    @property
    def operation_count(self) -> float:
        """The approximate number of floating-point operations in one `solve`."""
        return float(
            self.normal.rhs.size * len(self.border_columns) * (4 * len(self.border_columns) + 200)
        )

    def solve(self, log_lambdas: Floats) -> BorderedSolution:
        """Fit at `log_lambdas`. Raises `LinAlgError` if a system is numerically singular."""
        penalties = self.normal.scale_penalties(log_lambdas)
        penalty, levels, border = penalties.sum(axis=1), self.level_columns, self.border_columns
        level_pivots = self.gram[:, levels, levels] + penalty[:, levels]
        if not (level_pivots > 0).all():
            raise np.linalg.LinAlgError(
                "The Hessian is singular: a random-effect level has no rows and no penalty."
            )
        multipliers = self.cross_gram / level_pivots[..., None]
        schur = (
            self.border_gram
            - self.cross_gram.mT @ multipliers
            + penalty[:, border, None] * np.eye(len(border))
        )
        factors = np.linalg.cholesky(schur).mT

        diagonal, low_rank = np.zeros(penalty.shape), np.empty((*penalty.shape, len(border)))
        inverse_factors = np.stack([invert_upper_triangular(factor) for factor in factors])
        diagonal[:, levels] = 1 / level_pivots
        low_rank[:, border] = inverse_factors
        low_rank[:, levels] = -multipliers @ inverse_factors
        rhs = self.normal.rhs
        coefficients = diagonal * rhs + (rhs[:, None] @ low_rank @ low_rank.mT)[:, 0]
        pivots = np.empty(penalty.shape[1])
        pivots[levels], pivots[border] = level_pivots[0], factors[0].diagonal() ** 2
        return BorderedSolution(penalties, coefficients, levels, diagonal, low_rank, pivots)


@dataclass(frozen=True)
class BorderedSolution(Solution):
    """K fits with H⁻¹ = diag(e) + L L'."""

    level_columns: Ints
    diagonal: Floats
    """(K, q): e."""
    low_rank_factor: Floats
    """(K, q, r): L."""
    pivots: Floats
    """(q,): their product is |H| of the first fit."""

    @override
    def solve(self, vectors: Floats) -> Floats:
        return (
            vectors * self.diagonal[:, None]
            + vectors @ self.low_rank_factor @ self.low_rank_factor.mT
        )

    @override
    def decompose_inverse(self, columns: Ints, penalty_root: Floats) -> tuple[Floats, Floats]:
        scaled = self.low_rank_factor[:, columns] * penalty_root[..., None]
        blocks, indices = scaled @ scaled.mT, np.arange(columns.shape[1])
        blocks[..., indices, indices] += self.diagonal[:, columns] * penalty_root**2
        return np.linalg.eigh(blocks)

    @cached_property
    @override
    def inverse_root(self) -> Floats:
        (fold_count, width, rank), levels = self.low_rank_factor.shape, self.level_columns
        out = np.zeros((fold_count, width, width))
        out[..., :rank] = self.low_rank_factor
        out[:, levels, np.arange(rank, width)] = np.sqrt(self.diagonal[:, levels])
        return out

    @cached_property
    @override
    def inverse(self) -> Floats:
        inverse, indices = (
            self.low_rank_factor @ self.low_rank_factor.mT,
            np.arange(self.low_rank_factor.shape[1]),
        )
        inverse[:, indices, indices] += self.diagonal
        return inverse

    @property
    @override
    def edf(self) -> Floats:
        edf: Floats = 1 - self.penalties.sum(axis=1) * self._variances
        return edf

    @override
    def differentiate_total_edf(self) -> Derivatives:
        penalties, e, low_rank = self.penalties[0], self.diagonal[0], self.low_rank_factor[0]
        penalty = penalties.sum(axis=0)
        # H⁻¹ G H⁻¹ = H⁻¹ - H⁻¹ S H⁻¹ is also diagonal plus low rank.
        scaled = low_rank * (e * penalty)[:, None]
        left = np.hstack(
            [low_rank - scaled - low_rank @ (low_rank.T * penalty @ low_rank), -low_rank]
        )
        diagonal, right = e - e**2 * penalty, np.hstack([low_rank, scaled])
        gradient = -penalties @ (diagonal + (left * right).sum(axis=1))
        hessian = np.diag(gradient) + 2 * self._compute_traces(diagonal, left, right)
        return Derivatives(float(self.edf.sum()), gradient, hessian)

    @cached_property
    @override
    def log_determinant_ratio(self) -> Derivatives:
        traces = self._compute_traces(
            self.diagonal[0], self.low_rank_factor[0], self.low_rank_factor[0]
        )
        return compute_log_determinant_ratio(
            self.penalties[0], self.pivots, self._variances[0], traces
        )

    @cached_property
    def _variances(self) -> Floats:
        """(K, q): the diagonal of H⁻¹."""
        variances: Floats = self.diagonal + (self.low_rank_factor**2).sum(axis=2)
        return variances

    def _compute_traces(self, diagonal: Floats, left: Floats, right: Floats) -> Floats:
        """Return tr(S_i H⁻¹ S_j M) (J, J), for the symmetric M = diag(`diagonal`) + left right'."""
        penalties, e, low_rank = self.penalties[0], self.diagonal[0], self.low_rank_factor[0]
        diagonal_terms = diagonal * self._variances[0] + e * (left * right).sum(axis=1)
        products = np.zeros((2, len(penalties), low_rank.shape[1] * left.shape[1]))
        for j, penalty in enumerate(penalties):
            support = np.flatnonzero(penalty)
            weighted = low_rank[support].T * penalty[support]
            products[:, j] = (weighted @ left[support]).ravel(), (weighted @ right[support]).ravel()
        traces: Floats = penalties * diagonal_terms @ penalties.T + products[0] @ products[1].T
        return traces
