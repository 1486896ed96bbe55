"""Lipschitz bounds of the fit as a function of the lambdas, and the oracle rates that use them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import multipen as mp
from tests.helpers import FORMULA, DenseReference, assert_close, seeds, simulate_data


@given(seed=seeds)
def test_bounds_hold_for_random_lambda_pairs(seed):
    data, rng = simulate_data(seed, 60), np.random.default_rng(seed)
    model = mp.gam(FORMULA, data, weights="w")
    results, dense = model.fit(validation=0.3, seed=seed), DenseReference(model, data.w)
    lower = 10 ** rng.uniform(-6, 1)
    bounds = (lower, lower * 10 ** rng.uniform(0.1, 4))
    held_out = results.splits.held_out[0]
    per_row, overall = results.lipschitz(bounds, per_row=True), results.lipschitz(bounds)
    for pair in np.exp(rng.uniform(*np.log(bounds), (10, 2, 3))):
        theta_1, theta_2 = (
            dense.fit_coefficients(lambdas, np.setdiff1d(dense.rows, held_out)) for lambdas in pair
        )
        slopes = np.abs(dense.x @ (theta_1 - theta_2)) / np.linalg.norm(pair[0] - pair[1])
        assert (slopes[held_out] <= per_row["bound"]).all()
        assert np.sqrt(np.mean(dense.w * slopes**2)) <= overall["bound"]["Lemma 3"]


@pytest.mark.parametrize("options", [{}, {"folds": 3}, {"validation": 0.3}])
def test_local_slope_matches_finite_differences_of_refits(options, data):
    model = mp.gam(FORMULA, data)
    results, dense = model.fit(bounds=(1e-6, 1), **options), DenseReference(model)
    held_out = results.splits.held_out[0] if results.splits else dense.rows
    training = np.setdiff1d(dense.rows, held_out) if results.splits else dense.rows
    lambdas = results.lambdas.to_numpy()
    differences = [
        dense.fit_coefficients(lambdas + h, training)
        - dense.fit_coefficients(lambdas - h, training)
        for h in np.diag(1e-4 * lambdas)
    ]
    jacobian = dense.x @ np.transpose(differences) / (2e-4 * lambdas)
    per_row = results.lipschitz(per_row=True)
    assert_close(
        per_row["local_slope"].iloc[: len(held_out)],
        np.linalg.norm(jacobian[held_out], axis=1),
        1e-5,
    )
    assert (per_row["local_slope"] <= per_row["bound"]).all()
    if "folds" not in options:
        assert_close(
            results.lipschitz()["local_slope"]["Lemma 3"],
            np.linalg.norm(jacobian, 2) / 120**0.5,
            1e-5,
        )


def test_bound_matches_the_closed_form_for_one_ridge_column():
    x = np.resize([-1.0, 1.0], 40)
    y = x + np.random.default_rng(0).normal(size=40)
    results = mp.gam("y ~ ridge(x) - 1", {"x": x, "y": y}).fit(bounds=(0.5, 2))
    table = results.lipschitz()
    assert_close(table["m"], [1.5] * 3)
    assert_close(table["bound"], [np.sqrt(np.mean(y**2)) / (1.5 * 0.5)] * 3)


def test_corrected_lemma_3_holds_where_the_published_bound_fails():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1)) + 0.01 * rng.normal(size=(200, 16))
    data = pd.DataFrame(x).add_prefix("x").assign(y=x[:, 0])
    formula = "y ~ 0 + " + " + ".join(f"ridge(x{j})" for j in range(16))
    table = mp.gam(formula, data).fit(bounds=(200, 200)).lipschitz().loc["Lemma 3"]
    assert table["as_printed"] < table["local_slope"] <= table["bound"]


def test_rates_match_their_formulas_and_are_scale_invariant(data):
    results = mp.gam(FORMULA, data).fit(validation=0.25, bounds=(1e-6, 1), tie=[["s(x)", "s(z)"]])
    rates, errors = results.oracle_rates(), results.error_decomposition()["estimate"]
    value, sigma = rates["value"], np.sqrt(errors.noise)
    log_factor = np.log(120 * results.lipschitz()["bound"]["Lemma 1"] * (1 - 1e-6) / sigma + 1)
    base_rate = sigma**2 * 2 * log_factor / 30
    assert_close(value.theorem_1, max(base_rate, np.sqrt(base_rate * errors.oracle_risk)))
    assert_close(value.theorem_2, sigma**2 * 2 * np.log(30) / 30)
    assert_close(value.affordable_lambdas, 30 * errors.oracle_risk / (sigma**2 * log_factor))
    assert "unknown constant" in rates["meaning"]["theorem_1"]
    scaled = mp.gam(FORMULA, data.assign(y=1e6 * data.y)).fit(
        validation=0.25, bounds=(1e-6, 1), tie=[["s(x)", "s(z)"]]
    )
    assert_close(scaled.oracle_rates()["value"].affordable_lambdas, value.affordable_lambdas, 1e-3)
