"""A few outliers do not determine the scale of a grouped term's column."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import multipen as mp

ROW_COUNT = 200
pytestmark = pytest.mark.filterwarnings("ignore:A few extreme values")


def make_data(outlier=999_999.0):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(size=(ROW_COUNT, 3)), columns=["x", "z", "u"])
    data["y"] = data.x + 2 * data.z + rng.normal(size=ROW_COUNT) / 3
    data["w"] = rng.uniform(1, 2, ROW_COUNT)
    data.loc[ROW_COUNT - 1, "z"] = outlier
    return data


def get_scale(model):
    return model.prepared.dataset.design.terms[-1].scale


def compute_std(values, weights=None):
    return np.sqrt(np.cov(values, aweights=weights, ddof=0))


@pytest.mark.parametrize("function", ["ridge", "lasso", "enet", "group_lasso"])
def test_held_out_outlier_does_not_shrink_coefficient(function):
    data, coefficients = make_data(), []
    for validation in (data[150:], data[150:-1]):
        model = mp.gam(f"y ~ {function}(x + z + u, lam=0.01)", data[:150])
        coefficients.append(model.fit(validation=validation, final="train").params)
    assert coefficients[0]["z"] > 1.5
    np.testing.assert_allclose(*coefficients, atol=1e-3)


@pytest.mark.parametrize("intercept", ["1", "0"])
@pytest.mark.parametrize("outlier", [999_999.0, -1e10])
def test_scale_is_weighted_std_of_inliers(intercept, outlier):
    data = make_data(outlier)
    model = mp.gam(f"y ~ {intercept} + ridge(x + z)", data, weights="w")
    expected = [compute_std(data.x, data.w), compute_std(data.z[:-1], data.w[:-1])]
    np.testing.assert_allclose(get_scale(model), expected)


def test_warning_names_the_column():
    with pytest.warns(mp.DataWarning, match="standard deviation of 'z' over"):
        mp.gam("y ~ ridge(x + z)", make_data())


def test_sparse_matrix_has_robust_scale():
    data = make_data()
    model = mp.gam("y ~ lasso(X)", {"y": data.y, "X": sparse.csr_array(data[["x", "z"]])})
    np.testing.assert_allclose(get_scale(model), [compute_std(data.x), compute_std(data.z[:-1])])


def test_dask_frame_has_robust_scale():
    data = make_data()
    frame = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    model = mp.gam("y ~ ridge(x + z)", frame)
    np.testing.assert_allclose(get_scale(model), [compute_std(data.x), compute_std(data.z[:-1])])


def test_other_skewed_columns_keep_plain_std():
    rng, data = np.random.default_rng(1), make_data(outlier=300.0)
    index = np.arange(ROW_COUNT)
    columns = {
        "z": data.z,  # Inflated less than 100-fold.
        "dummy": 1.0 * (index == 5),
        "noisy_dummy": (index == 5) + 1e-17 * rng.normal(size=ROW_COUNT),
        "counts": 1000.0 * rng.poisson(0.03, ROW_COUNT),
        "bump": np.exp(-(((data.x - 0.5) / 0.02) ** 2)),
        "many_outliers": np.where((index > 0) & (index < 21), 1e6, data.u),
    }
    model = mp.gam(f"y ~ ridge({' + '.join(columns)})", pd.DataFrame(columns | {"y": data.y}))
    np.testing.assert_allclose(get_scale(model), [*map(compute_std, columns.values())])
