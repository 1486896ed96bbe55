"""Feng and Simon's theory evaluated at one fit, for `GAMResults.oracle_rates` and `.lipschitz`."""

from typing import Any

import numpy as np
import pandas as pd

from multipen.arguments.lambdas import parse_search_bounds
from multipen.arrays import Floats
from multipen.errors import ArgumentError, UnsupportedError
from multipen.inference.risk.lipschitz import LipschitzFactors
from multipen.postfit.decomposition import estimate_decomposition
from multipen.postfit.fit_state import FitState
from multipen.threads import configure_threads


def build_lipschitz_table(state: FitState, bounds: Any, per_row: bool) -> pd.DataFrame:
    """Return the Lipschitz bounds of Lemmas 1 to 3, and the true slope at the tuned lambdas."""
    factors, lower, _ = _compute_factors(state, bounds)
    columns = {
        "bound": factors.bound,
        "as_printed": factors.published_bound,
        "local_slope": factors.gradient_norm,
    }
    if per_row:
        return pd.DataFrame(columns, state.run.model.row_labels[factors.rows])
    pointwise = [_compute_rms(state, factors, values) for values in columns.values()]
    lemmas = ["Lemma 1", "Lemma 2", "Lemma 3"]
    table = pd.DataFrame([pointwise, pointwise, factors.overall.tolist()], lemmas, list(columns))
    return table.assign(m=factors.curvature, lambda_min=np.exp(lower.min()))


def build_rates_table(state: FitState, bounds: Any) -> pd.DataFrame:
    """Return the terms of Theorems 1 and 2, rescaled to be consistent in any units of y."""
    factors, lower, upper = _compute_factors(state, bounds)
    errors, free_count = estimate_decomposition(state)["estimate"], len(lower)
    row_count = state.dataset.row_count
    validation_size = len(factors.rows) / (len(state.splits.held_out) if state.splits else 1)
    noise, risk = errors["noise"], errors["oracle_risk"]
    factor = _compute_rms(state, factors, factors.bound)
    lambda_range = np.exp(upper.max()) - np.exp(lower.min())
    with np.errstate(all="ignore"):
        logarithm = np.log1p(row_count * factor * lambda_range / np.sqrt(noise))
        a = noise * free_count * logarithm / validation_size
        affordable_count = validation_size * risk / (noise * logarithm)
    prefix = "rate, up to an unknown constant: "
    table = {
        "free_lambdas": (free_count, "J"),
        "validation_rows": (
            validation_size,
            "n_V, a fold's rows" if state.splits else "n_V, taken as all rows",
        ),
        "noise": (noise, "estimate of the noise variance"),
        "oracle_risk": (risk, "estimate"),
        "lambda_min": (np.exp(lower.min()), "lower bound of the search"),
        "lambda_max": (np.exp(upper.max()), "upper bound of the search"),
        "lipschitz_factor": (factor, "norm of C over the validation rows"),
        "parametric_term": (a, prefix + "a, in Theorem 1"),
        "geometric_term": (np.sqrt(a * risk), prefix + "sqrt(a * oracle_risk)"),
        "theorem_1": (max(a, np.sqrt(a * risk)), prefix + "the tuning cost of a holdout"),
        "theorem_2": (
            noise * free_count * np.log(validation_size) / validation_size,
            prefix + "that of averaged K-fold",
        ),
        "affordable_lambdas": (affordable_count, prefix + "J at which a equals oracle_risk"),
    }
    return pd.DataFrame(list(table.values()), list(table), ["value", "meaning"])


def _compute_factors(state: FitState, bounds: Any) -> tuple[LipschitzFactors, Floats, Floats]:
    """Return the Lipschitz factors, and the lower and upper bounds of the free log lambdas."""
    problem, tuning = state.run.final_fit.problem, state.run.tuning
    problem.dataset.require_rows("Each of lipschitz() and oracle_rates()")
    if not len(tuning.optimum.log_lambdas):
        raise ArgumentError(
            "This fit has no free lambda. lipschitz() and oracle_rates() need at least one."
        )
    for penalty in problem.convex_penalties.values():
        if not penalty.is_minimal_at_zero:
            raise UnsupportedError(
                "The Lipschitz bound needs a penalty that is least at zero, but the minimum of "
                f"{penalty.label} is elsewhere."
            )
    lower, upper = parse_search_bounds(bounds, list(state.design.lambda_labels), tuning)
    with configure_threads(state.dataset.matrix_order):
        return state.run.engine.compute_lipschitz_factors(tuning, lower), lower, upper


def _compute_rms(state: FitState, factors: LipschitzFactors, values: Floats) -> float:
    """Return the weighted root mean square of `values`, which has one for each row of `factors`."""
    weights = state.dataset.row_weights[factors.rows]
    return float(np.sqrt(np.mean(weights * values**2)))
