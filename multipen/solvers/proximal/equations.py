"""Fit K training sets with lasso or group penalties at successive lambdas, with warm starts.

`ProximalProblem` builds the equations, and the held-out criterion and the final fit solve them.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from multipen.arrays import Floats
from multipen.solvers.proximal.fold_solver import DiagonalizedBase, FoldSolver
from multipen.solvers.proximal.layout import GroupLayout
from multipen.solvers.proximal.row_sets import RowSet
from multipen.solvers.proximal.solution import ProximalSolution
from multipen.threads import map_threads

MAX_KKT_RATIO = 8.0
"""If a group's KKT ratio at the starting fit exceeds this, its penalty is decreased in stages."""
INFINITE_PENALTY = 1e150
"""A lasso penalty that keeps any column at zero."""

type FoldFit = tuple[FoldSolver, Floats, Floats, Floats, bool]
"""A fold's solver, base coefficients, θ and correlations, and whether the fit converged."""


@dataclass
class ProximalEquations:
    """K training sets, with the solution from which the next fit starts."""

    layout: GroupLayout
    row_sets: list[RowSet]
    row_counts: Floats
    """(K,): the row count n that multiplies each set's penalty."""
    base_gram: Floats
    """(K, d, d): the Gram matrices of the base, including any constraint rows."""
    base_penalties: Floats
    """(J, d): the diagonals of the S_j."""
    constant_coefficients: Floats
    """(d,): the base coefficients whose linear predictor is 1."""
    workers: int
    initial_base: Floats
    """(d,): the base coefficients from which the first fit starts."""
    start: ProximalSolution | None = None
    is_searching: bool = False
    """Whether fits are approximate and each one starts from the previous fit."""
    is_collinear: bool = False
    """If true, fits are exact even in a search: an approximate score could be wrong by 0.5."""
    _base_cache: dict[int, tuple[bytes, DiagonalizedBase | None]] = field(default_factory=dict)

    def with_start(
        self, start: ProximalSolution | None, is_searching: bool = False
    ) -> ProximalEquations:
        """Return a copy that starts from `start`, or from θ = 0 if that is None."""
        return replace(self, start=start, is_searching=is_searching)

    def solve(self, log_lambdas: Floats, excluded_group: int | None = None) -> ProximalSolution:
        """Fit at `log_lambdas`, with the coefficients of `excluded_group` fixed at zero."""
        lambdas = np.exp(log_lambdas)
        strengths = lambdas @ self.layout.penalty_weights
        if excluded_group is not None:
            strengths[0, excluded_group] = INFINITE_PENALTY
        solution = self.start or self.solve_base_only(lambdas)
        if (
            self.is_searching
            and np.allclose(strengths, solution.strengths, 1e-9, 0)
            and np.allclose(lambdas, solution.lambdas, 1e-9, 0)
        ):
            return solution
        for _ in range(40):  # continuation from the starting fit's penalties
            ratios = solution.compute_kkt_ratios(strengths)
            is_far = (ratios > MAX_KKT_RATIO) & (ratios < 1e12)
            if not is_far.any():
                break
            solution = self._fit_folds(
                lambdas, strengths * np.where(is_far, ratios / 2.5, 1), solution, True
            )
        is_nonzero = ~solution.is_zero
        is_close = np.allclose(strengths[:, is_nonzero], solution.strengths[:, is_nonzero], 1e-3, 0)
        if not (self.is_searching or (is_close and solution.theta.any())):
            solution = self._fit_folds(lambdas, strengths, solution, True)
        solution = self._fit_folds(
            lambdas, strengths, solution, self.is_searching and not self.is_collinear
        )
        if self.is_searching:
            self.start = solution
        return solution

    def solve_base_only(self, lambdas: Floats) -> ProximalSolution:
        """Fit the base, with all coefficients of the sparse terms fixed at zero."""
        strengths, fold_count = np.zeros(self.layout.penalty_weights.shape[::2]), len(self.row_sets)
        strengths[0] = INFINITE_PENALTY
        zeros = np.zeros((fold_count, len(self.layout.group_of_column)))
        base = np.tile(self.initial_base, (fold_count, 1))
        start = ProximalSolution(
            self.layout, self.row_counts, [], lambdas, strengths, base, zeros, zeros
        )
        return self._fit_folds(lambdas, strengths, start, True)

    def _fit_folds(
        self, lambdas: Floats, strengths: Floats, start: ProximalSolution, is_approximate: bool
    ) -> ProximalSolution:
        penalties = lambdas[:, None] * self.base_penalties
        penalty = penalties.sum(axis=0)

        def fit_fold(k: int) -> FoldFit:
            return self._fit_fold(k, penalty, strengths, start, is_approximate)

        fits = map_threads(fit_fold, range(len(self.row_sets)), self.workers)
        solvers, *arrays, converged = zip(*fits, strict=True)
        base, theta, correlations = map(np.array, arrays)
        return ProximalSolution(
            self.layout,
            self.row_counts,
            list(solvers),
            lambdas,
            strengths,
            base,
            theta,
            correlations,
            penalties,
            is_approximate,
            all(converged),
            self.workers,
        )

    def _fit_fold(
        self,
        k: int,
        penalty: Floats,
        strengths: Floats,
        start: ProximalSolution,
        is_approximate: bool,
    ) -> FoldFit:
        """Fit fold `k`. `penalty` (d,) is the diagonal of the base's Σ λ_j S_j."""
        # The diagonalization is cached, because the base often has no lambda or an unchanged one.
        key, base = self._base_cache.get(k, (b"", None))
        if base is None or key != penalty.tobytes():
            base = DiagonalizedBase.from_gram(
                self.row_sets[k], self.base_gram[k], self.row_counts[k] * penalty
            )
            self._base_cache[k] = penalty.tobytes(), base
        solver = FoldSolver.from_layout(
            self.row_sets[k],
            base,
            self.constant_coefficients,
            self.layout,
            self.row_counts[k] * strengths,
        )
        fit = solver.minimize(start.base[k], start.theta[k], start.correlations[k], is_approximate)
        return solver, *fit
