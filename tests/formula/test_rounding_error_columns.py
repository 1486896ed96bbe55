"""Columns that are zero up to rounding error, or constant up to the decimals of a text file."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import multipen as mp
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:These columns are aliased")

ROW_COUNT = 300


def sum_shares(decimals):
    shares = np.random.default_rng(1).dirichlet([1, 1, 1], ROW_COUNT)
    return shares.round(decimals).sum(axis=1)


def compute_cancellation_error(x, z):
    return (x + z) - x - z


NOISY_COLUMNS = {
    "uniform": (lambda d: compute_cancellation_error(d.x, d.z), 0.0),
    "normal": (lambda d: compute_cancellation_error(d.u, d.y), 0.0),
    "unequal_scales": (lambda d: compute_cancellation_error(100 * d.u, d.y), 0.0),
    "one_nonzero_row": (lambda d: (d.index == 1) * 2.0**-53, 0.0),
    "8_decimals": (lambda d: sum_shares(8), 1.0),
    "10_decimals": (lambda d: sum_shares(10), 1.0),
    "12_decimals": (lambda d: sum_shares(12), 1.0),
    "two_values": (lambda d: sum_shares(10).clip(1), 1.0),
}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((ROW_COUNT, 2)), columns=["x", "z"])
    return frame.assign(u=rng.normal(size=ROW_COUNT), y=frame.x + rng.normal(size=ROW_COUNT))


@pytest.mark.parametrize("formula", ["y ~ x + t", "y ~ ridge(x + z + t, lam=0.1)"])
@pytest.mark.parametrize("name", NOISY_COLUMNS)
def test_noisy_column_gives_the_fit_of_an_exact_constant(data, name, formula):
    compute_column, constant = NOISY_COLUMNS[name]
    noisy = data.assign(t=compute_column)
    assert noisy.t.nunique() > 1
    actual, expected = (mp.gam(formula, d).fit() for d in (noisy, data.assign(t=constant)))
    assert_close(actual.params, expected.params)
    assert_close(actual.predict(noisy), expected.fittedvalues)


@pytest.mark.parametrize("name", ["normal", "10_decimals"])
def test_noisy_column_is_constant_on_dask_and_in_transforms(data, name):
    data = data.assign(t=NOISY_COLUMNS[name][0])
    assert mp.gam("y ~ x + ridge(t)", dd.from_pandas(data, 3)).fit().params["t"] == 0
    assert not mp.gam("y ~ center(t)", data).exog.iloc[:, 1].any()
    for term in ("scale(t)", "s(t)"):
        with pytest.raises(mp.MultipenError, match="is constant"):
            mp.gam(f"y ~ {term}", data)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_only_rounding_error_is_estimable_in_new_rows(data, is_lazy, tmp_path):
    data = data.assign(t=NOISY_COLUMNS["normal"][0])
    results = mp.gam("y ~ x + t", dd.from_pandas(data, 3) if is_lazy else data).fit()
    results.save(tmp_path / "model.multipen")
    for fit in (results, mp.load(tmp_path / "model.multipen")):
        assert fit.predict(data).notna().all()
        with pytest.warns(UserWarning, match="not estimable"):
            assert fit.predict(data.assign(t=1e-6)).isna().all()


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, sparse.csc_array])
def test_noisy_matrix_columns_have_no_coefficients(data, container):
    names = ["uniform", "one_nonzero_row", "10_decimals"]
    values = np.column_stack([data.x, *(NOISY_COLUMNS[name][0](data) for name in names)])
    matrix = container(values)
    params = mp.GAM.from_arrays(matrix, data.y, "ridge").fit(lambdas={"X": 0.1}).params
    assert (params.iloc[1:] != 0).tolist() == [True, False, False, False]
    np.testing.assert_array_equal(sparse.csr_array(matrix).toarray(), values)


@pytest.mark.parametrize(
    ("column", "scale", "shift"),
    [
        ("x", 1e-16, 0),
        ("x", 2.0**-60, 0),
        ("x", 1e-8, 0),
        ("x", 1e-8, 1),
        ("x", 1, 1e8),
        ("rating", 1e-15, 0),
        ("rating", 1e-12, 1e-4),
        ("rating", 1, 1e8),
        ("dummy", 1e-8, 0),
        ("dummy", 1e-8, 1),
        ("dummy", 1e-16, 0),
    ],
)
def test_variation_in_small_units_is_kept(data, column, scale, shift):
    values = data.assign(rating=np.floor(5 * data.x), dummy=1.0 * (data.x > 0.5))[column]
    actual, expected = (
        mp.gam("y ~ t", data.assign(t=t)).fit() for t in (scale * values + shift, values)
    )
    assert actual.params["t"] * scale == pytest.approx(expected.params["t"], rel=1e-6)
