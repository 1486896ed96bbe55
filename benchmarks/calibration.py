"""Measure the bias and coverage of the estimated error decomposition against the exact one."""

import numpy as np
import pandas as pd
from common import build_grouped_formula, build_grouped_frame, draw_correlated_columns, print_table
from joblib import Parallel, delayed
from scipy import special

import multipen as mp

REPLICATE_COUNT = 200


def build_noisy_data(x, truth, noise_scale, rng):
    y = truth + noise_scale * np.sqrt(np.mean(truth**2)) / 2 * rng.standard_normal(len(x))
    data = pd.DataFrame(x, columns=mp.simulate.COVARIATES)
    return data.assign(y=y, truth=truth, validation=np.arange(len(x)) >= 200)


def simulate_correlated(rng):
    """Simulate eight covariates with pairwise latent correlation 0.6. Three have no effect."""
    latent = np.sqrt(0.6) * rng.normal(size=(400, 1)) + np.sqrt(0.4) * rng.normal(size=(400, 8))
    x = 4 * special.ndtr(latent) - 2
    truth = (
        np.sin(2 * x[:, 0])
        + x[:, 1] ** 2 / 2
        + x[:, 2] / 2
        + np.cos(3 * x[:, 3])
        - np.tanh(2 * x[:, 4])
    )
    return build_noisy_data(x, truth - truth.mean(), 1, rng)


def simulate_heteroscedastic(rng):
    """Simulate the paper's Simulation 2, unweighted, with noise sd growing sevenfold along x1."""
    data = mp.simulate.simulation_2(rng)
    noise_scale = np.exp(data["x1"].to_numpy() / 2)
    x = data[mp.simulate.COVARIATES].to_numpy()
    return build_noisy_data(
        x, data["truth"].to_numpy(), noise_scale / np.sqrt(np.mean(noise_scale**2)), rng
    )


def simulate_sparse(rng):
    """Simulate 150 rows with ten non-zero coefficients in the first of four 50-column blocks."""
    x = draw_correlated_columns(150, 200, rng)
    truth = x[:, rng.choice(50, 10, replace=False)] @ rng.normal(size=10)
    data = build_grouped_frame(x, truth + rng.normal(size=150) * truth.std() / 2, 4)
    return data.assign(truth=truth)


DESIGNS = {
    "Simulation 1": mp.simulate.simulation_1,
    "Simulation 2": mp.simulate.simulation_2,
    "Correlated": simulate_correlated,
    "Uneven noise": simulate_heteroscedastic,
}
FIT_OPTIONS = {
    "holdout, 8": {"validation": "validation"},
    "holdout, 1": {"validation": "validation", "tie": "all"},
    "5-fold, 8": {"folds": 5},
    "REML, 8": {},
}


def run_replicate(design, options, methods, rng):
    """Return the tuning cost and oracle risk: exact, then as estimated by each of `methods`."""
    formula = (
        build_grouped_formula("lasso", 4) if design is simulate_sparse else mp.simulate.FORMULA
    )
    results = mp.gam(formula, design(rng)).fit(**options)
    tables = [results.error_decomposition("truth")]
    tables += [results.error_decomposition(method=method) for method in methods]
    return [table.loc[["tuning_cost", "oracle_risk"]].to_numpy() for table in tables]


def measure_calibration(name, design, fit_name, methods, replicate_count):
    """Yield a table row for each of `methods`."""
    rngs = np.random.default_rng(0).spawn(replicate_count)
    decompositions = np.array(
        Parallel(-1)(
            delayed(run_replicate)(design, FIT_OPTIONS.get(fit_name, {"folds": 5}), methods, rng)
            for rng in rngs
        )
    )
    exact = decompositions[:, 0, :, 0]
    for method, (estimate, lower, upper) in zip(
        methods, decompositions[:, 1:].transpose(1, 3, 0, 2), strict=True
    ):
        ratio, covered = (
            estimate.mean(0) / exact.mean(0),
            ((lower <= exact) & (exact <= upper)).mean(0),
        )
        yield {
            "design": name,
            "fit, lambdas": fit_name,
            "method": method,
            "true cost": exact[:, 0].mean(),
            "cost ratio": ratio[0],
            "cost covered": covered[0],
            "oracle ratio": ratio[1],
            "oracle covered": covered[1],
            "cost correlation": np.corrcoef(estimate[:, 0], exact[:, 0])[0, 1],
        }


if __name__ == "__main__":
    table = []
    for fit in FIT_OPTIONS:
        methods = ["scan"] if fit in ("holdout, 1", "5-fold, 8") else ["simulation", "scan"]
        table += [
            row
            for pair in DESIGNS.items()
            for row in measure_calibration(*pair, fit, methods, REPLICATE_COUNT)
        ]
    table += measure_calibration(
        "Lasso", simulate_sparse, "5-fold, 4", ["simulation", "scan"], REPLICATE_COUNT // 2
    )
    print_table("Calibration", table)
