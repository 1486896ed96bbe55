"""Prediction on new data: transforms, missing values, excluded terms, offsets and factor levels."""

import numpy as np
import pandas as pd
import pytest

import multipen as mp
from tests.helpers import FORMULA, assert_close


@pytest.fixture
def results(data):
    return mp.gam(FORMULA + " + o", data).fit()


def test_prediction_on_a_subset_of_training_rows_equals_fitted_values(data):
    formula = "y ~ s(x) + poly(z, 3) + scale(a) + I(b - mean(b)) + bs(c, df=4) + g + ridge(w * g)"
    results = mp.gam(formula, data).fit()
    for new_data in (data, data[5:6], data[data.g == "r"][::-1], data[:0]):
        reordered = new_data.assign(g=pd.Categorical(new_data.g, ["r", "unused", "q", "p"]))
        for frame in (new_data, reordered):
            predicted = results.predict(frame.drop(columns="y"))
            assert predicted.index.equals(new_data.index)
            assert_close(predicted, results.fittedvalues[new_data.index])
        assert results.get_prediction(new_data).summary_frame().shape == (len(new_data), 6)
        assert len(results.predict(new_data, which="terms")) == len(new_data)


def test_missing_value_gives_nan_in_its_row(results, data):
    new_data = data[:5].copy()
    new_data.loc[1, "x"], new_data.loc[3, "g"], new_data.loc[4, "w"] = np.nan, None, np.nan
    frame = results.get_prediction(new_data).summary_frame()
    assert frame.isna().all(axis=1).tolist() == [False, True, False, True, False]
    assert_close(frame["mean"].dropna(), results.fittedvalues[[0, 2, 4]])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"g": "new"}, "g has the level 'new'"),
        ({"x": "far"}, "'x' must hold numbers"),
        ({"x": np.inf}, "x is infinite"),
    ],
)
def test_invalid_new_data_is_rejected(results, data, overrides, message):
    with pytest.raises(mp.DataError, match=message):
        results.predict(data.assign(**overrides))


def test_missing_column_is_rejected(results, data):
    with pytest.raises(mp.DataError, match="needs the column 'x'"):
        results.predict(data.rename(columns={"x": "X"}))


def test_terms_sum_to_the_prediction_and_smooths_to_zero(results, data):
    terms = results.predict(data, which="terms")
    assert list(terms) == ["g", "o", "s(x)", "s(z)", "ridge(a + b + c)"]
    assert_close(terms.sum(axis=1) + results.params["Intercept"], results.fittedvalues)
    assert_close(terms["o"], data.o * results.params["o"])
    assert terms[["s(x)", "s(z)"]].sum().abs().max() < 1e-10


@pytest.mark.parametrize("exclude", [["s(x)"], ["o", "g"], ["Intercept", "ridge(a+b+c)"]])
def test_excluded_terms_are_zero_in_data_units(results, data, exclude):
    column_patterns = {"s(x)": r"s\(x\)", "g": r"g\[", "ridge(a+b+c)": "[abc]$"}
    x = results.model.exog
    x.loc[
        :, x.columns.str.match("|".join(column_patterns.get(label, label) for label in exclude))
    ] = 0
    prediction = results.get_prediction(data, exclude=exclude)
    assert_close(prediction.predicted_mean, x @ results.params)
    assert_close(prediction.se_mean**2, np.diag(x @ results.cov_params() @ x.T))


def test_column_of_an_excluded_term_is_not_required(results, data):
    predicted = results.predict(data.drop(columns="x"), exclude="s(x)")
    assert predicted.equals(results.predict(data, exclude=["s(x)"]))


def test_extrapolation_is_linear_with_increasing_standard_errors(data):
    prediction = mp.gam("y ~ s(x)", data).fit().get_prediction({"x": [3, 4, 5, 6]})
    assert np.abs(np.diff(prediction.predicted_mean, 2)).max() < 1e-10
    assert (np.diff(prediction.se_mean) > 0).all()


def test_offset_is_read_from_new_data_or_required_as_an_argument(data):
    shifted = data.assign(o=data.o + 1)
    for model in (mp.gam("y ~ s(x) + offset(o)", data), mp.gam("y ~ s(x)", data, offset="o")):
        results = model.fit()
        assert_close(results.predict(shifted), results.fittedvalues + 1)
    results = mp.gam("y ~ s(x)", data, offset=data.o.to_numpy()).fit()
    with pytest.raises(mp.ArgumentError, match="needs offset="):
        results.predict(data)
    assert_close(results.predict(data, offset=shifted.o[::-1]), results.fittedvalues + 1)
    assert_close(results.predict(), results.fittedvalues)


def test_observation_interval_requires_weights(data):
    results = mp.gam("y ~ s(x)", data, weights="w").fit()
    assert results.get_prediction(data[["x"]]).conf_int(obs=True).isna().all(axis=None)
    assert_close(
        results.get_prediction(data[["x"]], weights=4).var_resid, [results.scale / 4] * 120
    )


def test_row_dependent_user_function_is_rejected_on_new_data(data):
    def apply_softsign(x):
        return x / (1 + abs(x))

    def subtract_mean(x):
        return x - x.mean()

    results = mp.gam("y ~ apply_softsign(a)", data).fit()
    assert_close(results.predict(data[:3]), results.fittedvalues[:3])
    results = mp.gam("y ~ subtract_mean(a)", data).fit()
    assert_close(results.predict(), results.fittedvalues)
    with pytest.raises(mp.FormulaError, match="depends on all the rows"):
        results.predict(data[:3])


@pytest.mark.parametrize("argument", ["offset", "exposure"])
def test_offset_argument_conflicts_with_a_formula_offset(argument, data):
    data["count"] = data.z.round()
    results = mp.gam("count ~ x + offset(log(w))", data, "poisson").fit()
    with pytest.raises(mp.ArgumentError, match=rf"offset\(log\(w\)\), so {argument}="):
        results.predict(data, **{argument: 1})


@pytest.mark.parametrize("reformatted", [7, "7.0", "007 "])
def test_reformatted_level_is_not_treated_as_unseen(reformatted, data):
    data["id"] = data.g.map({"p": "007", "q": "070", "r": "700"})
    results = mp.gam("y ~ s(id, bs='re')", data).fit()
    with pytest.raises(mp.DataError, match="where '007' was fitted"):
        results.predict({"id": [reformatted]})
    assert results.predict({"id": ["077"]}, "terms").iloc[0, 0] == 0


@pytest.mark.parametrize(
    ("fit_argument", "predict_argument"), [("offset", "exposure"), ("exposure", "offset")]
)
def test_offset_and_exposure_are_not_interchangeable(fit_argument, predict_argument, data):
    results = mp.gam("I(round(z)) ~ x", data, "poisson", **{fit_argument: "w"}).fit()
    with pytest.raises(mp.ArgumentError, match=f"Give {fit_argument}= instead"):
        results.predict(data, **{predict_argument: 1})


def test_misplaced_or_misspelled_alpha_is_rejected(data):
    prediction = mp.gam("y ~ x", data).fit().get_prediction()
    with pytest.raises(mp.ArgumentError, match="obs must be True or False"):
        prediction.conf_int(0.1)
    with pytest.raises(mp.ArgumentError, match="Did you mean 'alpha'"):
        prediction.summary_frame(alhpa=0.1)


@pytest.mark.parametrize(
    ("fitted_level", "new_level"),
    [("7.10", 7.1), (7.1, np.float32(7.1)), (2**60 + 1, float(2**60 + 1))],
)
def test_level_with_lost_precision_is_not_treated_as_unseen(fitted_level, new_level, data):
    data["id"] = pd.Series([fitted_level, type(fitted_level)(5), type(fitted_level)(6)] * 40)
    results = mp.gam("y ~ s(factor(id), bs='re')", data).fit()
    with pytest.raises(mp.DataError, match="was fitted"):
        results.predict({"id": np.array([new_level])})
