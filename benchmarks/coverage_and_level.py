"""Coverage of 95% intervals for the linear predictor, and the level of the test of a null smooth.

The truth is Gu and Wahba's three functions, plus a fourth covariate that has no effect. mgcv is
fitted to the same replicates: `coverage_and_level.py [REPLICATES]`.
"""

import sys
import tempfile
import warnings

import numpy as np
import pandas as pd
from common import print_table, run_r
from joblib import Parallel, delayed
from scipy.special import expit

import multipen as mp

ROW_COUNT = 300
FORMULA = "y ~ s(x0) + s(x1) + s(x2) + s(x3)"
COVARIANCE_KINDS = (None, "bayesian", "unconditional")
FIT_OPTIONS = {
    "REML": {},
    "GCV": {"criterion": "gcv"},
    "leave-one-out": {"criterion": "loo"},
    "5-fold CV": {"folds": 5},
    "5-fold average": {"folds": 5, "final": "average"},
    "holdout's own": {"final": "train"},
}


def simulate_data(family, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=(4, ROW_COUNT))
    bimodal_effect = (
        0.2 * x[2] ** 11 * (10 * (1 - x[2])) ** 6 + 10 * (10 * x[2]) ** 3 * (1 - x[2]) ** 10
    )
    effect = 2 * np.sin(np.pi * x[0]) + np.exp(2 * x[1]) + bimodal_effect
    predictors = {"gaussian": effect, "poisson": effect / 6, "binomial": (effect - 7.5) / 2}
    linear_predictor = predictors[family]
    samplers = {
        "gaussian": lambda: rng.normal(linear_predictor, 2),
        "poisson": lambda: rng.poisson(np.exp(linear_predictor)),
        "binomial": lambda: rng.binomial(1, expit(linear_predictor)),
    }
    return (
        pd.DataFrame(x.T)
        .add_prefix("x")
        .assign(y=1.0 * samplers[family](), linear=linear_predictor)
    )


def run_replicate(family, options, seed):
    """Return the coverage under each covariance kind, and whether the null smooth is rejected."""
    data = simulate_data(family, seed)
    with warnings.catch_warnings(action="ignore", category=mp.MultipenWarning):
        results = mp.gam(FORMULA, data, family).fit(**options)
        predictions = (results.get_prediction(kind=kind) for kind in COVARIANCE_KINDS)
        covered = (
            abs(prediction.predicted_linear - data.linear) <= 1.96 * prediction.se_linear
            for prediction in predictions
        )
        return *map(np.mean, covered), results.smooth_tests().pvalue["s(x3)"] < 0.05


def run_mgcv(family, method, replicate_count):
    """Return mgcv's mean coverage and rejection rate."""
    with tempfile.NamedTemporaryFile() as file:
        replicates = [simulate_data(family, seed) for seed in range(replicate_count)]
        np.vstack(replicates).tofile(file.name)
        metrics = run_r("coverage_and_level.R", file.name, ROW_COUNT, FORMULA, family, method)
    return metrics.mean(axis=0)


def measure_family(family, replicate_count):
    """Yield a table row for each entry of `FIT_OPTIONS`."""
    methods = {"REML": "REML", "GCV": "GCV.Cp"}
    mgcv_results = Parallel(-1)(
        delayed(run_mgcv)(family, method, replicate_count) for method in methods.values()
    )
    mgcv_metrics = dict(zip(methods, mgcv_results, strict=True))
    for name, options in FIT_OPTIONS.items():
        replicate_metrics = Parallel(-1)(
            delayed(run_replicate)(family, options, seed) for seed in range(replicate_count)
        )
        metrics = [*np.mean(replicate_metrics, axis=0), *mgcv_metrics.get(name, [np.nan] * 2)]
        names = ["covered", *COVARIANCE_KINDS[1:], "rejected", "mgcv covered", "mgcv rejected"]
        yield {"family": family, "fit": name} | dict(zip(names, metrics, strict=True))


if __name__ == "__main__":
    replicate_count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    for family in ("gaussian", "poisson", "binomial"):
        print_table("Coverage and level", list(measure_family(family, replicate_count)))
