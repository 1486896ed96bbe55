"""`GAMResults.save`: cache the tables that need the training rows, then write the file."""

from contextlib import suppress
from typing import Any

from multipen.errors import UnsupportedError
from multipen.files import resolve_path
from multipen.postfit.decomposition import estimate_decomposition
from multipen.postfit.fit_state import MAX_WIDTH_FOR_ALL_COVARIANCES, FitState
from multipen.postfit.groups import get_group_table
from multipen.postfit.lambdas import get_bounds, get_trace
from multipen.postfit.summary import get_summary
from multipen.storage.contents import write_contents


def save_fit(state: FitState, path: Any, data: Any) -> None:
    """Write `state` to `path`, with its rows if `data` is true."""
    output_path = resolve_path(path)
    if data:
        state.dataset.require_rows("data=True")
    # Each of these calls stores its result in the cache, which the file includes.
    get_summary(state, 0.05)
    get_bounds(state)
    get_trace(state)
    state.get_covariance(None)
    if state.design.groups:
        get_group_table(state)
    if state.is_run_loaded:
        estimate_decomposition(state)
    if state.is_run_loaded and state.design.width <= MAX_WIDTH_FOR_ALL_COVARIANCES:
        for kind in ("frequentist", "unconditional"):
            with suppress(UnsupportedError):
                state.get_covariance(kind)
    write_contents(output_path, state, bool(data))
