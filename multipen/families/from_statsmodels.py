"""Conversion of statsmodels' families. A link is identified by its values, not by its class."""

from typing import Any

import numpy as np

from multipen.errors import UnsupportedError, format_names
from multipen.families.binomial import Binomial
from multipen.families.family import Family
from multipen.families.gamma import Gamma
from multipen.families.gaussian import Gaussian
from multipen.families.inverse_gaussian import InverseGaussian
from multipen.families.links import LINKS
from multipen.families.negative_binomial import NegativeBinomial
from multipen.families.poisson import Poisson, QuasiPoisson
from multipen.families.tweedie import Tweedie

FAMILY_CLASSES: dict[str, Any] = {
    family_class.__name__: family_class
    for family_class in (
        Gaussian,
        Binomial,
        Poisson,
        Gamma,
        InverseGaussian,
        NegativeBinomial,
        Tweedie,
    )
}
TWEEDIE_LIMITS = {0: Gaussian, 1: QuasiPoisson, 2: Gamma, 3: InverseGaussian}
"""The family that equals statsmodels' Tweedie at each of these values of `var_power`."""
TEST_MEANS = np.array([0.01, 0.2, 0.45, 0.7, 0.99])
"""Every link is defined at these means, and no two of `LINKS` agree on them."""


def is_statsmodels_family(family: Any) -> bool:
    """Return whether `family` is an instance of a statsmodels family, or of a subclass."""
    return any(
        base.__module__.startswith("statsmodels.") and base.__name__ == "Family"
        for base in type(family).__mro__
    )


def convert_statsmodels_family(family: Any) -> Family:
    """Return the equivalent family. A subclass is rejected, as it may override the deviance."""
    name = type(family).__name__
    if name not in FAMILY_CLASSES or not type(family).__module__.startswith("statsmodels."):
        raise UnsupportedError(
            f"family: the class {name} is not supported. Expected one of statsmodels' classes "
            f"{', '.join(FAMILY_CLASSES)}."
        )
    family_class, options = FAMILY_CLASSES[name], {}
    if family_class is NegativeBinomial:
        family_class, options = (
            (NegativeBinomial, {"theta": 1 / family.alpha}) if family.alpha else (Poisson, {})
        )
    elif family_class is Tweedie:
        family_class = TWEEDIE_LIMITS.get(family.var_power, Tweedie)
        options = {"power": family.var_power} if family_class is Tweedie else {}
    link = _identify_link(family.link, family_class.name, family_class.links)
    converted: Family = family_class(link=link, **options)
    return converted


def _identify_link(link: Any, family_name: str, supported_links: tuple[str, ...]) -> str:
    """Return the name of the link in `supported_links` that equals the statsmodels `link`."""
    power = getattr(link, "power", None)
    # Power(0) denotes the log link, as in R and SAS. Literally it would be the constant 1.
    values = np.log(TEST_MEANS) if power == 0 else link(TEST_MEANS)
    for name in supported_links:
        if np.allclose(values, LINKS[name].apply(TEST_MEANS), rtol=1e-12, atol=0):
            return name
    description = type(link).__name__ + ("" if power is None else f"({power:g})")
    raise UnsupportedError(
        f"family: the statsmodels link {description} equals none of the {family_name} family's "
        f"links, which are {format_names(supported_links)}."
    )
