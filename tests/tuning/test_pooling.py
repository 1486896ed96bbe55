"""Pooling: a hierarchical prior that shrinks the log lambdas towards their mean."""

import numpy as np
import pytest
from scipy.optimize import minimize

import multipen as mp
from multipen.tuning.pooling import SPREADS
from tests.helpers import CRITERIA, FORMULA, assert_close

SMOOTHS = "y ~ " + " + ".join(f"s(x{j}, bs='cr')" for j in range(1, 9))


def test_pooled_reml_is_the_evidence_weighted_mean_of_scipy_minima():
    model = mp.gam(SMOOTHS, mp.simulate.simulation_2(0))
    results, minima, evidence = model.fit(pool=True), [], []
    for spread in SPREADS:
        precision = (np.eye(8) - 1 / 8) / spread**2

        def compute_penalized_objective(log_lambdas, precision=precision):
            value, gradient = results.objective(log_lambdas)
            return (
                value + log_lambdas @ precision @ log_lambdas / 2,
                gradient + precision @ log_lambdas,
            )

        solution = minimize(
            compute_penalized_objective, np.full(8, -9.0), jac=True, options={"gtol": 1e-7}
        )
        hessian = results.objective(solution.x, hessian=True)[2] + precision
        minima.append(solution.x)
        evidence.append(-solution.fun - 7 * np.log(spread) - np.linalg.slogdet(hessian)[1] / 2)
    weights = np.exp(evidence - np.max(evidence))
    assert_close(np.log(results.lambdas), np.average(minima, axis=0, weights=weights), 1e-4)
    assert_close(np.log(results.spread), np.average(np.log(SPREADS), weights=weights), 1e-3)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_spread_adapts_to_the_data_and_criterion_value_excludes_the_prior(criterion):
    homogeneous, heterogeneous = (
        mp.gam(SMOOTHS, mp.simulate.sinusoids(frequencies, 0, 600, 0)).fit(criterion, pool=True)
        for frequencies in ([1] * 8, [0.05, 4] * 4)
    )
    assert homogeneous.converged
    assert heterogeneous.converged
    assert homogeneous.spread < 1 < 2 < heterogeneous.spread
    assert_close(
        heterogeneous.criterion_value, heterogeneous.objective(np.log(heterogeneous.lambdas))[0]
    )
    assert heterogeneous.lambda_table()["pooled"].all()
    assert (
        heterogeneous.summary().header["Pooled spread (log lambda)"]
        == f"{heterogeneous.spread:.2f}"
    )


def test_pooling_respects_ties_fixed_values_and_bounds_and_requires_two_lambdas(data):
    model = mp.gam(FORMULA + " + s(o) + s(w)", data)
    results = model.fit(
        pool=True, tie=[["s(o)", "s(w)"]], lambdas={"s(z)": 1}, bounds={"s(x)": (1, 2)}
    )
    assert results.lambdas["s(o)"] == results.lambdas["s(w)"]
    assert results.lambdas["s(z)"] == 1 <= results.lambdas["s(x)"] <= 2
    assert model.fit().spread is None
    with pytest.raises(mp.ArgumentError, match="at least two"):
        model.fit(pool=True, tie="all")
