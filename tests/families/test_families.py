"""The contract of every family and link, against finite differences and SciPy's densities."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import multipen as mp
from multipen.families import FAMILIES, as_family
from multipen.families.links import LINKS
from multipen.families.responses import Responses
from tests.families.simulation import F, simulate_response
from tests.helpers import assert_close

ALL_FAMILIES = [
    kind(link=link).with_parameter(0.3) for kind in FAMILIES.values() for link in kind.links
]


def make_responses(family, row_count=40):
    rng = np.random.default_rng(0)
    y, mean = simulate_response(family, rng.normal(size=row_count), rng)
    return Responses(family, y, rng.uniform(0.5, 2, row_count)), LINKS[family.link].apply(mean)


@pytest.mark.parametrize("family", ALL_FAMILIES, ids=str)
class TestContract:
    def test_deviance_derivatives_match_finite_differences(self, family):
        responses, eta = make_responses(family)
        h = 1e-5 * np.abs(eta).clip(1e-3)
        center, up, down = (
            responses.differentiate_deviance(predictor) for predictor in (eta, eta + h, eta - h)
        )
        for field, derivative_field in [
            ("gradient", "newton_weights"),
            ("newton_weights", "newton_weight_derivatives"),
            ("fisher_weights", "fisher_weight_derivatives"),
        ]:
            difference = (getattr(up, field) - getattr(down, field)) / (2 * h)
            np.testing.assert_allclose(
                getattr(center, derivative_field),
                difference,
                1e-5,
                1e-6 * center.fisher_weights.max(),
            )
        assert_close(2 * center.gradient, (up.deviance - down.deviance) / (2 * h), 1e-6)

    def test_zero_residuals_give_zero_deviance_and_fisher_weights(self, family):
        responses, eta = make_responses(family)
        exact = Responses(
            family, responses.compute_mean(eta), responses.weights
        ).differentiate_deviance(eta)
        assert np.abs(exact.deviance).max() < 1e-12
        assert_close(exact.newton_weights, exact.fisher_weights)

    @pytest.mark.parametrize("scale", [1e-7, 0.02, 3])
    def test_scale_derivatives_match_finite_differences(self, family, scale):
        responses = make_responses(family)[0]
        center, up, down = (
            np.array(responses.compute_saturated_llf(scale * np.exp(h))) for h in (0, 1e-3, -1e-3)
        )
        np.testing.assert_allclose(center[1:], (up - down)[:2] / 2e-3, 1e-4, 1e-3)


def compute_tweedie_logpdf(y, mean, scale, p):
    """Return the log density as a compound Poisson sum of gamma variables."""
    rate, gamma_scale = mean ** (2 - p) / (scale * (2 - p)), scale * (p - 1) * mean ** (p - 1)
    counts = np.arange(1, 3000)[:, None]
    components = stats.poisson.pmf(counts, rate) * stats.gamma.pdf(
        y + (y == 0), counts * (2 - p) / (p - 1), scale=gamma_scale
    )
    return np.log(np.where(y > 0, components.sum(axis=0), np.exp(-rate)))


@pytest.mark.parametrize(
    ("family", "logpdf"),
    [
        (F.Binomial(), lambda y, m, s: stats.bernoulli.logpmf(y, m)),
        (F.Poisson(), lambda y, m, s: stats.poisson.logpmf(y, m)),
        (F.Gamma(), lambda y, m, s: stats.gamma.logpdf(y, 1 / s, scale=m * s)),
        (F.InverseGaussian(), lambda y, m, s: stats.invgauss.logpdf(y, m * s, scale=1 / s)),
        (F.NegativeBinomial(2.5), lambda y, m, s: stats.nbinom.logpmf(y, 2.5, 2.5 / (2.5 + m))),
        (F.NegativeBinomial(2e4), lambda y, m, s: stats.nbinom.logpmf(y, 2e4, 2e4 / (2e4 + m))),
        (F.Tweedie(1.05), lambda y, m, s: compute_tweedie_logpdf(y, m, s, 1.05)),
        (F.Tweedie(1.9), lambda y, m, s: compute_tweedie_logpdf(y, m, s, 1.9)),
    ],
    ids=lambda value: str(value)[:25],
)
@pytest.mark.parametrize("scale", [0.02, 0.8])
def test_log_likelihood_matches_scipy(family, logpdf, scale):
    responses, eta = make_responses(family)
    expected = responses.weights @ logpdf(responses.response, responses.compute_mean(eta), scale)
    assert responses.compute_log_likelihood(
        responses.compute_deviance(eta), scale
    ) == pytest.approx(expected, 1e-8)


@pytest.mark.parametrize(
    ("specification", "expected"),
    [
        ("Poisson", F.Poisson()),
        ("quasi-poisson", F.QuasiPoisson()),
        ('Gamma(link="log")', F.Gamma("log")),
        ("binomial(probit)", F.Binomial("probit")),
        ("inverse.gaussian()", F.InverseGaussian()),
        ("nb()", F.NegativeBinomial()),
        ("negbin(2, link = 'sqrt')", F.NegativeBinomial(2, "sqrt")),
        ("Tweedie(p=1.2)", F.Tweedie(1.2)),
        (F.Gamma, F.Gamma()),
        (sm.families.Gamma(), F.Gamma()),
        (sm.families.InverseGaussian(), F.InverseGaussian()),
        (sm.families.Binomial(sm.families.links.Cauchy()), F.Binomial("cauchit")),
        (sm.families.NegativeBinomial(alpha=0.5), F.NegativeBinomial(2)),
        (sm.families.Tweedie(var_power=1.6), F.Tweedie(1.6)),
    ],
)
def test_family_specifications_are_parsed(specification, expected):
    assert as_family(specification) == expected


@pytest.mark.parametrize(
    ("specification", "message"),
    [
        ("betar", "betar"),
        ("poisson(logit)", "no link"),
        ("tw(a=1.1)", "a=1.1"),
        ("Tweedie(2)", "between"),
        (3, "not supported"),
    ],
)
def test_invalid_family_specifications_are_rejected(specification, message):
    with pytest.raises(mp.MultipenError, match=message):
        as_family(specification)
