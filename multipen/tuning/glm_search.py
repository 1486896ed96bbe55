"""The search over the lambdas of a GLM with smooth penalties. `GLMEngine` runs it.

The least-squares search first tunes the IRLS working model. A descent on the exact criterion then
continues from that optimum, with the working model as the surrogate for its Hessian and scans.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Self

import numpy as np

from multipen.arrays import Floats
from multipen.families import Family
from multipen.families.responses import Responses
from multipen.solvers.glm.newton import GLMFit
from multipen.solvers.glm.training_set import QuadraticExpansion
from multipen.solvers.problem import LeastSquaresProblem
from multipen.tuning.evaluators.glm import GLMEvaluator
from multipen.tuning.evaluators.least_squares import LeastSquaresEvaluator
from multipen.tuning.global_search import MIN_DISTANCE, GlobalSearch
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.newton import MAX_RADIUS, DescentState, iter_descent
from multipen.tuning.objective import Point, TuningObjective
from multipen.tuning.pooling import Pools
from multipen.tuning.search_bounds import SearchBounds
from multipen.tuning.separation import SEPARATION_THRESHOLD, measure_separation
from multipen.tuning.surrogate_objective import SurrogateObjective
from multipen.tuning.trace import Trace
from multipen.tuning.tune import TuningResult, minimize_criterion

MAX_SMALL_OPERATIONS = 2e7
"""Up to this many operations per pass over the rows, the exact criterion gets a global search."""
MAX_SURROGATE_STEPS = 12
"""After this many steps, a descent replaces the surrogate Hessian by finite differences."""
MAX_ROUNDS, MAX_POOLED_ROUNDS = 4, 12
"""The limits on updates of the working model. Pooling needs more: no exact descent follows it."""
START_SHIFTS = (np.inf, 6.0, 4.0, 2.0, 0.0, -2.0)
"""Offsets from `SearchBounds.middle`, at which to start seeking a minimum without separation."""
SHORT_RADII = (1.0, 0.25)
"""The trust radii of that search. The second is for a retry: a step can cross a shallow minimum."""


@dataclass(frozen=True)
class GLMSearch:
    """Minimises one exact criterion, with working models as surrogates."""

    evaluator: GLMEvaluator
    build_working_problem: Callable[
        [Responses, list[QuadraticExpansion], bool], LeastSquaresProblem
    ]
    """Takes the responses, expansions of their deviance, and whether to keep the splits."""
    lambda_map: LambdaMap
    bounds: SearchBounds
    trace: Trace = field(default_factory=Trace)

    def with_family(self, family: Family, fits: list[GLMFit]) -> Self:
        """Return the search for another value of the family's parameter, starting from `fits`."""
        equations = self.evaluator.equations.with_family(family, fits)
        return replace(self, evaluator=replace(self.evaluator, equations=equations))

    def run(self, starts: Sequence[Floats], pools: Pools | None) -> TuningResult:
        """Minimise the criterion. Raises `LinAlgError` if no fit is valid."""
        return self._avoid_separation(self._search_globally(starts, pools), starts)

    def _search_globally(self, starts: Sequence[Floats], pools: Pools | None) -> TuningResult:
        evaluator = self._build_search_evaluator()
        log_lambdas, tuning = self.bounds.middle, None
        for _ in range(MAX_POOLED_ROUNDS if pools else MAX_ROUNDS):
            expansions = evaluator.equations.refine_starts(
                self.lambda_map.to_log_lambdas(log_lambdas)
            )
            working = self.build_working_problem(evaluator.responses, expansions, self._has_splits)
            tuning = minimize_criterion(
                working, self._build_surrogate(working), self.lambda_map, self.bounds, starts, pools
            )
            distance = np.abs(
                tuning.optimum.position - tuning.objective.transform.to_position(log_lambdas)
            ).max(initial=0)
            log_lambdas = tuning.optimum.log_lambdas
            if distance < MIN_DISTANCE / 5 or not (pools or self._is_small):
                break
        assert tuning
        objective = SurrogateObjective(evaluator, self.lambda_map, tuning.bounds, tuning.objective)
        if pools or working.is_exact_fit:
            point = objective.evaluate_position(tuning.optimum.position)
            if point:  # the working model's steps are not recorded: their scores have another scale
                self.trace.record(self.trace.next_run, "working model", point)
            return self._build_result(
                objective, point, tuning.converged and bool(distance < MIN_DISTANCE / 5), tuning
            )
        points = [objective.evaluate_log_lambdas(start) for start in (log_lambdas, *starts)]
        if self._is_small or not any(points):
            points = [GlobalSearch(objective, self.trace).run([log_lambdas, *starts], polish=False)]
        states = [self._run_descent(objective, point) for point in points if point]
        best = min(filter(None, states), key=lambda state: state.point.score.value, default=None)
        return self._build_descent_result(objective, best, tuning)

    def resume(self, tuning: TuningResult, log_lambdas: Floats) -> TuningResult:
        """Descend from free `log_lambdas` near the optimum of `tuning`, with the same surrogate."""
        assert isinstance(tuning.objective, SurrogateObjective)
        objective = tuning.objective.with_evaluator(self._build_search_evaluator())
        point = objective.evaluate_log_lambdas(log_lambdas)
        state = self._run_descent(objective, point) if point else None
        resumed = self._build_descent_result(objective, state, tuning)
        if tuning.separation > SEPARATION_THRESHOLD:  # other minima were already searched for
            return replace(resumed, separation=measure_separation(resumed.optimum.fits[0]))
        return self._avoid_separation(resumed, [log_lambdas])

    def _avoid_separation(self, tuning: TuningResult, starts: Sequence[Floats]) -> TuningResult:
        """Replace a separated optimum by the lowest local minimum without separation.

        If there is none, a minimum with much less separation is preferred. A held-out loss needs
        no such check, because it involves no expansion. Pooled lambdas are the working model's,
        whose fixed weights do not reward separation.
        """
        if self._has_splits or not len(tuning.optimum.log_lambdas):
            return tuning
        separation = measure_separation(tuning.optimum.fits[0])
        if separation <= SEPARATION_THRESHOLD or tuning.pools:
            return replace(tuning, separation=separation)
        limit, bounds = max(SEPARATION_THRESHOLD, separation / 2), self.bounds
        diagonal = [
            (bounds.middle + shift).clip(bounds.lower, bounds.upper) for shift in START_SHIFTS
        ]
        minima = [
            self._find_minimum_below(limit, start, tuning)
            for start in np.unique([*diagonal, *starts], axis=0)
        ]
        best = min(
            filter(None, minima),
            key=lambda minimum: (
                max(minimum.separation, SEPARATION_THRESHOLD),
                minimum.optimum.score.value,
            ),
            default=replace(tuning, separation=separation),
        )
        return replace(best, steps=self.trace.steps)

    def _find_minimum_below(
        self, max_separation: float, start: Floats, previous: TuningResult
    ) -> TuningResult | None:
        """Descend to a local minimum. Return None if `max_separation` is exceeded on the way."""
        evaluator = self._build_search_evaluator()
        try:
            expansions = evaluator.equations.refine_starts(self.lambda_map.to_log_lambdas(start))
        except np.linalg.LinAlgError:
            return None
        working = self.build_working_problem(evaluator.responses, expansions, False)
        surrogate = TuningObjective(self._build_surrogate(working), self.lambda_map, self.bounds)
        objective = SurrogateObjective(evaluator, self.lambda_map, self.bounds, surrogate)
        point = objective.evaluate_log_lambdas(start)
        for radius in SHORT_RADII:
            state = self._run_descent(objective, point, radius, max_separation) if point else None
            if state is None:
                break
            if state.predicted_gain <= 100 * self._tolerance:
                minimum = self._build_descent_result(objective, state, previous)
                return replace(minimum, separation=measure_separation(minimum.optimum.fits[0]))
            point = state.point
        return None

    def _build_search_evaluator(self) -> GLMEvaluator:
        """Return the evaluator with approximate fits, each warm-started from the previous one."""
        return replace(
            self.evaluator, equations=replace(self.evaluator.equations, is_searching=True)
        )

    def _build_surrogate(self, working: LeastSquaresProblem) -> LeastSquaresEvaluator:
        exact = self.evaluator
        return LeastSquaresEvaluator.from_problem(exact.criterion, working, exact.has_scale)

    def _run_descent(
        self,
        objective: SurrogateObjective,
        start: Point,
        radius: float = MAX_RADIUS,
        max_separation: float = np.inf,
    ) -> DescentState | None:
        """Descend until convergence, or to the last point that is within `max_separation`."""
        run, last = self.trace.next_run, None
        point: Point | None = start
        for stage, step_count in (
            (objective, MAX_SURROGATE_STEPS),
            (objective.drop_surrogate(), 50),
        ):
            point = stage.evaluate_position(last.point.position) if last else point
            if point is None:
                break
            for state in islice(iter_descent(stage, point, self._tolerance, radius), step_count):
                if (
                    max_separation < np.inf
                    and measure_separation(state.point.fits[0]) > max_separation
                ):
                    return last
                self.trace.record(run, "exact", state.point)
                last = state
            if state.predicted_gain <= self._tolerance:
                break
        return last

    def _build_descent_result(
        self, objective: SurrogateObjective, state: DescentState | None, previous: TuningResult
    ) -> TuningResult:
        converged = state is not None and state.predicted_gain <= 100 * self._tolerance
        return self._build_result(objective, state.point if state else None, converged, previous)

    def _build_result(
        self,
        objective: SurrogateObjective,
        point: Point | None,
        converged: bool,
        previous: TuningResult,
    ) -> TuningResult:
        """Return the result with its optimum at `point`, and the pooling of `previous`."""
        if point is None:
            raise np.linalg.LinAlgError("no valid fit was found")
        converged = converged and not self.trace.reached_limit
        exact = self.evaluator.with_start(point.fits)
        if self._is_small:  # a refit to full precision is cheap
            point = objective.with_evaluator(exact).evaluate_position(point.position) or point
        objective, steps = objective.with_evaluator(exact), self.trace.steps
        return TuningResult(
            exact,
            self.lambda_map,
            objective,
            point,
            steps,
            converged,
            previous.spread,
            previous.pools,
        )

    @property
    def _has_splits(self) -> bool:
        return self.evaluator.criterion.split_argument is not None

    @property
    def _is_small(self) -> bool:
        problem, fold_count = (
            self.evaluator.equations.problem,
            len(self.evaluator.equations.training_sets),
        )
        return bool(
            fold_count * problem.row_count * (problem.penalties.shape[1] + 30) ** 2
            <= MAX_SMALL_OPERATIONS
        )

    @property
    def _tolerance(self) -> float:
        return 1e-8 if self._is_small else 1e-5


def get_glm_evaluator(tuning: TuningResult) -> GLMEvaluator:
    """Return the evaluator of a result from `GLMSearch`, with its type narrowed."""
    assert isinstance(tuning.evaluator, GLMEvaluator)
    return tuning.evaluator
