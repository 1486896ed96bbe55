"""Blockwise compression of the rows: accuracy, number of passes, memory use and threading."""

import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import multipen as mp
from multipen.design.dataset import Dataset
from tests.helpers import FORMULA, DenseReference, assert_close, simulate_data


def test_blockwise_fit_matches_the_dense_fit_for_any_n_jobs():
    data = simulate_data(0, 60_000)
    model = mp.gam(FORMULA, data, weights="w", offset="o")
    serial, parallel = (model.fit("cv", folds=2, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert serial.params.equals(parallel.params)
    dense = DenseReference(model, data.w, data.o)
    assert_close(serial.params, dense.fit_coefficients(serial.lambdas))
    assert_close(
        serial.criterion_value, dense.compute_held_out_loss(serial.lambdas, serial.splits.held_out)
    )


@pytest.mark.parametrize("criterion", ["reml", "gcv", "cv", "holdout"])
def test_tuning_reads_each_row_once(criterion, monkeypatch):
    block_sizes, build_block = [], Dataset.build_weighted_block

    def record_block_size(dataset, rows):
        block_sizes.append(len(block := build_block(dataset, rows)))
        return block

    monkeypatch.setattr(Dataset, "build_weighted_block", record_block_size)
    results = mp.gam(FORMULA, simulate_data(0, 40_000)).fit(criterion)
    results.objective(np.log(results.lambdas))
    results.summary()
    assert sum(block_sizes) == 40_000


@threadpool_limits.wrap(1)  # each thread allocates one block
def test_model_matrix_is_never_materialized():
    data = simulate_data(0, 200_000)[["x", "z", "y"]]  # under pandas 2, a model copies the frame
    mp.gam("y ~ s(x)", data[:100]).fit("cv").get_prediction(data[:100])  # warm up the imports
    tracemalloc.start()
    results = mp.gam("y ~ s(x, k=50) + s(z, k=50, bs='cr')", data).fit("cv")
    results.get_prediction(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 * 99 * 8 / 4


def test_ill_conditioned_raw_polynomial_matches_the_orthogonal_one(data):
    data["year"] = 2000 + 5 * data.x
    raw = mp.gam("y ~ year + I(year^2) + I(year^3) + s(z)", data).fit()
    assert_close(
        raw.fittedvalues, mp.gam("y ~ poly(year, 3) + s(z)", data).fit().fittedvalues, 1e-6
    )


@pytest.fixture
def two_thread_blas():
    """Set BLAS to two threads: a fit sets one, so restoration to one would be unobservable."""
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    original_counts = [library.num_threads for library in libraries]

    def set_thread_counts(counts):
        # While the thread that set a limit is alive, threadpoolctl ignores other threads' limits.
        with ThreadPoolExecutor(1) as pool:
            for library, thread_count in zip(libraries, counts, strict=True):
                pool.submit(library.set_num_threads, thread_count).result()

    set_thread_counts([2] * len(libraries))
    yield libraries
    set_thread_counts(original_counts)


def test_concurrent_fits_agree_and_restore_blas_thread_counts(data, two_thread_blas):
    model, fits = mp.gam(FORMULA, data), []
    threads = [threading.Thread(target=lambda: fits.append(model.fit("cv"))) for _ in range(4)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert all(library.num_threads == 2 for library in two_thread_blas)
    assert len(fits) == 4
    assert len({pickle.dumps(results.params.to_numpy()) for results in fits}) == 1
