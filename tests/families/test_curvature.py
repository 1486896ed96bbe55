"""Lambda intervals use the Hessian of the exact criterion, verified by refits at fixed lambdas."""

import numpy as np
import pytest
from scipy.stats import norm

import multipen as mp
from tests.families.simulation import F, simulate_glm_data, simulate_response

NORMAL_QUANTILE = norm.ppf(0.975)
FORMULA = "y ~ s(x, k=7) + s(group, bs='re')"


def make_model(family, row_count=240, formula=FORMULA):
    """Few rows in each group make the working model's curvature inexact."""
    data, rng = simulate_glm_data(F.Poisson(), 1, row_count), np.random.default_rng(1)
    group = np.arange(row_count) % 40
    effect = 2.5 * np.sin(2 * data.x.to_numpy()) + rng.normal(0, 1.5, 40)[group]
    data = data.assign(group=[f"g{i}" for i in group], y=simulate_response(family, effect, rng)[0])
    return mp.gam(formula, data, family)


def compute_refit_hessian(compute_score, log_lambdas, step=0.05):
    steps = step * np.eye(len(log_lambdas))
    hessian = np.zeros_like(steps)
    for i, j in zip(*np.triu_indices(len(steps)), strict=True):
        hessian[i, j] = hessian[j, i] = sum(
            a * b * compute_score(log_lambdas + a * steps[i] + b * steps[j])
            for a in (-1, 1)
            for b in (-1, 1)
        ) / (4 * step**2)
    return hessian


@pytest.mark.parametrize(
    ("family", "criterion"),
    [
        (F.Binomial(), "reml"),
        (F.QuasiBinomial("probit"), "reml"),
        (F.Gamma("log"), "reml"),
        (F.NegativeBinomial(), "reml"),
        (F.Poisson(), "gcv"),
        (F.Poisson(), "loo"),
        (F.Poisson(), "cv"),
    ],
    ids=str,
)
def test_wald_intervals_match_the_curvature_of_refits(family, criterion):
    model = make_model(family)
    options = {"folds": 3} if criterion == "cv" else {}
    results = model.fit(criterion, **options)

    def compute_score(log_lambdas):
        lambdas = dict(zip(results.lambdas.index, np.exp(log_lambdas), strict=True))
        value = model.fit(criterion, lambdas=lambdas, **options).criterion_value
        if criterion == "reml":
            return value
        return results.nobs / 2 * (value if criterion == "gcv" else np.log(value))

    hessian = compute_refit_hessian(compute_score, np.log(results.lambdas.to_numpy()))
    table = results.lambda_table()
    np.testing.assert_allclose(
        np.log(table.upper / table.lower) / (2 * NORMAL_QUANTILE),
        np.sqrt(np.linalg.inv(hessian).diagonal()),
        rtol=0.005,
    )


def test_objective_hessian_matches_refits():
    model = make_model(F.Binomial("cloglog"))
    results = model.fit()
    log_lambdas = np.log(results.lambdas.to_numpy()) + 0.5

    def compute_score(values):
        lambdas = dict(zip(results.lambdas.index, np.exp(values), strict=True))
        return model.fit(lambdas=lambdas).criterion_value

    expected = compute_refit_hessian(compute_score, log_lambdas)
    np.testing.assert_allclose(results.objective(log_lambdas, hessian=True)[2], expected, atol=0.01)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_interval_at_a_bound_ends_at_the_reml_likelihood_ratio_threshold(family):
    data = {"group": [f"g{i // 4}" for i in range(200)], "y": np.tile([0.0, 0, 0, 1], 50)}
    model = mp.gam("y ~ s(group, bs='re')", data, family)
    results = model.fit()
    row = results.lambda_table().iloc[0]
    assert row.at_bound
    assert row.upper == pytest.approx(row["lambda"])
    increase = model.fit(lambdas={"s(group)": row.lower}).criterion_value - results.criterion_value
    assert increase == pytest.approx(NORMAL_QUANTILE**2 / 2, abs=0.01)
    profile = results.tuning_profiles().iloc[0]
    refit = model.fit(lambdas={"s(group)": profile["lambda"]})
    assert profile.criterion == pytest.approx(refit.criterion_value)


@pytest.mark.parametrize("is_accurate", [False, True])
def test_large_model_keeps_the_working_hessian_only_if_accurate(is_accurate, monkeypatch):
    family, row_count = (F.Poisson(), 6000) if is_accurate else (F.Binomial(), 240)
    model = make_model(family, row_count, f"{FORMULA} + ridge(a + x)")
    expected = model.fit().lambda_table()[["lower", "upper"]]
    monkeypatch.setattr("multipen.tuning.curvature.LARGE_ROW_COUNT", 0)
    np.testing.assert_allclose(model.fit().lambda_table()[["lower", "upper"]], expected, rtol=0.02)
