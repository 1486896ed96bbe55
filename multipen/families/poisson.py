"""The Poisson and quasi-Poisson families."""

from dataclasses import dataclass
from typing import override

import numpy as np
from scipy import special

from multipen.arrays import Bools, Floats
from multipen.families.family import Family, FloatOrArray


@dataclass(frozen=True)
class QuasiPoisson(Family):
    """V(μ) = μ, with an unknown scale."""

    link: str = "log"
    name = "quasipoisson"
    links = ("log", "identity", "sqrt")
    canonical_link = "log"
    support = "zero or more"
    has_likelihood = False
    has_boundary = True

    @override
    def compute_variance(self, mean: Floats) -> tuple[Floats, FloatOrArray, FloatOrArray]:
        return mean, 1.0, 0.0

    @override
    def compute_unit_deviance(self, y: Floats, mean: Floats) -> Floats:
        return np.asarray(2 * (y * np.log(np.where(y > 0, y / mean, 1)) - (y - mean)))

    @override
    def is_in_support(self, y: Floats) -> Bools:
        return y >= 0

    @override
    def compute_quantile(
        self, probability: float, mean: Floats, mean_variance: Floats, scale: float, weights: Floats
    ) -> Floats:
        return compute_count_quantile(probability, mean, mean_variance + scale * mean)


@dataclass(frozen=True)
class Poisson(QuasiPoisson):
    """V(μ) = μ."""

    name = "poisson"
    has_scale = False
    has_likelihood = True

    @override
    def compute_saturated_llf(
        self, y: Floats, weights: Floats, trials: Floats | None, scale: float
    ) -> tuple[float, float, float]:
        return float((weights * (-special.entr(y) - y - special.gammaln(y + 1))).sum()), 0, 0


def compute_count_quantile(probability: float, mean: Floats, variance: Floats) -> Floats:
    """Return a quantile of the negative binomial distribution with this `mean` and `variance`.

    If `variance` does not exceed `mean`, the result is that of the Poisson limit.
    """
    from scipy.stats import nbinom  # slow to import

    p = np.minimum(mean / variance, 1 - 1e-7)
    return np.asarray(nbinom.ppf(probability, mean * p / (1 - p), p))
