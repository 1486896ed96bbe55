"""A file saved with `data=False` contains no row values, and predicts as the original model."""

import io
import zipfile

import numpy as np
import pytest
from pandas.testing import assert_series_equal

import multipen as mp
from tests.helpers import assert_close, simulate_smooth_data
from tests.storage.make_files import FILES_DIRECTORY, make_rows

MAX_QUANTILE_COUNT = 10


def count_disclosed_values(path, column):
    """Count the values of `column` that are in the file, either raw or rescaled to [0, 1]."""
    with zipfile.ZipFile(path) as file:
        arrays = [np.load(io.BytesIO(file.read(name))) for name in file.namelist()[1:]]
    stored = np.unique(np.concatenate([array.ravel().astype(float) for array in arrays]))
    values = np.unique(column)
    counts = []
    for candidates in (values, (values - values.min()) / np.ptp(values)):
        upper = np.searchsorted(stored, candidates + 1e-12)
        counts.append(np.count_nonzero(upper > np.searchsorted(stored, candidates - 1e-12)))
    return max(counts)


def make_new_rows(data):
    """Return the training frame, and a new frame with rows inside and outside its range."""
    new_data = simulate_smooth_data(1, 200)
    new_data.loc[100:, ["x", "z", "t"]] *= 3
    return data, new_data


@pytest.mark.parametrize(
    "terms",
    [
        "s(x)",
        "x + s(x, m=c(2, 0), k=30)",
        "s(x, m=3)",
        "s(x, m=4, by=z)",
        "g + s(x, by=g, id=1) + s(z, id=1)",
        "te(x, z, bs='tp')",
        "s(x, bs='cr', k=120)",
        "s(I(exp(4 * x)))",
    ],
)
def test_smooth_of_one_covariate_predicts_identically(terms, tmp_path):
    data, path = simulate_smooth_data(0, 120), tmp_path / "model"
    results = mp.gam(f"y ~ {terms}", data).fit()
    results.save(path)
    for column in (data.x, np.exp(4 * data.x)):
        assert count_disclosed_values(path, column) <= MAX_QUANTILE_COUNT
    for new_data in make_new_rows(data):
        expected = results.predict(new_data)
        assert_series_equal(mp.load(path).predict(new_data), expected, check_exact=True)


@pytest.mark.parametrize(
    "terms",
    [
        "s(x, z, k=15)",
        "s(x, z, t, k=25)",
        "s(x, m=1)",
        "s(x) + te(x, z, t, d=c(2, 1), k=c(8, 3))",
        "g + s(x, z, by=g, k=8)",
    ],
)
def test_other_smooths_predict_within_a_hundredth_of_a_standard_error(terms, tmp_path):
    data, path = simulate_smooth_data(0, 120), tmp_path / "model"
    results = mp.gam(f"y ~ {terms}", data).fit()
    results.save(path)
    assert count_disclosed_values(path, data.x) <= MAX_QUANTILE_COUNT
    for new_data in make_new_rows(data):
        expected, loaded = results.get_prediction(new_data), mp.load(path).get_prediction(new_data)
        assert (abs(loaded.predicted_mean - expected.predicted_mean) < expected.se_mean / 100).all()
        np.testing.assert_allclose(loaded.se_mean, expected.se_mean, rtol=0.01)


@pytest.mark.filterwarnings("ignore::multipen.AliasingWarning")
@pytest.mark.parametrize("other_term", ["lasso(a + b)", "x + z"])
def test_approximation_supports_lasso_terms_and_aliased_columns(other_term, tmp_path):
    data, path = simulate_smooth_data(0, 120), tmp_path / "model"
    results = mp.gam(f"y ~ s(x, z, k=10) + {other_term}", data).fit()
    results.save(path)
    assert count_disclosed_values(path, data.x) <= MAX_QUANTILE_COUNT
    standard_errors = mp.gam("y ~ s(x, z, k=10)", data).fit().get_prediction().se_mean
    assert (abs(mp.load(path).predict(data) - results.predict(data)) < standard_errors / 100).all()


def test_requested_knots_and_saved_rows_keep_the_exact_basis(tmp_path):
    data, path = simulate_smooth_data(0, 120), tmp_path / "model"
    knots = {"x": data.x[:40], "z": data.z[:40]}
    for model, with_rows in (
        (mp.gam("y ~ s(x, z, k=10)", data, knots=knots), False),
        (mp.gam("y ~ s(x, z, k=10)", data), True),
        (mp.gam("y ~ s(x, bs='ss')", data), False),
    ):
        results = model.fit()
        results.save(path, data=with_rows)
        assert count_disclosed_values(path, data.x) >= 40
        assert mp.load(path).predict(data).equals(results.predict(data))


def test_saving_a_version_1_model_again_removes_its_rows(tmp_path):
    data, old_path = make_rows(0, 90), FILES_DIRECTORY / "version_1" / "smooths.multipen"
    assert count_disclosed_values(old_path, data.a) > 80
    original = mp.load(old_path)
    original.save(tmp_path / "model")
    for column in (data.x, data.a):
        assert count_disclosed_values(tmp_path / "model", column) <= 2 * MAX_QUANTILE_COUNT
    assert_close(mp.load(tmp_path / "model").predict(data), original.predict(data), 1e-3)
