"""Solve the normal equations when most columns are unpenalized, as with a factor of many levels.

The u unpenalized columns do not depend on lambda, so they are eliminated once. With them first,

    H = [A   B  ]      X'Wy = [m₁]
        [B'  D+S]             [m₂]

and the r penalized coefficients solve the Schur complement system
(D - B'A⁻¹B + S) θ = m₂ - B'A⁻¹m₁. `LeastSquaresProblem.choose_equations` selects this solver.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from multipen.arrays import Floats, Ints
from multipen.linalg import invert_upper_triangular
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.quadratic import CholeskySolution, NormalEquations, NormalEquationsWrapper
from multipen.solvers.solution import Solution


@dataclass(frozen=True)
class _Elimination:
    """The parts of the block elimination that do not depend on lambda."""

    inverse_root: Floats
    """(K, u, u): L such that L L' = A⁻¹."""
    multipliers: Floats
    """(K, u, r): A⁻¹B."""
    unpenalized_solution: Floats
    """(K, u): A⁻¹m₁."""
    schur_equations: NormalEquations


@dataclass(frozen=True)
class EliminatedEquations(NormalEquationsWrapper):
    """`Equations` of K training sets, with the unpenalized columns eliminated."""

    null_dimension: int
    """The number of unpenalized columns, u."""

    @property
    def operation_count(self) -> float:
        """The approximate number of floating-point operations in one `solve`."""
        return self._elimination.schur_equations.operation_count + 20.0 * self.gram.size

    def solve(self, log_lambdas: Floats) -> EliminatedSolution:
        """Fit at `log_lambdas`. Raises `LinAlgError` if a system is numerically singular."""
        elimination = self._elimination
        schur = elimination.schur_equations.solve(log_lambdas)
        correction = (elimination.multipliers @ schur.coefficients[..., None])[..., 0]
        theta = np.hstack([elimination.unpenalized_solution - correction, schur.coefficients])
        return EliminatedSolution(
            self.normal.scale_penalties(log_lambdas), theta, elimination, schur
        )

    @cached_property
    def _elimination(self) -> _Elimination:
        normal, u = self.normal, self.null_dimension
        roots = np.stack(
            [invert_upper_triangular(np.linalg.cholesky(g[:u, :u]).T) for g in normal.gram]
        )
        cross, rhs = roots.mT @ normal.gram[:, :u, u:], roots.mT @ normal.rhs[:, :u, None]
        schur_equations = NormalEquations(
            normal.gram[:, u:, u:] - cross.mT @ cross,
            normal.rhs[:, u:] - (cross.mT @ rhs)[..., 0],
            normal.row_counts,
            normal.penalties[:, u:],
        )
        return _Elimination(roots, roots @ cross, (roots @ rhs)[..., 0], schur_equations)


@dataclass(frozen=True)
class EliminatedSolution(Solution):
    """K fits, represented by the solution of the Schur complement system."""

    elimination: _Elimination
    schur_solution: CholeskySolution

    @override
    def solve(self, vectors: Floats) -> Floats:
        elimination, penalized = self.elimination, self._solve_penalized(vectors)
        unpenalized = -penalized @ elimination.multipliers.mT
        if (unpenalized_rhs := vectors[..., : self._null_dimension]).any():
            unpenalized += unpenalized_rhs @ elimination.inverse_root @ elimination.inverse_root.mT
        return np.concatenate([unpenalized, penalized], axis=2)

    @override
    def solve_columns(self, vectors: Floats, columns: Ints) -> Floats:
        return self._solve_penalized(vectors).mT[:, columns - self._null_dimension]

    @override
    def decompose_inverse(self, columns: Ints, penalty_root: Floats) -> tuple[Floats, Floats]:
        return self.schur_solution.decompose_inverse(columns - self._null_dimension, penalty_root)

    @cached_property
    @override
    def inverse_root(self) -> Floats:
        multipliers, schur_root = self.elimination.multipliers, self.schur_solution.inverse_root
        unpenalized_rows = [self.elimination.inverse_root, -multipliers @ schur_root]
        return np.block([unpenalized_rows, [0 * multipliers.mT, schur_root]])

    @property
    @override
    def edf(self) -> Floats:
        unpenalized_edf = np.ones_like(self.elimination.unpenalized_solution)
        return np.hstack([unpenalized_edf, self.schur_solution.edf])

    @override
    def differentiate_total_edf(self) -> Derivatives:
        return self.schur_solution.differentiate_total_edf().affine(1, self._null_dimension)

    @cached_property
    @override
    def log_determinant_ratio(self) -> Derivatives:
        pivots = self.elimination.inverse_root[0].diagonal()
        return self.schur_solution.log_determinant_ratio.affine(1, -2 * float(np.log(pivots).sum()))

    @property
    def _null_dimension(self) -> int:
        return int(self.elimination.unpenalized_solution.shape[1])

    def _solve_penalized(self, vectors: Floats) -> Floats:
        """Return the penalized entries of H⁻¹v."""
        correction = vectors[..., : self._null_dimension] @ self.elimination.multipliers
        return self.schur_solution.solve(vectors[..., self._null_dimension :] - correction)
