"""Each p-value and confidence band has its nominal level, or is NaN with an explanatory note."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot as plt
from scipy import stats

import multipen as mp
from multipen.reporting.cells import format_pvalue
from tests.helpers import DenseReference, assert_close, simulate_data, simulate_smooth_data

ignore_aliasing = pytest.mark.filterwarnings("ignore::multipen.AliasingWarning")


def compare_formulas(data, *terms, family="gaussian", **options):
    return mp.anova(*(mp.gam(f"y ~ {text}", data, family).fit(**options) for text in terms))


def simulate_confounded(column_count, row_count=120):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(row_count, column_count))
    signal, noise = matrix[:, :3].sum(axis=1), rng.normal(size=(3, row_count))
    return {"y": signal + noise[0], "dose": signal + noise[1], "x": noise[2], "X": matrix}


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_anova_of_a_linear_term_has_uniform_pvalues_and_detects_curvature(family):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=150)

    def compute_pvalue(linear):
        y = rng.normal(linear) if family == "gaussian" else rng.poisson(np.exp(linear))
        return compare_formulas({"x": x, "y": y}, "x", "s(x)", family=family).pvalue.iloc[1]

    assert stats.kstest([compute_pvalue(x) for _ in range(40)], "uniform").pvalue > 0.01
    assert compute_pvalue(x + np.sin(15 * x)) < 1e-4


def test_anova_of_a_balanced_random_effect_is_the_one_way_f_test(data):
    data = data.assign(h=[f"h{index % 12}" for index in range(len(data))])
    expected = smf.ols("y ~ h", data).fit().f_pvalue
    for terms in (("1", "s(h, bs='re')"), ("s(h, bs='re')", "1")):
        assert compare_formulas(data, *terms).pvalue.iloc[1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("criterion", ["reml", "cv"])
def test_anova_of_an_added_column_is_the_generalized_least_squares_test(data, criterion):
    model = mp.gam("y ~ s(x)", data)
    dense, lambdas = DenseReference(model), model.fit().lambdas
    prior = dense.compute_penalty_matrix(lambdas, len(data))
    covariance = np.eye(len(data)) + dense.x @ np.linalg.pinv(prior) @ dense.x.T
    expected = smf.gls("y ~ x + o", data, sigma=covariance).fit().pvalues["o"]
    table = compare_formulas(data, "s(x)", "s(x) + o", criterion=criterion)
    assert table.pvalue.iloc[1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "terms",
    [
        ("a", "b + c"),
        ("s(x)", "s(z) + a"),
        ("x + offset(o)", "s(x)"),
        ("a", "s(x, bs='ss') + s(z, bs='ss')"),
        ("first + s(h, bs='re')", "second + s(h, bs='re')"),
    ],
)
def test_anova_withholds_the_pvalue_unless_models_are_nested(terms):
    data = simulate_smooth_data(0, 60)
    data = data.assign(first=data.h < "h04", second=data.h > "h08")
    with pytest.warns(mp.MultipenWarning, match="not nested"):
        table = compare_formulas(data, *terms)
    assert table[["statistic", "pvalue"]].isna().all(axis=None)
    assert "not nested" in table.attrs["notes"][0]


@pytest.mark.parametrize(
    "terms",
    [
        ("offset(a)", "a"),
        ("I(a + b)", "a + b"),
        ("g + s(x)", "g + s(x, by=g)"),
        ("s(x, k=5)", "s(x, k=12)"),
        ("ridge(b + c)", "ridge(b + c + a)"),
    ],
)
def test_anova_recognizes_nested_column_spans(terms):
    data = simulate_smooth_data(0).eval("y = y + 2 * a + 2 * sin(5 * x) + 2 * x * (g == 'q')")
    assert compare_formulas(data, *terms).pvalue.iloc[1] < 0.05


@pytest.mark.parametrize("terms", [("s(x)", "s(x, lam=1)"), ("g", "s(g, bs='re')")])
def test_anova_withholds_the_pvalue_for_equal_spans(data, terms):
    with pytest.warns(mp.MultipenWarning, match="same functions"):
        assert compare_formulas(data, *terms).pvalue.isna().all()


@ignore_aliasing
@pytest.mark.parametrize(
    ("terms", "label"),
    [
        ("g + s(g, bs='re')", "s(g)"),
        ("s(single, bs='re')", "s(single)"),
        ("factor(rank) + s(rank, k=5)", "s(rank)"),
        ("s(g, bs='re') + s(copy, bs='re')", "s(copy)"),
        ("s(z) + s(doubled)", "s(doubled)"),
    ],
)
def test_aliased_smooth_has_no_test(data, terms, label):
    data = data.assign(single="one", rank=data.index % 6, copy=data.g, doubled=2 * data.z)
    results = mp.gam(f"y ~ s(x) + {terms}", data).fit()
    table = results.smooth_tests()
    assert np.isnan(table.pvalue[label])
    assert table.pvalue["s(x)"] < 1e-6
    assert any(label in note and "aliased" in note for note in results.summary().notes)


def test_selection_withholds_every_test_and_band():
    results = mp.gam("y ~ dose + s(x) + lasso(X)", simulate_confounded(20)).fit()
    tables = [
        results.parametric_table().drop(columns="coef"),
        results.conf_int(),
        results.cov_params(),
        results.smooth_tests()[["statistic", "pvalue"]],
        results.term_frame("dose")[["std_error", "lower", "upper"]],
        results.derivatives("s(x)", simultaneous=True)[["std_error", "lower", "upper"]],
    ]
    for table in tables:
        assert table.isna().all(axis=None)
        assert table.attrs["notes"][0] in results.summary().notes
    for test in (results.t_test, results.wald_test):
        with pytest.warns(mp.MultipenWarning, match="sparse penalty"):
            assert np.isnan(test("dose = 0").pvalue)
    assert len(results.plot().axes) == 3
    plt.close("all")


@pytest.mark.parametrize("column_count", [60, 400])
def test_ridge_shrinkage_withholds_tests_of_a_confounded_column(column_count):
    results = mp.gam("y ~ dose + ridge(X)", simulate_confounded(column_count)).fit()
    row = results.parametric_table().loc["dose"]
    assert row["statistic"] > 3  # although the true coefficient is zero
    assert row[["pvalue", "lower", "upper"]].isna().all()
    assert results.term_frame("dose")["lower"].isna().all()
    assert any("'dose'" in note for note in results.summary().notes)
    with pytest.warns(mp.MultipenWarning, match="shrinkage"):
        assert np.isnan(results.t_test("dose = 0").pvalue)


def test_slight_ridge_shrinkage_preserves_the_least_squares_pvalue():
    data = simulate_confounded(3, 2000)
    ridge, unpenalized = (mp.gam(f"y ~ dose + {term}", data).fit() for term in ("ridge(X)", "X"))
    assert ridge.pvalues["dose"] == pytest.approx(unpenalized.pvalues["dose"], abs=0.1)


@pytest.mark.parametrize("basis", ["tp", "cr", "ps"])
def test_second_derivative_band_of_a_steep_line_covers_zero(data, basis):
    model = mp.gam(f"y ~ s(x, bs='{basis}', lam=1e8)", data.assign(y=1e4 * data.x + data.o))
    frame = model.fit().derivatives("s(x)", order=2)
    assert ((frame.lower <= 0) & (frame.upper >= 0)).mean() > 0.97


def test_small_sample_band_of_a_linear_smooth_is_the_t_interval():
    data = simulate_data(0, 9)
    frame = mp.gam("y ~ s(x, k=4, lam=1e9)", data).fit().derivatives("s(x)")
    assert_close(
        frame[["lower", "upper"]].iloc[0], smf.ols("y ~ x", data).fit().conf_int().loc["x"], 1e-5
    )


@pytest.mark.parametrize("criterion", ["cv", "holdout", "loo"])
def test_default_covariance_is_unconditional_after_held_out_tuning(data, criterion):
    results = mp.gam("y ~ s(x)", data).fit(criterion)
    expected = results.cov_params("unconditional")
    assert results.cov_params().equals(expected)
    assert not results.cov_params("bayesian").equals(expected)
    assert_close(results.bse, np.sqrt(np.diag(expected)))
    frame = results.term_frame("s(x)")
    assert_close(frame.std_error, results.get_prediction(frame, kind="unconditional").se_mean)
    assert_close(frame.std_error, results.get_prediction(frame).se_mean)
    assert results.posterior_draws(3).equals(results.posterior_draws(3, kind="unconditional"))


@pytest.mark.parametrize("criterion", ["cv", "loo"])
def test_smooth_table_describes_the_reml_refit(data, criterion):
    model = mp.gam("y ~ s(x) + s(z)", data)
    results = model.fit(criterion)
    pd.testing.assert_frame_equal(results.smooth_tests(), model.fit().smooth_tests(), rtol=1e-3)
    assert "REML" in results.smooth_tests().attrs["notes"][0]


def test_small_pvalues_are_formatted_in_scientific_notation(data):
    assert list(map(format_pvalue, [0.25, 0.001, 3.14e-9, 0.0, np.nan])) == [
        "0.250",
        "0.001",
        "3.1e-09",
        "<1e-300",
        "",
    ]
    results = mp.gam("y ~ a + s(x)", data).fit()
    summary = results.summary()
    for text in (summary.as_text(), summary.as_html(), summary.as_csv()):
        assert f"{results.smooth_tests().pvalue['s(x)']:.1e}" in text


def test_smooth_label_concatenates_its_by_levels(data):
    results = mp.gam("y ~ g + s(x, by=g)", data).fit()
    for method in (results.term_frame, results.derivatives, results.partial_residuals):
        expected = pd.concat(method(f"s(x):g{level}") for level in "pqr")
        assert method("s(x)").reset_index(drop=True).equals(expected.reset_index(drop=True))
    assert len(results.plot("s(x)").axes) == 3
    plt.close("all")


def test_group_level_column_has_the_t_test_of_the_group_means():
    rng = np.random.default_rng(0)
    groups = pd.DataFrame(rng.normal(size=(7, 2)), columns=["dose", "effect"])
    data = groups.assign(h=list("abcdefg")).loc[np.repeat(groups.index, 12)]
    data["y"] = data.dose + data.effect + rng.normal(size=len(data))
    expected = smf.ols("y ~ dose", data.groupby("h").mean()).fit()
    results = mp.gam("y ~ dose + s(h, bs='re')", data).fit()
    assert_close(results.pvalues[:2], expected.pvalues, 1e-3)
    assert_close(results.conf_int()[:2], expected.conf_int(), 1e-3)
    assert_close(results.t_test("dose = 0").pvalue, expected.pvalues["dose"], 1e-3)


def test_smooth_test_under_select_agrees_with_anova(data):
    smaller, larger = (mp.gam(f"y ~ g + {term}", data, select=True).fit() for term in ("1", "s(o)"))
    expected = mp.anova(smaller, larger).pvalue.iloc[1]
    assert larger.smooth_tests().pvalue["s(o)"] == pytest.approx(expected, abs=0.05)


def test_pooled_covariance_is_the_unpooled_covariance_plus_squared_bias(data):
    model = mp.gam("y ~ s(x) + s(z) + s(o)", data)
    pooled, unpooled = model.fit(pool=True), model.fit()
    bias = pooled.params - unpooled.params
    assert_close(
        pooled.cov_params(), unpooled.cov_params("unconditional") + np.outer(bias, bias), 1e-4
    )
