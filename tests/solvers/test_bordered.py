"""Block elimination of a many-level random effect matches the dense normal equations."""

import numpy as np
import pytest

import multipen as mp
from multipen.solvers.bordered import BorderedEquations
from tests.helpers import DenseReference, assert_close, simulate_smooth_data

FORMULA = "y ~ g + te(x, z, k=3) + s(u, bs='re') + s(h, x, bs='re')"


def make_data():
    data, rng = simulate_smooth_data(0, 500), np.random.default_rng(1)
    codes = rng.integers(190, size=500)
    return data.assign(u=[f"u{code}" for code in codes], y=data.y + np.sin(codes))


@pytest.mark.parametrize("criterion", ["reml", "gcv", "cv", "holdout"])
def test_tuning_matches_the_normal_equations(criterion, monkeypatch):
    model = mp.gam(FORMULA, make_data(), weights="w", offset="o")
    options = {"folds": 3} if criterion == "cv" else {}
    results = model.fit(criterion, **options)
    assert isinstance(results.final_fit.problem.equations, BorderedEquations)
    assert results.converged
    monkeypatch.setattr("multipen.solvers.problem.MIN_ELIMINATED_COLUMNS", 10**6)
    reference = model.fit(criterion, lambdas=results.lambdas, **options)
    log_lambdas = np.log([1e-4, 1e-3, 1e-3, 1e-2])
    for actual, expected in zip(
        results.objective(log_lambdas, True), reference.objective(log_lambdas, True), strict=True
    ):
        assert_close(actual, expected, 1e-7)
    assert_close(results.edf, reference.edf)
    assert_close(results.cov_params("bayesian"), reference.cov_params("bayesian"), 1e-7)


def test_sparse_cross_products_give_the_dense_fit():
    data = make_data()
    model = mp.gam(FORMULA, data, weights="w", offset="o")
    results, dense = model.fit(), DenseReference(model, data.w, data.o)
    assert_close(results.params, dense.fit_coefficients(results.lambdas), 1e-7)
    point, grid = results.tuning.optimum, results.tuning.optimum.log_lambdas[:, None] + [-1, 2]
    scanned = results.tuning.objective.compute_profiles(point, grid)[:, 1]
    assert_close(
        scanned, [results.objective(point.log_lambdas + 2 * step)[0] for step in np.eye(4)]
    )


def test_sparse_rows_give_the_dense_standard_errors():
    model = mp.gam("y ~ x + s(u, bs='re')", make_data())
    results, x = model.fit(), model.exog.to_numpy()
    variances = (x @ results.cov_params().to_numpy() * x).sum(axis=1)
    assert_close(results.get_prediction().se_mean, np.sqrt(variances))


def test_unpenalized_random_effect_equals_a_factor():
    data = make_data()
    with pytest.warns(mp.AliasingWarning):
        results = mp.gam("y ~ s(h, bs='re', lam=0)", data).fit()
    assert_close(results.fittedvalues, data.groupby("h").y.transform("mean"))


@pytest.mark.parametrize("term", ["u", "s(u, bs='re')", "ridge(u)", "u + s(h, x, bs='re')"])
@pytest.mark.parametrize(
    ("family", "criterion"),
    [("gaussian", name) for name in ("reml", "gcv", "loo", "cv")]
    + [("poisson", "reml"), ("gamma(log)", "gcv"), ("poisson", "loo")],
)
def test_many_level_factor_gives_the_dense_fit(term, family, criterion, monkeypatch):
    data = make_data()
    # Shift year only for REML and GCV: with held-out rows, the mean effect imputed for a
    # single-row level is itself ill-conditioned in the shifted polynomial columns.
    data["year"] = data.t + 2000 * (criterion in ("reml", "gcv"))
    data["y"] = data.y if family == "gaussian" else np.round(np.exp(1 + data.y / 4)) + 1
    formula, log_lambdas = f"y ~ s(x, k=5) + {term} + year + I(year^2)", np.log([1e-3, 1e-2])

    def compute_outputs():
        model = mp.gam(formula, data, family, weights="w", offset=data.o / 9)
        labels = list(model.penalties)
        fixed = model.fit(criterion, lambdas=dict(zip(labels, np.exp(log_lambdas), strict=False)))
        objective_values = fixed.objective(log_lambdas[: len(labels)], hessian=family == "gaussian")
        return (
            *objective_values,
            fixed.edf,
            fixed.fittedvalues,
            fixed.get_prediction().se_mean,
        ), model

    # Disable quasi-Newton steps, so that the sparse and dense forms take the same steps.
    monkeypatch.setattr("multipen.solvers.glm.newton.MIN_QUASI_NEWTON_OPERATIONS", np.inf)
    outputs, model = compute_outputs()
    assert model.prepared.dataset.design.is_mostly_zeros
    monkeypatch.setattr("multipen.design.term.MIN_INDICATOR_COLUMNS", 10**6)
    for actual, expected in zip(outputs, compute_outputs()[0], strict=True):
        assert_close(actual, expected, 1e-6)


@pytest.mark.parametrize("criterion", ["reml", "loo", "cv"])
def test_line_scans_with_a_many_level_factor_are_exact(criterion):
    results = mp.gam("y ~ s(x, k=5) + s(z, k=6) + u", make_data(), weights="w").fit(criterion)
    tuning = results.tuning
    scanned = tuning.objective.compute_profiles(
        tuning.optimum, tuning.optimum.log_lambdas[:, None] + [-1]
    )[:, 0]
    refitted = [results.objective(tuning.optimum.log_lambdas - step)[0] for step in np.eye(2)]
    assert_close(list(map(tuning.convert_score_value, scanned)), refitted)
