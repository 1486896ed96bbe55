"""The Gamma family."""

from dataclasses import dataclass
from typing import override

import numpy as np
from scipy import special

from multipen.arrays import Bools, Floats
from multipen.families.family import Family, FloatOrArray


@dataclass(frozen=True)
class Gamma(Family):
    """V(μ) = μ². A row's shape parameter is its weight divided by the scale."""

    link: str = "inverse"
    name = "gamma"
    links = ("inverse", "log", "identity")
    canonical_link = "inverse"
    support = "positive"

    @override
    def compute_variance(self, mean: Floats) -> tuple[Floats, FloatOrArray, FloatOrArray]:
        return mean**2, 2 * mean, 2.0

    @override
    def compute_unit_deviance(self, y: Floats, mean: Floats) -> Floats:
        ratio = y / mean
        return np.asarray(2 * (ratio - 1 - np.log(ratio)))

    @override
    def is_in_support(self, y: Floats) -> Bools:
        return y > 0

    @override
    def compute_saturated_llf(
        self, y: Floats, weights: Floats, trials: Floats | None, scale: float
    ) -> tuple[float, float, float]:
        unique_weights, counts = np.unique(weights, return_counts=True)
        shapes = unique_weights / scale
        k = shapes.clip(max=1e4)
        exact_d1 = k * (special.digamma(k) - np.log(k))
        exact = (
            k * np.log(k) - k - special.gammaln(k),
            exact_d1,
            k - exact_d1 - k**2 * special.polygamma(1, k),
        )
        k = shapes  # the exact terms cancel for a large shape, so use Stirling's series there
        stirling = np.log(k / (2 * np.pi)) / 2 - 1 / (12 * k), -0.5 - 1 / (12 * k), -1 / (12 * k)
        llf, llf_d1, llf_d2 = np.where(k < 1e4, exact, stirling) @ counts
        return float(llf - np.log(y).sum()), float(llf_d1), float(llf_d2)

    @override
    def compute_frequency_weighted_llf(self, y: Floats, weights: Floats, scale: float) -> float:
        llf_at_one = self.compute_saturated_llf(np.ones(1), np.ones(1), None, scale)[0]
        return float(weights @ (llf_at_one - np.log(y)))

    @override
    def compute_quantile(
        self, probability: float, mean: Floats, mean_variance: Floats, scale: float, weights: Floats
    ) -> Floats:
        return compute_gamma_quantile(
            probability, mean, mean_variance + scale * (mean**2 + mean_variance) / weights
        )


def compute_gamma_quantile(probability: FloatOrArray, mean: Floats, variance: Floats) -> Floats:
    """Return a quantile of the gamma distribution with the given `mean` and `variance`."""
    return np.asarray(special.gammaincinv(mean**2 / variance, probability) * variance / mean)
