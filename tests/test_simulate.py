"""The paper's data generators and simulation studies in `multipen.simulate`."""

import numpy as np
import pytest

import multipen as mp
from tests.helpers import assert_close


def test_generators_match_the_paper():
    simulation_1, simulation_2 = (
        mp.simulate.simulation_1(0, 20_000, 10_000),
        mp.simulate.simulation_2(0),
    )
    assert_close(simulation_1.truth, np.sin(simulation_1[mp.simulate.COVARIATES]).sum(axis=1))
    assert_close(
        simulation_2.truth, sum(np.sin(1.2 ** (j - 4) * simulation_2[f"x{j}"]) for j in range(1, 9))
    )
    assert (simulation_1.y - simulation_1.truth).std() == pytest.approx(
        simulation_1.truth.std() / 2, rel=0.02
    )
    assert simulation_2.validation.tolist() == [False] * 200 + [True] * 200


def test_studies_reproduce_the_published_trends():
    study_1 = mp.simulate.run_study(mp.simulate.simulation_1)
    cost = study_1.groupby("free_lambdas")["tuning_cost"].mean()
    assert (cost / cost.shift()).dropna().between(1.3, 2.7).all()
    assert study_1["converged"].all()
    study_2 = mp.simulate.run_study(mp.simulate.simulation_2).groupby("free_lambdas").mean()
    assert study_2["oracle_risk"].is_monotonic_decreasing
    assert study_2["selected_risk"][8] < study_2["selected_risk"][1]


def test_study_is_independent_of_n_jobs_and_cost_slope_is_least_squares():
    serial, parallel = (
        mp.simulate.run_study(mp.simulate.simulation_1, 3, n_jobs=n) for n in (1, 2)
    )
    assert_close(serial, parallel, 1e-9)
    power_law = serial.assign(tuning_cost=serial.free_lambdas**1.5)
    assert mp.simulate.cost_slope(power_law, 2) == pytest.approx((1.5, 0), abs=1e-9)
