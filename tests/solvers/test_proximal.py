"""Sparse fits at fixed lambdas, against the optimality conditions, cvxpy and scikit-learn."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import ElasticNet

import multipen as mp
from tests.helpers import assert_close, seeds, simulate_grouped_data

# Each term, and its coefficients of ‖θ‖₁, √p ‖θ‖₂ and ‖θ‖² / 2 for the lambdas a and b.
TERMS = {
    "lasso('v*', groups=groups, lam={a})": lambda a, b: (a, 0, 0),
    "enet('v*', groups=groups, w=0.7, lam={a})": lambda a, b: (a, 0, 0.7 * a),
    "enet('v*', groups=groups, w='tune', lam=c({a}, {b}))": lambda a, b: (a, 0, b),
    "group_lasso('v*', groups=groups, lam={a})": lambda a, b: (0, a, 0),
    "group_lasso('v*', groups=groups, shared=TRUE, w=2, lam={a})": lambda a, b: (0, a, 2 * a),
    "sparse_group_lasso('v*', groups=groups, lam=c({a}, {b}))": lambda a, b: (a, b, 0),
}
FORMULA_PREFIX = "y ~ g + s(x, k=6, lam=1e-4) + "


class ReferenceProblem:
    """The penalized objective, built directly from the data and independent of the solver."""

    def __init__(self, model, data, groups, strengths):
        self.names, self.labels = list(groups), np.array(list(groups.values()))
        self.w, self.y = data.w.to_numpy(), (data.y - data.o).to_numpy()
        self.x = data[self.names].to_numpy()
        std = np.sqrt(np.cov(self.x.T, aweights=self.w, ddof=0).diagonal())
        self.std = np.where(np.ptp(self.x, axis=0) > 0, std, 1)
        base = model.exog.drop(columns=self.names)
        self.base_names, self.base = base.columns, base.to_numpy()
        smooth_penalty = model.penalties["s(x)"].reindex(index=base.columns, columns=base.columns)
        self.smooth_penalty = 1e-4 * smooth_penalty.fillna(0).to_numpy()
        self.l1, self.group_l2, self.ridge = strengths

    def compute_kkt_residual(self, params):
        """Return the largest residual of the optimality conditions, relative to the penalty."""
        beta, base = params[self.names].to_numpy(), params[self.base_names].to_numpy()
        residual = self.w * (self.y - self.x @ beta - self.base @ base) / len(self.y)
        theta = beta * self.std
        correlations = (self.x - self.x[0]).T @ residual / self.std - self.ridge * theta
        violation = np.abs(self.base.T @ residual - self.smooth_penalty @ base).max()
        for mask in (self.labels == label for label in set(self.labels)):
            group_weight, group_norm = (
                self.group_l2 * mask.sum() ** 0.5,
                np.linalg.norm(theta[mask]),
            )
            excess = (np.abs(correlations[mask]) - self.l1).clip(0)
            if group_norm == 0:
                violation = max(violation, np.linalg.norm(excess) - group_weight)
            else:
                subgradient = (
                    self.l1 * np.sign(theta[mask]) + group_weight * theta[mask] / group_norm
                )
                violation = max(
                    violation,
                    np.where(theta[mask], np.abs(correlations[mask] - subgradient), excess).max(),
                )
        return violation / (self.l1 + self.group_l2)

    def solve(self, rows):
        """Return the fitted values of all rows, from a cvxpy fit to `rows`."""
        theta, base = cp.Variable(len(self.names)), cp.Variable(self.base.shape[1])
        fitted = (self.x / self.std) @ theta + self.base @ base
        loss = cp.sum_squares(cp.multiply(self.w[rows] ** 0.5, (self.y - fitted)[rows]))
        objective = loss / (2 * len(rows)) + self.smooth_penalty.diagonal() @ base**2 / 2
        objective += self.l1 * cp.norm1(theta) + self.ridge * cp.sum_squares(theta) / 2
        for indices in (np.flatnonzero(self.labels == label) for label in set(self.labels)):
            objective += self.group_l2 * len(indices) ** 0.5 * cp.norm2(theta[indices])
        cp.Problem(cp.Minimize(objective)).solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
        return fitted.value


def make_model_and_reference(term, data, groups, a=0.08, b=0.05):
    model = mp.gam(FORMULA_PREFIX + term.format(a=a, b=b), data, weights="w", offset="o")
    return model, ReferenceProblem(model, data, groups, TERMS[term](a, b))


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("shape", [(60, 30), (40, 210), (400, 12)], ids=str)
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_fits_and_held_out_losses_match_cvxpy(term, shape):
    data, groups = simulate_grouped_data(1, *shape)
    model, reference = make_model_and_reference(term, data, groups)
    held_out = np.arange(len(data)) % 4 == 0
    results = model.fit(validation=held_out)
    assert results.converged
    assert reference.compute_kkt_residual(results.params) < 1e-6
    assert_close(results.fittedvalues - data.o, reference.solve(np.arange(len(data))), 1e-4)
    training_fit = reference.solve(np.flatnonzero(~held_out))
    loss = np.mean((reference.w * (reference.y - training_fit) ** 2)[held_out])
    assert results.criterion_value == pytest.approx(loss, rel=1e-4)
    assert_close(
        model.fit(validation=held_out, final="train").fittedvalues - data.o, training_fit, 1e-4
    )


@given(seeds, st.sampled_from(list(TERMS)), st.sampled_from([0.0, 0.99]), st.floats(-3, 0))
@pytest.mark.filterwarnings("ignore:The fit interpolates")
def test_duplicate_constant_and_indicator_columns_converge(seed, term, correlation, log10_lambda):
    data, groups = simulate_grouped_data(seed, 30 + seed % 170, 36, correlation)
    data["v0_1"], data["v2_30"], data["v0_3"] = data.v0_0, -2 * data.v0_2, 5.0
    data["v1_15"] = np.arange(len(data)) == 7
    data["v1_15"] *= 1.0
    model, reference = make_model_and_reference(
        term, data, groups, 10**log10_lambda, 10**log10_lambda / 3
    )
    results = model.fit(folds=3)
    assert results.converged
    assert reference.compute_kkt_residual(results.params) < 1e-6
    assert results.params["v0_3"] == 0


@pytest.mark.parametrize("l1_ratio", [1, 0.4])
def test_unstandardized_fits_match_scikit_learn(l1_ratio):
    data, groups = simulate_grouped_data(2, 50, 90)
    formula = (
        f"y ~ enet('v*', standardize=FALSE, lam={0.1 * l1_ratio}, w={(1 - l1_ratio) / l1_ratio})"
    )
    params = mp.gam(formula, data).fit(folds=2).params
    reference = ElasticNet(alpha=0.1, l1_ratio=l1_ratio, tol=1e-14, max_iter=10**6)
    reference.fit(data[list(groups)], data.y)
    assert_close(params, [reference.intercept_, *reference.coef_], 1e-7)
    assert ((params[1:] == 0) == (reference.coef_ == 0)).all()


@pytest.mark.parametrize("term", [*TERMS, "enet('v*', groups=groups, clip=0.4, lam={a})"])
@pytest.mark.parametrize("shape", [(60, 30), (30, 240), (400, 12)], ids=str)
def test_gradients_match_finite_differences(term, shape):
    data, groups = simulate_grouped_data(3, *shape)
    formula = FORMULA_PREFIX + term.format(a=0.04, b=0.06)
    results = mp.gam(formula, data, weights="w", offset="o").fit(folds=3)
    log_lambdas = np.log(results.lambdas.to_numpy())
    differences = [
        (results.objective(log_lambdas + step)[0] - results.objective(log_lambdas - step)[0]) / 2e-5
        for step in 1e-5 * np.eye(len(log_lambdas))
    ]
    assert_close(results.objective(log_lambdas)[1], differences, 1e-3)


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("shape", [(40, 15), (25, 180)], ids=str)
def test_edf_is_the_divergence_of_the_fit(term, shape):
    data, groups = simulate_grouped_data(4, *shape)
    results, h = make_model_and_reference(term, data, groups)[0].fit(folds=2), 1e-4
    perturbed = (data.assign(y=data.y + h * (data.index == i)) for i in data.index)
    refitted = [
        make_model_and_reference(term, frame, groups)[0].fit(folds=2).fittedvalues[i]
        for i, frame in enumerate(perturbed)
    ]
    assert results.edf_total == pytest.approx((refitted - results.fittedvalues).sum() / h, abs=0.01)


def test_clipping_is_applied_per_fold_before_averaging():
    data, groups = simulate_grouped_data(5)
    names, folds = list(groups), np.arange(len(data)) % 3
    z = ((data[names] - data[names].mean()) / data[names].std(ddof=0)).to_numpy()
    fits = [
        ElasticNet(alpha=0.2, l1_ratio=0.5, tol=1e-13).fit(z[folds != k], data.y[folds != k])
        for k in range(3)
    ]
    fitted = np.array([fit.intercept_ + z @ fit.coef_.clip(-0.3, 0.3) for fit in fits])
    assert max(np.abs(fit.coef_).max() for fit in fits) > 0.3
    model = mp.gam("y ~ enet('v*', w=1, clip=0.3, lam=0.1)", data)
    results = model.fit(folds=folds, final="average")
    assert_close(results.fittedvalues, fitted.mean(axis=0), 1e-7)
    loss = np.mean((data.y - fitted[folds, np.arange(len(data))]) ** 2)
    assert results.criterion_value == pytest.approx(loss)


def test_zero_lambda_gives_least_squares():
    data, groups = simulate_grouped_data(6, 60, 9)
    lasso = mp.gam("y ~ 0 + lasso('v*', lam=0)", data).fit(folds=3)
    assert_close(lasso.params, np.linalg.lstsq(data[list(groups)], data.y)[0], 1e-7)


def test_iteration_limit_gives_a_convergence_warning(monkeypatch):
    monkeypatch.setattr("multipen.solvers.proximal.fold_solver.MAX_ROUNDS", 1)
    model = mp.gam("y ~ lasso('v*', lam=1e-3)", simulate_grouped_data(7, 80, 60, 0.99)[0])
    with pytest.warns(mp.ConvergenceWarning, match="did not converge"):
        assert not model.fit(folds=3).converged


def test_level_absent_from_a_fold_gets_the_mean_effect():
    data = simulate_grouped_data(8, 60, 9)[0]
    data.loc[0, "g"] = "lone"
    ridge = mp.gam("y ~ g + ridge('v*', lam=1e9)", data).fit(folds=4)
    lasso = mp.gam("y ~ g + lasso('v*', lam=1e3)", data).fit(folds=4)
    assert lasso.criterion_value == pytest.approx(ridge.criterion_value)


def test_training_indices_of_a_splitter_are_used():
    from sklearn.model_selection import TimeSeriesSplit

    for shape in [(60, 30), (400, 9)]:
        data, groups = simulate_grouped_data(9, *shape)
        results = mp.gam("y ~ lasso('v*', standardize=FALSE, lam=0.1)", data).fit(
            folds=TimeSeriesSplit(3)
        )
        x, errors = data[list(groups)], []
        for training, held_out in TimeSeriesSplit(3).split(x):
            reference = ElasticNet(alpha=0.1, l1_ratio=1, tol=1e-13, max_iter=10**6)
            reference.fit(x.iloc[training], data.y[training])
            errors.append(data.y[held_out] - reference.predict(x.iloc[held_out]))
        assert results.criterion_value == pytest.approx((pd.concat(errors) ** 2).mean())
