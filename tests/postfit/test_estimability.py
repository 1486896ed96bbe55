"""A prediction is NaN if and only if it is not estimable from the training rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import multipen as mp

pytestmark = pytest.mark.filterwarnings("ignore:These columns are aliased")

CELLS = pd.DataFrame({"g": list("aabbcc"), "h": ["high", "low"] * 3, "x": 0.5, "z": 0.5})


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(180), "z": rng.random(180)})
    frame[["g", "h"]] = np.tile(CELLS[["g", "h"]], (30, 1))
    return frame.assign(y=rng.poisson(np.exp(2 + np.sin(4 * frame.x))))


def drop_cell(data, index):
    return data[(data.g != CELLS.g[index]) | (data.h != CELLS.h[index])]


def expect_warning(pattern="not estimable"):
    return pytest.warns(mp.AliasingWarning, match=pattern)


@pytest.mark.parametrize("index", [0, 5])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("formula", ["y ~ g * h", "y ~ 0 + g:h", "y ~ C(g, Sum) * h"])
def test_only_the_empty_cell_is_nan(data, formula, family, index):
    training = drop_cell(data, index)
    results = mp.gam(formula, training, family).fit()
    expected = training.groupby(["g", "h"]).y.mean().reindex(CELLS[["g", "h"]].apply(tuple, axis=1))
    with expect_warning(f"first at index {index}"):
        np.testing.assert_allclose(results.predict(CELLS), expected, rtol=1e-7)
    with expect_warning():
        frame = results.get_prediction(CELLS).summary_frame()
    assert frame.loc[index].isna().all()
    assert frame.drop(index).notna().all(axis=None)


@pytest.mark.parametrize("penalized_term", ["s(x)", "lasso(x + z)", "ridge(wide)"])
def test_empty_cell_is_nan_on_dask_and_after_loading(data, penalized_term, tmp_path):
    training = drop_cell(data, 5)
    matrix = np.random.default_rng(1).normal(size=(len(training), 300))
    results = mp.gam(f"y ~ g * h + {penalized_term}", {**training, "wide": matrix}).fit(folds=3)
    results.save(tmp_path / "model.multipen")
    with expect_warning("'g:h'"):
        loaded = mp.load(tmp_path / "model.multipen").predict({**CELLS, "wide": matrix[:6]})
    assert loaded.isna().tolist() == [False] * 5 + [True]
    if penalized_term == "s(x)":
        dask_results = mp.gam("y ~ g * h + s(x)", dd.from_pandas(training, 2)).fit()
        with expect_warning():
            standard_errors = dask_results.get_prediction(
                dd.from_pandas(CELLS, 2)
            ).se_mean.compute()
        assert standard_errors.isna().equals(loaded.isna())


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-8, 0), (1e8, 0), (1, 1e8)])
def test_row_that_breaks_a_collinearity_is_nan(data, scale, shift):
    def add_total(frame):
        frame = frame.assign(x=scale * frame.x + shift, z=scale * frame.z)
        return frame.assign(total=frame.x + 2 * frame.z)

    new_data = add_total(pd.DataFrame({"x": [0.5, 1e4, 0.5], "z": [0.1, -50, 0.1]}))
    new_data.loc[2, "total"] += 0.01 * scale
    results = mp.gam("y ~ x + z + total", add_total(data)).fit()
    expected = (
        mp.gam("y ~ x + z", add_total(data)).fit().predict(new_data).mask(new_data.index == 2)
    )
    with expect_warning("'x', 'z', 'total'"):
        np.testing.assert_allclose(results.predict(new_data), expected, rtol=1e-6)


def test_nested_factor_is_nan_outside_its_parent(data):
    data = data.assign(school=np.arange(180) % 150, district=np.arange(180) % 150 // 10)
    results = mp.gam("y ~ factor(district) + factor(school)", data).fit()
    with expect_warning():
        predicted = results.predict({"district": [4, 5], "school": [47, 47]})
    np.testing.assert_allclose(predicted, [data.y[47], np.nan])


@pytest.mark.parametrize("basis", ["tp", "cr", "ps"])
def test_linear_term_aliased_with_a_smooth_is_estimable_everywhere(data, basis):
    new_data = {"x": [-1e6, -3, data.x.mean(), 2, 1e6]}
    expected = mp.gam(f"y ~ s(x, bs='{basis}')", data).fit().predict(new_data)
    results = mp.gam(f"y ~ x + s(x, bs='{basis}')", data).fit()
    np.testing.assert_allclose(results.predict(new_data), expected, rtol=1e-4)
    assert results.predict(new_data, which="terms").notna().all(axis=None)


def test_exclude_and_terms_follow_estimability(data):
    results = mp.gam("y ~ g * h + s(x)", drop_cell(data, 5)).fit()
    assert results.predict(CELLS, exclude=["g:h"]).notna().all()
    with expect_warning():
        assert results.predict(CELLS.drop(columns="x"), exclude="s(x)").isna().sum() == 1
    with expect_warning():
        terms = results.predict(CELLS, which="terms")
    assert terms.isna().sum().to_dict() == {"g": 0, "h": 0, "g:h": 1, "s(x)": 0}
    duplicated = mp.gam("y ~ x + copy", data.assign(copy=data.x)).fit()
    with expect_warning("exclude="):
        assert duplicated.predict({"x": [0.9]}, exclude="copy").isna().all()


def test_exclude_selects_every_by_level(data):
    results = mp.gam("y ~ s(x, by=h) + z", data).fit()
    expected = results.params["Intercept"] + results.params["z"] * data.z
    np.testing.assert_allclose(results.predict(data[["z"]], exclude="s(x)"), expected)


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_level_absent_from_the_training_rows_is_nan(data, family, level):
    is_absent = data.g == level
    with expect_warning("undetermined"):
        results = mp.gam("y ~ g + x", data, family).fit(validation=is_absent, final="train")
    expected = mp.gam("y ~ g + x", data[~is_absent], family).fit()
    with expect_warning():
        predicted = results.predict(data)
    np.testing.assert_allclose(predicted, expected.fittedvalues.reindex(data.index), rtol=1e-7)
    np.testing.assert_allclose(results.fittedvalues, predicted)
    assert results.bse.isna().tolist() == [level == "a", level == "a", True, False]
    assert results.bse["x"] == pytest.approx(expected.bse["x"])


def test_check_omits_validation_rows_that_are_not_estimable(data):
    with expect_warning("undetermined"):
        results = mp.gam("y ~ g + s(x)", data).fit(validation=data.g == "c", final="train")
    assert "nan" not in str(results.check()).lower()


def test_estimators_return_nan_or_raise_at_an_empty_cell(data):
    training = drop_cell(data, 5)
    features = training[["g", "h"]]
    regressor = mp.GAMRegressor("g * h").fit(features, training.y)
    with expect_warning():
        assert np.isnan(regressor.predict(CELLS[["g", "h"]])).tolist() == [False] * 5 + [True]
    classifier = mp.GAMClassifier("g * h").fit(features, training.y > 10)
    with expect_warning(), pytest.raises(mp.DataError):
        classifier.predict(CELLS[["g", "h"]])
