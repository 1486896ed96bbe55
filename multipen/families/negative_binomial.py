"""The negative binomial family."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Self, override

import numpy as np
from scipy import special

from multipen.arrays import Bools, Floats
from multipen.errors import ArgumentError
from multipen.families.family import Family, FloatOrArray
from multipen.families.poisson import compute_count_quantile


@dataclass(frozen=True, init=False)
class NegativeBinomial(Family):
    """V(μ) = μ + μ² / theta. If `theta` is None, it is estimated."""

    theta: float | None
    name = "negative_binomial"
    links = ("log", "identity", "sqrt")
    support = "zero or more"
    has_scale = False
    has_boundary = True
    parameter_range = (-9.0, 18.0)

    def __init__(self, theta: float | None = None, link: str = "log") -> None:
        if not (theta is None or (isinstance(theta, Real) and 0 < theta < np.inf)):
            raise ArgumentError(f"theta must be a positive number, or None, not {theta!r}.")
        object.__setattr__(self, "theta", theta)
        super().__init__(link)

    def __str__(self) -> str:
        return super().__str__().replace(",", f"({self.theta:.4g})," if self.theta else ",")

    @property
    @override
    def has_free_parameter(self) -> bool:
        return self.theta is None

    @override
    def with_parameter(self, unconstrained_value: float) -> Self:
        return replace(self, theta=float(np.exp(unconstrained_value)))

    @override
    def compute_variance(self, mean: Floats) -> tuple[Floats, FloatOrArray, FloatOrArray]:
        alpha = 1 / (self.theta or 1)
        return mean * (1 + alpha * mean), 1 + 2 * alpha * mean, 2 * alpha

    @override
    def apply_anscombe_transform(self, y: Floats) -> Floats:
        series = special.hyp2f1(1 / 3, 2 / 3, 5 / 3, -y / (self.theta or 1))
        return np.asarray(1.5 * y ** (2 / 3) * series)

    @override
    def compute_unit_deviance(self, y: Floats, mean: Floats) -> Floats:
        theta = self.theta or 1
        # log1p is accurate for a ratio near 1, and the direct logarithm for a ratio near 0.
        change = (y - mean) / (mean + theta)
        log_ratio = np.where(
            change > -0.5, np.log1p(change.clip(-0.5)), np.log((y + theta) / (mean + theta))
        )
        return np.asarray(2 * (special.rel_entr(y, mean) - (y + theta) * log_ratio))

    @override
    def is_in_support(self, y: Floats) -> Bools:
        return y >= 0

    @override
    def compute_saturated_llf(
        self, y: Floats, weights: Floats, trials: Floats | None, scale: float
    ) -> tuple[float, float, float]:
        theta, y, weights = self.theta or 1, y[y > 0], weights[y > 0]
        exact = (
            -special.betaln(y, theta)
            - np.log(y)
            - y * np.log1p(theta / y)
            - theta * np.log1p(y / theta)
        )
        # For a large theta those terms cancel, so use Stirling's series about the Poisson limit.
        stirling = y * np.log(y) - y - special.gammaln(y + 1) - np.log1p(y / theta) / 2
        stirling -= y / (12 * theta * (y + theta))
        return float((weights * (exact if theta < 1e4 else stirling)).sum()), 0, 0

    @override
    def compute_quantile(
        self, probability: float, mean: Floats, mean_variance: Floats, scale: float, weights: Floats
    ) -> Floats:
        return compute_count_quantile(
            probability, mean, mean_variance + mean + (mean**2 + mean_variance) / (self.theta or 1)
        )
