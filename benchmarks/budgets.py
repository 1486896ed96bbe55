"""Measure memory, scaling in rows and lambdas, and start-up time against their budgets.

run.py calls `run_benchmark`.
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from common import (
    build_smooth_formula,
    measure_peak_mb,
    measure_time,
    print_table,
    simulate_additive_data,
)

import multipen as mp

FIRST_FIT_SCRIPT = f"""
import numpy as np, multipen as mp
rng = np.random.default_rng(0)
data = {{name: rng.normal(size=400) for name in ["y", *(f"x{{j}}" for j in range(1, 9))]}}
print(mp.gam({build_smooth_formula("tp")!r}, data).fit().summary())
"""


def fit_smooths(data):
    return mp.gam(build_smooth_formula("cr"), data).fit().fittedvalues


def time_first_call(model, method, **options):
    """Time `method` on a new results object each time, because results cache their tables."""
    fits = [model.fit(**options) for _ in range(4)]
    return measure_time(lambda: getattr(fits.pop(), method)(), 3)[0]


def time_new_process(cache_directory):
    start_time, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    subprocess.run(
        [sys.executable, "-c", FIRST_FIT_SCRIPT], env=environment, check=True, capture_output=True
    )
    return time.perf_counter() - start_time


def time_ridge_fit(lambda_count):
    """Time a fit of 400 columns and 2,000 rows, split into `lambda_count` ridge terms."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 400))
    data = pd.DataFrame(x, columns=[f"g{j * lambda_count // 400}_{j}" for j in range(400)])
    data["y"] = x @ (rng.normal(size=400) * np.linspace(0, 0.1, 400)) + rng.normal(size=2000)
    ridge_formula = "y ~ " + " + ".join(f"ridge('g{group}_*')" for group in range(lambda_count))
    return measure_time(lambda: mp.gam(ridge_formula, data).fit(), 3)[0]


def run_benchmark(thread_count):
    small_data, large_data = (simulate_additive_data(n, seed=0)[0] for n in (100_000, 1_000_000))
    time_ratio = (
        measure_time(lambda: fit_smooths(large_data), 3)[0]
        / measure_time(lambda: fit_smooths(small_data), 7)[0]
    )
    peak_bytes = 1e6 * measure_peak_mb(lambda: fit_smooths(large_data))
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_seconds, warm_seconds = (
            time_new_process(cache_directory),
            time_new_process(cache_directory),
        )
    paper_model = mp.gam(mp.simulate.FORMULA, mp.simulate.simulation_1())
    cv_model = mp.gam(build_smooth_formula("tp"), small_data)
    start_time = time.perf_counter()
    for generator in (mp.simulate.simulation_1, mp.simulate.simulation_2):
        mp.simulate.run_study(generator)
    rows = [
        ("s for both of the paper's simulations", time.perf_counter() - start_time, 30),
        (
            "s for error_decomposition(), the paper's problem",
            time_first_call(paper_model, "error_decomposition", validation="validation"),
            1,
        ),
        (
            "s for summary(), the paper's problem",
            time_first_call(paper_model, "summary", validation="validation"),
            1,
        ),
        (
            "s for summary(), 10-fold CV, n = 100,000",
            time_first_call(cv_model, "summary", folds=10),
            1,
        ),
        ("MB beyond the frame, n = 1,000,000", peak_bytes / 1e6, 150),
        (
            "bytes per further row",
            (peak_bytes - 1e6 * measure_peak_mb(lambda: fit_smooths(small_data))) / 900_000,
            100,
        ),
        ("time for ten times the rows", time_ratio, 12),
        ("time for 80 lambdas over 8", time_ridge_fit(80) / time_ridge_fit(8), 5),
        ("s to a summary, first process ever", cold_seconds, 6),
        ("s to a summary, later processes", warm_seconds, 2),
    ]
    print_table(
        "Budgets", [dict(zip(("what", "measured", "budget"), row, strict=True)) for row in rows]
    )
