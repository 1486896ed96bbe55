"""The error decomposition and Lemma 2, for sparse terms."""

import numpy as np
import pytest

import multipen as mp
from tests.helpers import assert_close, simulate_grouped_data

FORMULA = "y ~ g + s(x, lam=1e-4) + lasso('v*')"


@pytest.mark.parametrize("shape", [(90, 60), (400, 12)], ids=str)
def test_exact_decomposition_matches_refits(shape):
    data = simulate_grouped_data(0, *shape)[0]
    model, held_out = mp.gam(FORMULA, data, weights="w", offset="o"), data.index % 3 == 0
    results = model.fit(validation=held_out)

    def compute_risk(value):
        refit = model.fit(validation=held_out, final="train", lambdas={"lasso('v*')": value})
        return np.mean((data.w * (refit.fittedvalues - data.truth) ** 2)[held_out])

    table = results.error_decomposition("truth")["estimate"]
    assert table.selected_risk == pytest.approx(compute_risk(results.lambdas.iloc[1]))
    assert table.oracle_risk == pytest.approx(
        min(map(compute_risk, np.geomspace(1e-3, 1, 60))), rel=0.01
    )
    assert table.noise == pytest.approx(np.mean((data.w * (data.y - data.truth) ** 2)[held_out]))
    assert table.validation_loss == pytest.approx(results.criterion_value)


@pytest.mark.parametrize("method", ["scan", "simulation"])
def test_estimated_decomposition_approximates_the_exact_one(method):
    exact, estimated = [], []
    for seed in range(6):
        results = mp.gam(FORMULA, simulate_grouped_data(seed, 120)[0], offset="o").fit(folds=3)
        exact.append(results.error_decomposition("truth")["estimate"])
        estimated.append(results.error_decomposition(method=method, draws=15)["estimate"])
    ratios = sum(estimated) / sum(exact)
    assert ratios[["noise", "oracle_risk", "selected_risk"]].between(0.75, 1.33).all()
    assert 0.25 < ratios.tuning_cost < 4


def test_local_slope_matches_finite_differences_and_respects_the_bound():
    data = simulate_grouped_data(1)[0]
    model, held_out = mp.gam(FORMULA, data, weights="w"), data.index % 3 == 0
    results = model.fit(validation=held_out, final="train")
    value = results.lambdas.iloc[1]
    perturbed = model.fit(validation=held_out, final="train", lambdas={"lasso('v*')": value + 1e-6})
    table = results.lipschitz(bounds=(value / 1.01, value * 1.01), per_row=True)
    slope = (perturbed.fittedvalues - results.fittedvalues)[held_out].abs() / 1e-6
    assert_close(table.local_slope, slope, 1e-3)
    assert (table.bound >= table.local_slope).all()
    assert results.oracle_rates().value["theorem_1"] > 0
