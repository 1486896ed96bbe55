"""Interpretation and validation of the arguments of `gam` and `GAM.fit`."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.model_selection import GroupKFold

import multipen as mp
from tests.helpers import CRITERIA, FORMULA, assert_close

RIDGE = "ridge(a + b + c)"


@pytest.fixture
def model(data):
    return mp.gam(FORMULA, data)


@pytest.mark.parametrize(
    ("options", "criterion"),
    [
        ({}, "reml"),
        ({"criterion": "GCV.Cp"}, "gcv"),
        ({"folds": 3}, "cv"),
        ({"final": "average"}, "cv"),
        ({"validation": 0.5}, "holdout"),
        ({"final": "train"}, "holdout"),
    ],
)
def test_criterion_is_inferred_from_arguments(model, options, criterion):
    assert model.fit(**options).criterion == criterion


@pytest.mark.parametrize("criterion", CRITERIA)
def test_tied_lambdas_are_equal_and_jointly_optimal(model, criterion):
    results = model.fit(criterion, tie=[["s(x)", "s(z)"]])
    value, gradient = results.objective(np.log(results.lambdas))
    assert results.lambdas["s(x)"] == results.lambdas["s(z)"]
    assert abs(gradient[:2].sum()) < 1e-6 * abs(gradient[0])
    assert value == pytest.approx(results.criterion_value)
    assert value > model.fit(criterion).criterion_value


def test_ties_merge_transitively_and_combine_with_fixed_lambdas(model):
    assert model.fit(tie=[["s(x)", "s(z)"], [RIDGE, "s(z)"]]).lambdas.nunique() == 1
    assert model.fit(tie=[["s(x)", "s(z)"]], lambdas={"s(x)": 0.3}).lambdas["s(z)"] == 0.3
    lambdas = model.fit(tie="all", lambdas={RIDGE: 0.3}).lambdas
    assert lambdas["s(x)"] == lambdas["s(z)"] != lambdas[RIDGE] == 0.3


@pytest.mark.parametrize("criterion", CRITERIA)
def test_zero_lambda_equals_unpenalized_term(model, data, criterion):
    zero_lambda = model.fit(criterion, lambdas={"s(x)": 0, RIDGE: 0})
    unpenalized = mp.gam("y ~ s(x, fx=TRUE) + s(z, bs='cr', k=7) + a + b + c + g", data).fit(
        criterion
    )
    assert_close(zero_lambda.fittedvalues, unpenalized.fittedvalues, 1e-7)
    assert "fixed" in str(zero_lambda.summary())


def test_bounds_are_enforced_and_inactive_bounds_have_no_effect(model):
    results = model.fit(bounds=(1e-3, 1e-2))
    assert results.converged
    assert results.lambdas["s(x)"] == 1e-3
    assert results.lambdas.between(1e-3, 1e-2).all()
    assert model.fit(bounds={"s(x)": (None, 1e-30)}).lambdas["s(x)"] == 1e-30
    assert_close(model.fit(bounds=(1e-40, 1e40)).fittedvalues, model.fit().fittedvalues, 1e-6)


def test_starts_initialize_the_search(model):
    trace = model.fit(starts=[1e-3, [1e-5, 1e-4, 1], {"s(z)": 1e-6}]).trace
    initial_points = trace.query("origin == 'given'").groupby("run").first()
    assert_close(initial_points["s(z)"], [1e-3, 1e-4, 1e-6])
    assert model.fit(starts=5).trace.query("origin == 'given'").run.nunique() == 5


def test_progress_is_shown_only_when_requested(model, capsys):
    model.fit()
    assert capsys.readouterr().err == ""
    model.fit(progress=True)
    assert "Tuning" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "rmel"}, "Did you mean 'reml'"),
        ({"criterion": "gcv", "folds": 5}, "conflicts"),
        ({"folds": 5, "validation": 0.2}, "conflicts"),
        ({"folds": 5, "final": "train"}, "conflicts"),
        ({"criterion": "loo", "final": "average"}, "conflicts"),
        ({"fold": 5}, "Did you mean 'folds'"),
        ({"folds": 121}, "from 2 to the 120"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": [1, 2]}, "each of the 120 rows"),
        ({"folds": [1] * 120}, "two labels"),
        ({"folds": [None, 1, 2] * 40}, "missing"),
        ({"folds": GroupKFold(3)}, "column's name"),
        ({"validation": 30}, "fraction"),
        ({"validation": np.zeros(120, bool)}, "at least one"),
        ({"validation": np.arange(120)}, "true or false"),
        ({"tie": ["s(x)", "s(z)"]}, "lists of labels"),
        ({"tie": [["s(x)", "s(zz)"]]}, r"Did you mean 's\(z\)'"),
        ({"tie": [["s(x)", "s(z)"]], "lambdas": {"s(x)": 1, "s(z)": 2}}, "different values"),
        ({"lambdas": {"s(x)": -1}}, "zero or more"),
        ({"lambdas": [1, 2, 3]}, "map labels"),
        ({"bounds": (2, 1)}, "increasing"),
        ({"bounds": {"s(x)": (1, 2)}, "lambdas": {"s(x)": 3}}, "outside its bounds"),
        ({"bounds": {"s(x)": (1, 2), "s(z)": (3, 4)}, "tie": "all"}, "do not overlap"),
        ({"starts": -1}, "count of random starts"),
        ({"seed": None}, "seed"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_invalid_fit_arguments_are_rejected(model, options, message):
    with pytest.raises(mp.MultipenError, match=message):
        model.fit(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "betar"}, "not supported"),
        ({"family": "gaussian(logit)"}, "no link"),
        ({"exposure": "w"}, "log link"),
        ({"select": "yes"}, "True or False"),
        ({"missing": "none"}, "'drop' or 'raise'"),
        ({"weight": "w"}, "Did you mean 'weights'"),
        ({"weights": "W"}, "Did you mean 'w'"),
        ({"weights": "a"}, "negative"),
        ({"knots": {"a": [1, 2, 3]}}, "no smooth"),
        ({"knots": {"z": [1, 2, 3]}}, "Set k=3"),
    ],
)
def test_invalid_gam_arguments_are_rejected(data, options, message):
    with pytest.raises(mp.MultipenError, match=message):
        mp.gam(FORMULA, data, **options)


@pytest.mark.parametrize("family", ["Gaussian", mp.families.Gaussian(), sm.families.Gaussian()])
def test_family_accepts_name_instance_and_statsmodels_instance(data, family):
    assert mp.GAM.from_formula("y ~ x", data, family).family == mp.families.Gaussian()


def test_explicit_knots_are_used(data):
    model = mp.gam("y ~ s(z, bs='cr', k=4)", data, knots={"z": [0, 2, 5, 20]})
    assert model.knots["s(z)"].tolist() == [0, 2, 5, 20]
