"""A default file of a model with more columns than rows does not hold the span of the rows."""

import io
import zipfile

import numpy as np
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import multipen as mp

ROW_COUNT = 40


def fit_wide_model(term, column_count):
    rng = np.random.default_rng(0)
    matrix, x = rng.normal(size=(ROW_COUNT, column_count)), rng.uniform(size=ROW_COUNT)
    y = np.sin(5 * x) + matrix[:, 0] + rng.normal(size=ROW_COUNT)
    data = {"X": matrix, "x": x, "y": y}
    return data, mp.gam(f"y ~ s(x, k=5) + {term}", data).fit(folds=4)


def count_rank_over_columns(path, column_count):
    """Return the rank of all the stored matrices, over the last `column_count` coefficients."""
    with zipfile.ZipFile(path) as file:
        arrays = [np.load(io.BytesIO(file.read(name))) for name in file.namelist()[1:]]
    roots = [a[-column_count:] for a in arrays if a.ndim == 2 and len(a) == column_count + 5]
    return np.linalg.matrix_rank(np.hstack(roots))


@pytest.mark.parametrize(
    ("term", "column_count"),
    [("ridge(X, lam=2)", 45), ("ridge(X, lam=2)", 200), ("enet(X, w=50, lam=0.05)", 200)],
)
def test_default_file_omits_the_covariance_of_the_wide_term(term, column_count, tmp_path):
    (data, results), path = fit_wide_model(term, column_count), tmp_path / "model"
    results.save(path)
    assert count_rank_over_columns(path, column_count) == 0
    loaded = mp.load(path)
    assert_series_equal(loaded.predict(data), results.predict(data), check_exact=True)
    assert loaded.get_prediction(data).se_mean.isna().all()
    assert_series_equal(loaded.bse.filter(like="s(x)"), results.bse.filter(like="s(x)"))
    assert loaded.summary().as_text() == results.summary().as_text()
    assert loaded.plot().axes


def test_saved_rows_keep_the_standard_errors(tmp_path):
    (data, results), path = fit_wide_model("ridge(X, lam=2)", 200), tmp_path / "model"
    results.save(path, data=True)
    assert count_rank_over_columns(path, 200) >= ROW_COUNT - 2
    expected = results.get_prediction(data).summary_frame()
    assert expected.notna().all(axis=None)
    assert_frame_equal(mp.load(path).get_prediction(data).summary_frame(), expected)
