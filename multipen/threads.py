"""Allocation of CPU cores between BLAS threads and worker threads, for fitting and prediction.

On the small matrices of a typical model, multithreaded BLAS is slower than single-threaded. BLAS is
then limited to one thread, and worker threads process blocks of rows in parallel instead.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import scipy
from threadpoolctl import ThreadpoolController

THREADED_BLAS_MIN_COLUMNS = 500
"""The minimum column count at which multithreaded BLAS uses the cores efficiently."""


@cache
def _get_blas(thread_local: bool) -> Any:
    """Return a controller of the BLAS libraries whose limit is per thread, or else process-wide."""
    blas = ThreadpoolController().select(user_api="blas")
    # Another package's single-threaded build would make it seem that only one core is allowed.
    threaded = [info for info in blas.info() if info.get("threading_layer") != "disabled"]
    paths = [info["filepath"] for info in threaded if _is_thread_local(info) == thread_local]
    return blas.select(filepath=paths)


def _is_thread_local(info: dict[str, Any]) -> bool:
    """threadpoolctl limits MKL per thread, and likewise OpenBLAS on OpenMP except on Windows."""
    uses_openmp = info["internal_api"] == "openblas" and info["threading_layer"] == "openmp"
    return info["internal_api"] == "mkl" or (uses_openmp and sys.platform != "win32")


@cache
def _get_scipy_blas(thread_local: bool) -> Any:
    """SciPy's wheels bundle a second BLAS, whose idle threads busy-wait on NumPy's cores."""
    blas, directory = _get_blas(thread_local), os.path.realpath(scipy.__path__[0])
    paths = [info["filepath"] for info in blas.info()]
    return blas.select(filepath=[path for path in paths if path.startswith(directory)])


class _BlasLimit:
    """A BLAS limit that the first of any overlapping callers sets, and restores on exit.

    If each caller restored the count that it found, the last would make the limit permanent. The
    last cannot restore it for the first: threadpoolctl obeys only the thread that set the limit.
    """

    def __init__(self, thread_local: bool) -> None:
        self._thread_local = thread_local
        self._lock = threading.Lock()
        self._restore = ExitStack()
        self._is_held = False
        self._original_counts: list[int] = []

    @contextmanager
    def apply_limit(self, thread_count: int | None) -> Iterator[list[int]]:
        """Limit BLAS to `thread_count` unless it is None. Yield each library's original count."""
        with self._lock:
            if is_first := not self._is_held:
                blas = _get_blas(self._thread_local)
                self._original_counts = [library.num_threads for library in blas.lib_controllers]
                if self._original_counts:
                    self._restore.enter_context(blas.limit(limits=thread_count))
                    if thread_count != 1:
                        scipy_blas = _get_scipy_blas(self._thread_local)
                        self._restore.enter_context(scipy_blas.limit(limits=1))
                self._is_held = True
        try:
            yield self._original_counts
        finally:
            if is_first:
                with self._lock:
                    self._restore.close()
                    self._is_held = False


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.limit = _BlasLimit(thread_local=True)


_PROCESS_LIMIT = _BlasLimit(thread_local=False)
_THREAD_STATE = _ThreadState()


@contextmanager
def configure_threads(column_count: int = 0, n_jobs: int | None = None) -> Iterator[int]:
    """Limit BLAS threads for matrices of `column_count` columns, and yield the worker count.

    If `n_jobs` is None, the core count is BLAS's original thread limit, so `OMP_NUM_THREADS` and
    joblib's limits on its workers also apply to multipen.
    """
    is_wide = column_count >= THREADED_BLAS_MIN_COLUMNS
    thread_count = n_jobs if is_wide else 1
    with (
        _PROCESS_LIMIT.apply_limit(thread_count) as process_counts,
        _THREAD_STATE.limit.apply_limit(thread_count) as thread_counts,
    ):
        yield 1 if is_wide else n_jobs or min(process_counts + thread_counts, default=1)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int
) -> Iterator[Result]:
    """Apply `function` to the items on `worker_count` threads, and yield the results in order."""
    if worker_count == 1 or len(items) < 2:
        yield from map(function, items)
    else:
        with ThreadPoolExecutor(worker_count, initializer=_limit_worker_blas) as pool:
            yield from pool.map(function, items)


def _limit_worker_blas() -> None:
    """Limit BLAS for this worker's lifetime: new threads do not inherit a per-thread limit."""
    _get_blas(True).limit(limits=1)
