"""Time binomial and Poisson REML fits of eight smooths against bam(discrete=TRUE).

run.py calls `run_benchmark`.
"""

import numpy as np
from common import (
    build_smooth_formula,
    compare_with_peer,
    print_table,
    select_row_counts,
    simulate_additive_data,
)
from gaussian import run_mgcv
from scipy.special import expit

import multipen as mp


def simulate_data(n, family):
    """Return `n` rows with a response from `family`, and their true mean."""
    data, effect = simulate_additive_data(n, seed=n)
    rng = np.random.default_rng(0)
    mean = expit(effect) if family == "binomial" else np.exp(effect / 3)
    y = rng.binomial(1, mean) if family == "binomial" else rng.poisson(mean)
    return data.assign(y=1.0 * y), mean


def measure_fit(n, family, thread_count):
    (data, truth), repeat_count = simulate_data(n, family), 1 if n > 100_000 else 5
    peer_seconds, peer_risk = run_mgcv(data, truth, "cr", "bam", thread_count, repeat_count, family)
    metrics, fitted = compare_with_peer(
        lambda: mp.gam(build_smooth_formula("cr"), data, family).fit().fittedvalues,
        repeat_count,
        peer_seconds,
        2,
    )
    return (
        {"family": family, "n": n}
        | metrics
        | {"risk ratio": np.mean((fitted - truth) ** 2) / peer_risk}
    )


def run_benchmark(thread_count):
    row_counts = select_row_counts(10_000, 100_000, 1_000_000)
    print_table(
        "Families",
        [
            measure_fit(n, family, thread_count)
            for family in ("binomial", "poisson")
            for n in row_counts
        ],
    )
