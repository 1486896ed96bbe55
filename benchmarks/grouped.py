"""Time grouped penalties under 5-fold CV against glmnet, adelie and himalaya.

Times run from the data frame to the fit. `risk ratio` is multipen's mean squared distance from the
true mean on new rows, divided by the peer's. run.py calls `run_benchmark`.

"""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from common import (
    QUICK,
    build_grouped_formula,
    build_grouped_frame,
    compare_with_peer,
    compute_true_risk,
    draw_correlated_columns,
    measure_time,
    print_table,
    run_cv_glmnet,
)
from himalaya.kernel_ridge import MultipleKernelRidgeCV

import multipen as mp

ADELIE_PYTHON = Path(__file__).parents[1] / ".venv-adelie" / "bin" / "python"


def simulate_data(n, p, choose_support, seed):
    """Return x, y and the true coefficients, which are non-zero at `choose_support(rng)`."""
    rng = np.random.default_rng(seed)
    x, beta = draw_correlated_columns(n, p, rng), np.zeros(p)
    beta[choose_support(rng)] = rng.normal(size=len(choose_support(rng)))
    return x, x @ beta + rng.normal(size=n) * compute_true_risk(beta) ** 0.5 / 2, beta


def build_row(name, metrics, risk, peer_risk):
    return {"work": name} | metrics | {"risk ratio": risk / peer_risk}


def measure_lasso(n, p, penalty):
    """Yield a table row for each grouping. The signal is in the first fifth of the columns."""
    x, y, beta = simulate_data(n, p, lambda rng: rng.choice(p // 5, 40, replace=False), n)
    folds, repeat_count = np.arange(n) % 5, 7 if n < 1000 else 3
    alpha = {"lasso": 1, "enet": 0.5}[penalty]
    peer_seconds, _, peer_params = run_cv_glmnet(
        np.column_stack([x, y]), folds, alpha, repeat_count
    )
    for group_count, syntax in ((10, "terms"), (10, "groups"), (50, "groups")):
        data = build_grouped_frame(x, y, group_count)
        groups = {name: name.partition("_")[0] for name in data.columns}
        formula = (
            build_grouped_formula(penalty, group_count)
            if syntax == "terms"
            else f"y ~ {penalty}(., groups=groups)"
        )
        # The formula reads `groups` from the local variables of the lambda.
        metrics, params = compare_with_peer(
            lambda formula=formula, data=data, groups=groups: (
                mp.gam(formula, data).fit(folds=folds).params
            ),
            repeat_count,
            peer_seconds,
            3,
        )
        risks = (
            compute_true_risk(np.asarray(estimate)[1:] - beta) for estimate in (params, peer_params)
        )
        yield build_row(f"{penalty}, {n} x {p}, {group_count} {syntax}", metrics, *risks)


def measure_group_lasso(thread_count):
    x, y, beta = simulate_data(1000, 500, lambda _: np.arange(50), 0)
    data, groups = build_grouped_frame(x, y, 50), np.arange(500) // 10
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, x=x, y=y, starts=np.arange(0, 500, 10))
        command = [
            ADELIE_PYTHON,
            Path(__file__).with_name("adelie_peer.py"),
            file.name,
            str(thread_count),
            "7",
        ]
        peer_seconds, *peer_params = map(float, subprocess.check_output(command).split())
    formula = "y ~ group_lasso(., groups=groups, shared=TRUE)"
    metrics, params = compare_with_peer(
        lambda groups=groups: mp.gam(formula, data).fit(folds=5).params, 7, peer_seconds, 2
    )
    risks = (
        compute_true_risk(np.asarray(estimate) - beta) for estimate in (params[1:], peer_params)
    )
    return build_row("group lasso, 1000 x 500, 50 groups", metrics, *risks)


def measure_ridge():
    """Return the table row for ten groups of 20 latent factors each, of which two affect y."""
    rng, n, group_size = np.random.default_rng(0), 300, 5000
    factors = rng.normal(size=(10, 2 * n, 20))
    x = np.hstack([block @ rng.normal(0, 0.2, (20, group_size)) for block in factors])
    x += rng.normal(size=x.shape)
    truth = (factors[:2] @ rng.normal(size=20)).sum(axis=0)
    y = truth[:n] + rng.normal(size=n) * truth.std() / 2
    data, test_data = build_grouped_frame(x[:n], y, 10), build_grouped_frame(x[n:], truth[n:], 10)

    def compute_kernels(rows):
        slices = (
            slice(start, start + group_size) for start in range(0, 10 * group_size, group_size)
        )
        return np.stack([rows[:, columns] @ x[:n, columns].T for columns in slices])

    solver_params = {"n_iter": 100, "alphas": np.logspace(1, 7, 20), "progress_bar": False}
    himalaya = MultipleKernelRidgeCV(
        "precomputed", solver_params=solver_params, cv=5, random_state=0
    )
    peer_seconds, peer_model = measure_time(
        lambda: himalaya.fit(compute_kernels(x[:n]), y[:, None]), 1
    )
    with warnings.catch_warnings(action="ignore", category=mp.DataWarning):
        metrics, results = compare_with_peer(
            lambda: mp.gam(build_grouped_formula("ridge", 10), data).fit(folds=5),
            5,
            peer_seconds,
            10,
        )
    predictions = results.predict(test_data), peer_model.predict(compute_kernels(x[n:]))[:, 0]
    risks = (np.mean((prediction - truth[n:]) ** 2) for prediction in predictions)
    return build_row("ridge, 300 x 50000, 10 terms", metrics, *risks)


def run_benchmark(thread_count):
    shapes = ((300, 1000), (1000, 5000))[: 2 - QUICK]
    rows = [
        table_row
        for n, p in shapes
        for penalty in ("lasso", "enet")
        for table_row in measure_lasso(n, p, penalty)
    ]
    print_table(
        "Grouped penalties",
        [*rows, measure_group_lasso(thread_count), *([] if QUICK else [measure_ridge()])],
    )
