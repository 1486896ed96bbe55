"""Comparisons such as `I(h == 'high')` on new rows that spell a fitted level differently."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import multipen as mp

FORMULA = "y ~ x + I(h == 'high')"


def make_frame(row_count=60):
    rng = np.random.default_rng(0)
    labels = np.resize(["high", "low", "medium"], row_count).tolist()
    frame = pd.DataFrame({"h": labels, "x": rng.normal(size=row_count)})
    return frame.assign(y=(frame.h == "high") + rng.normal(size=row_count))


@pytest.mark.parametrize("variant", ["High", "high "])
@pytest.mark.parametrize(
    "term",
    [
        "I(h == 'high')",
        "I('high' != h)",
        "I(h %in% c('low', 'high'))",
        "ifelse(h == 'high', x, 0)",
    ],
)
def test_variant_of_a_compared_level_is_rejected(term, variant):
    results = mp.gam(f"y ~ x + {term}", make_frame()).fit()
    with pytest.raises(mp.DataError, match=f"h has the level {variant!r}, where 'high' was fitted"):
        results.predict({"h": ["low", variant], "x": 1.0})


def test_other_new_labels_compare_as_false():
    results = mp.gam(FORMULA, make_frame()).fit()
    actual = results.predict({"h": ["unseen", "Low"], "x": 1.0})
    assert_allclose(actual, results.predict({"h": ["low", "low"], "x": 1.0}))


def test_fitted_variant_is_accepted():
    frame = make_frame()
    frame.loc[1, "h"] = "High"
    with pytest.warns(mp.DataWarning, match="letter case"):
        model = mp.gam(FORMULA, frame)
    results = model.fit()
    assert_allclose(results.predict(frame), results.predict())


def test_loaded_results_reject_a_variant(tmp_path):
    mp.gam(FORMULA, make_frame()).fit().save(path := tmp_path / "model.mp")
    with pytest.raises(mp.DataError, match="where 'high' was fitted"):
        mp.load(path).predict({"h": ["High"], "x": 1.0})


@pytest.mark.filterwarnings("ignore::multipen.DataWarning")
def test_variant_in_one_dask_partition_counts_as_fitted():
    dask_dataframe = pytest.importorskip("dask.dataframe")
    frame = make_frame(3000)
    frame.loc[1504, "h"] = "High"
    results = mp.gam(FORMULA, dask_dataframe.from_pandas(frame, npartitions=3)).fit()
    assert_allclose(results.predict(frame), mp.gam(FORMULA, frame).fit().predict())
    with pytest.raises(mp.DataError, match="was fitted"):
        results.predict({"h": ["HIGH"], "x": 1.0})
