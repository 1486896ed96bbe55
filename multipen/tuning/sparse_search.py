"""The search over the lambdas of a model with sparse terms. `ProximalEngine` runs it.

All the sparse lambdas first decrease together along a `LassoPath`, from where every coefficient is
zero, until the loss rises. A descent then unties them, unless it would gain no more than chance. A
group that is zero in every fold has no gradient, so it is *reactivated*: retried just below the
lambda at which it enters. The result is compared with the best shared lambda, and the lower of the
two is returned.
"""

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.errors import ArgumentError
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.proximal.solution import ProximalSolution
from multipen.tuning.evaluators.proximal import ProximalEvaluator, get_proximal_evaluator
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.lasso_path import SCORE_TOLERANCE, LassoPath, compute_entry_gaps
from multipen.tuning.local_search import LocalSearch
from multipen.tuning.newton import iter_descent
from multipen.tuning.objective import Point, TuningObjective, find_lowest
from multipen.tuning.pooling import SPREADS, Pools, pool_locally
from multipen.tuning.search_bounds import SearchBounds
from multipen.tuning.tune import UNDEFINED_CRITERION_MESSAGE, TuningResult

ALWAYS_UNTIED_COUNT = 3
"""Up to this many lambdas are always untied, because tuning so few costs little."""
TOLERANCE_PER_LAMBDA = 0.4
"""Each further lambda adds this to the gain in score below which a descent stops."""
MIN_GAIN_PER_LAMBDA = 0.6
"""The predicted gain in log likelihood that justifies untying each further lambda. Noise alone
gives 0.5."""
TIED_SPREAD = 0.1
"""A spread of log lambdas that the data cannot distinguish from zero."""
TRUST_RADIUS = 1.0
"""The longest step of a descent, in position."""
INACTIVE_GAP = 1.0
"""A log lambda is inactive if it is this far above the value at which its next column enters."""
REACTIVATION_FACTOR = 0.8
"""A zero group is retried at this fraction of the lambda at which it enters."""
SMOOTH_LOSS_ROWS = 200
"""With fewer held-out rows the loss is irregular, and a descent often ends in a local minimum."""
MAX_REACTIVATIONS = 20
"""The iteration limit on reactivation, per free lambda."""


def tune_sparse(
    evaluator: ProximalEvaluator,
    lambda_map: LambdaMap,
    bounds: SearchBounds,
    starts: Sequence[Floats] = (),
    pools: Pools | None = None,
) -> TuningResult:
    """Minimise the held-out loss within `bounds`, searching from `starts` (each (F,)) as well."""
    search = SparseSearch(evaluator, lambda_map, bounds)
    log_lambdas, spread = search.run(starts, pools)
    tuning, local = (
        build_sparse_result(search.evaluator, lambda_map, bounds, log_lambdas),
        search.local,
    )
    shared_log_lambdas = search.find_shared_candidate(tuning.optimum)
    if shared_log_lambdas is not None:
        shared = build_sparse_result(search.evaluator, lambda_map, bounds, shared_log_lambdas)
        if shared.optimum.score.value < tuning.optimum.score.value:
            tuning, spread = shared, spread and SPREADS[0]
    local.trace.record(local.trace.next_run, "polish", tuning.optimum)
    converged = local.converged and tuning.converged
    return replace(tuning, steps=local.trace.steps, converged=converged, spread=spread, pools=pools)


def build_sparse_result(
    evaluator: ProximalEvaluator, lambda_map: LambdaMap, bounds: SearchBounds, log_lambdas: Floats
) -> TuningResult:
    """Fit the folds to full precision at the free `log_lambdas`, and return them as the optimum.

    The score's derivatives are NaN: they cost as much as a step, and few callers need them.
    """
    try:
        fits = evaluator.with_start(evaluator.equations.start).equations.solve(
            lambda_map.to_log_lambdas(log_lambdas)
        )
    except np.linalg.LinAlgError:
        raise ArgumentError(UNDEFINED_CRITERION_MESSAGE) from None
    exact, unknown = evaluator.with_start(fits), np.full(len(log_lambdas), np.nan)
    objective = TuningObjective(exact, lambda_map, bounds)
    score = Derivatives(exact.compute_score_value(fits), unknown, np.diag(unknown))
    optimum = Point(objective.transform.to_position(log_lambdas), log_lambdas, score, fits)
    return TuningResult(exact, lambda_map, objective, optimum, [], fits.converged)


class SparseSearch:
    """The stages of the search. Its fits are approximate, each warm-started from the last."""

    def __init__(
        self, evaluator: ProximalEvaluator, lambda_map: LambdaMap, bounds: SearchBounds
    ) -> None:
        self.evaluator = evaluator.with_start(evaluator.equations.start, is_searching=True)
        self.equations = self.evaluator.equations
        # A prior shrinks towards lambdas that scale with their column norms, like `bounds.middle`.
        self.objective = TuningObjective(
            self.evaluator, lambda_map, bounds, prior_center=bounds.middle
        )
        self.local = LocalSearch(
            0.01 + TOLERANCE_PER_LAMBDA * max(len(bounds.lower) - ALWAYS_UNTIED_COUNT, 0),
            TRUST_RADIUS,
        )
        self._lambda_map, self._bounds = lambda_map, bounds
        self._can_zero = (
            lambda_map.matrix.T @ evaluator.equations.layout.can_zero_group > 0
        )  # (F, B)
        self._is_sparse = np.asarray(self._can_zero.any(axis=1))
        self._path: LassoPath | None = None
        self._tied: Point | None = None

    def run(self, starts: Sequence[Floats], pools: Pools | None) -> tuple[Floats, float | None]:
        """Return the best free log lambdas, and any spread. Leaves a warm start near them."""
        log_lambdas, is_sparse = self._bounds.middle, self._is_sparse
        has_equal_middles = is_sparse.any() and np.ptp(log_lambdas[is_sparse]) < 1e-6
        if is_sparse.sum() > 1 and not (is_sparse.all() and has_equal_middles):
            self._tied = self._tune_tied()
        if self._tied and has_equal_middles and self._tied.fits.theta.any():
            log_lambdas, self.equations.start = self._tied.log_lambdas, self._tied.fits
        elif is_sparse.any():
            path = self._path = self._start_path(log_lambdas)
            if len(log_lambdas) == 1:
                path.find_minimum()
            else:
                path.scan(stop_when_slowing=True)
            log_lambdas, self.equations.start = path.best_log_lambdas, path.best_fits
        if len(log_lambdas) == is_sparse.sum() <= 1 and not starts:  # the path covers the search
            return (
                self._raise_inactive(log_lambdas, self.equations.start)
                if self.equations.start
                else log_lambdas
            ), None
        points = [
            point
            for start in (log_lambdas, *starts)
            if (point := self.objective.evaluate_log_lambdas(start))
        ]
        if pools:
            self.local.tolerance = len(log_lambdas) ** 0.5  # the quadratic model predicts the rest
            pooled = pool_locally(
                self.objective, pools, points, self.local, self.evaluator.score_inflation
            )
            return (pooled.log_lambdas, pooled.spread) if pooled else (log_lambdas, None)
        if starts:  # with explicit `starts`, descend from each to a tight tolerance
            self.local.tolerance = 0.01
            minima = [
                self.descend_and_reactivate(p, "given" if n else "shared")
                for n, p in enumerate(points)
            ]
        else:
            minima = [self._untie_if_significant(point, is_sparse) for point in points]
        if best := find_lowest(minima):
            log_lambdas, self.equations.start = (
                self._raise_inactive(best.log_lambdas, best.fits),
                best.fits,
            )
        return log_lambdas, None

    def find_shared_candidate(self, optimum: Point) -> Floats | None:
        """Return the best free log lambdas whose sparse ones are equal, unless `optimum` is better.

        Leaves a warm start near the point returned.
        """
        path, is_sparse, tied = self._path, self._is_sparse, self._tied
        if tied:
            self.equations.start = tied.fits
            return tied.log_lambdas if tied.score.value < optimum.score.value else None
        if path is None or len(is_sparse) == 1:
            return None
        if not is_sparse.all():  # the other lambdas have changed since the first path
            if not self.equations.is_collinear and self.evaluator.row_count >= SMOOTH_LOSS_ROWS:
                return None
            path = self._start_path(np.where(is_sparse, self._bounds.middle, optimum.log_lambdas))
            path.scan(stop_when_slowing=True)
        if optimum.score.value < path.estimate_lower_bound():
            return None
        path.find_minimum()
        if optimum.score.value < path.best_score - SCORE_TOLERANCE:
            return None
        self.equations.start = path.best_fits
        return self._raise_inactive(path.best_log_lambdas, path.best_fits)

    def _tune_tied(self) -> Point | None:
        """Tune with one sparse lambda. Return None if no value is within all of their bounds."""
        lambda_map, bounds, is_sparse = self._lambda_map, self._bounds, self._is_sparse
        ties = np.column_stack([is_sparse, np.eye(len(is_sparse))[:, ~is_sparse]])
        tied_map = replace(lambda_map, matrix=lambda_map.matrix @ ties)
        if tied_map.has_disjoint_bounds:
            return None
        tied_bounds = tied_map.build_search_bounds(
            SearchBounds(*(lambda_map.matrix @ limit for limit in astuple(bounds)))
        )
        tied = tune_sparse(self.evaluator, tied_map, tied_bounds)
        self.local.trace.reached_limit |= not tied.converged
        self.equations.is_collinear = get_proximal_evaluator(tied).equations.is_collinear
        log_lambdas = (ties @ tied.optimum.log_lambdas).clip(bounds.lower, bounds.upper)
        return replace(
            tied.optimum,
            log_lambdas=log_lambdas,
            position=self.objective.transform.to_position(log_lambdas),
        )

    def _start_path(self, origin: Floats) -> LassoPath:
        return LassoPath(
            self.evaluator,
            self._lambda_map,
            self._bounds,
            self._is_sparse,
            origin,
            self.local.trace,
        )

    def _untie_if_significant(self, shared: Point, is_sparse: Bools) -> Point:
        """Descend from `shared`. Keep the sparse lambdas nearly tied if untying only fits noise."""
        min_gain = (
            self.evaluator.score_inflation
            * MIN_GAIN_PER_LAMBDA
            * (is_sparse.sum() - ALWAYS_UNTIED_COUNT)
        )
        if min_gain <= 0:
            return self.descend_and_reactivate(shared, "shared")
        precision = (
            Pools(np.where(is_sparse, -1, np.arange(len(is_sparse)))).centering_matrix
            / TIED_SPREAD**2
        )
        tied = self.objective.with_prior(self.evaluator.score_inflation * precision)

        def should_untie(point: Point) -> bool:
            free_gain = next(iter_descent(self.objective, point, np.inf)).predicted_gain
            return bool(
                free_gain - next(iter_descent(tied, tied.add_prior(point), np.inf)).predicted_gain
                > min_gain
            )

        if not should_untie(shared):
            tolerance, self.local.tolerance = self.local.tolerance, 0.1
            state = self.local.run_descent(tied, tied.add_prior(shared), "shared")
            shared, self.local.tolerance = tied.remove_prior(state.point), tolerance
            if not should_untie(shared):
                return self._reactivate_groups(shared, min_gain)
        return self.descend_and_reactivate(shared, "shared")

    def descend_and_reactivate(self, start: Point, origin: str) -> Point:
        """Descend from `start`, then reactivate zero groups. `origin` labels the trace."""
        return self._reactivate_groups(
            self.local.run_descent(self.objective, start, origin).point, self.local.tolerance
        )

    def _reactivate_groups(self, best: Point, min_gain: float) -> Point:
        """Lower the inactive lambdas and descend, while that gains more than `min_gain`."""
        for _ in range(MAX_REACTIVATIONS * len(best.log_lambdas)):
            lowered = self.lower_inactive_lambdas(best.log_lambdas, best.fits)
            is_inactive = lowered < best.log_lambdas
            probe = self.objective.evaluate_log_lambdas(lowered) if is_inactive.any() else None
            if probe is None:
                break
            # Only a group whose loss is still clearly decreasing there justifies a descent.
            is_useful = is_inactive & (
                probe.score.gradient > np.sqrt(probe.score.hessian.diagonal())
            )
            if is_useful.any() and (is_useful != is_inactive).any():
                probe = self.objective.evaluate_log_lambdas(
                    np.where(is_useful, lowered, best.log_lambdas)
                )
            if not (probe and is_useful.any()):
                break
            minimum = self.local.run_descent(
                self.objective, probe, "return", best.score.value - min_gain
            ).point
            if minimum.score.value >= best.score.value - min_gain:
                break
            best = minimum
        else:
            self.local.trace.reached_limit |= len(best.log_lambdas) > 0
        return best

    def lower_inactive_lambdas(self, log_lambdas: Floats, fits: ProximalSolution) -> Floats:
        """Return `log_lambdas` with each inactive one just below where its next column enters."""
        gaps = compute_entry_gaps(fits, self._lambda_map, log_lambdas)
        is_inactive = self._has_only_zero_groups(fits) | ((gaps < -INACTIVE_GAP) & (gaps > -15))
        return np.where(
            is_inactive, log_lambdas + gaps + np.log(REACTIVATION_FACTOR), log_lambdas
        ).clip(self._bounds.lower, self._bounds.upper)

    def _raise_inactive(self, log_lambdas: Floats, fits: ProximalSolution) -> Floats:
        """Set each lambda whose groups are zero to its upper bound, so the refit drops them too."""
        return np.where(self._has_only_zero_groups(fits), self._bounds.upper, log_lambdas)

    def _has_only_zero_groups(self, fits: ProximalSolution) -> Bools:
        """Return (F,): whether a free lambda is sparse, and penalises only groups that are zero."""
        layout = fits.layout
        active_counts = self._lambda_map.matrix.T @ (
            layout.penalty_weights.any(axis=0) @ ~fits.is_zero | layout.is_base
        )
        mask: Bools = self._can_zero.any(axis=1) & (active_counts == 0)
        return mask
