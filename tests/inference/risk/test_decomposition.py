"""The error decomposition: exact values against dense refits, and the accuracy of estimates."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from scipy.optimize import minimize

import multipen as mp
from tests.helpers import CRITERIA, FORMULA, DenseReference, assert_close, seeds, simulate_data
from tests.solvers.test_custom_penalties import SmoothAbs

COMPONENTS = ["noise", "oracle_risk", "tuning_cost", "selected_risk", "optimism", "validation_loss"]
ORACLE_COMPONENTS = ["oracle_squared_bias", "oracle_variance", "oracle_cross_term"]


def compute_true_mean(frame):
    return (
        np.sin(2 * frame.x) + np.sqrt(frame.z) + 0.3 * frame.a + 0.02 * frame.b + (frame.g == "q")
    )


class ReferenceRisk:
    """The risk as a function of the lambdas, computed by dense least-squares refits."""

    def __init__(self, results, data):
        self.dense = DenseReference(results.model, data.w, data.o)
        self.true_mean, rows = (compute_true_mean(data) - data.o).to_numpy(), self.dense.rows
        self.pairs = [(rows, rows)]
        if results.splits:
            self.pairs = [
                (np.setdiff1d(rows, held_out), held_out) for held_out in results.splits.held_out
            ]

    def compute_mean_square(self, compute_errors):
        total = sum(
            self.dense.w[held_out] @ compute_errors(train, held_out) ** 2
            for train, held_out in self.pairs
        )
        return total / sum(len(held_out) for _, held_out in self.pairs)

    def __call__(self, lambdas):
        x, refit = self.dense.x, self.dense.fit_coefficients
        return self.compute_mean_square(
            lambda train, held_out: self.true_mean[held_out] - x[held_out] @ refit(lambdas, train)
        )


@pytest.mark.parametrize("criterion", CRITERIA)
@given(seed=seeds)
@settings(max_examples=8)
def test_identities_hold_and_components_match_refits(criterion, seed):
    data = simulate_data(seed)
    results = mp.gam(FORMULA, data, weights="w", offset="o").fit(
        criterion, tie=["all", None][seed % 2]
    )
    table, risk = results.error_decomposition(compute_true_mean), ReferenceRisk(results, data)
    estimate = table["estimate"]
    assert list(table.index) == COMPONENTS[: 6 if results.splits else 4] + ORACLE_COMPONENTS
    assert table["lower"].equals(estimate)
    assert estimate.tuning_cost >= 0
    assert_close(estimate.oracle_risk + estimate.tuning_cost, estimate.selected_risk, 1e-14)
    assert_close(estimate[ORACLE_COMPONENTS].sum(), estimate.oracle_risk, 1e-10)
    assert_close(estimate.selected_risk, risk(results.lambdas))
    assert_close(
        estimate.noise,
        risk.compute_mean_square(lambda _, held_out: (risk.dense.y - risk.true_mean)[held_out]),
    )
    if results.splits:
        assert_close(estimate.validation_loss, results.criterion_value, 1e-12)
        assert_close(
            estimate.noise + estimate.selected_risk - estimate.optimism,
            estimate.validation_loss,
            1e-14,
        )


@pytest.mark.parametrize("options", [{"folds": 3}, {"validation": 0.5}, {"criterion": "gcv"}])
def test_oracle_risk_and_bias_match_brute_force_search_with_ties(options, data):
    model = mp.gam(FORMULA, data, weights="w", offset="o")
    results = model.fit(tie=[["s(x)", "s(z)"]], bounds=(1e-7, 10), **options)
    risk = ReferenceRisk(results, data)
    runs = [
        minimize(
            lambda log_lambdas: risk(np.exp(log_lambdas[[0, 0, 1]])),
            start,
            bounds=[np.log([1e-7, 10])] * 2,
            method="Nelder-Mead",
            options={"xatol": 1e-6, "fatol": 1e-14},
        )
        for start in ([-10, -4], [-7, 0], [-13, -9])
    ]
    best = min(runs, key=lambda run: run.fun)
    estimate = results.error_decomposition(compute_true_mean)["estimate"]
    assert_close(estimate.oracle_risk, best.fun, 1e-7)
    risk.dense.y = risk.true_mean
    assert_close(estimate.oracle_squared_bias, risk(np.exp(best.x[[0, 0, 1]])), 1e-3)


def test_truth_accepts_a_callable_column_series_array_or_list(data):
    data["mean"] = compute_true_mean(data)
    data.loc[5, "x"] = np.nan
    mask = data.index >= 90
    results = mp.gam(FORMULA, data).fit(validation=mask)
    expected = results.error_decomposition(compute_true_mean)
    for truth in (
        "mean",
        data["mean"][::-1],
        data["mean"].to_numpy(),
        data["mean"].drop(5).tolist(),
    ):
        assert results.error_decomposition(truth).equals(expected)
    joined = mp.gam(FORMULA, data[~mask]).fit(validation=data[mask])
    assert joined.error_decomposition("mean").equals(expected)
    with pytest.raises(mp.ArgumentError, match="one value for each"):
        results.error_decomposition([1, 2])
    with pytest.raises(mp.ArgumentError, match="exact"):
        results.error_decomposition(compute_true_mean, draws=10)


def test_fixed_lambdas_have_zero_tuning_cost(data):
    results = mp.gam("y ~ s(x, lam=1e-4)", data).fit("cv")
    for truth in (compute_true_mean, None):
        assert results.error_decomposition(truth).loc["tuning_cost", "upper"] < 1e-14


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("method", ["simulation", "scan"])
def test_estimate_is_labeled_deterministic_consistent_and_scale_equivariant(
    criterion, method, data
):
    results = mp.gam(FORMULA, data).fit(criterion)
    table = results.error_decomposition(method=method, draws=20)
    estimate = table["estimate"]
    assert table.index.name == f"estimated by {method}"
    assert list(table.index) == COMPONENTS[: 6 if results.splits else 4]
    assert (table["lower"] <= table["upper"]).all()
    assert table.loc["tuning_cost", "lower"] >= 0
    assert_close(estimate.oracle_risk + estimate.tuning_cost, estimate.selected_risk, 1e-12)
    assert table.equals(results.error_decomposition(method=method, draws=20))
    scaled = mp.gam(FORMULA, data.assign(y=1e4 * data.y)).fit(criterion)
    assert_close(scaled.error_decomposition(method=method, draws=20) / 1e8, table, 1e-3)


def test_both_estimators_are_approximately_unbiased():
    tables = []
    for seed in range(15):
        results = mp.gam(mp.simulate.FORMULA, mp.simulate.simulation_2(seed)).fit(
            validation="validation"
        )
        option_sets = (
            {"truth": "truth"},
            {"method": "simulation", "draws": 20},
            {"method": "scan"},
        )
        tables.append(
            [results.error_decomposition(**options)["estimate"][:4] for options in option_sets]
        )
    exact, *estimates = np.mean(tables, axis=0)
    assert (np.abs(np.log(estimates / exact)) < np.log(1.35)).all()


def test_summary_includes_the_decomposition_and_its_method(data):
    results = mp.gam(FORMULA, data).fit(validation=0.3)
    summary = results.summary()
    assert "by the simulation method" in " ".join(summary.notes)
    displayed = summary.tables["Error decomposition"]["estimate"].astype(float)
    assert_close(displayed, results.error_decomposition()["estimate"], 1e-3)
    large = mp.gam(mp.simulate.FORMULA, mp.simulate.simulation_1()).fit("cv")
    assert "by the scan method" in " ".join(large.summary().notes)


def test_plot_shows_the_values_of_the_table(data):
    results = mp.gam(FORMULA, data).fit("cv")
    (axes,) = results.plot_errors(compute_true_mean).axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert_close(
        axes.lines[-1].get_xdata(),
        results.error_decomposition(compute_true_mean)["estimate"][labels],
    )


@pytest.mark.filterwarnings("ignore:The fit interpolates")
def test_decomposition_supports_kernel_fits_and_custom_penalties(data):
    smooth_abs = SmoothAbs()  # referenced by the second formula
    for formula in (
        "y ~ s(x, bs='ss') + s(z, bs='ss') + a",
        "y ~ s(x) + penalized(a + z, penalty=smooth_abs)",
    ):
        results = mp.gam(formula, data).fit(validation=0.5, final="train")
        held_out = results.splits.held_out[0]
        exact = results.error_decomposition(compute_true_mean)["estimate"]
        assert_close(
            exact.selected_risk,
            np.mean((compute_true_mean(data) - results.fittedvalues)[held_out] ** 2),
        )
        assert ("oracle_variance" in exact) == ("ss" in formula)
        assert 0 < results.error_decomposition(method="scan")["estimate"].tuning_cost < 1


def test_noise_estimate_is_robust_to_duplicate_rows_in_a_wide_model():
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(40, 120))).add_prefix("v")
    wide["y"] = wide.iloc[:, :10].sum(axis=1) + rng.normal(size=40)
    model = mp.gam("y ~ ridge('v*')", pd.concat([wide, wide[:5]]))
    assert 0.3 < model.fit("gcv").error_decomposition()["estimate"].noise < 3
    with pytest.warns(mp.DataWarning, match="interpolates"):
        model.fit()


def test_truth_is_aligned_by_index_or_rejected(data):
    results = mp.gam(FORMULA, data).fit()
    assert results.error_decomposition(lambda frame: compute_true_mean(frame)[::-1]).equals(
        results.error_decomposition(compute_true_mean)
    )
    joined = mp.gam(FORMULA, data).fit(validation=simulate_data(1, 30))
    with pytest.raises(mp.ArgumentError, match="index of truth"):
        joined.error_decomposition(compute_true_mean(data))
