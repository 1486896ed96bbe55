"""Record the results of several hundred varied fits, and compare them after a change to the code.

    python benchmarks/recorded_fits.py record build/fits.npz   # before the change
    python benchmarks/recorded_fits.py compare build/fits.npz  # after it

Only the public interface is used, so a recording stays valid when the internals are restructured.
"""

import argparse
import itertools
import sys
import warnings

import numpy as np
import pandas as pd

import multipen as mp

SMOOTH_TERMS = (
    "x + g",
    "s(x) + s(z, bs='cr', k=7) + g",
    "s(x, bs='ps') + s(t, bs='cc') + offset(offset_value)",
    "s(x, z, k=15)",
    "s(x) + s(z) + ti(x, z)",
    "s(x) + te(x, z, k=4)",
    "g + s(x, by=g, id=1) + s(z, by=t)",
    "s(x) + s(h, bs='re') + s(h, t, bs='re')",
    "s(x) + s(subject, bs='re')",
    "s(x, bs='ss') + s(z, bs='ss')",
    "poly(x, 2) + bs(z, df=4) + ridge('v*', groups=groups)",
    "s(x) + ridge(wide)",
)
SPARSE_TERMS = (
    "lasso('v*')",
    "s(x) + enet('v*', groups=groups)",
    "g + group_lasso('v*', groups=groups, shared=TRUE)",
    "sparse_group_lasso('v*') + ridge(x + z)",
    "lasso(wide)",
)
FAMILIES = ("gaussian", "binomial", "poisson", "gamma(log)", "nb", "tw")
HELD_OUT_OPTIONS = (
    {"folds": 4},
    {"folds": 3, "final": "average"},
    {"validation": 0.3, "final": "train"},
)
OTHER_OPTIONS = ({}, {"criterion": "gcv"}, {"criterion": "loo"}, {"pool": True}, {"tie": "all"})
groups = {f"v{index}": index // 4 for index in range(12)}


def make_data(family, seed, row_count):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(row_count, len(groups))), columns=list(groups))
    data["x"], data["z"] = rng.uniform(-2, 2, row_count), rng.gamma(3, size=row_count)
    data["t"], data["offset_value"] = rng.random(row_count), rng.normal(0, 0.1, row_count)
    data["g"], level = rng.choice(["p", "q", "r"], row_count), rng.integers(12, size=row_count)
    data["h"] = [f"h{index}" for index in level]
    data["subject"] = [f"s{index // 2}" for index in range(row_count)]
    data["weight"] = rng.integers(1, 4, row_count)
    wide = rng.normal(size=(row_count, 2 * row_count))
    linear = np.sin(2 * data.x) + np.cos(data.z) * data.t + np.sin(level) / 3 + (data.g == "q") / 2
    mean = np.exp((linear + (data.v0 - data.v1 + wide[:, 0]) / 2) / 2)
    data["y"] = {
        "gaussian": 2 * np.log(mean) + rng.normal(0, 0.5, row_count),
        "binomial": rng.random(row_count) < mean**2 / (1 + mean**2),
        "poisson": rng.poisson(2 * mean),
        "gamma(log)": rng.gamma(4, mean / 4),
        "nb": rng.negative_binomial(3, 1 / (1 + mean)),
        "tw": rng.gamma(2 * rng.poisson(mean) + 1e-300, 0.5).round(6),
    }[family]
    return dict(data.items()) | {"wide": wide}


def iter_cases():
    """Yield every Gaussian combination, and every third one in the other families."""
    combinations = [
        *itertools.product(SMOOTH_TERMS, OTHER_OPTIONS + HELD_OUT_OPTIONS),
        *itertools.product(SPARSE_TERMS, HELD_OUT_OPTIONS),
    ]
    for family_index, family in enumerate(FAMILIES):
        for seed, (terms, options) in enumerate(combinations):
            if family == "gaussian" or (seed + family_index) % 3 == 0:
                yield family, terms, options, seed


def compute_results(family, terms, options, seed):
    """Return the fit's figures by name."""
    data = make_data(family, seed, 320 if "subject" in terms else 120)
    weights = "weight" if seed % 2 else None
    results = mp.gam(f"y ~ {terms}", data, family, weights=weights).fit(**options)
    prediction = results.get_prediction(data)
    return {
        "criterion": [results.criterion_value],
        "converged": [results.converged],
        "edf": results.edf,
        "aic": [results.aic],
        "mean": prediction.predicted_linear,
        "standard_error": prediction.se_linear,
        "pvalues": results.smooth_tests()["pvalue"],
        "lambda_interval": np.log(results.lambda_table()[["lower", "upper"]].astype(float)),
        "decomposition": results.error_decomposition(method="scan", draws=4),
    }


def run_cases():
    """Return the figures of all the cases. A refusal is recorded as a result."""
    arrays = {}
    for case in iter_cases():
        try:
            figures = compute_results(*case)
        except mp.MultipenError:
            figures = {"refused": [1]}
        arrays |= {f"{case} {name}": np.asarray(value, float) for name, value in figures.items()}
    return arrays


def list_differences(actual, expected, tolerance):
    """Return the keys that only one side has, or that differ relative to the largest entry."""
    differences = sorted(actual.keys() ^ expected.keys())
    for key in sorted(actual.keys() & expected.keys()):
        size = np.abs(expected[key][np.isfinite(expected[key])]).max(initial=0)
        if actual[key].shape != expected[key].shape or not np.allclose(
            actual[key], expected[key], rtol=0, atol=tolerance * size, equal_nan=True
        ):
            differences.append(key)
    return differences


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("path")
    parser.add_argument("--tolerance", type=float, default=1e-6)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mp.MultipenWarning)
    arrays = run_cases()
    refused = [key for key in arrays if key.endswith(" refused")]
    print(f"{len(list(iter_cases()))} fits, {len(refused)} refused", *refused, sep="\n")
    if arguments.action == "record":
        np.savez(arguments.path, **arrays)
    else:
        differences = list_differences(arrays, dict(np.load(arguments.path)), arguments.tolerance)
        print(*differences, f"{len(differences)} of {len(arrays)} figures differ", sep="\n")
        sys.exit(bool(differences))
