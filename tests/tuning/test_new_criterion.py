"""A criterion that is defined in this one file works with every family and every other feature."""

import numpy as np
import pytest

import multipen as mp
from multipen.tuning.criteria import CRITERIA, Criterion
from tests.helpers import FORMULA, assert_close, simulate_data
from tests.tuning.test_criteria import assert_derivatives_match


class SchwarzCriterion(Criterion):
    """Half of BIC, up to a constant."""

    def compute_score(self, statistics, fits):
        deviance, row_count = statistics.compute_deviance(fits), statistics.row_count
        misfit = deviance.log(row_count / 2) if statistics.has_scale else deviance.affine(0.5)
        return misfit + statistics.compute_edf(fits).affine(np.log(row_count) / 2)

    def convert_score(self, statistics, score):
        return score


@pytest.fixture(autouse=True)
def register_criterion(monkeypatch):
    monkeypatch.setitem(CRITERIA, "bic", SchwarzCriterion("bic", "BIC"))


def make_data(family):
    data = simulate_data(0, 150)
    counts = np.random.default_rng(0).poisson(np.exp(data.y / 2))
    return data if family == "gaussian" else data.assign(y=counts)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "nb"])
def test_fit_minimizes_the_new_criterion(family):
    results = mp.gam(FORMULA, make_data(family), family).fit("bic")
    misfit = 150 * np.log(results.deviance) if family == "gaussian" else results.deviance
    assert results.criterion_value == pytest.approx((misfit + np.log(150) * results.edf_total) / 2)
    assert results.converged
    log_lambdas = np.log(results.lambdas.to_numpy())
    for step in np.vstack([np.eye(3), -np.eye(3)]):
        assert results.objective(log_lambdas + step)[0] > results.criterion_value - 1e-4


def test_derivatives_and_line_scans_are_derived_from_the_score():
    results = mp.gam(FORMULA, make_data("gaussian")).fit("bic")
    assert_derivatives_match(results, np.array([-9.0, -8.0, -2.0]))
    point = results.tuning_profiles().query("label == 's(x)'").iloc[5]
    log_lambdas = np.log([point["lambda"], *results.lambdas.iloc[1:]])
    assert results.objective(log_lambdas)[0] == pytest.approx(point["criterion"])


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_new_criterion_supports_pooling_summaries_and_saving(family, tmp_path):
    results = mp.gam(FORMULA, make_data(family), family).fit("bic", pool=True)
    assert results.summary().header["Criterion"] == "BIC"
    assert results.error_decomposition().loc["tuning_cost", "estimate"] >= 0
    assert len(results.path([0.5, 1]).criterion) == 2
    results.save(tmp_path / "model", data=True)
    assert_close(mp.load(tmp_path / "model").resid, results.resid, 1e-6)


def test_new_criterion_is_rejected_with_a_sparse_term():
    with pytest.raises(mp.ArgumentError, match="'bic' needs quadratic penalties"):
        mp.gam("y ~ lasso(a + b)", make_data("gaussian")).fit("bic")
