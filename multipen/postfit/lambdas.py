"""The tables of `GAMResults` about the lambdas: values, bounds, search trace and profiles.

The `get_` functions cache their tables in the `FitState`, under keys that saved files also use.
"""

from typing import Any

import numpy as np
import pandas as pd

from multipen.arguments.labels import find_label_indices
from multipen.arguments.lambdas import parse_log_lambdas
from multipen.arrays import Ints
from multipen.errors import ArgumentError, UnsupportedError
from multipen.inference.final_fit import FinalFit
from multipen.inference.intervals import compute_log_lambda_intervals
from multipen.postfit.fit_state import FitState
from multipen.threads import configure_threads

DEFAULT_PROFILE_COUNT = 12
SCAN_POINT_COUNT = 80
REFIT_STEPS = np.array([-6, -4, -2.5, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2.5, 4, 6, 9])
"""The offsets from the optimal log lambda at which a model with no exact scan is refitted."""


def get_bounds(state: FitState) -> pd.DataFrame:
    """Return the search bounds of each lambda. Both bounds of a fixed lambda equal its value."""
    return state.get_table("bounds", lambda: _build_bounds(state))


def get_lambda_table(state: FitState, alpha: float) -> pd.DataFrame:
    """Return a row for each lambda. A fixed lambda has no interval."""
    return state.get_table(f"lambda_table({alpha})", lambda: _build_lambda_table(state, alpha))


def get_trace(state: FitState) -> pd.DataFrame:
    """Return a row for each starting point and each accepted step of the optimiser."""
    return state.get_table("trace", lambda: _build_trace(state))


def get_tuning_profiles(state: FitState, labels: Any) -> pd.DataFrame:
    """Return the criterion along each free lambda in `labels`, with the others at the optimum.

    Lambdas that are tied to it vary with it. Only the default table is cached.
    """
    if labels is None:
        return state.get_table("tuning_profiles", lambda: _compute_profiles(state, None))
    return _compute_profiles(state, labels)


def evaluate_objective(state: FitState, log_lambdas: Any, hessian: bool) -> tuple[Any, ...]:
    """Return the criterion and its derivatives with respect to `log_lambdas`."""
    if hessian and state.design.is_sparse.any():
        raise UnsupportedError(
            "With sparse terms the criterion has kinks, and so no Hessian. Drop hessian=True."
        )
    tuning = state.run.tuning
    all_log_lambdas, jacobian = parse_log_lambdas(
        log_lambdas, state.design.lambda_labels, tuning.lambda_map
    )
    with configure_threads(state.dataset.matrix_order):
        result = tuning.evaluate_criterion(all_log_lambdas, hessian).reparameterize(jacobian)
    return (float(result.value), result.gradient, result.hessian)[: 3 if hessian else 2]


def sum_edf(fit: FinalFit, columns: Ints) -> float:
    """Sum the edf of `columns` sequentially, to match `results.edf` exactly for a whole term."""
    return float(fit.edf[columns].cumsum()[-1])


def count_nonzeros(fit: FinalFit, columns: Ints) -> int:
    """Count the nonzero coefficients among `columns`."""
    return int(np.count_nonzero(fit.coefficients[columns]))


def _build_bounds(state: FitState) -> pd.DataFrame:
    to_lambdas, limits = state.run.tuning.lambda_map.to_lambdas, state.run.tuning.bounds
    columns = {"lower": to_lambdas(limits.lower), "upper": to_lambdas(limits.upper)}
    return pd.DataFrame(columns, state.design.lambda_labels)


def _build_lambda_table(state: FitState, alpha: float) -> pd.DataFrame:
    tuning, fit, design = state.run.tuning, state.run.final_fit, state.design
    lambda_map, limits, log_lambdas = tuning.lambda_map, tuning.bounds, tuning.optimum.log_lambdas
    is_free = lambda_map.matrix.any(axis=1)
    with configure_threads(state.dataset.matrix_order):
        intervals = np.array(compute_log_lambda_intervals(tuning, alpha))
    has_interval = lambda_map.matrix @ ~np.isnan(intervals[0]) > 0
    lower, upper = np.nan_to_num(intervals)
    is_at_bound = (log_lambdas <= limits.lower) | (log_lambdas >= limits.upper)
    columns = {
        "lambda": tuning.lambdas,
        "lower": np.where(has_interval, lambda_map.to_lambdas(lower), np.nan),
        "upper": np.where(has_interval, lambda_map.to_lambdas(upper), np.nan),
        "edf": [sum_edf(fit, indices) for indices in design.penalty_columns],
        "tied": lambda_map.matrix @ lambda_map.matrix.sum(axis=0) > 1,
        "fixed": ~is_free,
        "pooled": lambda_map.matrix @ tuning.pools.is_pooled > 0 if tuning.pools else False,
        "at_bound": lambda_map.matrix @ is_at_bound > 0,
    }
    table = pd.DataFrame(columns, design.lambda_labels)
    if design.is_sparse.any():
        nonzeros = [count_nonzeros(fit, indices) for indices in design.penalty_columns]
        table.insert(4, "nonzeros", nonzeros)
    return table


def _build_trace(state: FitState) -> pd.DataFrame:
    tuning, design = state.run.tuning, state.design
    steps = tuning.steps
    columns = {
        "run": [step.run for step in steps],
        "origin": [step.origin for step in steps],
        "criterion": [tuning.convert_score_value(step.score) for step in steps],
        "steepness": [
            tuning.objective.compute_gradient_norm(step.log_lambdas, step.gradient)
            for step in steps
        ],
    }
    lambdas = [tuning.lambda_map.to_lambdas(step.log_lambdas) for step in steps]
    frames = [pd.DataFrame(columns), pd.DataFrame(np.array(lambdas), columns=design.lambda_labels)]
    return pd.concat(frames, axis=1).rename_axis("step")


def _compute_profiles(state: FitState, labels: Any) -> pd.DataFrame:
    tuning, all_labels = state.run.tuning, state.design.lambda_labels
    lambda_map, limits, optimum, target = (
        tuning.lambda_map,
        tuning.bounds,
        tuning.optimum,
        tuning.objective,
    )
    indices = [tie[0] for tie in lambda_map.tied_groups[:DEFAULT_PROFILE_COUNT]]
    if labels is not None:
        indices = [
            index
            for label in np.atleast_1d(labels).tolist()
            for index in find_label_indices(label, all_labels, "labels")
        ]
    if not indices or not lambda_map.matrix[indices].any(axis=1).all():
        raise ArgumentError(
            f"Only a free lambda has a profile, so labels={labels!r} must select at least one "
            "lambda, and none that is fixed."
        )
    transform = target.transform
    grid = transform.to_log_lambdas(
        np.linspace(transform.lower, transform.upper, SCAN_POINT_COUNT)[1:-1]
    ).T
    steps = REFIT_STEPS[REFIT_STEPS >= -1] if state.design.is_sparse.any() else REFIT_STEPS
    has_exact_scan, frames = target.can_scan and target.has_exact_scans, []
    with configure_threads(state.dataset.matrix_order):
        scores = target.compute_profiles(optimum, grid) if has_exact_scan else None
        for index in indices:
            axis = int(lambda_map.matrix[index].argmax())  # the index among the free log lambdas
            is_varied = np.arange(len(optimum.log_lambdas)) == axis
            if scores is None:
                axis_values = (optimum.log_lambdas[axis] + steps).clip(
                    limits.lower[axis], limits.upper[axis]
                )
                points = np.where(is_varied, axis_values[:, None], optimum.log_lambdas)
                values = [
                    tuning.evaluate_criterion(lambda_map.to_log_lambdas(point)).value
                    for point in points
                ]
            else:
                axis_values = np.append(grid[axis], optimum.log_lambdas[axis])
                points = np.where(is_varied, axis_values[:, None], optimum.log_lambdas)
                values = [
                    tuning.convert_score_value(score)
                    for score in (*scores[axis], optimum.score.value)
                ]
            lambdas = [lambda_map.to_lambdas(point)[index] for point in points]
            frame = pd.DataFrame(
                {"label": all_labels[index], "lambda": lambdas, "criterion": values}
            )
            frames.append(frame.drop_duplicates("lambda").sort_values("lambda"))
    table = pd.concat(frames, ignore_index=True)
    return table[table["criterion"] < np.inf]
