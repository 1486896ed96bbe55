"""Run independent tasks (simulation replicates, outer CV folds) on the active joblib backend."""

from collections.abc import Callable, Sequence
from typing import Any

from multipen.progress import record_step, track_progress


def map_jobs[Result](
    function: Callable[..., Result],
    tasks: Sequence[tuple[Any, ...]],
    n_jobs: int | None,
    progress: bool | None,
    label: str,
) -> list[Result]:
    """Call `function` on each tuple of arguments, and return the results in order."""
    from joblib import Parallel, delayed  # slow to import
    from joblib.parallel import get_active_backend

    # The multiprocessing backend returns all results at once, so progress advances only at the end.
    return_as = "generator" if get_active_backend()[0].supports_return_generator else "list"
    results = []
    with track_progress(label, progress, len(tasks)):
        calls = (delayed(_run_without_progress)(function, task) for task in tasks)
        for result in Parallel(n_jobs, return_as=return_as)(calls):
            results.append(result)
            record_step()
    return results


def _run_without_progress[Result](function: Callable[..., Result], task: tuple[Any, ...]) -> Result:
    with track_progress("", False, 1):
        return function(*task)
