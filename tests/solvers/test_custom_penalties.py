"""Custom penalties: a matrix in `ridge(S=)` and a convex function in `penalized(penalty=)`."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import multipen as mp
from tests.helpers import CRITERIA, DenseReference, assert_close
from tests.tuning.test_criteria import assert_derivatives_match

DIFFERENCES = np.diff(np.eye(4), axis=0)
S = DIFFERENCES.T @ DIFFERENCES


class Quadratic:
    def value(self, theta):
        return theta @ S @ theta / 2

    def gradient(self, theta):
        return S @ theta

    def hessian(self, theta):
        return S


class SmoothAbs:
    def value(self, theta):
        return np.sqrt(theta**2 + 0.01).sum()

    def gradient(self, theta):
        return theta / np.sqrt(theta**2 + 0.01)

    def hessian(self, theta):
        return np.diag(0.01 / (theta**2 + 0.01) ** 1.5)


quadratic, smooth_abs = Quadratic(), SmoothAbs()


@pytest.mark.parametrize("standardize", [True, False])
def test_penalty_matrix_fit_matches_the_closed_form(standardize, data):
    x = data[["a", "b", "c", "z"]]
    std = x.std(ddof=0).to_numpy() if standardize else np.ones(4)
    centered, penalty = (x - x.mean()).to_numpy(), S * np.outer(std, std)
    slopes = np.linalg.solve(centered.T @ centered / 120 + 0.4 * penalty, centered.T @ data.y / 120)
    model = mp.gam(f"y ~ ridge(a + b + c + z, S=S, lam=0.4, standardize={standardize})", data)
    results = model.fit()
    assert_close(results.params, [data.y.mean() - x.mean() @ slopes, *slopes])
    assert_close(model.exog.iloc[:, 1:], x)
    assert_close(*model.penalties.values(), penalty)
    assert_close(results.predict(data, which="terms").iloc[:, 0], x @ slopes)
    assert_close(
        results.cov_params(),
        results.scale * np.linalg.inv(DenseReference(model).compute_hessian([0.4])),
    )


@pytest.mark.parametrize("criterion", CRITERIA)
def test_labeled_matrix_is_aligned_by_name(criterion, data):
    labeled = pd.DataFrame(S, list("abcz"), list("abcz")).sort_index(ascending=False)
    expected = mp.gam("y ~ s(x) + ridge(a + b + c + z, S=S)", data).fit(criterion)
    actual = mp.gam("y ~ s(x) + ridge(c + a + z + b, S=labeled)", data).fit(criterion)
    assert_close(expected.fittedvalues, actual.fittedvalues, 1e-6)


@pytest.mark.parametrize("matrix", [np.eye(3), -S, np.triu(S), 0 * S, "S"])
def test_invalid_matrix_is_rejected(matrix, data):
    with pytest.raises(mp.FormulaError, match="S must be"):
        mp.gam("y ~ ridge(a + b + c + z, S=matrix)", data)


def test_custom_quadratic_penalty_matches_ridge(data):
    custom = mp.gam("y ~ s(x) + penalized(a + b + c + z, penalty=quadratic)", data).fit()
    built_in = mp.gam("y ~ s(x) + ridge(a + b + c + z, S=S)", data).fit("cv")
    assert custom.criterion == "cv"
    for name in ("lambdas", "params", "edf"):
        assert_close(getattr(custom, name), getattr(built_in, name), 1e-5)
    assert_close(custom.cov_params(), built_in.cov_params("bayesian"), 1e-5)


def test_convex_penalty_is_minimized_and_has_exact_derivatives(data):
    model = mp.gam("y ~ s(x) + penalized(a + b + c + o, penalty=smooth_abs)", data, weights="w")
    results = model.fit(folds=3)
    assert results.converged
    assert_derivatives_match(results, np.array([-9.0, -2.0]))
    grid = np.linspace(-12, 4, 40)
    smooth_lambda, custom_lambda = results.lambdas
    assert results.criterion_value <= min(
        results.objective([np.log(smooth_lambda), log_lambda])[0] for log_lambda in grid
    )

    x, smooth_penalty = model.exog.to_numpy(), model.penalties["s(x)"].to_numpy()
    std = np.sqrt(np.diag(np.cov(x[:, 10:].T, aweights=data.w, ddof=0)))

    def compute_objective(beta):
        loss = (
            data.w @ (data.y - x @ beta) ** 2 / 240
            + smooth_lambda * beta[1:10] @ smooth_penalty @ beta[1:10] / 2
        )
        return loss + custom_lambda * smooth_abs.value(beta[10:] * std)

    best = minimize(
        compute_objective, np.zeros(14), method="BFGS", options={"gtol": 1e-9}, jac="3-point"
    )
    assert compute_objective(results.params.to_numpy()) <= best.fun + 1e-12
    assert_close(results.fittedvalues, x @ best.x, 1e-4)


class WrongGradient(SmoothAbs):
    def gradient(self, theta):
        return 2 * super().gradient(theta)


@pytest.mark.parametrize(
    ("penalty", "message"), [(WrongGradient(), "gradient disagrees"), (np.abs, "methods value")]
)
def test_invalid_custom_penalty_is_rejected(penalty, message, data):
    with pytest.raises(mp.ArgumentError, match=message):
        mp.gam("y ~ penalized(a + b, penalty=penalty)", data)


def test_reml_is_rejected_with_a_custom_penalty(data):
    with pytest.raises(mp.ArgumentError, match="Use 'cv' or 'holdout'"):
        mp.gam("y ~ penalized(a + b, penalty=smooth_abs)", data).fit("reml")


def test_badly_scaled_matrix_preserves_its_small_entries(data):
    data["a"] *= 1e8
    variances = np.diag(data[["a", "b", "c"]].var(ddof=0))
    assert variances[2, 2] < 1e-16 * variances[0, 0]
    formulas = ("y ~ ridge(a + b + c, S=variances, standardize=FALSE)", "y ~ ridge(a + b + c)")
    fits = [mp.gam(formulas[0], data).fit(), mp.gam(formulas[1], data).fit()]
    assert_close(fits[0].fittedvalues, fits[1].fittedvalues, 1e-7)


class ShiftedSmoothAbs(SmoothAbs):
    def value(self, theta):
        return super().value(theta - 1)

    def gradient(self, theta):
        return super().gradient(theta - 1)

    def hessian(self, theta):
        return super().hessian(theta - 1)


shifted_smooth_abs = ShiftedSmoothAbs()


def test_penalty_with_a_nonzero_minimizer_fits_but_has_no_lipschitz_bound(data):
    model = mp.gam(
        "y ~ x + penalized(a + b, penalty=shifted_smooth_abs)", data.assign(y=2 * data.x)
    )
    results = model.fit(folds=3, bounds=(1e-9, 1))
    assert_close(results.params, [0, 2, 0, 0], 1e-6)
    with pytest.raises(mp.UnsupportedError, match="least at zero"):
        results.lipschitz()
