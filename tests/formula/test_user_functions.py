"""User functions in formulas receive entire columns, and predict consistently with the fit."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import multipen as mp
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*is undefined:multipen.DataWarning")


def lag(values):
    return pd.Series(values).shift()


def lag_within(values, groups):
    return pd.Series(values).groupby(groups).shift()


def lag_by_time(values, times):
    return pd.Series(values).iloc[np.argsort(times)].shift().sort_index()


def square(values):
    return values**2


@pytest.fixture
def incomplete(data):
    data = data.assign(keep=data.index % 5 > 0, w=data.w.mask(data.index % 7 == 0, 0))
    data.loc[[3, 40], "y"], data.loc[[11, 52], "x"], data.loc[22, "g"] = np.nan, np.nan, None
    return data


@pytest.mark.parametrize(
    ("term", "compute_column"),
    [
        ("lag(x)", lambda d: d.x.shift()),
        ("lag(g)", lambda d: d.g.shift()),
        ("lag(g == 'p')", lambda d: (d.g == "p").astype(float).mask(d.g.isna()).shift()),
        ("lag(lag(exp(x)))", lambda d: np.exp(d.x).shift(2)),
        ("lag(square(x))", lambda d: (d.x**2).shift()),
        (
            "lag(ifelse(x > 0.5, 'u', 'v'))",
            lambda d: pd.cut(-d.x, [-9, -0.5, 9], labels=["u", "v"], ordered=False).shift(),
        ),
        ("np.where(lag(x) > 0.5, 1, 0)", lambda d: (d.x.shift() > 0.5) + 0 * d.x.shift()),
        ("lag_within(x, h)", lambda d: d.groupby("h").x.shift()),
        ("lag_by_time(x, z)", lambda d: d.sort_values("z").x.shift()),
        ("np.roll(x, 2)", lambda d: np.roll(d.x, 2)),
        ("np.cumsum(z)", lambda d: d.z.cumsum()),
        ("I(x - np.mean(x))", lambda d: d.x - d.x.mean()),
        ("stats.rankdata(x)", lambda d: d.x.rank()),
        ("np.nan_to_num(x)", lambda d: d.x.fillna(0)),
        ("np.isnan(x)", lambda d: d.x.isna()),
        ("np.digitize(x, c(0.3, 0.6))", lambda d: np.digitize(d.x, [0.3, 0.6]) + 0 * d.x),
    ],
)
def test_function_equals_its_precomputed_column(incomplete, term, compute_column):
    data, options = incomplete.assign(h=np.arange(120) % 4), {"weights": "w", "subset": "keep"}
    actual = mp.gam(f"y ~ {term}", data, **options).exog
    expected = mp.gam("y ~ column", data.assign(column=compute_column(data)), **options).exog
    assert actual.index.equals(expected.index)
    assert_close(actual, expected)


def test_transforms_of_a_lag_compute_state_from_the_rows_used(incomplete):
    data = incomplete.assign(previous=incomplete.x.shift())
    for term in ("s({})", "scale({})", "bs({}, df=5)"):
        actual, expected = (
            mp.gam(f"y ~ {term.format(inner)}", data, subset="keep").exog
            for inner in ("lag(x)", "previous")
        )
        assert_close(actual, expected)
    columns = mp.gam("y ~ lag(center(z))", data, subset="keep").exog
    assert_close(columns.iloc[:, 1], (data.z.shift() - data.z[columns.index].mean())[columns.index])


def test_lag_continues_into_validation_frame(incomplete):
    actual = mp.gam("y ~ s(lag(x))", incomplete[:80]).fit(validation=incomplete[80:])
    data = incomplete.assign(previous=incomplete.x.shift())
    assert_close(
        actual.params, mp.gam("y ~ s(previous)", data).fit(validation=data.index >= 80).params
    )


def test_row_wise_function_receives_only_the_rows_used(incomplete):
    def look_up_scores(labels):
        return [{"p": 1.0, "q": 4.0}[label] for label in labels]

    results = mp.gam("y ~ look_up_scores(g)", incomplete, subset=incomplete.g != "r").fit()
    predictions = results.predict({"g": ["q", None]})
    assert predictions[0] == pytest.approx(incomplete.y[incomplete.g == "q"].mean())
    assert np.isnan(predictions[1])


@pytest.mark.parametrize(
    ("function", "is_filled"),
    [
        (lambda x: np.where(np.isnan(x), 2, x), True),
        (lambda x: x > 4, False),
        (lambda x: np.where(x > 0, x, 0), False),
        (lambda x: x.astype(int), False),
    ],
)
def test_missing_value_is_predicted_only_by_a_fill_function(data, function, is_filled):
    results = mp.gam("y ~ function(n)", data.assign(n=np.arange(120) % 9 + 1)).fit()
    predictions = results.predict({"n": [2, np.nan]})
    np.testing.assert_equal(predictions[1], predictions[0] if is_filled else np.nan)


ROW_DEPENDENT = {
    "max": lambda x: x / x.max(),
    "min": lambda x: x - x.min(),
    "median": lambda x: x > np.median(x),
    "rank": lambda x: stats.rankdata(x, "dense"),
    "cumsum": np.cumsum,
    "running_max": np.maximum.accumulate,
    "lag": lambda x: np.r_[x[0], x[:-1]],
    "sort": np.sort,
    "length": lambda x: x / len(x),
    "winsorize": lambda x: np.minimum(x, np.quantile(x, 0.95)),
    "limit_norm": lambda x: x / max(5, x.max()),
    "codes": lambda x: pd.factorize(x)[0],
}


@pytest.mark.parametrize("name", ROW_DEPENDENT)
@pytest.mark.parametrize("ratings", [np.arange(120) % 5 + 1, np.arange(120) // 24 + 1])
def test_row_dependence_is_detected_in_tied_and_sorted_data(data, ratings, name):
    function, data = ROW_DEPENDENT[name], data.assign(rating=ratings)
    results = mp.gam("y ~ function(rating)", data).fit()
    assert_close(results.model.exog.iloc[:, 1], function(ratings))
    with pytest.raises(mp.FormulaError, match=r"function\(rating\) depends on all the rows"):
        results.predict({"rating": [1]})


@pytest.mark.parametrize("name", ["max", "rank", "sort"])
def test_row_dependence_is_rejected_on_dask(data, name):
    function = ROW_DEPENDENT[name]
    frame = dd.from_pandas(data.assign(rating=np.arange(120) // 24 + 1), npartitions=3)
    with pytest.raises(mp.MultipenError, match="depends on all the rows"):
        mp.gam("y ~ function(rating)", frame)


def test_row_dependence_detected_at_prediction_is_rejected(data):
    def fill(values):
        return np.where(np.isnan(values), np.nanmean(values), values)

    results = mp.gam("y ~ fill(x)", data).fit()
    assert_close(results.predict(data), results.fittedvalues)
    with (
        warnings.catch_warnings(action="ignore"),
        pytest.raises(mp.FormulaError, match="all the rows"),
    ):
        results.predict({"x": [0.1, np.nan]})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sin(x.astype(np.float32)) + 1000,
        lambda x: np.column_stack([x, x**2]) @ np.array([[0.3, 1], [-0.7, 2]]),
        lambda x: pd.cut(x, [-np.inf, 0.5, np.inf]),
        lambda x: ["high" if value > 0.5 else "low" for value in x],
        lambda x: np.interp(x, [0, 0.5, 1], [0, 1, 0]),
        stats.norm.cdf,
    ],
)
def test_row_wise_function_predicts_single_rows(data, function):
    results = mp.gam("y ~ function(x)", data).fit()
    assert_close(results.predict(data[7:8]), results.fittedvalues[7:8], 1e-4)


@pytest.mark.parametrize(
    ("term", "key", "value"),
    [
        ("clip(x)", "limit", 1.2),  # beyond the fitted range
        ("step(x)", "threshold", 0.5001),
        ("score(g)", "r", 4.0),
        ("I(x * get_limit())", "limit", 3.0),
        ("multiply(x, settings)", "limit", 3.0),
    ],
)
def test_function_that_changed_after_the_fit_is_rejected(data, term, key, value):
    settings = {"limit": 1.5, "threshold": 0.5, "p": 0.0, "q": 1.0, "r": 3.0}
    clip = lambda x: np.minimum(x, settings["limit"])  # noqa: E731
    step = lambda x: x > settings["threshold"]  # noqa: E731
    score = lambda labels: [settings[label] for label in labels]  # noqa: E731
    get_limit = lambda: settings["limit"]  # noqa: E731
    multiply = lambda x, options: x * options["limit"]  # noqa: E731
    results = mp.gam(f"y ~ {term}", data).fit()
    assert_close(results.predict(data), results.fittedvalues)
    settings[key] = value
    with pytest.raises(mp.FormulaError, match=r"function '\w+' in .* returns other values"):
        results.predict(data[:1])


def test_verification_tolerates_only_rounding(data):
    state = mp.gam("y ~ square(x)", data).prepared.preprocessor.state
    state.scope = {"square": lambda x: np.nextafter(x * x, np.inf)}
    state.verify_functions()
    state.scope = {"square": lambda x: x * x * 1.0001}
    with pytest.raises(mp.FormulaError, match="'square'"):
        state.verify_functions()


def test_load_rejects_a_different_function(data, tmp_path):
    path = tmp_path / "model.multipen"
    results = mp.gam("y ~ square(x)", data).fit()
    results.save(path)
    assert_close(mp.load(path, {"square": np.square}).predict(data), results.fittedvalues)
    with pytest.raises(mp.FormulaError, match="'square'"):
        mp.load(path, {"square": np.abs})


def test_saved_rows_reproduce_a_lag(incomplete, tmp_path):
    results = mp.gam("y ~ lag(x)", incomplete, subset="keep").fit()
    results.save(tmp_path / "model.multipen", data=True)
    assert_close(mp.load(tmp_path / "model.multipen", {"lag": lag}).resid, results.resid)


def test_fingerprint_holds_no_row_values(data):
    def combine(values, names):
        return values + [len(name) for name in names]

    data = data.assign(name=[f"patient {'z' * (index % 3)}{index}" for index in range(120)])
    (fingerprint,) = mp.gam(
        "y ~ combine(x, name)", data
    ).prepared.preprocessor.state.fingerprints.values()
    assert not np.isin(data.x, fingerprint.inputs[0]).any()
    assert b"patient" not in pickle.dumps(fingerprint)


def test_function_exception_is_reported_with_function_name(data):
    def raise_error(values):
        raise NotImplementedError("no")

    with pytest.raises(mp.FormulaError, match="'raise_error' raised NotImplementedError: no"):
        mp.gam("y ~ raise_error(x)", data)
