"""Term effects: frames, confidence bands, derivatives, partial residuals and plots."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import stats

import multipen as mp
from tests.helpers import assert_close, simulate_grouped_data, simulate_smooth_data
from tests.r_compat.rscript import evaluate_r

FORMULA = "y ~ g + s(x, by=g) + te(z, t, k=4) + s(h, bs='re') + s(x, by=a) + s(b) + poly(c, 2)"


@pytest.fixture(scope="module")
def results():
    return mp.gam(FORMULA, simulate_smooth_data(0, 300).set_axis(range(900, 600, -1))).fit()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def add_missing_columns(frame):
    """Add constant values for the model's columns that `frame` lacks."""
    return frame.assign(
        **simulate_smooth_data(0).iloc[0].drop(frame.columns, errors="ignore")
    ).assign(a=1.0)


@pytest.mark.parametrize("term", ["s(x):gq", "te(z,t)", "s(h)", "s(x):a", "s(b)"])
def test_smooth_effect_equals_its_predicted_term(results, term):
    frame = results.term_frame(term)
    assert_close(frame.effect, results.predict(add_missing_columns(frame), which="terms")[term])
    assert_close(frame.upper - frame.effect, stats.norm.ppf(0.975) * frame.std_error)


@pytest.mark.parametrize("term", ["g", "poly(c, 2)"])
def test_parametric_effect_is_centered(results, term):
    frame, mean = results.term_frame(term), results.predict(which="terms")[term].mean()
    assert_close(
        frame.effect, results.predict(add_missing_columns(frame), which="terms")[term] - mean
    )


def test_single_smooth_has_the_standard_errors_of_the_prediction():
    results = mp.gam("y ~ s(x)", simulate_smooth_data(0)).fit()
    frame = results.term_frame("s(x)", points=7)
    assert_close(frame.std_error, results.get_prediction(frame).se_mean)


def test_random_effect_has_the_standard_errors_of_its_coefficients(results):
    assert_close(results.term_frame("s(h)").std_error, results.bse.filter(like="s(h)"))


def test_simultaneous_band_has_nominal_posterior_coverage():
    results = mp.gam("y ~ s(x)", simulate_smooth_data(0)).fit()
    frame = results.term_frame("s(x)", alpha=0.1, simultaneous=True)
    assert frame.equals(results.term_frame("s(x)", alpha=0.1, simultaneous=True))
    x = results.model.exog.to_numpy()
    errors = stats.multivariate_t(
        shape=results.cov_params("unconditional"), df=results.df_resid, seed=1
    ).rvs(5000)
    half_width = np.interp(simulate_smooth_data(0).x, frame.x, frame.upper - frame.effect)
    assert (np.abs(errors @ x.T) <= half_width).all(axis=1).mean() == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize("shift", [0, 1e8])
def test_derivatives_of_a_cubic_match_the_polynomial(shift):
    x = np.linspace(-1, 2, 60)
    data = pd.DataFrame({"x": x + shift, "y": x**3 + 1e-4 * np.resize([1, -1], 60)})
    results = mp.gam("y ~ s(x, bs='ps', k=4, fx=TRUE)", data).fit()
    cubic = np.polynomial.Polynomial.fit(x, data.y, 3)
    for order in (1, 2):
        frame = results.derivatives("s(x)", order)
        assert_close(frame.derivative, cubic.deriv(order)(frame.x - shift), 1e-6)


def test_derivative_of_a_linear_smooth_has_the_slope_standard_error():
    data = simulate_smooth_data(0)
    linear, smooth = (mp.gam(f"y ~ {term}", data).fit() for term in ("x", "s(x, lam=1e6)"))
    frame = smooth.derivatives("s(x)", simultaneous=True)
    assert_close(frame.std_error, np.full(100, linear.bse["x"]), 1e-6)
    assert_close((frame.upper - frame.derivative) / frame.std_error, np.full(100, 1.96), 0.02)


def test_partial_residuals_contain_only_the_rows_of_the_by_level(results):
    frame, data = results.partial_residuals("s(x):gq"), results.model.inputs.table.frame
    expected = results.predict(which="terms")["s(x):gq"] + results.resid_working
    assert frame.index.equals(data.index[data.g == "q"])
    assert_close(frame.partial_residual, expected[frame.index])
    assert_close(frame.x, data.x[frame.index])


def test_plot_shows_the_values_of_the_term_frames(results):
    figure = results.plot(residuals=True)
    figure.canvas.draw()
    axes = {ax.get_title().partition(", edf")[0]: ax for ax in figure.axes if ax.get_title()}
    assert list(axes) == list(results.edf.index[1:])
    assert_close(axes["s(b)"].lines[0].get_xydata(), results.term_frame("s(b)")[["b", "effect"]])
    points = axes["s(b)"].collections[1].get_offsets()
    assert_close(points, results.partial_residuals("s(b)")[["b", "partial_residual"]])
    assert len(results.plot("s(b)", rug=False).axes[0].lines) == 2


@pytest.mark.parametrize("timezone", [None, "Asia/Tokyo"])
def test_datetime_covariates_are_displayed_as_dates(timezone):
    data = simulate_smooth_data(0).assign(day=pd.date_range("2020-01-01", periods=200, tz=timezone))
    data["wait"] = pd.to_timedelta(data.z, "D")
    results = mp.gam("y ~ s(day) + s(wait) + ti(x, day) + poly(day, 2):a", data).fit()
    assert list(results.term_frame("s(day)").day.iloc[[0, -1]]) == list(data.day.iloc[[0, -1]])
    figure = results.plot()
    figure.canvas.draw()
    date_axes = next(ax for ax in figure.axes if ax.get_title().startswith("s(day)"))
    assert "Mar" in [label.get_text() for label in date_axes.get_xticklabels()]


def test_names_are_not_parsed_as_mathtext():
    data = simulate_smooth_data(0).rename(columns={"x": r"$\no$", "z": "effect"})
    data["g"] = data.g.map({"p": r"$\p$", "q": "_q", "r": "r"})
    results = mp.gam(r"y ~ g * t + s(`$\no$`, by=g) + ti(effect, `$\no$`, a, k=3)", data).fit()
    results.plot(residuals=True).canvas.draw()
    assert list(results.term_frame(results.edf.index[-1]))[:3] == ["effect_", r"$\no$", "a"]


@pytest.mark.parametrize(
    "terms",
    [
        "s(x) + lasso('v*', groups=groups)",
        "g + ridge('v*')",
        "0 + s(x, bs='re') + s(g, x, bs='re') + te(x, g, bs=c('cr', 're'))",
    ],
)
def test_every_term_type_can_be_plotted(terms):
    data, groups = simulate_grouped_data(0, 60, 120)
    model = mp.gam(f"y ~ {terms}", data)
    results = model.fit(
        folds=3, lambdas=dict.fromkeys(model.prepared.dataset.design.lambda_labels, 0.1)
    )
    results.plot(residuals=True, simultaneous=True).canvas.draw()
    label = results.edf.index[-1]
    assert len(results.partial_residuals(label)) == 60
    if "'v*'" in terms:
        assert_close(results.term_frame(label).effect, results.params.filter(like="v"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda results: results.term_frame("s(bb)"), "Did you mean"),
        (lambda results: results.term_frame("s(b)", points=1), "points must"),
        (lambda results: results.term_frame("te(z,t)", points=10**5), "points must"),
        (lambda results: results.term_frame("s(b)", alpha=5), "alpha must"),
        (lambda results: results.derivatives("s(b)", 3), "order must"),
        (lambda results: results.derivatives("te(z,t)"), "one covariate"),
        (lambda results: results.plot([]), "from 1 to"),
    ],
)
def test_invalid_arguments_raise_specific_errors(results, call, message):
    with pytest.raises(mp.MultipenError, match=message):
        call(results)


@pytest.mark.live
def test_bands_match_mgcv_with_se_with_mean():
    formula, data = (
        "y ~ g + s(x, by=g) + s(z) + s(t, by=a) + s(h, bs='re')",
        simulate_smooth_data(0, 300),
    )
    expected = evaluate_r(
        f"pdf(NULL); g <- gam({formula}, data = d, method = 'REML')\n"
        "p <- plot(g, seWithMean = TRUE, pages = 1)[1:5]\n"
        # plot() returns a multiple of the standard errors. The last term is not centered, so its
        # standard error from predict() identifies the multiplier.
        "ref <- predict(g, transform(d, a = 1)[which.min(d$t), ], type = 'terms', se.fit = TRUE)\n"
        "unit <- p[[5]]$se[1] / ref$se.fit[, 's(t):a']\n"
        "do.call(rbind, lapply(p, function(x) data.frame(fit = x$fit, se = x$se / unit)))",
        data,
    )
    results = mp.gam(formula, data).fit()
    actual = pd.concat([results.term_frame(term) for term in results.edf.index[2:7]])
    assert_close(actual.effect, expected.fit, 1e-3)
    np.testing.assert_allclose(actual.std_error, expected.se, rtol=0.01)


def test_wide_grouped_term_is_plotted_as_standardized_coefficients():
    results = mp.gam("y ~ x + ridge('v*')", simulate_grouped_data(0)[0]).fit()
    plotted = results.plot().axes[1].collections[1].get_offsets()[:, 1]
    assert_close(plotted, results.coefficient_table()["standardized"])


def test_non_boolean_flag_is_rejected(results):
    for call in (lambda: results.plot(residuals="no"), lambda: results.plot(None, "no")):
        with pytest.raises(mp.ArgumentError, match="residuals must be True or False"):
            call()
