"""Compare with R's nlm and random restarts on the paper's holdout problem with eight lambdas.

run.py calls `run_benchmark` for the timings. Run as a script, it compares the minima found.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import (
    QUICK,
    build_smooth_formula,
    measure_peak_mb,
    measure_time,
    print_table,
    run_r,
    simulate_additive_data,
)
from scipy.optimize import minimize

import multipen as mp

IS_VALIDATION = np.arange(400) >= 200


def run_nlm(fits, repeat_count):
    """Return nlm's losses and seconds, using each fit's model matrix, penalties and bounds."""
    with tempfile.TemporaryDirectory() as root_directory:
        for index, results in enumerate(fits):
            directory, model = Path(root_directory, str(index)), results.model
            directory.mkdir()
            rows = np.column_stack([model.exog, model.endog])
            rows[~IS_VALIDATION].tofile(directory / "training")
            rows[IS_VALIDATION].tofile(directory / "validation")
            model.prepared.dataset.design.penalty_diagonals.T.tofile(directory / "penalties")
            np.log10(results.bounds.to_numpy()).tofile(directory / "log10_bounds")
        return run_r("nlm.R", root_directory, repeat_count).T


def minimize_from_random_starts(results, rng, start_count=30):
    """Return the best loss from L-BFGS-B. Starts avoid the flat regions near the bounds."""
    log_bounds = np.log(results.bounds.to_numpy())
    starts = rng.uniform(
        log_bounds[:, 0] + 10, log_bounds[:, 1] - 10, (start_count, len(log_bounds))
    )
    options = {"ftol": 1e-12, "gtol": 1e-8}
    return min(
        minimize(results.objective, start, jac=True, bounds=log_bounds, options=options).fun
        for start in starts
    )


def measure_speed(k, replicate_count=4 if QUICK else 20):
    models = [
        mp.gam(build_smooth_formula("cr", k), simulate_additive_data(400, seed)[0])
        for seed in range(replicate_count)
    ]
    seconds, fits = zip(
        *(measure_time(partial(model.fit, validation=IS_VALIDATION), 5) for model in models),
        strict=True,
    )
    nlm_losses, nlm_seconds = run_nlm(fits, 3)
    return {
        "k": k,
        "multipen s": np.median(seconds),
        "MB": measure_peak_mb(partial(models[0].fit, validation=IS_VALIDATION)),
        "nlm s": np.median(nlm_seconds),
        "speed-up": np.median(nlm_seconds) / np.median(seconds),
        "target": 20,
        "worst loss / nlm - 1": max(np.array([fit.criterion_value for fit in fits]) / nlm_losses)
        - 1,
    }


def measure_optimum_quality(k, replicate_count=100):
    models = (
        mp.gam(build_smooth_formula("cr", k), simulate_additive_data(400, 10_000 + seed)[0])
        for seed in range(replicate_count)
    )
    fits = [model.fit(validation=IS_VALIDATION) for model in models]
    losses, nlm_losses = np.array([fit.criterion_value for fit in fits]), run_nlm(fits, 1)[0]
    rng = np.random.default_rng(0)
    restart_losses = np.array([minimize_from_random_starts(fit, rng) for fit in fits])
    return {
        "k": k,
        "draws": replicate_count,
        "above nlm by 1e-6": np.sum(losses > nlm_losses * (1 + 1e-6)),
        "below nlm by 1e-4": np.sum(losses < nlm_losses * (1 - 1e-4)),
        "within 1e-4 of 30 starts": np.sum(losses <= restart_losses * (1 + 1e-4)),
        "converged": sum(fit.converged for fit in fits),
    }


def run_benchmark(thread_count):
    print_table("The paper's holdout problem, fit() alone", [measure_speed(k) for k in (10, 15)])


if __name__ == "__main__":
    print_table("Quality of the optimum", [measure_optimum_quality(k) for k in (10, 15)])
