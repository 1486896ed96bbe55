"""A family that is defined in this one file works with every term, criterion and feature."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import multipen as mp
from multipen.families import FAMILIES, Family, NegativeBinomial
from tests.helpers import CRITERIA, FORMULA, assert_close, simulate_data


@dataclass(frozen=True)
class Geometric(Family):
    """V(μ) = μ + μ². It equals the negative binomial with theta = 1, which is the reference."""

    link: str = "log"
    name = "geometric"
    links = ("log",)
    support = "non-negative"
    has_scale = False
    has_boundary = True

    def compute_variance(self, mean):
        return mean + mean**2, 1 + 2 * mean, 2.0

    def compute_unit_deviance(self, y, mean):
        return 2 * (special.rel_entr(y, mean) - special.rel_entr(1 + y, 1 + mean))

    def is_in_support(self, y):
        return y >= 0

    def compute_quantile(self, probability, mean, mean_variance, scale, weights):
        return stats.geom.ppf(probability, 1 / (1 + mean)) - 1

    def compute_saturated_llf(self, y, weights, trials, scale):
        return float(weights @ (special.xlogy(y, y) - special.xlogy(1 + y, 1 + y))), 0.0, 0.0


@pytest.fixture
def counts(monkeypatch):
    monkeypatch.setitem(FAMILIES, "geometric", Geometric)
    data = simulate_data(0, 200)
    return data.assign(y=np.random.default_rng(0).geometric(1 / (1 + np.exp(data.y / 2))) - 1)


@pytest.mark.parametrize(
    ("formula", "criterion"),
    [*((FORMULA, criterion) for criterion in CRITERIA), ("y ~ s(x) + lasso(a + b + c)", "cv")],
)
def test_fit_equals_that_of_the_equivalent_built_in_family(formula, criterion, counts):
    actual, expected = (
        mp.gam(formula, counts, family).fit(criterion)
        for family in ("geometric", NegativeBinomial(theta=1))
    )
    assert_close(actual.fittedvalues, expected.fittedvalues, 1e-4)
    assert actual.criterion_value == pytest.approx(expected.criterion_value)
    assert actual.summary().header["Family"] == "geometric, log link"


def test_prediction_plotting_and_saving_need_no_further_code(counts, tmp_path):
    results = mp.gam(FORMULA, counts, "geometric").fit()
    results.save(tmp_path / "model")
    loaded = mp.load(tmp_path / "model")
    assert loaded.family == Geometric()
    table = loaded.get_prediction(counts).summary_frame()
    assert counts.y.between(table.obs_ci_lower, table.obs_ci_upper).mean() > 0.95
    assert results.check().converged
    assert loaded.plot().axes
