"""Families and links from statsmodels are converted to equivalent ones, or rejected."""

import pytest
from scipy import stats
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import multipen as mp
from tests.families.simulation import F


class RenamedLogit(links.Logit):
    pass


class Probit(links.LogLog):
    """A link whose class name is misleading."""


class Poisson(families.Poisson):
    """A subclass, which could override the deviance."""


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        (families.Tweedie(links.Power(0), 1.5), F.Tweedie(1.5)),
        (families.Tweedie(links.Power(1), 1.5), F.Tweedie(1.5, "identity")),
        (families.Tweedie(links.Power(-1), 2), F.Gamma("inverse")),
        (families.Tweedie(links.Power(-2), 3), F.InverseGaussian("1/mu^2")),
        (families.Tweedie(links.Log(), 0), F.Gaussian("log")),
        (families.Tweedie(), F.QuasiPoisson()),
        (families.NegativeBinomial(links.Power(0.5), 0.25), F.NegativeBinomial(4, "sqrt")),
        (families.NegativeBinomial(alpha=0), F.Poisson()),
        (families.Binomial(links.CDFLink()), F.Binomial("probit")),
        (families.Binomial(links.CDFLink(stats.norm())), F.Binomial("probit")),
        (families.Binomial(links.CDFLink(stats.logistic)), F.Binomial("logit")),
        (families.Binomial(links.CDFLink(stats.gumbel_l)), F.Binomial("cloglog")),
        (families.Binomial(links.CDFLink(stats.t(1))), F.Binomial("cauchit")),
        (families.Binomial(links.Probit(stats.cauchy)), F.Binomial("cauchit")),
        (families.Binomial(RenamedLogit()), F.Binomial("logit")),
    ],
)
def test_equivalent_family_is_converted(family, expected):
    assert F.as_family(family) == expected


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (families.Binomial(links.LogLog()), "LogLog"),
        (families.Binomial(links.LogC()), "LogC"),
        (families.Binomial(Probit()), "Probit"),
        (families.Binomial(links.CDFLink(stats.norm(scale=2))), "CDFLink"),
        (families.NegativeBinomial(links.NegativeBinomial(), 1.0), "link NegativeBinomial"),
        (families.Tweedie(links.Power(0.25), 1.5), r"Power\(0.25\)"),
        (Poisson(), "class Poisson"),
    ],
)
def test_unsupported_family_is_rejected(family, message):
    with pytest.raises(mp.UnsupportedError, match=message):
        F.as_family(family)
