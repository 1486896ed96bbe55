"""`GAM.from_arrays` accepts a frame or an array for both `X` and `unpenalized`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import multipen as mp
from tests.helpers import assert_close

CONVERTERS = {
    "frame": lambda frame: frame,
    "array": pd.DataFrame.to_numpy,
    "polars": pl.from_pandas,
}


def split_columns(data, x_kind, unpenalized_kind):
    return {
        "X": CONVERTERS[x_kind](data[["a", "b", "c"]].rename(columns={"a": "y"})),
        "unpenalized": CONVERTERS[unpenalized_kind](data[["x", "z"]].rename(columns={"z": "z 1"})),
    }


@pytest.mark.parametrize(
    ("fitted_kinds", "new_kinds"),
    [
        (("frame", "frame"), ("frame", "frame")),
        (("frame", "frame"), ("array", "array")),
        (("frame", "array"), ("frame", "frame")),
        (("array", "frame"), ("frame", "array")),
        (("array", "array"), ("frame", "polars")),
        (("frame", "polars"), ("polars", "polars")),
    ],
)
def test_frames_and_arrays_equal_the_formula(data, fitted_kinds, new_kinds):
    training, validation = data[:80][::-1], data[80:]
    expected = mp.gam("y ~ x + z + ridge(a + b + c)", training).fit(validation=validation)
    new_data = split_columns(validation, *new_kinds)
    model = mp.GAM.from_arrays(
        y=training.y.to_numpy(), penalty="ridge", **split_columns(training, *fitted_kinds)
    )
    results = model.fit(validation=new_data | {"y": validation.y.to_numpy()})
    assert_close(results.params, expected.params, 1e-6)
    assert_close(results.predict(new_data), expected.predict(validation), 1e-6)


def test_unpenalized_frame_keeps_names_factors_and_alignment(data):
    expected = mp.gam("y ~ g + x + ridge(a + b)", data).fit()
    unpenalized = data[["g", "x"]][::-1]
    results = mp.GAM.from_arrays(data[["a", "b"]], data.y, "ridge", unpenalized=unpenalized).fit()
    pd.testing.assert_series_equal(results.params, expected.params)
    for new_data in (data, {"X": data[["b", "a"]], "unpenalized": unpenalized[["x", "g"]]}):
        pd.testing.assert_series_equal(results.predict(new_data), expected.predict(data))


def test_inconsistent_arguments_are_rejected(data):
    with pytest.raises(mp.ArgumentError, match="both use the name 'a'"):
        mp.GAM.from_arrays(data[["a", "b"]], data.y, unpenalized=data[["a"]])
    with pytest.raises(mp.DataError, match="X has 120 rows, but unpenalized has 5"):
        mp.GAM.from_arrays(data[["a", "b"]], data.y, unpenalized=np.ones(5))


def test_prediction_error_names_the_missing_matrix(data):
    x = data[["a", "b"]].to_numpy()
    results = mp.GAM.from_arrays(x, data.y, "ridge", unpenalized=data.z.to_numpy()).fit()
    with pytest.raises(mp.DataError, match="needs the matrix 'unpenalized'"):
        results.predict(x)
