"""Data generators, timers, R calls and table output shared by the benchmark scripts."""

import os
import statistics
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

COVARIATES = [f"x{j}" for j in range(1, 9)]
QUICK = bool(os.environ.get("BENCHMARK_QUICK"))
MAX_RISK_RATIO = 1.02
"""The "as good" column is true if multipen's true risk is at most this multiple of the peer's."""


def simulate_additive_data(n, seed):
    """Return `n` rows of the paper's Simulation 1, and their true mean."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.uniform(-2, 2, n) for name in COVARIATES})
    truth = np.sin(data).sum(axis=1).to_numpy()
    return data.assign(y=truth + rng.normal(size=n) * np.sqrt(np.mean(truth**2)) / 2), truth


def draw_correlated_columns(n, p, rng):
    """Return (n, p) standard normal columns with an AR(1) correlation of 0.5."""
    x = rng.normal(size=(n, p))
    x[:, 1:] *= 0.75**0.5
    return lfilter([1], [1, -0.5], x, axis=1)


def compute_true_risk(coefficient_error):
    """Return E[(x'coefficient_error)²] for a row x from `draw_correlated_columns`."""
    return (
        2 * coefficient_error @ lfilter([1], [1, -0.5], coefficient_error)
        - coefficient_error @ coefficient_error
    )


def build_grouped_frame(x, y, group_count):
    """Return a frame of `y` and `x`, in equal groups of columns named g0_*, g1_* and so on."""
    names = [f"g{j * group_count // x.shape[1]}_{j}" for j in range(x.shape[1])]
    return pd.DataFrame(np.column_stack([x, y]), columns=[*names, "y"])


def build_grouped_formula(penalty, group_count):
    """Return a formula with one `penalty` term for each group of `build_grouped_frame`."""
    return "y ~ " + " + ".join(f'{penalty}("g{g}_*")' for g in range(group_count))


def run_cv_glmnet(data, folds, alpha, repeat_count):
    """Return cv.glmnet's median seconds, minimum CV loss, and intercept and coefficients."""
    with tempfile.NamedTemporaryFile() as file:
        np.column_stack([data, folds + 1]).tofile(file.name)
        seconds, loss, *params = run_r("glmnet.R", file.name, len(data), alpha, repeat_count)[0]
    return seconds, loss, np.array(params)


def build_smooth_formula(basis, k=10):
    return "y ~ " + " + ".join(f's({name}, bs="{basis}", k={k})' for name in COVARIATES)


def measure_time(function, repeat_count):
    """Return the median seconds of `repeat_count` warm calls, and the warm-up call's result."""
    result, seconds = function(), []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start_time)
    return statistics.median(seconds), result


def measure_peak_mb(function):
    """Return the peak memory allocated by one call of `function`, in MB."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def compare_with_peer(function, repeat_count, peer_seconds, target_speedup):
    """Return the time, memory and speed-up over the peer package, and `function`'s result."""
    seconds, result = measure_time(function, repeat_count)
    metrics = {"multipen s": seconds, "MB": measure_peak_mb(function), "peer s": peer_seconds}
    return metrics | {"speed-up": peer_seconds / seconds, "target": target_speedup}, result


def select_row_counts(*row_counts):
    """Return `row_counts`, without those over 10,000 in quick mode."""
    return [n for n in row_counts if n <= 10_000 or not QUICK]


def run_r(script, *arguments):
    """Run an R script from this directory, and parse its output as an array, one row per line."""
    command = ["Rscript", Path(__file__).with_name(script), *map(str, arguments)]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return np.array([line.split() for line in output.splitlines()], dtype=float)


def print_table(title, rows):
    table = pd.DataFrame(rows)
    if "risk ratio" in table:
        table["as good"] = table["risk ratio"] <= MAX_RISK_RATIO
    print(f"\n{title}\n{table.to_string(index=False, float_format='{:.3g}'.format)}", flush=True)
