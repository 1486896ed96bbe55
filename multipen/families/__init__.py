"""Response distributions, one per file, and `as_family`, which parses the `family=` argument."""

import re
from typing import Any

from multipen.errors import UnsupportedError, format_suggestion
from multipen.families.binomial import Binomial, QuasiBinomial
from multipen.families.family import Family
from multipen.families.from_statsmodels import convert_statsmodels_family, is_statsmodels_family
from multipen.families.gamma import Gamma
from multipen.families.gaussian import Gaussian
from multipen.families.inverse_gaussian import InverseGaussian
from multipen.families.negative_binomial import NegativeBinomial
from multipen.families.poisson import Poisson, QuasiPoisson
from multipen.families.tweedie import Tweedie

_FAMILY_CLASSES = (
    Gaussian,
    Binomial,
    Poisson,
    Gamma,
    InverseGaussian,
    NegativeBinomial,
    Tweedie,
    QuasiBinomial,
    QuasiPoisson,
)
FAMILIES: dict[str, Any] = {family_class.name: family_class for family_class in _FAMILY_CLASSES}

__all__ = [
    "FAMILIES",
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "InverseGaussian",
    "NegativeBinomial",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "Tweedie",
    "as_family",
]

_ALIASES = {"nb": NegativeBinomial, "negbin": NegativeBinomial, "tw": Tweedie}


def as_family(family: Any) -> Family:
    """Convert a multipen or statsmodels family, a name, or an R call such as `poisson(log)`."""
    if isinstance(family, type) and family in FAMILIES.values():
        family = family()
    if isinstance(family, Family):
        return family
    if is_statsmodels_family(family):
        return convert_statsmodels_family(family)
    call = (
        re.fullmatch(r"\s*([\w. -]+)(?:\((.*)\))?\s*", family) if isinstance(family, str) else None
    )
    classes = {name.replace("_", ""): cls for name, cls in FAMILIES.items()} | _ALIASES
    family_class = classes.get(re.sub(r"[_. -]", "", call[1].lower())) if call else None
    if not (call and family_class):
        raise UnsupportedError(
            f"family={family!r} is not supported. {format_suggestion(family, FAMILIES)}"
        )
    parameters = [name for name in family_class.__dataclass_fields__ if name in ("theta", "power")]
    options: dict[str, Any] = {}
    for argument in filter(str.strip, (call[2] or "").split(",")):
        key, _, value = (part.strip(" '\"") for part in argument.rpartition("="))
        is_number = bool(re.fullmatch(r"[\d.]+(e-?\d+)?", value)) and value.count(".") < 2
        positional_key = parameters[0] if parameters and is_number else "link"
        key = {"": positional_key, "p": "power"}.get(key, key)
        if key not in ("link", *parameters) or (key != "link" and not is_number):
            expected = "".join(f" or a numeric {name}=" for name in parameters)
            raise UnsupportedError(
                f"family={family!r}: {argument.strip()} is not supported. Expected link={expected}."
            )
        options[key] = value if key == "link" else float(value)
    instance: Family = family_class(**options)
    return instance
