"""Columns that are constant up to rounding, and models whose columns span a constant."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import multipen as mp

pytestmark = pytest.mark.filterwarnings("ignore:These columns are aliased")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(150), "z": rng.random(150), "one": 1.0})
    frame["g"] = rng.choice(list("abc"), 150)
    frame[["a", "b", "c"]] = pd.get_dummies(frame.g, dtype=float)
    return frame.assign(y=rng.poisson(20 + 5 * frame.x), k=(frame.z + 0.3) - frame.z)


@pytest.mark.parametrize(
    "terms",
    [
        "x + k",
        "x + k:g",
        "ridge(x + k)",
        "x + ridge(k)",
        "x + lasso(k)",
        "group_lasso(x + k)",
        "s(x, by=k)",
        "x + s(g, k, bs='re')",
    ],
)
def test_rounding_error_gives_the_fit_of_an_exact_constant(data, terms):
    assert data.k.nunique() > 1
    actual, expected = (mp.gam(f"y ~ {terms}", d).fit(folds=3) for d in (data, data.assign(k=0.3)))
    np.testing.assert_allclose(actual.params, expected.params, rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(actual.predict(data), expected.fittedvalues, rtol=1e-6)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, sparse.csc_array, pd.DataFrame])
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
def test_matrix_column_with_rounding_error_has_no_coefficient(data, container, penalty):
    matrix = container(data[["x", "k"]].to_numpy())
    assert mp.GAM.from_arrays(matrix, data.y, penalty).fit(folds=3).params.iloc[2] == 0
    assert len(np.unique(sparse.csr_array(matrix).toarray()[:, 1])) > 1  # the input is unchanged


def test_cancellation_and_float32_errors_count_as_rounding(data):
    float32_data = data[["x", "z"]].astype(np.float32)
    total = float32_data.x + float32_data.z
    for column in (
        (1e6 * data.z + 0.3) - 1e6 * data.z,
        float32_data.x / total + float32_data.z / total,
    ):
        assert column.nunique() > 1
        for frame in (data.assign(k=column), dd.from_pandas(data.assign(k=column), 3)):
            assert mp.gam("y ~ x + ridge(k)", frame).fit().params["k"] == 0
            with pytest.raises(mp.DataError, match="k is constant"):
                mp.gam("y ~ s(k)", frame)


@pytest.mark.parametrize(("scale", "shift"), [(1, 1e8), (1e-8, 0), (1e-8, 1), (0.5, 1e9)])
def test_small_variation_is_preserved(data, scale, shift):
    transformed = data.assign(x=scale * data.x + shift, a=scale * data.a + shift)
    actual, expected = (mp.gam("y ~ ridge(x + a, lam=0.1)", d).fit() for d in (transformed, data))
    np.testing.assert_allclose(actual.fittedvalues, expected.fittedvalues, rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize(
    "terms",
    [
        "one + x",
        "x + a + b + c",
        "bs(x, df=5, include_intercept=TRUE)",
        "ridge(x + one)",
        "lasso(x + g)",
    ],
)
def test_null_model_has_a_constant_if_the_columns_span_one(data, terms, family):
    options = {"weights": 1 + data.z, "offset": data.z / 100}
    expected = mp.gam("y ~ 1", data, family, **options).fit().deviance
    results = mp.gam(f"y ~ 0 + {terms}", data, family, **options).fit(folds=3)
    assert results.null_deviance == pytest.approx(expected)


def test_null_deviance_for_dask_and_sparse_inputs(data):
    centered, uncentered = 149 * data.y.var(), (data.y**2).sum()
    dask_frame = dd.from_pandas(data, 3)
    assert mp.gam("y ~ 0 + one + x", dask_frame).fit().null_deviance == pytest.approx(centered)
    assert mp.gam("y ~ 0 + a + b + x", dask_frame).fit().null_deviance == pytest.approx(uncentered)
    for column, expected in (("one", centered), ("a", uncentered)):
        for zero_count, penalty in ((1, "ridge"), (300, "ridge"), (300, "lasso"), (2100, "lasso")):
            zeros = sparse.csr_array((150, zero_count))
            matrix = sparse.hstack([sparse.csr_array(data[["x", column]]), zeros], format="csr")
            model = mp.GAM.from_arrays(matrix, data.y, penalty, intercept=False)
            results = model.fit(folds=2, lambdas={"X": 0.1})
            assert results.null_deviance == pytest.approx(expected)
