"""Time every feature on model shapes that have no speed target: `features.py [SHAPE ...]`.

Each time is one warm run on a new results object. A fit includes building the model.
"""

import io
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from common import draw_correlated_columns, print_table
from matplotlib import pyplot as plt
from scipy.special import expit

import multipen as mp
import r_compat

matplotlib.use("Agg")


def simulate_data(n, p):
    rng = np.random.default_rng(n + p)
    x = draw_correlated_columns(n, p, rng)
    levels = rng.integers(1000, size=n)
    mean = np.sin(x[:, :40] * (1 + np.arange(p)[:40] % 3)).sum(axis=1) / 2 + np.cos(levels) / 2
    data = pd.DataFrame(x).add_prefix("x")
    return data.assign(
        skewed=np.exp(2 * x[:, 0]),
        tied=np.round(3 * x[:, 1]),
        site=[f"site {level}" for level in levels],
        y=mean + rng.normal(size=n),
        won=rng.random(n) < expit(mean),
        count=rng.negative_binomial(3, 3 / (3 + np.exp(mean / 2))),
    )


def join_smooths(term_count, options=""):
    return " + ".join(f"s(x{j}{options})" for j in range(term_count))


def make_formula_builder(formula, family="gaussian"):
    return lambda data: (mp.gam(formula, data, family), lambda: data)


def make_array_builder(penalty):
    def build_model(data):
        x = data.filter(regex=r"^x\d").to_numpy()
        groups = np.arange(x.shape[1]) * 10 // x.shape[1]
        return mp.GAM.from_arrays(x, data.y.to_numpy(), penalty, groups=groups), lambda: x

    return build_model


# Rows, columns, and a function from the data to the model and a getter of its prediction input.
SHAPES = {
    "small": (300, 4, make_formula_builder(f"y ~ {join_smooths(4)}")),
    "skewed, tied": (200_000, 4, make_formula_builder("y ~ s(skewed) + s(tied) + s(x2) + s(x3)")),
    "40 smooths": (20_000, 40, make_formula_builder(f"y ~ {join_smooths(40)}")),
    "k = 50": (20_000, 6, make_formula_builder(f"y ~ {join_smooths(6, ', k=50')}")),
    "1,000 levels": (50_000, 4, make_formula_builder(f"y ~ {join_smooths(3)} + site")),
    "1,000 random": (50_000, 4, make_formula_builder(f"y ~ {join_smooths(3)} + s(site, bs='re')")),
    "surface": (20_000, 4, make_formula_builder("y ~ s(x0, x1) + te(x2, x3)")),
    "binomial, small": (500, 4, make_formula_builder(f"won ~ {join_smooths(4)}", "binomial")),
    "binomial": (50_000, 4, make_formula_builder(f"won ~ {join_smooths(4)}", "binomial")),
    "binomial, random": (
        20_000,
        4,
        make_formula_builder("won ~ s(x0) + s(site, bs='re')", "binomial"),
    ),
    "neg. binomial": (20_000, 4, make_formula_builder(f"count ~ {join_smooths(4)}", "nb")),
    "lasso, binomial": (500, 2000, make_formula_builder("won ~ lasso('x*')", "binomial")),
    "arrays, tall lasso": (100_000, 200, make_array_builder("lasso")),
    "arrays, wide enet": (400, 10_000, make_array_builder("enet")),
    "arrays, ridge": (2000, 1000, make_array_builder("ridge")),
}


def record_time(row, name, function):
    """Call `function` and store its seconds in `row[name]`, unless it raises ArgumentError."""
    start_time = time.perf_counter()
    try:
        result = function()
    except mp.ArgumentError:
        return None
    row[name] = time.perf_counter() - start_time
    return result


def render_figure(figure):
    figure.savefig(io.BytesIO())
    plt.close(figure)


def time_features(data, build_model, directory, should_check_r):
    row, path = {}, Path(directory, "model")
    for criterion in ("reml", "gcv", "loo", "cv", "holdout"):
        record_time(row, criterion, lambda criterion=criterion: build_model(data)[0].fit(criterion))
    model, get_new_data = build_model(data)
    results = model.fit()
    for name, function in {
        "summary": lambda: str(results.summary()),
        "errors": results.error_decomposition,
        "predict": lambda: results.predict(get_new_data()),
        "intervals": lambda: results.get_prediction(get_new_data()).summary_frame(),
        "plot": lambda: render_figure(results.plot()),
        "check": results.check,
        "save": lambda: results.save(path),
        "load": lambda: mp.load(path),
        "report": lambda: results.report(path),
    }.items():
        record_time(row, name, function)
    if should_check_r:
        record_time(row, "mgcv", lambda: r_compat.check_mgcv(results))
    return row


def time_estimators(n, p):
    data, row = simulate_data(n, p), {}
    x = data.filter(regex=r"^x\d").to_numpy()
    for estimator, y in ((mp.GAMRegressor(), data.y), (mp.GAMClassifier(), data.won)):
        name = type(estimator).__name__
        record_time(row, f"{name} fit", lambda estimator=estimator, y=y: estimator.fit(x, y))
        record_time(row, f"{name} predict", lambda estimator=estimator: estimator.predict(x))
    return {"n": n, "p": p} | row


def run_benchmark(thread_count, shape_names=()):
    rows = []
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        for name in shape_names or SHAPES:
            n, p, build_model = SHAPES[name]
            if n <= 500:  # warm up: loading the numba kernels would dominate these times
                time_features(
                    simulate_data(150, min(p, 20)), build_model, directory, should_check_r=False
                )
            times = time_features(
                simulate_data(n, p), build_model, directory, should_check_r=p == 4 and n <= 500
            )
            rows.append({"shape": name, "n": n} | times)
        print_table("Features, in seconds", rows)
        if not shape_names:
            time_estimators(150, 4)
            print_table("scikit-learn", [time_estimators(300, 4), time_estimators(50_000, 8)])


if __name__ == "__main__":
    run_benchmark(1, sys.argv[1:])
