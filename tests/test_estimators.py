"""The estimators follow scikit-learn's conventions and match the results of `gam`."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import parallel_config
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks, get_tags

import multipen as mp

TERMS = "s(a) + s(b)"
ignore_warnings = pytest.mark.filterwarnings("ignore::multipen.MultipenWarning")


@pytest.fixture
def xy():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(size=(150, 2)), rng.permutation(150), ["a", "b"])
    return x, (np.sin(6 * x.a) + x.b**2 + rng.normal(0, 0.7, 150)).to_numpy()


def get_expected_failures(estimator):
    if estimator.frequency_weights:
        return {}
    return {"check_sample_weight_equivalence_on_dense_data": "the default weights are relative"}


@ignore_warnings
@estimator_checks.parametrize_with_checks(
    [mp.GAMRegressor(), mp.GAMClassifier()],
    expected_failed_checks=get_expected_failures,
    xfail_strict=True,
)
def test_scikit_learn_estimator_checks_pass(estimator, check):
    check(estimator)


@ignore_warnings
@pytest.mark.parametrize("estimator_class", [mp.GAMRegressor, mp.GAMClassifier])
def test_frequency_weights_pass_the_sample_weight_equivalence_check(estimator_class):
    estimator_checks.check_sample_weight_equivalence_on_dense_data(
        estimator_class.__name__, estimator_class(frequency_weights=True)
    )


def test_positive_only_tag_follows_the_family():
    families = ["poisson", "quasipoisson", "nb", "gamma", "inverse_gaussian", "tweedie", "binomial"]
    for family in [*families, "gaussian", "misspelt"]:
        tags = get_tags(mp.GAMRegressor(family=family))
        assert tags.target_tags.positive_only == (family in families)


@ignore_warnings
@pytest.mark.parametrize("options", [{}, {"tie": "all", "starts": 1}, {"select": True}])
def test_separable_classes_keep_default_lambdas_above_lower_bound(xy, options):
    x = xy[0]
    fitted = mp.GAMClassifier(**options).fit(x, x.a > 0.5)
    assert fitted.lambdas_.min() * len(x) > 0.99e-5
    assert fitted.score(x, x.a > 0.5) > 0.98


def test_dataframe_column_names_are_validated():
    estimator_checks.check_dataframe_column_names_consistency("GAMRegressor", mp.GAMRegressor())


@pytest.mark.parametrize(
    ("model_options", "fit_options"),
    [
        ({}, {}),
        ({"select": True}, {"criterion": "gcv"}),
        ({"knots": {"a": np.linspace(0, 1, 12)}}, {"tie": "all"}),
        ({"family": "Gamma(log)"}, {"pool": True}),
        ({}, {"folds": 4, "seed": 3, "final": "average", "n_jobs": 1}),
        ({}, {"folds": KFold(3), "lambdas": {"s(b)": 0.1}}),
        ({}, {"validation": 0.3, "bounds": (1e-3, 1), "starts": 2}),
    ],
)
def test_regressor_matches_gam(xy, model_options, fit_options):
    x, y = xy[0], xy[1] + 5
    expected = mp.gam(f"y ~ {TERMS}", x.assign(y=y), **model_options).fit(**fit_options)
    fitted = clone(mp.GAMRegressor(TERMS, **model_options, **fit_options)).fit(x, y)
    pd.testing.assert_series_equal(fitted.lambdas_, expected.lambdas)
    np.testing.assert_allclose(fitted.predict(x), expected.predict(x))


@pytest.mark.parametrize("family", ["binomial", "binomial(cloglog)"])
def test_classifier_matches_gam(xy, family):
    x, labels = xy[0], np.where(xy[1] > 0.3, "yes", "no")
    expected = mp.gam(f"y ~ {TERMS}", x.assign(y=labels), family).fit().predict(x)
    fitted = mp.GAMClassifier(TERMS, family=family).fit(x, labels)
    np.testing.assert_allclose(fitted.predict_proba(x)[:, 1], expected)
    assert (fitted.predict(x) == np.where(expected > 0.5, "yes", "no")).all()


def test_multiclass_fit_is_one_vs_rest(xy):
    x, labels = xy[0], pd.qcut(xy[1], 3, ["low", "middle", "high"])
    fitted = pickle.loads(pickle.dumps(mp.GAMClassifier().fit(x, labels)))
    class_probabilities = np.column_stack([results.predict(x) for results in fitted.results_])
    np.testing.assert_allclose(
        fitted.predict_proba(x),
        class_probabilities / class_probabilities.sum(axis=1, keepdims=True),
    )
    assert list(fitted.lambdas_) == list(fitted.classes_) == ["high", "low", "middle"]
    assert fitted.score(x, labels) > 0.5


@pytest.mark.parametrize("left_side", ["", "~", "y ~", "`a ~ b` ~", "a ~"])
def test_formula_response_name_does_not_affect_the_fit(xy, left_side):
    x, y = xy
    expected = mp.GAMRegressor().fit(x.to_numpy(), y).predict(x.to_numpy())
    np.testing.assert_allclose(
        mp.GAMRegressor(f"{left_side} {TERMS}").fit(x, y).predict(x), expected
    )


def test_dot_excludes_the_formula_response(xy):
    x, y = xy[0].assign(price=xy[1]), xy[1]
    assert list(mp.GAMRegressor("price ~ .").fit(x, y).results_.params.index)[1:] == ["a", "b"]


@pytest.mark.parametrize("name", ["y", "a b", "s", "a`b", "a~b", "TRUE", "pi", "größe", "", "1"])
def test_special_column_names_do_not_affect_the_fit(xy, name):
    x, y = xy
    renamed = x.rename(columns={"a": name})
    expected = mp.GAMRegressor().fit(x, y).predict(x)
    np.testing.assert_allclose(mp.GAMRegressor().fit(renamed, y).predict(renamed), expected)


@pytest.mark.parametrize("estimator_class", [mp.GAMRegressor, mp.GAMClassifier])
def test_default_model_supports_all_column_types(xy, estimator_class):
    row_indices = np.arange(150)
    x = xy[0].assign(
        constant=1.0,
        flag=row_indices % 2 == 0,
        three=row_indices % 3,
        text=np.array(list("vwxyz"))[row_indices % 5],
        code=pd.Categorical(row_indices % 7),
        day=pd.date_range("2020", periods=150),
    )
    fitted = estimator_class().fit(x, xy[1] > 0.3)
    expected = ["s(a)", "s(b)", "s(three)", "s(day)", "s(text)", "s(code)", "linear"]
    assert list(fitted.lambdas_.index) == expected
    assert np.isfinite(fitted.predict(x.assign(text="unseen"))).all()


def test_default_model_excludes_the_fold_column(xy):
    x = xy[0].assign(fold=np.arange(150) % 3)
    assert list(mp.GAMRegressor(folds="fold").fit(x, xy[1]).lambdas_.index) == ["s(a)", "s(b)"]


@pytest.mark.parametrize("column_count", [8, 40, 49, 500])
def test_default_model_does_not_interpolate(column_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, column_count))
    assert mp.GAMRegressor().fit(x, x[:, 0] + rng.normal(size=50)).results_.edf_total < 45


def test_constant_columns_predict_the_mean(xy):
    x, y = np.ones((150, 2)), xy[1]
    np.testing.assert_allclose(mp.GAMRegressor().fit(x, y).predict(x), y.mean())


def make_response(y, family):
    return {"gaussian": y, "gamma(log)": np.exp(y), "binomial": y > 0.3}.get(
        family, np.floor(np.exp(y))
    )


WEIGHTED_CASES = [
    ("gaussian", {}),
    ("gaussian", {"criterion": "gcv"}),
    ("gaussian", {"folds": "fold"}),
    ("gaussian", {"folds": "fold", "lambdas": {"s(a)": 0.01}}),
    ("gamma(log)", {}),
    ("poisson", {}),
    ("poisson", {"criterion": "gcv"}),
    ("poisson", {"lambdas": {"s(a)": 0.01}}),
    ("nb", {}),
    ("binomial", {"folds": "fold"}),
    ("binomial", {"bounds": (1e-3, 1e-2)}),
]


@pytest.mark.parametrize(("family", "options"), WEIGHTED_CASES)
def test_frequency_weights_equal_repeated_rows(xy, family, options):
    x, y = xy[0].assign(fold=np.arange(150) % 5), make_response(xy[1], family)
    counts = np.arange(150) % 4 * (np.arange(150) < 140)  # the same mean count in every fold
    repeated_indices = np.repeat(np.arange(150), counts)
    estimator = mp.GAMRegressor("s(a) + ridge(b)", family=family, frequency_weights=True, **options)
    weighted, repeated = (
        estimator.fit(x, y, counts),
        clone(estimator).fit(x.iloc[repeated_indices], y[repeated_indices]),
    )
    np.testing.assert_allclose(weighted.predict(x), repeated.predict(x), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(weighted.lambdas_, repeated.lambdas_, rtol=1e-3)


@pytest.mark.parametrize(("family", "options"), WEIGHTED_CASES)
def test_default_weights_are_relative(xy, family, options):
    x, y = xy[0].assign(fold=np.arange(150) % 5), make_response(xy[1], family)
    weights = np.arange(150) % 4
    model = mp.gam(f"y ~ {TERMS}", x.assign(y=y), family, weights / weights[weights > 0].mean())
    expected = model.fit(**options).predict(x)
    for factor in (100, 1e-7):
        fitted = mp.GAMRegressor(TERMS, family=family, **options).fit(x, y, factor * weights)
        np.testing.assert_allclose(fitted.predict(x), expected, rtol=1e-6)


@pytest.mark.parametrize("estimator_class", [mp.GAMRegressor, mp.GAMClassifier])
def test_constant_sample_weight_gives_the_unweighted_fit(xy, estimator_class):
    x, y = xy[0], xy[1] > 0.3
    expected = estimator_class().fit(x, y).results_.edf_total
    for weight in (100, 100.5, 1 / 150):
        fitted = estimator_class().fit(x, y, np.full(150, weight))
        assert fitted.results_.edf_total == pytest.approx(expected)


def test_default_model_omits_identifiers_and_warns_about_text_dates(xy):
    x, y = xy
    fitted = mp.GAMRegressor().fit(x.assign(id=[f"row{index}" for index in range(150)]), y)
    assert list(fitted.lambdas_.index) == ["s(a)", "s(b)"]
    with pytest.warns(mp.DataWarning, match="'day' holds dates as text"):
        mp.GAMRegressor().fit(x.assign(day=[f"Jan {1 + i % 9}, 2021" for i in range(150)]), y)


@ignore_warnings
def test_classifier_rejects_rows_with_undefined_prediction(xy):
    x, y = xy
    fitted = mp.GAMClassifier("log(a)").fit(x, y > 0.3)
    with pytest.raises(mp.DataError, match=r"1 row\(s\) of X, first at position 1"):
        fitted.predict(x[:2].assign(a=[0.5, -1]))


@pytest.mark.parametrize("formula", ["s(a, k=size)", "I(a * size)", "size(a)", "s(a, by=size)"])
def test_undefined_name_message_mentions_variables(xy, formula):
    with pytest.raises(mp.FormulaError, match=r"variables=\{'size'"):
        mp.GAMRegressor(formula).fit(*xy)


def test_pipeline_and_grid_search_are_supported(xy):
    x, y = xy
    pipeline = make_pipeline(StandardScaler(), mp.GAMRegressor("s(x0) + x1"))
    assert cross_val_score(pipeline, x, y, cv=3).mean() > 0.3
    search = GridSearchCV(mp.GAMRegressor(), {"formula": ["a + b", TERMS]}, cv=3)
    assert search.fit(pl.from_pandas(x), y).best_params_ == {"formula": TERMS}


def test_invalid_arguments_and_data_are_rejected(xy):
    x, y = xy
    with pytest.raises(mp.FormulaError, match="TransformedTargetRegressor"):
        mp.GAMRegressor("exp(y) ~ a").fit(x, y)
    with pytest.raises(mp.ArgumentError, match="binomial"):
        mp.GAMClassifier(family="poisson").fit(x, y > 0)
    with pytest.raises(mp.ArgumentError, match="conflicts"):
        mp.GAMRegressor(criterion="reml", folds=3).fit(x, y)
    with pytest.raises(mp.UnsupportedError, match="frequency_weights=False"):
        mp.GAMRegressor(frequency_weights=True).fit(x, y, np.full(150, 1e9))
    with pytest.raises(mp.DataError, match=r"must be integers, but has 2\.5"):
        mp.GAMRegressor(frequency_weights=True).fit(x, y, np.full(150, 2.5))
    with pytest.raises(TypeError, match="dense"):
        mp.GAMRegressor().fit(sparse.csr_array(x), y)
    for invalid_value in np.nan, np.inf, pd.NA:
        with pytest.raises(mp.DataError, match="NaN or infinity in 'b'"):
            mp.GAMRegressor().fit(x, y).predict(x.assign(b=invalid_value))


def test_scikit_learn_is_optional():
    script = "import sys; sys.modules['sklearn'] = None\nfrom multipen import *\n"
    script += "import multipen; multipen.GAMRegressor"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "multipen[sklearn]" in process.stderr.splitlines()[-1]


def test_formula_names_resolve_only_from_variables(xy):
    size, formula = 9, "s(a, k=size) + square(b)"
    estimator = mp.GAMRegressor(formula, variables={"size": 5, "square": np.square})
    with parallel_config("threading"):
        scores = cross_val_score(estimator, *xy, n_jobs=2)
    np.testing.assert_allclose(scores, cross_val_score(mp.GAMRegressor("s(a, k=5) + I(b^2)"), *xy))
    with pytest.raises(mp.MultipenError, match="size"):
        mp.GAMRegressor("s(a, k=size)").fit(*xy)


def test_regressor_rejects_string_response(xy):
    with pytest.raises(mp.DataError, match="'y' must hold numbers"):
        mp.GAMRegressor(TERMS).fit(xy[0], np.where(xy[1] > 0, "high", "low"))
