"""The contract of every criterion, and each one against its definition."""

import numpy as np
import pytest
from hypothesis import given, settings

import multipen as mp
from multipen.tuning.criteria import CRITERIA
from tests.helpers import FORMULA, DenseReference, assert_close, seeds, simulate_data


def fit_and_sample_log_lambdas(seed, criterion, n=120, **options):
    data = simulate_data(seed, n)
    model = mp.gam(FORMULA, data, weights="w", offset="o")
    results = model.fit(criterion, seed=seed, **options)
    log_lambdas = np.array([-9, -9, -2]) + np.random.default_rng(seed).uniform(-4, 4, 3)
    return results, DenseReference(model, data.w, data.o), log_lambdas


def assert_derivatives_match(results, log_lambdas, h=1e-4):
    _, gradient, hessian = results.objective(log_lambdas, hessian=True)
    pairs = [
        (results.objective(log_lambdas + step), results.objective(log_lambdas - step))
        for step in h * np.eye(len(log_lambdas))
    ]
    assert_close(gradient, [(up[0] - down[0]) / (2 * h) for up, down in pairs], 1e-6)
    assert_close(hessian, [(up[1] - down[1]) / (2 * h) for up, down in pairs], 1e-6)


@pytest.mark.parametrize("criterion", CRITERIA)
class TestContract:
    @given(seed=seeds)
    def test_derivatives_match_finite_differences(self, criterion, seed):
        results, _, log_lambdas = fit_and_sample_log_lambdas(seed, criterion)
        assert_derivatives_match(results, log_lambdas)

    def test_derivatives_with_tied_lambdas(self, criterion):
        results, _, log_lambdas = fit_and_sample_log_lambdas(1, criterion, tie=[["s(x)", "s(z)"]])
        assert_derivatives_match(results, log_lambdas[1:])

    def test_derivatives_with_more_columns_than_rows(self, criterion):
        results, _, _ = fit_and_sample_log_lambdas(1, criterion, n=20)
        assert_derivatives_match(results, np.array([-10.5, -10.0, -1.0]))

    def test_derivatives_with_single_row_levels(self, criterion, data):
        data.loc[[3, 50], "g"] = ["lone", "other"]
        assert_derivatives_match(mp.gam(FORMULA, data).fit(criterion), np.array([-9.0, -8, -2]))

    @given(seed=seeds)
    @settings(max_examples=8)
    def test_line_scans_match_direct_evaluations(self, criterion, seed):
        results, _, _ = fit_and_sample_log_lambdas(
            seed, criterion, tie=[["s(x)", "s(z)"]] if seed % 2 else None
        )
        tuning = results.tuning
        point = tuning.objective.evaluate_position(
            tuning.objective.transform.to_position(tuning.bounds.middle)
        )
        grid = point.log_lambdas[:, None] + np.array([-7.0, -1, 0, 2, 9])
        scanned = tuning.objective.compute_profiles(point, grid)
        for (j, t), score in np.ndenumerate(scanned):
            log_lambdas = np.where(np.arange(len(grid)) == j, grid[j, t], point.log_lambdas)
            assert tuning.convert_score_value(score) == pytest.approx(
                results.objective(log_lambdas)[0], rel=1e-8
            )


@given(seed=seeds)
def test_cv_and_holdout_equal_brute_force_refits(seed):
    for criterion in ("cv", "holdout"):
        results, dense, log_lambdas = fit_and_sample_log_lambdas(seed, criterion)
        held_out = results.splits.held_out
        assert_close(
            results.objective(log_lambdas)[0],
            dense.compute_held_out_loss(np.exp(log_lambdas), held_out),
        )
        assert_close(
            results.criterion_value, dense.compute_held_out_loss(results.lambdas, held_out)
        )


@given(seed=seeds)
@settings(max_examples=8)
def test_leave_one_out_equals_n_refits(seed):
    results, dense, log_lambdas = fit_and_sample_log_lambdas(seed, "loo", n=60)
    single_row_folds = list(dense.rows[:, None])
    assert_close(
        results.objective(log_lambdas)[0],
        dense.compute_held_out_loss(np.exp(log_lambdas), single_row_folds),
    )
    assert_close(
        results.criterion_value, dense.compute_held_out_loss(results.lambdas, single_row_folds)
    )


def test_blockwise_leave_one_out_matches_the_cached_computation(monkeypatch):
    cached, _, log_lambdas = fit_and_sample_log_lambdas(0, "loo", n=9000)
    monkeypatch.setattr("multipen.tuning.evaluators.loo.MAX_CACHED_CELLS", 0)
    assert_close(
        fit_and_sample_log_lambdas(0, "loo", n=9000)[0].objective(log_lambdas)[1],
        cached.objective(log_lambdas)[1],
    )


def test_level_absent_from_training_gets_the_mean_effect_of_the_other_levels(data):
    data = data[:60].assign(g=["lone", *data.g[1:60]])
    model, lambdas = mp.gam("y ~ s(x) + g", data), {"s(x)": 1e-4}
    dense, errors = DenseReference(model), []
    for row in range(1, 60):
        theta = dense.fit_coefficients([1e-4], np.delete(dense.rows, row))
        errors.append(dense.y[row] - dense.x[row] @ theta)
    theta = dense.fit_coefficients([1e-4], dense.rows[1:])
    parametric = dense.x[1:, :4].mean(axis=0) @ theta[:4]
    errors.append(dense.y[0] - parametric - dense.x[0, 4:] @ theta[4:])
    for options in ({"criterion": "loo"}, {"folds": np.arange(60)}):
        assert_close(
            model.fit(lambdas=lambdas, **options).criterion_value, np.mean(np.square(errors))
        )


@given(seed=seeds)
def test_gcv_equals_its_formula(seed):
    results, dense, log_lambdas = fit_and_sample_log_lambdas(seed, "gcv")
    edf = np.trace(
        np.linalg.solve(dense.compute_hessian(np.exp(log_lambdas)), dense.compute_gram())
    )
    deviance = dense.w @ (dense.y - dense.x @ dense.fit_coefficients(np.exp(log_lambdas))) ** 2
    assert_close(results.objective(log_lambdas)[0], 120 * deviance / (120 - edf) ** 2)


@given(seed=seeds)
def test_reml_equals_the_mixed_model_restricted_likelihood(seed):
    results, dense, log_lambdas = fit_and_sample_log_lambdas(seed, "reml")
    precision = np.diag(dense.compute_penalty_matrix(np.exp(log_lambdas), 120))
    fixed_columns, random_columns = dense.x[:, precision == 0], dense.x[:, precision > 0]
    marginal = np.diag(1 / dense.w) + random_columns / precision[precision > 0] @ random_columns.T
    inverse = np.linalg.inv(marginal)
    information = fixed_columns.T @ inverse @ fixed_columns
    residuals = dense.y - fixed_columns @ np.linalg.solve(
        information, fixed_columns.T @ inverse @ dense.y
    )
    df = 120 - fixed_columns.shape[1]
    reml_deviance = df * (1 + np.log(2 * np.pi * (residuals @ inverse @ residuals) / df))
    reml_deviance += np.linalg.slogdet(marginal)[1] + np.linalg.slogdet(information)[1]
    assert_close(results.objective(log_lambdas)[0], reml_deviance / 2)


@pytest.mark.parametrize("seed", range(10))
def test_gcv_does_not_interpolate_with_more_columns_than_rows(seed):
    rng = np.random.default_rng(seed)
    data = {f"v{j}": rng.normal(size=40) for j in range(120)}
    data["y"] = data["v0"] + data["v1"] + rng.normal(size=40)
    results = mp.gam("y ~ ridge('v*')", data).fit("gcv")
    assert results.converged
    assert results.edf_total < 0.85 * 40
