"""Construction, fitting and validation of each type of smooth term. No test here needs R."""

import pickle
import time

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline

import multipen as mp
from tests.helpers import CRITERIA, DenseReference, assert_close, simulate_smooth_data

TERMS = [
    "s(t, bs='cc') + s(x, bs='ps', m=c(3, 1))",
    "s(x, m=1) + s(z, m=3)",
    "te(x, z, bs=c('tp', 'cr'), k=4)",
    "s(x) + ti(x, t, bs=c('ps', 'cc'))",
    "s(x) + te(x, z, k=4)",
    "g + s(x, by=g, id=1) + s(z, by=a)",
    "s(h, bs='re') + s(h, x, bs='re') + s(z)",
    "te(x, g, bs=c('cr', 're'))",
]


@pytest.fixture
def data():
    return simulate_smooth_data(0)


def get_terms(model):
    return model.prepared.dataset.design.terms


@pytest.mark.parametrize("terms", [*TERMS, "s(x, z, k=12)"])
@pytest.mark.parametrize("select", [False, True])
def test_fit_solves_the_penalized_problem_defined_by_exog_and_penalties(data, terms, select):
    model = mp.gam(f"y ~ {terms}", data, weights="w", select=select)
    results, dense = model.fit(), DenseReference(model, data.w)
    assert results.converged
    assert list(model.penalties) == list(results.lambdas.index)
    assert_close(results.fittedvalues, dense.x @ dense.fit_coefficients(results.lambdas), 1e-6)
    assert_close(results.predict(data[5:9]), results.fittedvalues[5:9])
    assert_close(pickle.loads(pickle.dumps(results)).predict(data), results.fittedvalues)
    assert np.isfinite(results.get_prediction(data[:1]).se_mean).all()
    assert results.predict(data[:0]).empty
    assert "Converged" in str(results.summary())


@pytest.mark.parametrize("terms", TERMS)
def test_fit_is_invariant_to_units(data, terms):
    shift = 0 if "s(h, x" in terms else 1e3  # a random slope passes through x = 0
    transformed = data.assign(
        x=(data.x + shift) * 1e-8, z=data.z * 1e8, a=data.a * 1e6, y=data.y * 1e8
    )
    expected, actual = (mp.gam(f"y ~ {terms}", d, select=True).fit() for d in (data, transformed))
    assert_close(actual.fittedvalues / 1e8, expected.fittedvalues, 1e-5)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_gradient_matches_finite_differences_with_overlapping_penalties(data, criterion):
    results = mp.gam("y ~ te(x, z, k=4) + s(h, bs='re')", data, select=True).fit(criterion)
    log_lambdas, steps = np.log([1e-4, 1e-3, 1e-2, 1e-2]), 1e-5 * np.eye(4)
    differences = [
        results.objective(log_lambdas + step)[0] - results.objective(log_lambdas - step)[0]
        for step in steps
    ]
    assert results.converged
    assert_close(results.objective(log_lambdas)[1], np.array(differences) / 2e-5, 1e-5)


def test_tensor_with_more_columns_than_rows_is_fitted(data):
    model = mp.gam("y ~ te(x, z, k=8)", data[:40])
    results, dense = model.fit(lambdas={"te(x,z)1": 1e-4}), DenseReference(model)
    assert_close(results.fittedvalues, dense.x @ dense.fit_coefficients(results.lambdas), 1e-6)


def test_tensor_penalty_sums_roughness_over_other_margin_knots(data):
    model = mp.gam("y ~ te(x, z, k=c(5, 4))", data)
    results, knots = model.fit(), model.knots["te(x,z)"]
    grid = pd.MultiIndex.from_product(knots.values(), names=list(knots)).to_frame(index=False)
    values = results.predict(grid).to_numpy().reshape(5, 4)
    unit_grid = np.linspace(0, 1, 20001)
    spline = CubicSpline((knots["x"] - data.x.min()) / np.ptp(data.x), values, bc_type="natural")
    theta = results.params.iloc[1:]
    roughness = np.trapezoid(spline(unit_grid, 2) ** 2, unit_grid, axis=0).sum()
    assert theta @ model.penalties["te(x,z)1"] @ theta == pytest.approx(roughness, rel=1e-6)


def test_balanced_random_effect_matches_anova_estimates():
    rng = np.random.default_rng(0)
    y = rng.normal(size=(200, 1)) + rng.normal(size=(200, 4))
    data = pd.DataFrame({"y": y.ravel(), "h": np.arange(800) // 4})
    results = mp.gam("y ~ s(factor(h), bs='re')", data).fit()
    within = y.var(axis=1, ddof=1).mean()
    between = y.mean(axis=1).var(ddof=1) - within / 4
    assert results.scale == pytest.approx(within, rel=1e-6)
    assert 800 * results.lambdas.iloc[0] == pytest.approx(within / between, rel=1e-5)


def test_unseen_level_has_zero_random_effect(data):
    results = mp.gam("y ~ s(z) + s(h, bs='re') + s(g, h, x, bs='re')", data).fit()
    new_data = data[:4].assign(h="new")
    included, excluded = (
        results.get_prediction(new_data, exclude=e) for e in (None, ["s(h)", "s(g,h,x)"])
    )
    assert_close(included.predicted_mean, excluded.predicted_mean)
    variances = results.scale / (results.nobs * results.lambdas)
    added_variance = variances["s(h)"] + variances["s(g,h,x)"] * new_data.x**2
    assert_close(included.var_linear, excluded.var_linear + added_variance)
    assert [term.is_random for term in get_terms(results.model)] == [False, False, True, True]
    with pytest.raises(mp.DataError, match="'new'"):
        mp.gam("y ~ s(x, by=g) + s(g, bs='re')", data).fit().predict(data.assign(g="new"))


def test_labels_match_mgcv(data):
    formula = "y ~ s(x, by=g) + te(x, log(z), by=a) + s(t, by=ordered(g), name='T') + ti(t, z)"
    assert list(mp.gam(formula, data).penalties) == [
        *("s(x):gp", "s(x):gq", "s(x):gr", "te(x,log(z)):a1", "te(x,log(z)):a2"),
        *("T:ordered(g)q", "T:ordered(g)r", "ti(t,z)1", "ti(t,z)2"),
    ]


def test_lambda_label_may_equal_term_label_of_another_level(data):
    model = mp.gam("y ~ te(x, z, k=3, by=factor(n))", data.assign(n=data.index % 11 + 1))
    assert "te(x,z):factor(n)11" in model.penalties
    assert get_terms(model)[-1].label == "te(x,z):factor(n)11"


def test_id_shares_knots_and_lambdas(data):
    model = mp.gam("y ~ s(x, bs='cr', k=5, id='a') + s(z, id='a') + s(t)", data)
    pooled = np.quantile(np.concatenate([data.x, data.z]), np.linspace(0, 1, 5))
    assert_close([model.knots["s(x)"], model.knots["s(z)"]], [pooled, pooled])
    lambdas = model.fit().lambdas
    assert lambdas["s(x)"] == lambdas["s(z)"] != lambdas["s(t)"]
    lambdas = model.fit(tie="all", lambdas={"s(z)": 0.5}).lambdas
    assert lambdas["s(x)"] == 0.5 != lambdas["s(t)"]


def test_lam_fixes_a_subset_of_term_lambdas(data):
    table = mp.gam("y ~ te(x, z, by=g, k=3, lam=c(NA, 0.1))", data).fit().lambda_table()
    assert table.fixed.tolist() == [False, True] * 3
    assert table["lambda"].iloc[1::2].tolist() == [0.1] * 3


def test_select_removes_an_irrelevant_term(data):
    data["y"] = np.sin(data.x) + 0.1 * np.resize([1, -1], len(data))
    data["u"] = np.arange(len(data)) // 2
    assert mp.gam("y ~ s(x) + s(u)", data, select=True).fit().edf["s(u)"] < 1e-3


def test_nested_term_is_orthogonal_to_removed_linear_components(data):
    model = mp.gam("y ~ te(x, z) + s(x) + s(z)", data)
    tensor = model.exog.filter(like="te(").to_numpy()
    assert tensor.shape[1] == 22
    assert np.abs(data[["x", "z"]].assign(one=1).to_numpy().T @ tensor).max() < 1e-9


def test_margin_k_is_reduced_to_distinct_value_count(data):
    with pytest.warns(mp.DataWarning, match="k is lowered to 2 for n"):
        model = mp.gam("y ~ te(x, n)", data.assign(n=data.index % 2))
    assert list(model.fit().lambdas.index) == ["te(x,n)"]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(x, 5)", "name its options"),
        ("s(x, x)", "repeated"),
        ("s(x, z, bs='cr')", "one covariate"),
        ("s(x, I(2 * x))", "lie on a line"),
        ("s(x, bs='cc', m=3)", "m= other than 2"),
        ("s(x, z, m=1)", "at least 2"),
        ("s(x, m=c(2, 1))", "can only be 0"),
        ("s(x, m=1.5)", "whole numbers"),
        ("s(x, g, bs='fs')", "bs='fs' is not supported"),
        ("s(x, xt=1)", "xt= is not supported"),
        ("te(x, z, pc=1)", "pc= is not supported"),
        ("te(x, z, mc=TRUE)", "no option 'mc'"),
        ("s(poly(x, 2))", "linear functional"),
        ("te(x, z, k=c(3, 4, 5))", "one for each of 2"),
        ("te(x, z, d=c(2, 1))", "add up"),
        ("te(x, z, bs='ss')", "as a margin"),
        ("te(x, z, bs='ps', m=0)", "order 0"),
        ("te(x, z, lam=1)", "has 2 lambdas"),
        ("te(x, g)", "must be numeric"),
        ("s(h, bs='re', k=3)", "Drop k="),
        ("s(h, bs='re', id=1)", "id= is not supported"),
        ("s(x, id=1) + s(z, id=1, k=5)", "sets k= for both"),
        ("s(x, id=1) + s(z, t, id=1)", "same form"),
        ("s(x, by=gg)", "no column 'gg'"),
    ],
)
def test_invalid_smooths_raise_specific_errors(data, terms, message):
    with pytest.raises(mp.MultipenError, match=message):
        mp.gam(f"y ~ {terms}", data)


@pytest.mark.parametrize(
    ("terms", "knots", "message"),
    [
        ("s(t, bs='cc')", {"t": [0.2, 1]}, "must enclose"),
        ("s(t, bs='ps')", {"t": [0.2, 1]}, "Widen"),
        ("s(t, bs='ps')", {"t": [0, 0.5, 1]}, "takes 14"),
        ("s(x, z)", {"x": range(40)}, "equally many"),
        ("s(x, bs='re')", {"x": [0, 1]}, "no smooth has"),
        ("s(x, id=1, k=3) + s(z, id=1)", {"x": [0, 1, 2], "z": [0, 1, 3]}, "Give them once"),
    ],
)
def test_invalid_knots_are_rejected(data, terms, knots, message):
    with pytest.raises(mp.ArgumentError, match=message):
        mp.gam(f"y ~ {terms}", data, knots=knots)


@pytest.mark.parametrize(
    "terms",
    [
        "te(x, z, t, k=100)",
        "s(x, by=factor(z))",
        "s(factor(z), factor(x), bs='re')",
        "s(x, z, t, a, b, c, w, o, m=10)",
    ],
)
def test_oversized_term_is_rejected_within_one_second(terms):
    data, start_time = simulate_smooth_data(0, 2000), time.process_time()
    with pytest.raises(mp.UnsupportedError, match="limit"):
        mp.gam(f"y ~ {terms}", data)
    assert time.process_time() - start_time < 1
