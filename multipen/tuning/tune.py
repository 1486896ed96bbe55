"""`minimize_criterion`, which tunes a least-squares problem, and the result of every search.

It chooses between a global and a local search, each with or without pooling. `LeastSquaresEngine`
calls it on the model, and `GLMSearch` on the working model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from multipen.arrays import Floats
from multipen.errors import ArgumentError
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.problem import LeastSquaresProblem
from multipen.tuning.curvature import compute_exact_hessian
from multipen.tuning.evaluators.evaluator import CriterionEvaluator
from multipen.tuning.evaluators.glm import GLMEvaluator
from multipen.tuning.global_search import COARSE_TOLERANCE, GlobalSearch
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.local_search import LocalSearch
from multipen.tuning.newton import iter_descent
from multipen.tuning.objective import (
    Point,
    TuningObjective,
    compute_difference_hessian,
    evaluate_score,
    find_lowest,
)
from multipen.tuning.pooling import Pools, pool_globally, pool_locally
from multipen.tuning.search_bounds import SearchBounds
from multipen.tuning.trace import Trace, TraceStep

GRADIENT_TOLERANCE, GAIN_TOLERANCE = 1e-3, 1e-7
"""If rounding error stops a descent early, its point still counts as a minimum when the score's
gradient, or the predicted gain of a Newton step, is within these."""

MAX_SCAN_WORK = 1e8
"""The limit on the summed cubed sizes of the eigenproblems in one scan of ridge terms."""
LOSS_GAIN_TOLERANCE = 0.005
"""The tolerance for a held-out loss, which is nearly flat over a long range near interpolation."""
MAX_SCANNED_POOLED_LAMBDAS = 40
"""With more lambdas than this, pooling tracks one minimum and does not scan."""

UNDEFINED_CRITERION_MESSAGE = (
    "The criterion is undefined at the lambdas allowed: they are too small for the rows to "
    "determine the coefficients. Increase the fixed lambdas or `bounds`, or leave the lambdas free."
)


@dataclass(frozen=True)
class TuningResult:
    """The selected lambdas, with the objective and the trace of their search."""

    evaluator: CriterionEvaluator[Any]
    lambda_map: LambdaMap
    objective: TuningObjective
    optimum: Point
    steps: list[TraceStep]
    converged: bool
    """Whether the optimum is a minimum within the bounds."""
    spread: float | None = None
    """The fitted spread of the log lambdas, if they were pooled."""
    pools: Pools | None = None
    separation: float = 0.0
    """`measure_separation` at the optimum, if the search checked it."""
    parameter_position: float | None = None
    """The position of the family's parameter, if that minimises the same criterion."""

    @property
    def bounds(self) -> SearchBounds:
        """The search range of the free log lambdas."""
        return self.objective.bounds

    @property
    def gradient_norm(self) -> float:
        """The infinity norm of the score's projected gradient at the optimum."""
        return self.objective.compute_gradient_norm(
            self.optimum.log_lambdas, self.optimum.score.gradient
        )

    @cached_property
    def posterior_hessian(self) -> Floats:
        """(F, F): the score's Hessian at the optimum, plus the precision of any pooling prior."""
        hessian = self.optimum.score.hessian
        if isinstance(self.evaluator, GLMEvaluator):
            hessian = compute_exact_hessian(
                self.evaluator,
                self.log_lambdas,
                self.lambda_map.matrix,
                hessian,
                self.parameter_position,
            )
        elif np.isnan(hessian).any():  # `build_sparse_result` omits it
            hessian = (
                self.evaluator.compute_score(self.optimum.fits)
                .reparameterize(self.lambda_map.matrix)
                .hessian
            )
        return (
            hessian + self.pools.centering_matrix / self.spread**2
            if self.pools and self.spread
            else hessian
        )

    @property
    def lambdas(self) -> Floats:
        """(J,): all the lambdas at the optimum, the tied and fixed ones included."""
        return self.lambda_map.to_lambdas(self.optimum.log_lambdas)

    @property
    def log_lambdas(self) -> Floats:
        """(J,): the natural logs of `lambdas`."""
        return self.lambda_map.to_log_lambdas(self.optimum.log_lambdas)

    @property
    def optimal_value(self) -> float:
        """The criterion at the optimum, as it is reported."""
        return self.convert_score_value(self.optimum.score.value)

    def evaluate_criterion(self, log_lambdas: Floats, hessian: bool = False) -> Derivatives:
        """Return the reported criterion at `log_lambdas` (J,); infinite where it is undefined.

        With `hessian`, finite differences supply a Hessian that the evaluator lacks.
        """
        result, size = evaluate_score(self.evaluator, log_lambdas), len(log_lambdas)
        if result is None:
            return Derivatives(np.inf, np.full(size, np.nan), np.full((size, size), np.nan))
        score = result[0]
        if hessian and np.isnan(score.hessian).any():
            score = replace(
                score, hessian=compute_difference_hessian(self.evaluator, log_lambdas, np.eye(size))
            )
        return self.evaluator.convert_score(score)

    def convert_score_value(self, score_value: float) -> float:
        """Convert a score to the criterion's reported value."""
        return self.evaluator.convert_score_value(score_value)


def minimize_criterion(
    problem: LeastSquaresProblem,
    evaluator: CriterionEvaluator[Any],
    lambda_map: LambdaMap,
    bounds: SearchBounds,
    starts: Sequence[Floats] = (),
    pools: Pools | None = None,
) -> TuningResult:
    """Minimise the criterion within `bounds`, searching from `starts` (each (F,)) as well."""
    if problem.is_exact_fit:  # the criterion is only rounding error, so take the simplest model
        bounds, starts = bounds.collapse_to_upper(), ()
    objective = TuningObjective(evaluator, lambda_map, bounds)
    if pools:
        return _tune_pooled(problem, evaluator, lambda_map, objective, starts, pools)
    trace, is_loss = Trace(), not evaluator.criterion.is_likelihood
    if should_scan(problem, is_pooled=False):
        optimum, is_within_tolerance = GlobalSearch(objective, trace).run(starts), False
    else:
        local = LocalSearch(LOSS_GAIN_TOLERANCE if is_loss else GAIN_TOLERANCE, trace=trace)
        points = _evaluate_starts(objective, bounds.middle, starts)
        optimum = find_lowest(local.run_descent(objective, p, "middle").point for p in points)
        is_within_tolerance = local.converged and is_loss
    if optimum is None:
        raise ArgumentError(UNDEFINED_CRITERION_MESSAGE)
    # A loss of zero is a global minimum, although the gradient of its logarithm is large there.
    loss = evaluator.convert_score(optimum.score).value if is_loss else np.inf
    converged = (
        is_within_tolerance
        or _is_minimum(objective, optimum)
        or loss <= 1e-20 * problem.null_deviance / problem.row_count
    )
    return TuningResult(
        evaluator,
        lambda_map,
        objective,
        optimum,
        trace.steps,
        bool(converged) and not trace.reached_limit,
    )


def _tune_pooled(
    problem: LeastSquaresProblem,
    evaluator: CriterionEvaluator[Any],
    lambda_map: LambdaMap,
    objective: TuningObjective,
    starts: Sequence[Floats],
    pools: Pools,
) -> TuningResult:
    local, bounds = LocalSearch(COARSE_TOLERANCE), objective.bounds
    if should_scan(problem, is_pooled=True):
        pooled = pool_globally(objective, pools, starts, local.trace)
        converged = bool(pooled and all(_is_minimum(m.objective, m.point) for m in pooled.minima))
    else:
        tied = (bounds.middle - pools.centering_matrix @ bounds.middle).clip(
            bounds.lower, bounds.upper
        )
        pooled = pool_locally(objective, pools, _evaluate_starts(objective, tied, starts), local)
        converged = True
    mean = pooled and objective.evaluate_log_lambdas(pooled.log_lambdas)
    if not (pooled and mean):
        raise ArgumentError(UNDEFINED_CRITERION_MESSAGE)
    return TuningResult(
        evaluator,
        lambda_map,
        objective,
        mean,
        local.trace.steps,
        converged and local.converged,
        pooled.spread,
        pools,
    )


def should_scan(problem: LeastSquaresProblem, is_pooled: bool) -> bool:
    """Return whether to search globally. Ridge is seldom multimodal, and can be slow to scan."""
    has_smooths = any(t.penalties and t.kind == "smooth" for t in problem.dataset.design.terms)
    if is_pooled:
        return has_smooths and len(problem.penalties) <= MAX_SCANNED_POOLED_LAMBDAS
    fold_count = len(problem.splits.held_out_sizes) if problem.splits else 1
    widths = np.count_nonzero(problem.penalties, axis=1).clip(max=problem.row_count)
    return has_smooths or fold_count * float((widths**3.0).sum()) <= MAX_SCAN_WORK


def _evaluate_starts(
    objective: TuningObjective, default: Floats, starts: Sequence[Floats]
) -> list[Point]:
    """Return the points that have a score. If `default` has none, the upper bound replaces it."""
    point, *others = map(objective.evaluate_log_lambdas, (default, *starts))
    return list(
        filter(None, [point or objective.evaluate_position(objective.transform.upper), *others])
    )


def _is_minimum(objective: TuningObjective, point: Point) -> bool:
    norm = objective.compute_gradient_norm(point.log_lambdas, point.score.gradient)
    return (
        norm <= GRADIENT_TOLERANCE
        or next(iter_descent(objective, point, 0)).predicted_gain <= GAIN_TOLERANCE
    )
