"""`tune_lambdas`, through which every fit runs its engine's search.

On collinear columns the criterion has distant local minima, and a descent over many lambdas can end
above the best fit in which the quadratic blocks share one lambda. So the two are compared here.
`tune_sparse` makes the same comparison for the sparse lambdas.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from multipen.arrays import Floats
from multipen.design.design import Design
from multipen.engines.engine import Engine
from multipen.penalties import SparsePenalty
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.pooling import SPREADS, Pools
from multipen.tuning.search_bounds import SearchBounds
from multipen.tuning.tune import TuningResult

SCORE_TOLERANCE = 1e-3
"""The shared lambdas must lower the score by more than this to replace the search's result."""


def tune_lambdas(
    engine: Engine,
    design: Design,
    lambda_map: LambdaMap,
    bounds: SearchBounds,
    starts: Sequence[Floats] = (),
    pools: Pools | None = None,
) -> TuningResult:
    """As `Engine.tune`, with a result that is no worse than the best shared lambda."""
    tuning = engine.tune(lambda_map, bounds, starts, pools)
    ties = _build_ties(design, lambda_map, pools)
    if not ties.size:
        return tuning
    untied = np.where(ties.any(axis=1), 0, tuning.optimum.log_lambdas)
    fixed = lambda_map.fixed_values * np.exp(
        lambda_map.matrix @ untied
    )  # these keep their tuned values
    tied_map = LambdaMap(lambda_map.matrix @ ties, fixed, lambda_map.user_bounds)
    if tied_map.has_disjoint_bounds:
        return tuning
    tied = engine.tune(tied_map, tied_map.build_search_bounds(engine.data_bounds))
    log_lambdas = (untied + ties @ tied.optimum.log_lambdas).clip(
        tuning.bounds.lower, tuning.bounds.upper
    )
    for may_retry in (True, False):
        shared = tuning.objective.evaluate_log_lambdas(log_lambdas)
        if shared is None or shared.score.value > tuning.optimum.score.value - SCORE_TOLERANCE:
            return tuning
        if may_retry:
            tuning = engine.tune(lambda_map, bounds, [*starts, log_lambdas], pools)
    assert shared
    spread = tuning.spread and SPREADS[0]
    return replace(tuning, optimum=shared, spread=spread, converged=tied.converged)


def _build_ties(design: Design, lambda_map: LambdaMap, pools: Pools | None) -> Floats:
    """Return (F, S): indicators of the sets of free lambdas to tie. Most models have S = 0.

    The sets are the ridge lambdas, the ridge parts of sparse terms, and pooled smooths. If there is
    any, the lambdas that select columns form one more.
    """
    kinds = [
        "norm" if isinstance(penalty, SparsePenalty) and penalty.induces_sparsity else term.kind
        for term in design.terms
        for penalty in term.penalties
    ]
    free_kinds = np.array([kinds[group[0]] for group in lambda_map.tied_groups], dtype=str)
    is_candidate = (free_kinds != "smooth") | (pools.is_pooled if pools else False)
    ties = (free_kinds[:, None] == ["ridge", "sparse", "smooth", "norm"]) & is_candidate[:, None]
    is_shared = ties.sum(axis=0) > 1
    return np.asarray(ties[:, is_shared & is_shared[:-1].any()], dtype=float)
