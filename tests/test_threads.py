"""BLAS limits, `n_jobs` and joblib's backends."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import joblib
import pytest
from pandas.testing import assert_frame_equal
from threadpoolctl import ThreadpoolController

import multipen as mp
from multipen import threads
from multipen.arguments.method import read_job_count
from multipen.threads import THREADED_BLAS_MIN_COLUMNS, configure_threads, map_threads


def get_thread_counts():
    blas = ThreadpoolController().select(user_api="blas")
    threaded = [info for info in blas.info() if info.get("threading_layer") != "disabled"]
    return {info["filepath"]: info["num_threads"] for info in threaded}


@pytest.fixture
def three_blas_threads():
    """Set 3 BLAS threads: under `OMP_NUM_THREADS=1`, a fit's limit of 1 would be undetectable."""
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    original_counts = [library.num_threads for library in libraries]

    def set_counts(counts):
        # threadpoolctl ignores other threads' changes until the thread that set a limit exits.
        for library, count in zip(libraries, counts, strict=True):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(library.set_num_threads, count).result()

    set_counts([3] * len(libraries))
    yield
    set_counts(original_counts)


class ThreadLocalBlas(threading.local):
    """A threadpoolctl library controller that behaves as OpenBLAS on OpenMP."""

    user_api, prefix, filepath, internal_api = "blas", "libopenblas", "/libopenblas.so", "openblas"
    threading_layer, num_threads = "openmp", 4

    def info(self, *args, **kwargs):
        names = ["user_api", "prefix", "filepath", "internal_api", "threading_layer", "num_threads"]
        return {name: getattr(self, name) for name in names}

    def set_num_threads(self, num_threads):
        self.num_threads = num_threads


@pytest.fixture
def thread_local_blas(monkeypatch):
    library, controller = ThreadLocalBlas(), ThreadpoolController()
    controller.lib_controllers = [library]
    monkeypatch.setattr(threads, "ThreadpoolController", lambda: controller)
    for name in ("_get_blas", "_get_scipy_blas"):
        monkeypatch.setattr(threads, name, cache(getattr(threads, name).__wrapped__))
    return library


@pytest.mark.usefixtures("three_blas_threads")
def test_blas_limit_is_restored_when_overlapping_callers_exit_out_of_order():
    first_limit, second_limit = configure_threads(), configure_threads()
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(first_limit.__enter__).result() == 3
        with second_limit as worker_count:
            assert worker_count == 3
            assert set(get_thread_counts().values()) == {1}
            executor.submit(first_limit.__exit__, None, None, None).result()
        assert set(get_thread_counts().values()) == {3}


@pytest.mark.usefixtures("three_blas_threads")
def test_only_numpys_blas_is_threaded_for_a_wide_model():
    with configure_threads(THREADED_BLAS_MIN_COLUMNS, n_jobs=2):
        counts = get_thread_counts()
    bundled_counts = sorted(
        count for path, count in counts.items() if re.search(r"/(num|sci)py[./]", path)
    )
    assert bundled_counts in ([1, 2], [])  # conda's packages share a BLAS outside both directories
    assert set(get_thread_counts().values()) == {3}


def test_thread_local_blas_is_limited_in_worker_threads(thread_local_blas):
    with configure_threads() as worker_count:
        counts = map_threads(lambda _: thread_local_blas.num_threads, range(8), worker_count)
        assert (worker_count, set(counts)) == (4, {1})
    assert thread_local_blas.num_threads == 4


def test_thread_local_blas_is_limited_in_each_concurrent_caller(thread_local_blas):
    def get_counts_during_and_after():
        with configure_threads():
            count = thread_local_blas.num_threads
        return count, thread_local_blas.num_threads

    with configure_threads(), ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_counts_during_and_after).result() == (1, 4)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_negative_n_jobs_respects_cpu_affinity(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    assert [read_job_count(n_jobs) for n_jobs in (-1, -2, 5)] == [1, 1, 5]


@pytest.mark.parametrize("backend", ["sequential", "threading", "multiprocessing"])
def test_joblib_backend_gives_the_serial_result(data, backend):
    model = mp.gam("y ~ s(x) + s(z)", data)
    with joblib.parallel_config(backend):
        comparison = model.compare_tyings(folds=2, n_jobs=2)
    assert len(comparison) == 3
    assert_frame_equal(comparison.table, model.compare_tyings(folds=2).table)
