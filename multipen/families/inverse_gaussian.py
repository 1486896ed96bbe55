"""The inverse Gaussian family."""

from dataclasses import dataclass
from typing import override

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.families.family import Family, FloatOrArray


@dataclass(frozen=True)
class InverseGaussian(Family):
    """V(μ) = μ³."""

    link: str = "1/mu^2"
    name = "inverse_gaussian"
    links = ("1/mu^2", "log", "inverse", "identity")
    canonical_link = "1/mu^2"
    support = "positive"

    @override
    def compute_variance(self, mean: Floats) -> tuple[Floats, FloatOrArray, FloatOrArray]:
        return mean**3, 3 * mean**2, 6 * mean

    @override
    def compute_unit_deviance(self, y: Floats, mean: Floats) -> Floats:
        return (y - mean) ** 2 / (y * mean**2)

    @override
    def is_in_support(self, y: Floats) -> Bools:
        return y > 0

    @override
    def compute_quantile(
        self, probability: float, mean: Floats, mean_variance: Floats, scale: float, weights: Floats
    ) -> Floats:
        from scipy.stats import invgauss  # slow to import

        shape = scale * mean / weights + mean_variance / mean**2
        return np.asarray(invgauss.ppf(probability, shape) * mean / shape)
