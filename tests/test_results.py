"""Fit results match statsmodels, SciPy, closed forms and the dense reference."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import multipen as mp
from tests.helpers import FORMULA, DenseReference, assert_close


def test_unpenalized_fit_matches_statsmodels_wls(data):
    formula = "y ~ a * g + np.log(z) + center(b)"
    actual, expected = (
        mp.gam(formula, data, weights="w").fit(),
        smf.wls(formula, data, weights=data.w).fit(),
    )
    assert list(actual.params.index) == list(expected.params.index)
    for name in ("params", "bse", "tvalues", "pvalues", "fittedvalues", "resid", "scale", "llf"):
        assert_close(getattr(actual, name), getattr(expected, name))
    assert_close(
        [actual.nobs, actual.df_resid, actual.deviance], [120, expected.df_resid, expected.ssr]
    )
    assert_close(actual.deviance_explained, expected.rsquared)
    assert_close([actual.aic, actual.bic], [expected.aic + 2, expected.bic + np.log(120)])
    assert_close(actual.resid_pearson, expected.wresid)
    assert_close(actual.conf_int(0.1), expected.conf_int(0.1))
    assert_close(actual.cov_params(), expected.cov_params())
    hypothesis = "a = 0.3, g[T.q] - g[T.r] = 1"
    assert_close(actual.t_test(hypothesis).pvalue, expected.t_test(hypothesis).pvalue)
    assert_close(actual.wald_test(hypothesis).pvalue, expected.f_test(hypothesis).pvalue)
    frame = expected.get_prediction(data[:9], weights=data.w[:9]).summary_frame(0.1)
    assert_close(actual.get_prediction(data[:9]).summary_frame(0.1)[frame.columns], frame)


@pytest.mark.parametrize("final", ["refit", "train"])
def test_single_fit_matches_dense_reference(final, data):
    model, mask = mp.gam(FORMULA, data, weights="w", offset="o"), data.index >= 80
    results, dense = model.fit(validation=mask, final=final), DenseReference(model, data.w, data.o)
    rows = dense.rows[:80] if final == "train" else dense.rows
    coefficients = dense.fit_coefficients(results.lambdas, rows)
    inverse = np.linalg.inv(dense.compute_hessian(results.lambdas, rows))
    edf = np.diag(inverse @ dense.compute_gram(rows))
    deviance = dense.w[rows] @ (dense.y - dense.x @ coefficients)[rows] ** 2
    assert results.nobs == len(rows)
    assert_close(results.params, coefficients)
    assert_close(results.fittedvalues, dense.x @ coefficients + data.o)
    assert_close(results.edf, np.add.reduceat(edf, [0, 1, 3, 12, 18]))
    assert_close(results.cov_params("bayesian"), inverse * deviance / (len(rows) - edf.sum()))


def test_averaged_model_is_mean_of_fold_fits(data):
    model = mp.gam(FORMULA, data, weights="w")
    results, dense = model.fit(folds=4, final="average"), DenseReference(model, data.w)
    training = [np.setdiff1d(dense.rows, rows) for rows in results.splits.held_out]
    mean = np.mean([dense.fit_coefficients(results.lambdas, rows) for rows in training], axis=0)
    traces = [
        np.trace(np.linalg.solve(dense.compute_hessian(results.lambdas, r), dense.compute_gram(r)))
        for r in training
    ]
    difference = mean - dense.fit_coefficients(results.lambdas)
    posterior = results.scale * np.linalg.inv(dense.compute_hessian(results.lambdas))
    assert_close(results.params, mean)
    assert_close(results.edf_total, np.mean(traces))
    assert_close(results.cov_params("bayesian"), posterior + np.outer(difference, difference))


@pytest.mark.parametrize("standardize", [True, False])
def test_ridge_matches_closed_form_in_original_units(standardize, data):
    x, w = data[["a", "b", "c"]].to_numpy(), data.w.to_numpy()
    mean = np.average(x, axis=0, weights=w)
    standard_deviation = (
        np.sqrt(np.average((x - mean) ** 2, axis=0, weights=w)) if standardize else 1
    )
    z = (x - mean) / standard_deviation
    slopes = (
        np.linalg.solve(z.T * w @ z / 120 + 0.7 * np.eye(3), z.T * w @ data.y / 120)
        / standard_deviation
    )
    formula = f"y ~ ridge(a + b + c, lam=0.7, standardize={standardize})"
    params = mp.gam(formula, data, weights="w").fit().params
    assert list(params.index) == ["Intercept", "a", "b", "c"]
    assert_close(params, [np.average(data.y, weights=w) - mean @ slopes, *slopes])


def test_full_rank_spline_matches_scipy_smoothing_spline(data):
    from scipy.interpolate import make_smoothing_spline

    data = data[:40].sort_values("x")
    scaled_x = (data.x - data.x.min()) / np.ptp(data.x)
    expected = make_smoothing_spline(scaled_x, data.y, lam=40 * 1e-4)(scaled_x)
    for basis in ("tp", "cr"):
        results = mp.gam(f"y ~ s(x, k=40, bs='{basis}', lam=1e-4)", data).fit()
        assert_close(results.fittedvalues, expected, 1e-7)


def test_lambda_table_reports_ties_fixed_values_and_bounds(data):
    data["y"] += 0.5 * data.o
    formula = "y ~ s(x) + s(z) + s(a, lam=2) + s(b) + ridge(c + o, name='rest')"
    results = mp.gam(formula, data).fit(tie=[["s(z)", "s(b)"]], bounds={"rest": (5, 9)})
    table = results.lambda_table()
    assert list(table.index[table.tied]) == ["s(z)", "s(b)"]
    assert list(table.index[table.fixed]) == ["s(a)"]
    assert table.at_bound["rest"]
    assert not table.at_bound["s(x)"]
    assert table.edf.equals(results.edf[table.index])
    assert table.loc["s(a)", ["lower", "upper"]].isna().all()
    free = table[~table.fixed]
    assert ((free.lower <= free["lambda"]) & (free["lambda"] <= free.upper)).all()


def test_lambda_interval_matches_reml_curvature(data):
    results = mp.gam("y ~ s(x)", data).fit()
    log_lambda = np.log(results.lambdas.iloc[0])
    values = [results.objective(log_lambda + step)[0] for step in (-1e-3, 0, 1e-3)]
    half_width = 1.959964 / np.sqrt(np.diff(values, 2)[0] / 1e-6)
    assert_close(
        np.log(results.lambda_table().iloc[0][["lower", "upper"]].tolist()),
        [log_lambda - half_width, log_lambda + half_width],
        1e-5,
    )


def test_aliased_column_is_reported_and_does_not_affect_fitted_values(data):
    data["doubled"] = 2 * data.a + 1e8
    with pytest.warns(mp.AliasingWarning, match=r"'doubled', 's\(x\).9'"):
        results = mp.gam("y ~ x + s(x) + a + doubled", data).fit()
    assert_close(results.fittedvalues, mp.gam("y ~ s(x) + a", data).fit().fittedvalues, 1e-7)
    assert results.params["doubled"] == 0
    assert np.isnan(results.bse["doubled"])


def test_results_support_pickle_and_deepcopy(data):
    results = mp.gam("y ~ s(np.log(z)) + poly(x, 2) + C(g, Sum) + center(a)", data).fit("loo")
    for clone in (pickle.loads(pickle.dumps(results)), copy.deepcopy(results)):
        assert clone.predict(data).equals(results.predict(data))


def test_labeled_hypothesis_aligns_by_name(data):
    results = mp.gam("y ~ a + b", data).fit()
    assert_close(results.t_test(pd.Series({"b": 1, "Intercept": 0})).effect, [results.params["b"]])
    with pytest.raises(mp.ArgumentError, match="must involve a coefficient"):
        results.wald_test([0, 0, 0])
