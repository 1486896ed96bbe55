"""The same formula text gives the same fit as mgcv on R's data sets."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import multipen as mp
import r_compat
from tests.helpers import simulate_data
from tests.r_compat.rscript import evaluate_r

pytestmark = pytest.mark.live

CASES = pd.read_csv(
    Path(__file__).with_name("mgcv_cases.tsv"), sep="\t", index_col="name", quoting=3
)


def assert_matches_mgcv(results, data, method, family="gaussian()"):
    expected = evaluate_r(
        "d[] <- lapply(d, function(x) if (is.character(x)) factor(x) else x)\n"
        f"g <- gam({results.model.formula}, {family}, d, method = '{method}')\n"
        "data.frame(fitted = fitted(g), edf = sum(g$edf), se = predict(g, se.fit = TRUE)$se.fit,"
        " aic = AIC(g), p = summary(g)$s.pv[seq_along(fitted(g))])",
        data,
    )
    pvalues, expected_pvalues = (
        results.smooth_tests().pvalue.to_numpy(),
        expected.p.dropna().to_numpy(),
    )
    assert (np.abs(pvalues - expected_pvalues) <= 0.005).all()
    assert results.aic == pytest.approx(expected.aic[0], abs=1.5)
    difference = results.fittedvalues.to_numpy() - expected.fitted
    assert np.sqrt(np.mean(difference**2)) < 1e-3 * expected.fitted.std()
    assert results.edf_total == pytest.approx(expected.edf[0], abs=0.02)
    np.testing.assert_allclose(results.get_prediction().se_linear, expected.se, rtol=0.01)


@pytest.mark.parametrize("name", CASES.index)
def test_reference_case_matches_mgcv(name):
    case = CASES.loc[name]
    data = evaluate_r(case.data)
    if name == "chicks":  # CSV does not preserve the factor type of these columns
        data = data.assign(Chick=data.Chick.map("c{}".format), Diet=data.Diet.map("d{}".format))
    results = mp.gam(case.formula, data, case.family).fit(case.method)
    assert results.nobs == case.rows
    assert results.edf_total == pytest.approx(case.edf_total, abs=0.02)
    assert [results.deviance, results.scale] == pytest.approx([case.deviance, case.scale], rel=1e-3)
    assert_matches_mgcv(results, data, case.method, case.family)
    assert set(r_compat.check_mgcv(results).table.verdict) == {"agrees"}


@pytest.mark.parametrize(
    ("dataset_name", "formula"),
    [
        (
            "airquality",
            "Ozone ~ s(Solar.R, k=5L) + factor(Month)*Wind + poly(Temp, 2) + offset(Day/10)",
        ),
        ("mtcars", "mpg ~ s(wt, k=5) + ordered(cyl) + I(am == 1 & vs > 0) + (qsec + drat)^2"),
        ("iris", "Sepal.Length ~ 0 + Species/Sepal.Width + s(Petal.Length, bs='cr')"),
        ("cars", "dist ~ s(speed) - 1"),
        ("quakes", "depth ~ s(long, k=40) + s(lat, k=30, bs='cr') + s(mag, k=4, fx=TRUE)"),
    ],
)
def test_r_formula_syntax_matches_mgcv(dataset_name, formula):
    frame = evaluate_r(dataset_name)
    assert_matches_mgcv(mp.gam(formula, frame).fit(), frame, "REML")


def test_lower_minimum_than_mgcv_is_reported_as_better():
    formula = "Fertility ~ s(Agriculture) + s(Education) + s(Catholic) + s(Examination)"
    report = r_compat.check_mgcv(mp.gam(formula, evaluate_r("swiss")).fit("gcv"))
    assert report.ok
    assert report.table.iloc[-1].verdict == "ours is better"


def test_subsampled_and_user_knots_are_passed_to_mgcv():
    model = mp.gam(
        "y ~ s(x) + s(z, bs='cr', k=4)", simulate_data(0, 2500), knots={"z": [0, 2, 5, 20]}
    )
    report = r_compat.check_mgcv(model.fit())
    assert set(report.table.verdict) == {"agrees"}
    assert "on our knots" in str(report)


def test_aliased_and_nearly_collinear_columns_match_mgcv(data):
    with pytest.warns(mp.AliasingWarning):
        results = mp.gam("y ~ x + s(x) + t + I(t^2)", data.assign(t=2000 + data.a)).fit()
    assert set(r_compat.check_mgcv(results).table.verdict) == {"agrees"}


@pytest.mark.filterwarnings("ignore::multipen.AliasingWarning")
@pytest.mark.parametrize("criterion", ["reml", "gcv"])
def test_degenerate_fits_pass_the_check(data, criterion):
    overlapping = mp.gam("y ~ s(x) + s(x, bs='cr', k=5, name='again')", data)
    for model in (overlapping, mp.gam("y ~ s(x)", data.assign(y=3.0))):
        report = r_compat.check_mgcv(model.fit(criterion))
        assert report.ok, report
