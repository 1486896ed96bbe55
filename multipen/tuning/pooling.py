"""Pooling: shrink log lambdas towards their mean, by an amount that is estimated from the data.

The free log lambdas ρ of a pool get a common normal prior, whose standard deviation τ is the
*spread*. For each τ on a grid, the score plus Σ (ρ_j - mean ρ)² / 2τ² is minimised. The result is
the mean of those minima, weighted by their Laplace evidence. `minimize_criterion` and
`SparseSearch` call this module.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from multipen.arrays import Bools, Floats, Ints
from multipen.tuning.global_search import GlobalSearch
from multipen.tuning.local_search import LocalSearch
from multipen.tuning.objective import Point, TuningObjective, find_lowest
from multipen.tuning.trace import Trace

SPREADS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
"""The grid of τ, uniform in log τ, from practically tied lambdas to practically free ones."""

MAX_POSTERIOR_STD = 10.0
"""The standard deviation that the evidence assigns to a direction in which the score is flat."""

MAX_EVIDENCE_DROP = 3.0
"""A local search tries no larger spread once the log evidence is this far below its maximum."""


@dataclass(frozen=True)
class Pools:
    """Sets of free lambdas, each shrunk towards its mean. It is false if nothing is pooled."""

    labels: Ints
    """(F,): each free lambda's pool. One that is alone in its pool is not shrunk."""

    def __bool__(self) -> bool:
        return bool(self.is_pooled.any())

    @cached_property
    def centering_matrix(self) -> Floats:
        """(F, F): C, where ρ'Cρ = Σ (ρ_j - the mean of its pool)²."""
        is_same_pool = self.labels[:, None] == self.labels
        matrix: Floats = np.eye(len(is_same_pool)) - is_same_pool / is_same_pool.sum(axis=1)
        return matrix

    @property
    def is_pooled(self) -> Bools:
        """(F,): whether each free lambda shares its pool with another."""
        return self.centering_matrix.diagonal() > 0


@dataclass(frozen=True)
class SpreadMinimum:
    """The minimum of the objective under the prior of one spread."""

    objective: TuningObjective
    point: Point
    """The last point evaluated. The minimum may be one short, predicted step from it."""
    log_lambdas: Floats
    value: float


@dataclass(frozen=True)
class PoolingResult:
    """The pooled lambdas, and the minima that they average."""

    log_lambdas: Floats
    """(F,): the evidence-weighted mean of the minima."""
    spread: float
    """The evidence-weighted geometric mean of τ."""
    minima: list[SpreadMinimum]


type Minimizer = Callable[
    [TuningObjective, float, SpreadMinimum | None, float], SpreadMinimum | None
]
"""Takes the objective with its prior, the spread, the previous spread's minimum, and a cutoff: the
score above which the minimum would get negligible weight."""


def pool_globally(
    objective: TuningObjective, pools: Pools, starts: Sequence[Floats], trace: Trace
) -> PoolingResult | None:
    """Run a global search for each spread, and append its steps to `trace`."""

    def minimize(
        posterior: TuningObjective, spread: float, previous: SpreadMinimum | None, _: float
    ) -> SpreadMinimum | None:
        search = GlobalSearch(posterior)
        point = search.run(
            [*starts, *([previous.log_lambdas] if previous else _find_tied_start(posterior, pools))]
        )
        first_run = trace.next_run
        trace.reached_limit |= search.trace.reached_limit
        trace.steps.extend(
            replace(
                step,
                run=first_run + step.run,
                origin=f"{step.origin}, spread {spread:g}",
                score=step.score - posterior.compute_prior(step.log_lambdas).value,
            )
            for step in search.trace.steps
        )
        return (
            SpreadMinimum(posterior, point, point.log_lambdas, point.score.value) if point else None
        )

    return _average_minima(objective, pools, minimize, np.inf)


def pool_locally(
    objective: TuningObjective,
    pools: Pools,
    starts: Sequence[Point],
    search: LocalSearch,
    inflation: float = 1.0,
) -> PoolingResult | None:
    """Descend from `starts`, points of `objective`, and track the best minimum as τ increases.

    The score is divided by `inflation` before it is treated as a negative log likelihood.
    """

    def minimize(
        posterior: TuningObjective, spread: float, previous: SpreadMinimum | None, cutoff: float
    ) -> SpreadMinimum | None:
        minima = []
        for start in [previous.objective.remove_prior(previous.point)] if previous else starts:
            state = search.run_descent(
                posterior, posterior.add_prior(start), f"spread {spread:g}", cutoff
            )
            gain = min(
                state.predicted_gain, search.tolerance
            )  # a short last step is taken unevaluated
            log_lambdas = (
                posterior.transform.to_log_lambdas(state.predicted_position)
                if gain == state.predicted_gain
                else state.point.log_lambdas
            )
            minima.append(
                SpreadMinimum(posterior, state.point, log_lambdas, state.point.score.value - gain)
            )
        return min(minima, key=lambda minimum: minimum.value, default=None)

    return _average_minima(objective, pools, minimize, MAX_EVIDENCE_DROP, inflation)


def _average_minima(
    objective: TuningObjective,
    pools: Pools,
    minimize: Minimizer,
    max_drop: float,
    inflation: float = 1.0,
) -> PoolingResult | None:
    """Weight each spread's minimum by its evidence. Return None if the score is never defined."""
    minima: list[SpreadMinimum] = []
    spreads, evidence = list[float](), list[float]()
    rank = round(float(np.trace(pools.centering_matrix)))

    def compute_log_volume(hessian: Floats, spread: float) -> float:
        curvatures = np.linalg.eigvalsh(hessian / inflation).clip(MAX_POSTERIOR_STD**-2)
        return float(-rank * np.log(spread) - np.log(curvatures).sum() / 2)

    for spread in SPREADS:
        posterior = objective.with_prior(inflation * pools.centering_matrix / spread**2)
        previous, cutoff = minima[-1] if minima else None, np.inf
        if previous:
            hessian = posterior.add_prior(
                previous.objective.remove_prior(previous.point)
            ).score.hessian
            cutoff = inflation * (compute_log_volume(hessian, spread) - max(evidence) + max_drop)
        if best := minimize(posterior, spread, previous, cutoff):
            evidence.append(
                compute_log_volume(best.point.score.hessian, spread) - best.value / inflation
            )
            minima.append(best)
            spreads.append(spread)
            if evidence[-1] < max(evidence) - max_drop:
                break
    if not minima:
        return None
    weights = np.exp(np.array(evidence) - max(evidence))
    weights /= weights.sum()
    mean = (weights @ [minimum.log_lambdas for minimum in minima]).clip(
        objective.bounds.lower, objective.bounds.upper
    )
    return PoolingResult(mean, float(np.exp(weights @ np.log(spreads))), minima)


def _find_tied_start(objective: TuningObjective, pools: Pools) -> list[Floats]:
    """Return the best common value, if any: under a tight prior, no lambda can move alone."""
    bounds, is_pooled = objective.bounds, pools.is_pooled
    grid = np.arange(
        bounds.low_knee[is_pooled].min() - 2, bounds.high_knee[is_pooled].max() + 4, 1.5
    )
    tied = [
        np.where(is_pooled, value, bounds.middle).clip(bounds.lower, bounds.upper) for value in grid
    ]
    best = find_lowest(map(objective.evaluate_log_lambdas, tied))
    return [best.log_lambdas] if best else []
