"""Link functions, their inverses, and the derivatives of the inverses, by name in `LINKS`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from multipen.arrays import Floats


@dataclass(frozen=True)
class Link:
    """A link function g, which maps the mean μ to the linear predictor η."""

    apply: Callable[[Floats], Floats]
    """η = g(μ)."""
    invert: Callable[[Floats], Floats]
    """μ = g⁻¹(η)."""
    differentiate_inverse: Callable[[Floats, Floats], tuple[Floats, Floats, Floats]]
    """The first three derivatives of μ in η, given η and μ."""
    is_unconstrained: bool = True
    """Whether every η gives a positive mean."""


def _make_power_link(exponent: float) -> Link:
    inverse = 1 / exponent
    return Link(
        partial(_apply_power, exponent),
        partial(_apply_power, inverse),
        partial(_differentiate_power_inverse, inverse),
        False,
    )


def _apply_power(exponent: float, values: Floats) -> Floats:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(values**exponent)


def _differentiate_power_inverse(
    exponent: float, eta: Floats, mean: Floats
) -> tuple[Floats, Floats, Floats]:
    if exponent == 1:
        return np.ones_like(eta), 0 * eta, 0 * eta
    d1 = exponent * mean / eta
    d2 = (exponent - 1) * d1 / eta
    return d1, d2, (exponent - 2) * d2 / eta


def _differentiate_log_inverse(eta: Floats, mean: Floats) -> tuple[Floats, Floats, Floats]:
    return mean, mean, mean


def _differentiate_logit_inverse(eta: Floats, mean: Floats) -> tuple[Floats, Floats, Floats]:
    d1 = mean * (1 - mean)
    return d1, d1 * (1 - 2 * mean), d1 * (1 - 6 * d1)


def _differentiate_probit_inverse(eta: Floats, mean: Floats) -> tuple[Floats, Floats, Floats]:
    d1 = np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
    return d1, -eta * d1, (eta**2 - 1) * d1


def _apply_cloglog(mean: Floats) -> Floats:
    return np.asarray(np.log(-np.log1p(-mean)))


def _invert_cloglog(eta: Floats) -> Floats:
    return np.asarray(-np.expm1(-np.exp(np.minimum(eta, 50))))


def _differentiate_cloglog_inverse(eta: Floats, mean: Floats) -> tuple[Floats, Floats, Floats]:
    rate = np.exp(np.minimum(eta, 50))
    d1 = rate * np.exp(-rate)
    return d1, d1 * (1 - rate), d1 * ((1 - rate) ** 2 - rate)


def _apply_cauchit(mean: Floats) -> Floats:
    return np.asarray(np.tan(np.pi * (mean - 0.5)))


def _invert_cauchit(eta: Floats) -> Floats:
    return np.asarray(np.arctan2(1, -eta) / np.pi)


def _differentiate_cauchit_inverse(eta: Floats, mean: Floats) -> tuple[Floats, Floats, Floats]:
    reciprocal = 1 / (1 + eta**2)
    return (
        reciprocal / np.pi,
        -2 * eta * reciprocal**2 / np.pi,
        (6 * eta**2 - 2) * reciprocal**3 / np.pi,
    )


LINKS = {
    "identity": _make_power_link(1),
    "log": Link(np.log, np.exp, _differentiate_log_inverse),
    "inverse": _make_power_link(-1),
    "sqrt": _make_power_link(0.5),
    "1/mu^2": _make_power_link(-2),
    "logit": Link(special.logit, special.expit, _differentiate_logit_inverse),
    "probit": Link(special.ndtri, special.ndtr, _differentiate_probit_inverse),
    "cloglog": Link(_apply_cloglog, _invert_cloglog, _differentiate_cloglog_inverse),
    "cauchit": Link(_apply_cauchit, _invert_cauchit, _differentiate_cauchit_inverse),
}
