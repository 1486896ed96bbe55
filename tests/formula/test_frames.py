"""Irregular frames match the fit of normalized data, or raise an error that states the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import multipen as mp
from tests.helpers import FORMULA, assert_close

MIXED_DTYPE_FORMULA = "y ~ s(x) + n + flag + g + factor(m)"


@pytest.fixture
def mixed_data(data):
    row_indices = np.arange(120)
    return data.assign(
        x=data.x.astype("float32").astype(float),
        n=row_indices % 11,
        m=row_indices % 4,
        flag=data.a > 0,
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.astype({"x": "float32", "n": "uint8", "m": float, "g": "category"}),
        lambda d: d.astype({"n": str, "m": str}),
        lambda d: d.set_axis([0, 1] * 60),
        lambda d: d.set_index(["a", "b"]),
        lambda d: d.to_dict("list"),
        pl.from_pandas,
    ],
)
def test_fit_is_independent_of_container_and_dtype(mixed_data, convert):
    expected, results = (
        mp.gam(MIXED_DTYPE_FORMULA, mixed_data).fit(),
        mp.gam(MIXED_DTYPE_FORMULA, convert(mixed_data)).fit(),
    )
    pd.testing.assert_series_equal(results.params, expected.params)
    assert_close(expected.predict(convert(mixed_data)), expected.fittedvalues)
    assert_close(results.predict(mixed_data), expected.fittedvalues)


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_missing_rows_are_dropped_before_preprocessing(mixed_data, backend):
    incomplete = mixed_data.convert_dtypes(dtype_backend=backend)
    for row, column in enumerate(["y", "x", "n", "flag", "g", "m", "w", "o", "a"]):
        incomplete.loc[row, column] = pd.NA
    incomplete.loc[0, ["g", "x"]], incomplete["unused"] = ["only here", 1e6], np.nan
    formula = MIXED_DTYPE_FORMULA + " + center(a)"
    results = mp.gam(formula, incomplete, weights="w", offset="o").fit()
    expected = mp.gam(formula, mixed_data[9:], weights="w", offset="o").fit()
    pd.testing.assert_series_equal(results.params, expected.params)
    assert list(results.fittedvalues.index) == list(range(9, 120))
    assert results.summary().header["Dropped as missing"] == "9"
    with pytest.raises(mp.DataError, match="missing values in 'y'"):
        mp.gam(formula, incomplete, missing="raise")


def test_rows_with_undefined_expression_are_dropped_as_in_r(data):
    with pytest.warns(mp.DataWarning, match=r"log\(a\)"):
        results = mp.gam("y ~ s(log(a)) + center(b)", data).fit()
    expected = mp.gam("y ~ s(log(a)) + center(b)", data, subset=data.a > 0).fit()
    assert results.params.equals(expected.params)
    assert results.predict(data).isna().equals(data.a < 0)


def test_series_aligns_by_index_or_is_rejected(data):
    expected = mp.gam(FORMULA, data, weights="w").fit().params
    assert mp.gam(FORMULA, data, weights=data.w[::-1]).fit().params.equals(expected)
    with pytest.raises(mp.ArgumentError, match="index of weights"):
        mp.gam(FORMULA, data, weights=data.w.set_axis(range(1, 121)))


@pytest.mark.parametrize("value", ["1,5", "1 200", "n/a", ""])
def test_text_in_numeric_column_is_quoted_in_error(mixed_data, value):
    data = mixed_data.astype({"m": object})
    data.loc[5:6, "m"] = value
    with pytest.raises(mp.DataError, match=f"'m' looks numeric, but holds the text '{value}'"):
        mp.gam("y ~ m", data)
    assert len(mp.gam("y ~ factor(m)", data).fit().params) == 5


def test_date_fit_is_independent_of_unit_and_time_zone(data):
    days = np.arange(120) * 3
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(pd.Series(days), "D")
    expected = mp.gam("y ~ s(t)", data.assign(t=days)).fit().fittedvalues
    aware = dates.dt.tz_localize("UTC")
    for training_values, new_values in (
        (dates.dt.as_unit("s"), dates.dt.as_unit("ns")),
        (dates.dt.date, dates),
        (aware, aware.dt.tz_convert("Asia/Tokyo")),
        (dates - dates[0], (dates - dates[0]).dt.as_unit("ms")),
    ):
        results = mp.gam("y ~ s(t)", data.assign(t=training_values)).fit()
        assert_close(results.predict(data.assign(t=new_values)), expected)
    with pytest.raises(mp.DataError, match="must hold dates with a time zone"):
        mp.gam("y ~ s(t)", data.assign(t=aware)).fit().predict(data.assign(t=dates))


def test_levels_sort_case_insensitively_and_ordered_factors_use_polynomial_contrasts(data):
    data["g"] = data.g.map({"p": "Beta", "q": "alpha", "r": "Gamma"})
    assert list(mp.gam("y ~ g", data).exog) == ["Intercept", "g[T.Beta]", "g[T.Gamma]"]
    data["g"] = pd.Categorical(data.g, ["Gamma", "unused", "alpha", "Beta"], ordered=True)
    assert list(mp.gam("y ~ g", data).exog) == ["Intercept", "g.Linear", "g.Quadratic"]


@pytest.mark.parametrize("distinct_count", [2, 3, 6])
def test_default_k_is_reduced_to_distinct_value_count(data, distinct_count):
    data["x"] = np.arange(120) % distinct_count
    with pytest.warns(mp.DataWarning, match=f"k is lowered to {distinct_count}"):
        results = mp.gam("y ~ s(x)", data).fit()
    assert len(results.params) == distinct_count
    assert_close(results.predict(data), results.fittedvalues)


def test_ridge_zeroes_constant_column_and_equalizes_duplicates(data):
    params = (
        mp.gam("y ~ ridge(a + duplicate + constant)", data.assign(duplicate=data.a, constant=0.1))
        .fit()
        .params
    )
    assert params["constant"] == 0
    assert params["a"] == pytest.approx(params["duplicate"])


@pytest.mark.parametrize(
    ("transform", "formula", "message"),
    [
        (lambda d: d[:0], FORMULA, "No rows"),
        (lambda d: d.assign(x=np.nan), FORMULA, "missing value in 'x'"),
        (lambda d: d.assign(x=1), FORMULA, "x is constant"),
        (lambda d: d.assign(z=d.z.round()), "y ~ log(z)", r"log\(z\) is infinite"),
        (lambda d: d.assign(g="p"), FORMULA, "one level"),
        (lambda d: d.assign(g=[f"id{i}" for i in d.index]), FORMULA, "a level for every row"),
        (lambda d: d[:3], "y ~ a + b", "fit the 3 rows exactly"),
        (lambda d: d.rename(columns={"w": "x"}), FORMULA, "several columns called 'x'"),
        (lambda d: d.to_numpy(), FORMULA, "must be a data frame"),
    ],
)
def test_unusable_data_are_rejected(data, transform, formula, message):
    with pytest.raises(mp.MultipenError, match=message):
        mp.gam(formula, transform(data)).fit()


def test_factor_with_too_many_levels_is_rejected_before_encoding():
    data = {"y": np.arange(200_000.0), "id": np.arange(200_000) // 2}
    for formula in ("y ~ factor(id)", "y ~ ridge(factor(id))"):
        with pytest.raises(mp.UnsupportedError, match="limit is 6,000"):
            mp.gam(formula, data)


def test_formula_with_thousands_of_names_is_parsed():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 5001))).add_prefix("v")
    names = list(data.columns[1:])
    assert mp.gam(f"v0 ~ ridge({' + '.join(names)})", data).exog.shape == (30, 5001)
    assert mp.gam(f"v0 ~ {' + '.join(names[:1000])}", data).exog.shape == (30, 1001)


@pytest.mark.parametrize("basis", ["tp", "cr"])
def test_values_that_differ_by_rounding_are_not_extra_knots(data, basis):
    x = np.arange(120) % 5 / 10
    noisy = np.where(data.index < 60, x + 0.1 + 0.2 - 0.3, x)
    assert len(np.unique(noisy)) > 5
    with pytest.warns(mp.DataWarning, match="k is lowered to 5"):
        fits = [
            mp.gam(f"y ~ s(x, bs='{basis}', lam=1e-9)", data.assign(x=v)).fit() for v in (noisy, x)
        ]
    assert_close(*(fit.predict({"x": [0.05, 0.25]}) for fit in fits), 1e-6)


@pytest.mark.parametrize(
    ("term", "defined_query"),
    [
        ("I(log(a) > -1)", "a > 0"),
        ("ifelse(log(a) > -1, 'high', 'low')", "a > 0"),
        ("I(!(log(a) > -1))", "a > 0"),
        ("I(log(a) > -1 | b > 0)", "a > 0 or b > 0"),
        ("I(log(a) > -1 & b > 0)", "a > 0 or b <= 0"),
    ],
)
def test_comparison_with_undefined_value_is_undefined(data, term, defined_query):
    with pytest.warns(mp.DataWarning, match="undefined"):
        results = mp.gam(f"y ~ {term}", data).fit()
    assert results.fittedvalues.index.equals(data.query(defined_query).index)
    assert_close(results.predict(data).dropna(), results.fittedvalues)


@pytest.mark.parametrize("term", ["s(n, bs='re')", "s(n, x, bs='re')", "s(n, by=g, bs='re')"])
def test_integer_only_random_effect_is_rejected_as_ambiguous(term, mixed_data):
    with pytest.raises(mp.DataError, match=r"factor\(n\) for labels, or I\(n\)"):
        mp.gam(f"y ~ {term}", mixed_data)
    assert mp.gam("y ~ s(I(n), bs='re') + s(g, n, bs='re')", mixed_data).exog.shape[1] == 1 + 1 + 3


def test_dates_compare_with_strings_and_timestamps(data):
    data["day"], start = pd.date_range("2020-12-01", periods=120), pd.Timestamp("2020-12-11")
    columns = mp.gam("y ~ I(day >= '2021-01-01') + I(day - start)", data).exog
    assert_close(columns.iloc[:, 1], np.arange(120) >= 31)
    assert_close(columns.iloc[:, 2], np.arange(120) - 10)
    with pytest.raises(mp.DataError, match="is combined with dates"):
        mp.gam("y ~ I(day > '01/02/2021')", data)


def test_arrow_dictionary_is_categorical(data):
    data["g"] = pd.Categorical(data.g, ["r", "p", "q"], ordered=True)
    arrow = data.assign(g=pd.arrays.ArrowExtensionArray(pa.array(data.g)))
    pd.testing.assert_frame_equal(mp.gam("y ~ g", arrow).exog, mp.gam("y ~ g", data).exog)


def test_ambiguous_random_effect_error_names_each_candidate_column(data):
    data["day"], data["id"], basis = np.arange(120) % 10, np.arange(120) // 10, "re"
    with pytest.raises(mp.DataError, match=r"factor\(day\).*factor\(id\)"):
        mp.gam("y ~ s(day, id, bs=basis)", data)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(day %in% c('2021-01-03', '2021-01-05'))", np.isin(np.arange(120), [2, 4])),
        ("I(day + 7 >= '2021-01-31')", np.arange(120) >= 23),
        ("I(pmax(day, start) - start)", (np.arange(120) - 10).clip(0)),
        ("I(day - week > start)", np.arange(120) > 17),
        ("I(ifelse(day > start, '2021-01-01', 'b') == 'b')", np.arange(120) <= 10),
    ],
)
def test_constants_are_coerced_in_date_expressions(term, expected, data):
    data["day"] = pd.date_range("2021-01-01", periods=120)
    start, week = pd.Timestamp("2021-01-11"), pd.Timedelta(days=7)
    assert_close(mp.gam(f"y ~ {term}", data).exog.iloc[:, 1], expected)


def test_constant_compared_with_aware_dates_requires_time_zone(data):
    data["day"] = pd.date_range("2021-01-01", periods=120, tz="America/New_York")
    with pytest.raises(mp.DataError, match="such as '2021-01-31T00:00-05:00'"):
        mp.gam("y ~ I(day >= '2021-01-31')", data)
    assert mp.gam("y ~ I(day >= '2021-01-31T00:00-05:00')", data).exog.iloc[:, 1].sum() == 90


def test_unused_polars_extension_column_is_ignored(data):
    frame = pl.from_pandas(data.assign(band=pd.cut(data.z, 3)))
    assert_close(mp.gam("y ~ x", frame).fit().params, mp.gam("y ~ x", data).fit().params)
