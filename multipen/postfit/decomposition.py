"""`GAMResults.error_decomposition`: exact given the true mean, and otherwise estimated."""

from typing import Any, cast, get_args

import numpy as np
import pandas as pd

from multipen.arguments.method import is_integer, read_choice, read_seed
from multipen.arrays import Floats
from multipen.errors import ArgumentError, DataError, format_names
from multipen.inference.intervals import check_alpha
from multipen.inference.risk.estimate import DEFAULT_DRAW_COUNT, OracleMethod
from multipen.postfit.fit_state import FitRun, FitState, ModelData
from multipen.threads import configure_threads

MAX_SIMULATION_SECONDS = 0.5
"""`method="auto"` uses the scan if the simulation is predicted to take longer than this."""


def decompose_error(state: FitState, truth: Any, **arguments: Any) -> pd.DataFrame:
    """Return the exact table, or the estimated one if `truth` is None. None means the default."""
    options = {key: value for key, value in arguments.items() if value is not None}
    if truth is None:
        return estimate_decomposition(state, **options)
    if options:
        raise ArgumentError(f"With truth= the table is exact, so drop {format_names(options)}.")
    return _compute_exact_decomposition(state, truth)


def _compute_exact_decomposition(state: FitState, truth: Any) -> pd.DataFrame:
    state.dataset.require_rows("The exact decomposition")
    run = state.run
    true_mean = _read_truth(run.model, truth)
    with configure_threads(state.dataset.matrix_order) as workers:
        components = pd.Series(
            run.engine.decompose_error(run.tuning, true_mean, workers), dtype=float
        )
    table = pd.DataFrame(dict.fromkeys(("estimate", "lower", "upper"), components))
    return _attach_method(table, "exact")


def estimate_decomposition(
    state: FitState,
    alpha: float = 0.1,
    method: str = "auto",
    draws: int = DEFAULT_DRAW_COUNT,
    seed: int = 0,
) -> pd.DataFrame:
    """Return each component's mean and 1 - alpha interval, over posterior samples of the truth."""
    check_alpha(alpha)
    method = read_choice("method", method, ("auto", *get_args(OracleMethod)))
    if not is_integer(draws) or not 2 <= draws <= 10_000:
        raise ArgumentError(f"draws must be a whole number from 2 to 10,000, not {draws!r}.")
    key_template = f"error_entries({{}}, {draws}, {read_seed(seed)})"
    if method == "auto":
        method = state.get_or_compute("decomposition_method", lambda: _choose_method(state.run))
    components = state.get_or_compute(
        key_template.format(method),
        lambda: state.run.engine.estimate_decomposition(
            state.run.tuning, cast(OracleMethod, method), draws, np.random.default_rng(seed)
        ),
    )
    values = np.array(list(components.values()))
    # With Weibull's plotting positions, a new draw is inside with probability 1 - alpha.
    lower, upper = np.quantile(values, [alpha / 2, 1 - alpha / 2], axis=1, method="weibull")
    mean = values.mean(axis=1).clip(values.min(axis=1), values.max(axis=1))
    columns = {"estimate": mean, "lower": np.minimum(lower, mean), "upper": np.maximum(upper, mean)}
    return _attach_method(pd.DataFrame(columns, list(components)), method)


def _choose_method(run: FitRun) -> str:
    is_fast = run.engine.estimate_simulation_seconds(run.tuning) <= MAX_SIMULATION_SECONDS
    return "simulation" if is_fast else "scan"


def _attach_method(table: pd.DataFrame, method: str) -> pd.DataFrame:
    """Record `method` in the table's `attrs` and in the name of its index."""
    table.attrs["method"] = method
    return table.rename_axis("exact" if method == "exact" else f"estimated by {method}")


def _read_truth(model: ModelData, truth: Any) -> Floats:
    """Return the true mean at the rows used.

    `truth` is a function of the data, a column's name, or a value for each row or each row used.
    """
    table, is_used = model.inputs.table, model.prepared.used_mask
    used_rows = table.select_rows(is_used)
    if callable(truth):
        values = used_rows.read_numbers(truth(used_rows.to_user_data()), "truth(data)")
    elif isinstance(truth, str) or np.size(truth) != len(table):
        values = used_rows.read_numbers(truth, "truth")
    else:
        values = table.read_numbers(truth, "truth")[is_used]
    if missing_count := np.isnan(values).sum():
        raise DataError(
            f"truth is missing for {missing_count} of the {len(values)} rows used. "
            "It must have a value for each."
        )
    return values
