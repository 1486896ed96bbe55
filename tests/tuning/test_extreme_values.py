"""With one extreme covariate value, held-out losses equal those of separate refits."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import ShuffleSplit

import multipen as mp

ROW_COUNT = 90
FOLDS = np.arange(ROW_COUNT) % 3
RIDGE, LASSO = (f"{name}(x + u, lam=0.02, standardize=FALSE)" for name in ("ridge", "lasso"))


def make_data(extreme_value, family="gaussian"):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((ROW_COUNT, 3)), columns=["x", "z", "u"])
    data["g"] = rng.choice(["a", "b"], ROW_COUNT)
    linear = 1 + data.x - 2 * data.z
    data["y"] = {
        "gaussian": linear + rng.normal(size=ROW_COUNT) / 3,
        "poisson": rng.poisson(np.exp(linear)),
        "binomial": 1.0 * (linear > rng.logistic(size=ROW_COUNT) / 2),
    }[family]
    data.loc[0, ["z", "y"]] = extreme_value, 0
    return data


def compute_refit_loss(formula, data, training, held_out, family="gaussian"):
    results = mp.gam(formula, data.iloc[training], family).fit(folds=2)
    rows = data.iloc[held_out]
    means = results.predict(rows).to_numpy() + 1e-300
    return results.family.compute_unit_deviance(rows.y.to_numpy(), means).sum()


@pytest.mark.parametrize(
    ("family", "extreme_value"), [("gaussian", 1e9), ("poisson", -999_999), ("binomial", 999_999)]
)
@pytest.mark.parametrize(
    "terms",
    [f"z * g + {RIDGE}", f"z + {LASSO}", RIDGE.replace("u", "z"), LASSO.replace("u", "z")],
)
def test_training_fit_ignores_a_validation_value(terms, family, extreme_value):
    data = make_data(extreme_value, family)
    results = mp.gam(f"y ~ {terms}", data, family).fit(validation=FOLDS == 0, final="train")
    expected = mp.gam(f"y ~ {terms}", data[FOLDS > 0], family).fit("holdout")
    np.testing.assert_allclose(results.params, expected.params, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(results.bse, expected.bse, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::multipen.SeparationWarning")
@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
@pytest.mark.parametrize("terms", [f"z + {RIDGE}", f"z + {LASSO}", LASSO.replace("u", "z")])
def test_k_fold_equals_refits(terms, family):
    data, formula = make_data(999_999, family), f"y ~ {terms}"
    loss = sum(compute_refit_loss(formula, data, k != FOLDS, k == FOLDS, family) for k in range(3))
    results = mp.gam(formula, data, family).fit(folds=FOLDS)
    assert results.criterion_value == pytest.approx(loss / ROW_COUNT, rel=1e-5)


def test_explicit_splits_and_dask_match_refits_with_two_extreme_columns():
    data, formula = make_data(999_999).assign(fold=FOLDS), "y ~ z + x + g"
    data.loc[1, "x"] = 1e9
    loss = sum(compute_refit_loss(formula, data, k != FOLDS, k == FOLDS) for k in range(3))
    dask_results = mp.gam(formula, dd.from_pandas(data, 2)).fit(folds="fold")
    assert dask_results.criterion_value == pytest.approx(loss / ROW_COUNT, rel=1e-6)
    splitter = ShuffleSplit(6, test_size=30, train_size=40, random_state=0)
    loss = sum(compute_refit_loss(formula, data, *split) for split in splitter.split(data))
    results = mp.gam(formula, data).fit(folds=splitter)
    assert results.criterion_value == pytest.approx(loss / 180, rel=1e-6)


def test_squared_extreme_value_matches_the_refit():
    data, formula = make_data(999_999), "y ~ z + I(z^2)"
    loss = compute_refit_loss(formula, data, FOLDS > 0, FOLDS == 0)
    results = mp.gam(formula, data).fit(validation=FOLDS == 0)
    assert results.criterion_value == pytest.approx(loss / 30, rel=1e-2)


def test_absent_level_with_an_extreme_value_is_nan():
    data = make_data(999_999)
    data.loc[3, "g"] = "c"
    with pytest.warns(mp.AliasingWarning, match="undetermined"):
        results = mp.gam("y ~ g + z", data).fit(validation=FOLDS == 0, final="train")
    expected = mp.gam("y ~ g + z", data[FOLDS > 0]).fit()
    assert results.params["z"] == pytest.approx(expected.params["z"])
    assert results.fittedvalues.isna().tolist() == (data.g == "c").tolist()


@pytest.mark.parametrize("extreme_value", [999_999, 1e9])
@pytest.mark.parametrize("terms", ["ridge(x + u)", "ridge(wide)", "s(level, bs='re')"])
def test_leave_one_out_equals_refits_with_exact_derivatives(terms, extreme_value):
    rng = np.random.default_rng(1)
    data = make_data(extreme_value).iloc[: None if "level" in terms else 40]
    data = pd.concat([data, data.iloc[1:].assign(z=rng.random(len(data) - 1))], ignore_index=True)
    columns = {**data, "wide": rng.normal(size=(len(data), 130))}
    model = mp.gam(f"y ~ z + {terms}", columns | {"level": (data.index % 110).astype(str)})
    (penalty,) = model.penalties.values()
    matrix, y = model.exog.to_numpy(), data.y.to_numpy()

    def compute_loss(strength):
        root = np.diag(np.sqrt((len(y) - 1) * strength * np.r_[0, 0, np.diag(penalty)]))
        errors = []
        for row in range(len(y)):
            stacked = np.vstack([np.delete(matrix, row, axis=0), root])
            norms = np.linalg.norm(stacked, axis=0)
            stacked /= norms
            rhs = np.delete(y, row) @ stacked[: len(y) - 1]
            errors.append(y[row] - matrix[row] / norms @ np.linalg.solve(stacked.T @ stacked, rhs))
        return np.mean(np.square(errors))

    value, gradient, hessian = model.fit("loo").objective(np.log([0.1]), hessian=True)
    step = 1e-2
    losses = [compute_loss(0.1 * np.exp(shift)) for shift in (-step, 0, step)]
    assert value == pytest.approx(losses[1], rel=1e-6)
    assert np.ravel(gradient) == pytest.approx((losses[2] - losses[0]) / 2 / step, rel=1e-3)
    assert np.ravel(hessian) == pytest.approx(np.diff(losses, 2) / step**2, rel=1e-2)


def test_binomial_leave_one_out_refits_the_extreme_row():
    data, formula = make_data(-999_999, "binomial"), f"y ~ z + {RIDGE}"
    linear = mp.gam(formula, data[1:], "binomial").fit().predict(data[:1], which="linear")[0]
    results = mp.gam(formula, data, "binomial").fit("loo")
    assert results.criterion_value == pytest.approx(2 * linear / ROW_COUNT, rel=1e-3)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_perfectly_predicted_extreme_row_does_not_change_the_fit(family):
    data = make_data(999_999, family)
    actual, expected = (mp.gam("y ~ z + x", rows, family).fit() for rows in (data, data[1:]))
    np.testing.assert_allclose(actual.params, expected.params, rtol=1e-5)
