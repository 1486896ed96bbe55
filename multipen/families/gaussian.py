"""The Gaussian family."""

from dataclasses import dataclass
from typing import override

import numpy as np
from scipy import special

from multipen.arrays import Bools, Floats
from multipen.families.family import Family, FloatOrArray


@dataclass(frozen=True)
class Gaussian(Family):
    """V(μ) = 1. Under a link other than the identity, the mean is positive."""

    link: str = "identity"
    name = "gaussian"
    links = ("identity", "log", "inverse", "sqrt")
    canonical_link = "identity"
    support = "a number"

    @property
    @override
    def is_least_squares(self) -> bool:
        return self.link == "identity"

    @override
    def compute_variance(self, mean: Floats) -> tuple[Floats, FloatOrArray, FloatOrArray]:
        return np.ones_like(mean), 0.0, 0.0

    @override
    def compute_unit_deviance(self, y: Floats, mean: Floats) -> Floats:
        return (y - mean) ** 2

    @override
    def is_in_support(self, y: Floats) -> Bools:
        return np.broadcast_to(True, y.shape)

    @override
    def compute_quantile(
        self, probability: float, mean: Floats, mean_variance: Floats, scale: float, weights: Floats
    ) -> Floats:
        return np.asarray(
            mean + special.ndtri(probability) * np.sqrt(mean_variance + scale / weights)
        )
