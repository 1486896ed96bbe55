"""Time REML fits of tensor products, `by=` and a large random effect against mgcv's fastest method.

`risk ratio` is multipen's mean squared distance from the true mean, divided by the peer's. `gam`
and non-discrete `bam` are skipped where they take minutes. run.py calls `run_benchmark`.
"""

import tempfile

import numpy as np
import pandas as pd
from common import compare_with_peer, print_table, run_r, select_row_counts

import multipen as mp

LEVEL_COUNT = 2000
CASES = [
    ("te()", "y ~ te(x, z, k=8)", 10_000, ("gam", "bam", "discrete")),
    ("te()", "y ~ te(x, z, k=8)", 100_000, ("discrete",)),
    ("by=", "y ~ g + s(x, by=g, bs='cr')", 10_000, ("gam", "bam", "discrete")),
    ("by=", "y ~ g + s(x, by=g, bs='cr')", 100_000, ("discrete",)),
    ("re", "y ~ s(x, bs='cr') + s(h, bs='re')", 20_000, ("discrete",)),
]


def simulate_data(kind, n):
    rng = np.random.default_rng(n)
    x, z = rng.uniform(-2, 2, (2, n))
    g, h = rng.integers(8, size=n), rng.integers(LEVEL_COUNT, size=n)
    truth = {
        "te()": np.sin(2 * x) * np.cos(z) + z / 2,
        "by=": np.sin(x * (1 + g / 4)) + g / 4,
        "re": np.sin(2 * x) + rng.normal(0, 0.7, LEVEL_COUNT)[h],
    }[kind]
    factors = {"g": [f"g{code}" for code in g], "h": [f"h{code}" for code in h]}
    columns = {"x": x, "z": z, "y": truth + rng.normal(0, 0.5, n), "truth": truth}
    return pd.DataFrame(factors, dtype="category").assign(**columns)


def measure_case(kind, formula, n, methods, thread_count):
    """Yield one table row for fitting and one for prediction."""
    data, repeat_count = simulate_data(kind, n), 1 if kind == "re" else 3
    with tempfile.NamedTemporaryFile("w") as file:
        data.to_csv(file.name, index=False)
        peer_metrics = np.vstack(
            [
                run_r("smooths.R", file.name, formula, method, thread_count, repeat_count)
                for method in methods
            ]
        )
    fit_metrics, results = compare_with_peer(
        lambda: mp.gam(formula, data).fit(), repeat_count, peer_metrics[:, 0].min(), 2
    )
    predict_metrics, prediction = compare_with_peer(
        lambda: results.get_prediction(data), repeat_count, peer_metrics[:, 1].min(), 2
    )
    risk = np.mean((prediction.predicted_mean - data.truth) ** 2)
    for column, (step, metrics) in enumerate([("fit", fit_metrics), ("predict", predict_metrics)]):
        fastest_index = peer_metrics[:, column].argmin()
        yield {
            "work": f"{kind} {step}",
            "n": n,
            "peer": methods[fastest_index],
            **metrics,
            "risk ratio": risk / peer_metrics[fastest_index, 2],
            "se ratio": prediction.se_mean.mean() / peer_metrics[fastest_index, 3],
        }


def run_benchmark(thread_count):
    print_table(
        "Smooth types",
        [
            row
            for case in CASES
            if select_row_counts(case[2])
            for row in measure_case(*case, thread_count)
        ],
    )
