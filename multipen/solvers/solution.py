"""The interfaces between the solvers and the tuning criteria: `Equations` and `Solution`.

With G = X'WX, each fit minimizes ½ deviance + n Σ_j λ_j P_j(θ), whose Hessian is H. Every array
has the K training sets along its first axis.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from multipen.arrays import Floats, Ints
from multipen.solvers.derivatives import Derivatives


class Equations(Protocol):
    """The penalized least-squares equations of K training sets, solvable at any lambdas."""

    @property
    def row_counts(self) -> Floats:
        """(K,): the row count n that multiplies each set's penalty."""

    @property
    def gram(self) -> Floats:
        """(K, q, q): G."""

    @property
    def operation_count(self) -> float:
        """The approximate number of floating-point operations in one `solve`."""

    def solve(self, log_lambdas: Floats) -> Solution:
        """Fit at `log_lambdas`. Raises `LinAlgError` if a system is numerically singular."""


@dataclass(frozen=True)
class Solution(ABC):
    """K fits at one vector of lambdas, with their derivatives in log lambda.

    The default implementations assume diagonal quadratic penalties.
    """

    penalties: Floats
    """(K, J, q): the diagonals of n λ_j S_j, which are also the ∂H / ∂log λ_j."""
    coefficients: Floats
    """(K, q): θ."""

    @abstractmethod
    def solve(self, vectors: Floats) -> Floats:
        """Return H⁻¹v for each v in `vectors` (K, r, q)."""

    def solve_columns(self, vectors: Floats, columns: Ints) -> Floats:
        """Return the entries of `solve(vectors)` in penalized `columns` (L, m), as (K, L, m, r)."""
        return self.solve(vectors).mT[:, columns]

    @cached_property
    def inverse(self) -> Floats:
        """(K, q, q): H⁻¹."""
        return self.inverse_root @ self.inverse_root.mT

    @abstractmethod
    def decompose_inverse(self, columns: Ints, penalty_root: Floats) -> tuple[Floats, Floats]:
        """Return the eigendecomposition of D^½ H⁻¹ D^½ on each of L sets of `columns` (L, m).

        `penalty_root` (K, L, m) is the diagonal of D^½. Returns eigenvalues (K, L, r) and
        eigenvectors (K, L, m, r). Eigenvalues equal to 1 may be omitted.
        """

    @property
    @abstractmethod
    def inverse_root(self) -> Floats:
        """(K, q, r): L such that L L' = H⁻¹."""

    @property
    @abstractmethod
    def edf(self) -> Floats:
        """(K, q): each coefficient's effective degrees of freedom, the diagonal of H⁻¹G."""

    @abstractmethod
    def differentiate_total_edf(self) -> Derivatives:
        """Return tr(H⁻¹G) with its derivatives. Requires K = 1."""

    @property
    @abstractmethod
    def log_determinant_ratio(self) -> Derivatives:
        """log |H| - log |n Σ λ_j S_j|₊ with its derivatives. Requires K = 1."""

    @cached_property
    def jacobian(self) -> Floats:
        """(K, J, q): ∂θ / ∂log λ_j = -H⁻¹ n λ_j ∇P_j."""
        return self.solve(self.penalties * -self.coefficients[:, None])

    def differentiate_linear_form(self, vectors: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and Hessian in log λ of Σ_k v_k'θ_k, for fixed `vectors` (K, q).

        One adjoint solve replaces all J² second derivatives of θ.
        """
        gradient = (self.jacobian @ vectors[:, :, None]).sum(axis=0)[:, 0]
        cross = (self._apply_penalty_hessians(self.solve(vectors[:, None])) @ self.jacobian.mT).sum(
            axis=0
        )
        return gradient, np.diag(gradient) - cross - cross.T

    def _apply_penalty_hessians(self, adjoint: Floats) -> Floats:
        """Return n λ_j ∇²P_j u (K, J, q), where u is `adjoint` (K, 1, q)."""
        return self.penalties * adjoint
