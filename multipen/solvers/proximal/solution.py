"""The result of `ProximalEquations.solve`: K sparse fits, with their derivatives in log lambda.

For almost every lambda, the set of non-zero coefficients is locally constant (Lemma 2 of the
paper). The penalty is smooth on that set, so ∂θ / ∂log λ_j = -H⁻¹ n λ_j ∇P_j as for a smooth fit.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from multipen.arrays import Bools, Floats, Ints
from multipen.kernels import compile_kernel
from multipen.solvers.proximal.coordinate_descent import fill_kkt_ratios
from multipen.solvers.proximal.fold_solver import FoldSolver
from multipen.solvers.proximal.layout import GroupLayout


@dataclass(frozen=True)
class ProximalSolution:
    """K fits at one vector of lambdas."""

    layout: GroupLayout
    row_counts: Floats
    """(K,): the row count n that multiplies each set's penalty."""
    folds: list[FoldSolver]
    lambdas: Floats
    strengths: Floats
    """(3, B): each group's multipliers of ‖θ‖₁, ‖θ‖₂ and ‖θ‖² / 2, before multiplication by n."""
    base: Floats
    """(K, d): the base coefficients."""
    theta: Floats
    """(K, p): the coefficients of the sparse terms, before clipping."""
    correlations: Floats
    """(K, p): each column's inner product with the weighted training residuals."""
    base_penalties: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """(J, d): the diagonals of λ_j S_j."""
    is_approximate: bool = True
    """Whether the fits used the search tolerance, which allows float32."""
    converged: bool = True
    workers: int = 1

    @cached_property
    def clipped_theta(self) -> Floats:
        """(K, p): `theta` clipped to each term's limit. Predictions use these."""
        return self.theta.clip(-self.layout.clip, self.layout.clip)

    @cached_property
    def active_columns(self) -> list[Ints]:
        """The indices of each fit's non-zero columns."""
        return [is_active.nonzero()[0] for is_active in self.theta != 0]

    @cached_property
    def is_zero(self) -> Bools:
        """(B,): whether each group is zero in every fit."""
        return ~np.logical_or.reduceat(self.theta.any(axis=0), self.layout.group_starts[:-1])

    def compute_kkt_ratios(self, strengths: Floats) -> Floats:
        """Return (B,) the approximate ratio of each group's correlations to its `strengths`.

        Only zero columns count. Above 1, one of them would become non-zero in at least one fit.
        """
        out = np.zeros(strengths.shape[1])
        correlations = self.correlations * (self.theta == 0) / self.row_counts[:, None]
        fill_kkt_ratios(correlations, self.layout.group_starts, strengths, out)
        return out

    def compute_jacobian(self, fold: int) -> tuple[Floats, Floats]:
        """Return ∂θ / ∂log λ_j of the base (J, d), and of the a clipped non-zeros (J, a)."""
        solver, active, d = self.folds[fold], self.active_columns[fold], self.base.shape[1]
        hessian, penalty_hessian = solver.factorize_hessian(self.theta[fold], self.is_approximate)
        theta = self.theta[fold, active]
        gradients = np.empty((len(self.lambdas), d + len(active)))
        gradients[:, :d] = self.base_penalties * self.base[fold] @ solver.diagonalized_base.vectors
        _fill_penalty_gradients(
            self.lambdas,
            self.layout.penalty_weights,
            self.layout.group_of_column[active],
            theta,
            penalty_hessian.direction[d:],
            gradients,
        )
        jacobian = hessian.solve(gradients * -self.row_counts[fold])
        is_unclipped = np.abs(theta) < self.layout.clip[active]
        return jacobian[:, :d] @ solver.diagonalized_base.vectors.T, jacobian[:, d:] * is_unclipped


@compile_kernel
def _fill_penalty_gradients(
    lambdas: Floats, weights: Floats, groups: Ints, theta: Floats, direction: Floats, out: Floats
) -> None:
    """Write λ_j ∇P_j for the non-zero coefficients `theta` into the last columns of `out`."""
    offset = out.shape[1] - len(theta)
    for j in range(len(lambdas)):
        for i, g in enumerate(groups):
            l1_gradient = weights[0, j, g] if theta[i] > 0 else -weights[0, j, g]
            smooth_gradient = weights[1, j, g] * direction[i] + weights[2, j, g] * theta[i]
            out[j, offset + i] = lambdas[j] * (l1_gradient + smooth_gradient)
