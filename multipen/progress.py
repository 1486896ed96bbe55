"""The progress bar: one per public call, shared by all the computations nested in that call.

Entry points open `track_progress`. Tuning and passes over partitions call `record_step`.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from multipen.errors import ArgumentError

DELAY_SECONDS = 2.0
"""Seconds before the bar appears when `progress` is None."""
_REFRESH_SECONDS = 0.25


@dataclass
class _StepCounter:
    steps: int = 0


_STEP_COUNTER: ContextVar[_StepCounter | None] = ContextVar("step_counter", default=None)


def record_step() -> None:
    """Increment the active step counter, if there is one."""
    if counter := _STEP_COUNTER.get():
        counter.steps += 1


@contextmanager
def track_progress(
    label: str, progress: bool | None = None, total: int | None = None
) -> Iterator[None]:
    """Count steps within the block, and show a progress bar if `progress` is True.

    If `progress` is None, the bar appears after `DELAY_SECONDS` in a terminal or a notebook. A
    background thread draws it, so the elapsed time updates during a long step. A nested call
    without `total` reuses the enclosing counter and bar.
    """
    if not isinstance(progress, bool | np.bool_ | None):
        raise ArgumentError(f"progress must be True, False or None, not {progress!r}.")
    if _STEP_COUNTER.get() and total is None:
        yield
        return
    counter, done = _StepCounter(), threading.Event()
    arguments = label, total, counter, done, 0 if progress else DELAY_SECONDS
    display_thread = threading.Thread(target=_draw_bar, args=arguments, daemon=True)
    is_shown = not _STEP_COUNTER.get() and _is_interactive() if progress is None else progress
    token = _STEP_COUNTER.set(counter)
    if is_shown:
        display_thread.start()
    try:
        yield
    finally:
        _STEP_COUNTER.reset(token)
        done.set()
        if is_shown:
            display_thread.join()


def _is_interactive() -> bool:
    stream = sys.stderr
    in_notebook = type(stream).__module__.startswith("ipykernel")
    return in_notebook or (hasattr(stream, "isatty") and stream.isatty())


def _draw_bar(
    label: str, total: int | None, counter: _StepCounter, done: threading.Event, delay: float
) -> None:
    start_time = time.monotonic()
    if delay and done.wait(delay):
        return
    from tqdm import tqdm  # slow to import

    class ProgressBar(tqdm):  # type: ignore[type-arg]
        """Counts elapsed time from the start of the work, which includes `delay`."""

        @property
        @override
        def format_dict(self) -> dict[str, Any]:
            return {**super().format_dict, "elapsed": time.monotonic() - start_time}

    bar_format = None if total else "{desc}: {n} steps [{elapsed}]"
    with ProgressBar(desc=label, total=total, leave=not delay, bar_format=bar_format) as bar:
        while not done.wait(_REFRESH_SECONDS):
            bar.n = counter.steps
            bar.refresh()
        bar.n = counter.steps
