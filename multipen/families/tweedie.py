"""The Tweedie family: a compound Poisson-gamma distribution, with a point mass at zero."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self, override

import numpy as np
from scipy import special

from multipen.arrays import Bools, Floats
from multipen.errors import ArgumentError
from multipen.families.family import Family, FloatOrArray
from multipen.families.gamma import compute_gamma_quantile
from multipen.kernels import compile_kernel


@dataclass(frozen=True, init=False)
class Tweedie(Family):
    """V(μ) = μ^power. If `power` is None, it is estimated between 1.01 and 1.99."""

    power: float | None
    name = "tweedie"
    links = ("log", "identity", "inverse", "sqrt")
    support = "zero or more"
    has_boundary = True
    parameter_range = (-10.0, 10.0)

    def __init__(self, power: float | None = None, link: str = "log") -> None:
        if not (power is None or (isinstance(power, Real) and 1 < power < 2)):
            raise ArgumentError(
                f"power must lie between 1 and 2, or be None, not {power!r}. For power=1 use the "
                "quasipoisson family, and for power=2 the gamma family."
            )
        object.__setattr__(self, "power", power)
        super().__init__(link)

    def __str__(self) -> str:
        return super().__str__().replace(",", f"({self.power:.4g})," if self.power else ",")

    @property
    @override
    def has_free_parameter(self) -> bool:
        return self.power is None

    @override
    def with_parameter(self, unconstrained_value: float) -> Self:
        return replace(self, power=1.01 + 0.98 * float(special.expit(unconstrained_value)))

    @override
    def compute_variance(self, mean: Floats) -> tuple[Floats, FloatOrArray, FloatOrArray]:
        p = self.power or 1.5
        variance = mean**p
        return variance, p * variance / mean, p * (p - 1) * variance / mean**2

    @override
    def compute_unit_deviance(self, y: Floats, mean: Floats) -> Floats:
        p, ratio = self.power or 1.5, y / mean
        scaled_deviance = (ratio ** (2 - p) - 1 - (2 - p) * (ratio - 1)) / ((1 - p) * (2 - p))
        return np.asarray(2 * mean ** (2 - p) * scaled_deviance)

    @override
    def is_in_support(self, y: Floats) -> Bools:
        return y >= 0

    @override
    def compute_saturated_llf(
        self, y: Floats, weights: Floats, trials: Floats | None, scale: float
    ) -> tuple[float, float, float]:
        return _sum_density_series(y[y > 0], weights[y > 0], scale, self.power or 1.5)

    @override
    def compute_frequency_weighted_llf(self, y: Floats, weights: Floats, scale: float) -> float:
        return self.compute_saturated_llf(y, weights, None, scale)[0]

    @override
    def compute_quantile(
        self, probability: float, mean: Floats, mean_variance: Floats, scale: float, weights: Floats
    ) -> Floats:
        """Combine the exact probability of zero with a moment-matched gamma distribution."""
        p = self.power or 1.5
        positive_mass = -np.expm1(-(mean ** (2 - p)) / (scale * (2 - p)))
        # The first two moments, and the probability, conditional on y > 0.
        m1, m2 = mean / positive_mass, (mean_variance + scale * mean**p + mean**2) / positive_mass
        return compute_gamma_quantile(
            (1 - (1 - probability) / positive_mass).clip(0), m1, m2 - m1**2
        )


@compile_kernel
def _sum_density_series(
    y: Floats, weights: Floats, scale: float, p: float
) -> tuple[float, float, float]:
    """Return the log likelihood at μ = y > 0, and its first two derivatives in log(scale).

    Each density is a series over the number j of gamma summands, which is summed outward from its
    largest term. When many terms matter they vary smoothly in j, so a strided sum is accurate.
    """
    shape, llf, llf_d1, llf_d2 = (2 - p) / (p - 1), 0.0, 0.0, 0.0
    for i in range(len(y)):
        rate = y[i] ** (2 - p) / (scale * (2 - p))
        exponent = rate / (p - 1)
        if rate > 1e6:  # the series loses precision, and the saddlepoint approximation is accurate
            llf -= weights[i] * math.log(2 * math.pi * scale * y[i] ** p) / 2
            llf_d1 -= weights[i] / 2
            continue
        log_z = math.log(rate) + shape * math.log(rate * shape)
        mode = max(1.0, np.floor(rate + 0.5))
        stride = max(1.0, np.floor((rate / (1 + shape)) ** 0.5 / 2))
        log_max = mode * log_z - math.lgamma(mode + 1) - math.lgamma(mode * shape)
        total, moment1, moment2 = 1.0, 0.0, 0.0
        for step in (stride, -stride):
            j, term = mode + step, 1.0
            while j >= 1 and term > 1e-17:
                term = math.exp(j * log_z - math.lgamma(j + 1) - math.lgamma(j * shape) - log_max)
                total += term
                moment1 += term * (j - mode)
                moment2 += term * (j - mode) ** 2
                j += step
        llf += weights[i] * (log_max + math.log(total * stride / y[i]) - exponent)
        llf_d1 += weights[i] * (exponent - (1 + shape) * (mode + moment1 / total))
        llf_d2 += weights[i] * (
            (1 + shape) ** 2 * (moment2 / total - (moment1 / total) ** 2) - exponent
        )
    return llf, llf_d1, llf_d2
