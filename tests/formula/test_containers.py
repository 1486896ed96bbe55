"""Non-pandas containers, single rows, and the date and label types that file readers produce."""

import datetime
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import multipen as mp
from tests.helpers import assert_close

FORMULA = "y ~ s(x, by=g, k=5) + g + ridge(a + b)"
ROW_INDICES = np.arange(120)
DAYS = pd.Series(pd.date_range("2020-01-01", periods=120))


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: pl.from_pandas(d).lazy(),
        lambda d: pl.from_pandas(d).cast({"g": pl.Enum(["p", "unused", "q", "r"])}),
        lambda d: pl.from_pandas(d).cast({"g": pl.Categorical, "a": pl.Decimal(30, 20)}),
        lambda d: pl.from_pandas(d).cast({"g": pl.Categorical}).to_dict(),
        pa.table,
        lambda d: d.to_records(),
        lambda d: d.to_dict("records"),
        lambda d: d.to_dict(),
        lambda d: d.astype({"x": "Sparse[float]", "a": "Sparse[float]", "w": "Sparse[float]"}),
    ],
)
def test_container_types_match_pandas_fit(data, convert):
    expected, results = (mp.gam(FORMULA, d, weights="w").fit() for d in (data, convert(data)))
    pd.testing.assert_series_equal(results.params, expected.params)
    assert_close(expected.predict(convert(data)), expected.fittedvalues)


def test_polars_input_needs_no_pyarrow_and_nulls_are_missing(data, monkeypatch):
    complete = data.assign(
        n=ROW_INDICES % 7,
        flag=data.b > 0,
        day=DAYS,
        at=DAYS.dt.tz_localize("Asia/Tokyo")[::-1].array,
    ).assign(lag=pd.to_timedelta(ROW_INDICES % 5, "h"), fold=ROW_INDICES % 3)
    incomplete = pl.from_pandas(complete).cast(
        {"n": pl.Int128, "day": pl.Date, "g": pl.Categorical}
    )
    for row, name in enumerate(["y", "n", "flag", "day", "at", "lag", "g", "w"]):
        incomplete[row, name] = None
    incomplete = incomplete.with_columns(nothing=None, lists=pl.lit([1, 2]))
    formula = "y ~ s(day) + n + flag + g + ridge(at + lag)"
    expected = mp.gam(formula, complete[8:], weights="w").fit(folds="fold")

    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for polars_class in (pl.DataFrame, pl.Series):
        monkeypatch.delattr(polars_class, "to_pandas")
        monkeypatch.delattr(polars_class, "to_arrow")
    results = mp.gam(formula, incomplete, weights=incomplete["w"]).fit(folds=incomplete["fold"])
    pd.testing.assert_series_equal(results.params, expected.params)
    assert_close(expected.predict(incomplete)[8:], expected.fittedvalues)


def test_polars_categorical_event_level_is_independent_of_first_row(data):
    data["y"] = np.where(data.y > data.y[0], "an event", "the first")
    frame = pl.from_pandas(data).cast({"y": pl.Categorical})
    fits = [mp.gam("y ~ x", d, family="binomial").fit().params for d in (frame, data)]
    assert_close(*fits)


def test_pyreadr_missing_values_are_dropped(data):
    complete = data.assign(n=ROW_INDICES % 7, flag=data.b > 0, day=DAYS)
    incomplete = complete.assign(day=DAYS.dt.date).astype(
        {"n": object, "flag": object, "g": "category"}
    )
    for row, name in enumerate(["n", "flag", "day", "g"]):
        incomplete.loc[row, name] = np.nan
    formula = "flag ~ s(day, k=4) + ridge(n + g)"
    results, expected = (
        mp.gam(formula, d, family="binomial").fit() for d in (incomplete, complete[4:])
    )
    pd.testing.assert_series_equal(results.params, expected.params)


def test_single_row_containers_are_predicted(data):
    for results in (mp.gam(FORMULA, data).fit(), mp.GAM.from_arrays(data[["a"]], data.y).fit()):
        for row in (data.loc[3], dict(data.loc[3]), data.to_records()[3], [dict(data.loc[3])]):
            assert_close(results.predict(row), results.fittedvalues[[3]])
        assert list(results.predict(data.loc[3]).index) == [3]


def test_single_column_response_frame_aligns_by_index(data):
    models = (mp.GAM.from_arrays(data[["a", "b"]], y) for y in (data[["y"]][::-1], data.y))
    assert next(models).endog.equals(next(models).endog)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: mp.gam(FORMULA, pl.Series(d.x)), "not Series"),
        (lambda d: mp.gam(FORMULA, {None: d}), "Pass that frame itself"),
        (lambda d: mp.gam("y ~ x", {"y": [1, 2], "x": {1, 2}}), "Cannot make a frame"),
        (lambda d: mp.gam(FORMULA, d, weights=d.to_records()), "structured array"),
        (lambda d: mp.GAM.from_arrays([[1, 2], [1]], [1, 2]), "same length"),
        (lambda d: mp.gam("y ~ .", d.assign(Intercept=1)), "'Intercept' has the name"),
        (lambda d: mp.gam("y ~ lasso(a + b, groups=np)", d), "groups= must map"),
        (lambda d: mp.gam("y ~ t", d.assign(t=[*DAYS[1:], "n/a"])), "such as 'n/a'"),
        (lambda d: mp.gam("y ~ t", d.assign(t=[*DAYS[1:], pd.Timestamp(0, tz="UTC")])), "zone"),
        (
            lambda d: mp.gam("y ~ t", d.assign(t=[f"\u2212{i % 9}" for i in ROW_INDICES])),
            "looks numeric",
        ),
    ],
)
def test_invalid_containers_raise_specific_errors(data, call, message):
    with pytest.raises(mp.MultipenError, match=message):
        call(data)


@pytest.mark.parametrize(
    "times", [DAYS.dt.to_period("D"), [datetime.time(row // 6, row % 6 * 10) for row in range(120)]]
)
def test_periods_and_times_of_day_are_numeric(data, times, tmp_path):
    expected = mp.gam("y ~ s(t)", data.assign(t=ROW_INDICES)).fit().fittedvalues
    mp.gam("y ~ s(t)", data.assign(t=times)).fit().save(tmp_path / "model", data=True)
    results = mp.load(tmp_path / "model")
    assert_close(results.fittedvalues, expected)
    assert_close(results.predict(data.assign(t=times)), expected)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_prediction_accepts_iso_date_strings(data, zone):
    data["t"] = DAYS.dt.tz_localize(zone)
    as_text = data.assign(t=data.t.astype(str))
    results = mp.gam("y ~ s(t)", data).fit()
    assert_close(results.predict(as_text), results.predict(data))
    for value in ("01/02/2020", "2020-02-31"):
        with pytest.raises(mp.DataError, match=value):
            results.predict({"t": value})


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%m/%d/%Y"])
def test_text_dates_raise_or_warn_unless_declared_factors(data, date_format):
    data["t"] = DAYS[ROW_INDICES // 10].dt.strftime(date_format).array
    with pytest.raises(mp.DataError, match="'t' holds dates as text"):
        mp.gam("y ~ s(t)", data)
    with pytest.warns(mp.DataWarning, match="'t' holds dates as text"):
        mp.gam("y ~ t", data)
    assert mp.gam("y ~ factor(t)", data).exog.shape[1] == 12
    assert mp.gam("y ~ s(t, bs='re')", data).exog.shape[1] == 13


def test_date_level_is_independent_of_dtype(data):
    days = pd.Series(DAYS[ROW_INDICES % 4].array)
    aware = days.dt.tz_localize("UTC")
    data["y"] += ROW_INDICES % 4
    for training_values, new_values in (
        (days, days.dt.date),
        (aware, aware.dt.tz_convert("Asia/Tokyo")),
    ):
        results = mp.gam("y ~ s(factor(t), bs='re')", data.assign(t=training_values)).fit()
        assert_close(results.predict(data.assign(t=new_values)), results.fittedvalues)


def test_levels_differing_by_whitespace_emit_a_warning(data):
    data.loc[:9, "g"] = "p "
    with pytest.warns(mp.DataWarning, match="'p' and 'p '"):
        mp.gam("y ~ g", data)
    assert mp.gam("y ~ factor(g)", data).exog.shape[1] == 4


@pytest.mark.parametrize("term", ["x, h, bs=c('cr', 're')", "x, z, h, bs=c('tp', 're'), d=c(2, 1)"])
def test_digit_strings_are_levels_in_a_random_effect_margin(data, term):
    codes = pd.Series(ROW_INDICES % 3)
    frames = (data.assign(h=codes.astype(dtype)) for dtype in (str, "category"))
    assert_close(*(mp.gam(f"y ~ te({term})", frame).exog for frame in frames))


@pytest.mark.parametrize(
    ("formula", "name"),
    [("y ~ s(x, by={})", "NA"), ("y ~ s({})", "आयु"), ("y ~ .", ""), ("y ~ ridge(.)", "")],
)
def test_reserved_empty_and_non_ascii_column_names_are_supported(data, formula, name):
    data = data[["y", "x", "g", "a"]]
    renamed = data.rename(columns={"a": name})
    expected = mp.gam(formula.format("a"), data).fit().fittedvalues
    assert_close(mp.gam(formula.format(name), renamed).fit().predict(renamed), expected)
