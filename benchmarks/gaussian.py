"""Time Gaussian fits of eight smooths against bam(discrete=TRUE) and mgcv-rust.

Times run from the data frame to the fitted values. Risk is the mean squared distance from the true
mean, and `risk ratio` is multipen's divided by the faster peer's. run.py calls `run_benchmark`.

"""

import tempfile

import mgcv_rust
import numpy as np
from common import (
    COVARIATES,
    QUICK,
    build_smooth_formula,
    compare_with_peer,
    measure_time,
    print_table,
    run_r,
    select_row_counts,
    simulate_additive_data,
)

import multipen as mp

TARGET_SPEEDUPS = {400: 2, 10_000: 3, 100_000: 6, 1_000_000: 10}


def fit_multipen(data, basis, criterion):
    return mp.gam(build_smooth_formula(basis), data).fit(criterion).fittedvalues


def run_mgcv(data, truth, basis, method, thread_count, repeat_count, family="gaussian"):
    """Return mgcv's median seconds and risk."""
    with tempfile.NamedTemporaryFile() as file:
        np.column_stack([data, truth]).tofile(file.name)
        return run_r(
            "mgcv.R",
            file.name,
            build_smooth_formula(basis),
            method,
            thread_count,
            repeat_count,
            family,
        )[0]


def run_mgcv_rust(data, truth, repeat_count):
    """Return mgcv-rust's median seconds and risk."""
    x, y = data[COVARIATES].to_numpy(), data["y"].to_numpy()
    seconds, model = measure_time(lambda: mgcv_rust.Gam(k_default=10).fit(x, y), repeat_count)
    return seconds, np.mean((model.predict(x) - truth) ** 2)


def measure_reml(n, basis, thread_count):
    (data, truth), repeat_count = simulate_additive_data(n, seed=n), 3 if n > 100_000 else 11
    peers = {"bam": run_mgcv(data, truth, basis, "bam", thread_count, repeat_count)}
    if basis == "cr":
        peers["mgcv-rust"] = run_mgcv_rust(data, truth, repeat_count)
    peer_seconds, peer_risk = min(peers.values(), key=lambda peer: peer[0])
    metrics, fitted = compare_with_peer(
        lambda: fit_multipen(data, basis, "reml"), repeat_count, peer_seconds, TARGET_SPEEDUPS[n]
    )
    cv_seconds = measure_time(lambda: fit_multipen(data, basis, "cv"), repeat_count)[0]
    return {
        "n": n,
        "bs": basis,
        **{f"{name} s": peer[0] for name, peer in peers.items()},
        **metrics,
        "10-fold CV / REML": cv_seconds / metrics["multipen s"],
        "risk ratio": np.mean((fitted - truth) ** 2) / peer_risk,
    }


def measure_leave_one_out(thread_count):
    data, truth = simulate_additive_data(2_000 if QUICK else 10_000, seed=1)
    peer_seconds, peer_risk = run_mgcv(data, truth, "cr", "NCV", thread_count, 1)
    metrics, fitted = compare_with_peer(
        lambda: fit_multipen(data, "cr", "loo"), 5, peer_seconds, 50
    )
    return {"n": len(data), **metrics, "risk ratio": np.mean((fitted - truth) ** 2) / peer_risk}


def run_benchmark(thread_count):
    print_table(
        "REML",
        [
            measure_reml(n, basis, thread_count)
            for n in select_row_counts(*TARGET_SPEEDUPS)
            for basis in ("cr", "tp")
        ],
    )
    print_table("Leave-one-out, beside NCV", [measure_leave_one_out(thread_count)])
