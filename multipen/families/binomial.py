"""The binomial and quasibinomial families.

The response is the proportion of successes, and the weight is the number of trials.
"""

from dataclasses import dataclass
from typing import override

import numpy as np
from scipy import special

from multipen.arrays import Bools, Floats
from multipen.families.family import Family, FloatOrArray


@dataclass(frozen=True)
class QuasiBinomial(Family):
    """V(μ) = μ (1 - μ), with an unknown scale."""

    link: str = "logit"
    name = "quasibinomial"
    links = ("logit", "probit", "cloglog", "cauchit", "log")
    canonical_link = "logit"
    support = "from 0 to 1 (for counts, write cbind(successes, failures))"
    has_likelihood = False
    has_boundary = True
    is_binomial = True
    max_mean = 1.0

    @override
    def compute_variance(self, mean: Floats) -> tuple[Floats, FloatOrArray, FloatOrArray]:
        return mean * (1 - mean), 1 - 2 * mean, -2.0

    @override
    def apply_anscombe_transform(self, y: Floats) -> Floats:
        return np.asarray(special.betainc(2 / 3, 2 / 3, y) * special.beta(2 / 3, 2 / 3))

    @override
    def compute_unit_deviance(self, y: Floats, mean: Floats) -> Floats:
        if ((y == 0) | (y == 1)).all():
            return np.asarray(-2 * np.log(np.where(y, mean, 1 - mean)))
        return np.asarray(2 * (special.rel_entr(y, mean) + special.rel_entr(1 - y, 1 - mean)))

    @override
    def is_in_support(self, y: Floats) -> Bools:
        return (y >= 0) & (y <= 1)

    @override
    def compute_initial_mean(self, y: Floats, response_mean: float) -> Floats:
        return np.asarray((y + np.clip(response_mean, 0.01, 0.99)) / 2)

    @override
    def compute_quantile(
        self, probability: float, mean: Floats, mean_variance: Floats, scale: float, weights: Floats
    ) -> Floats:
        """Rescale the binomial quantile about the mean, to match the predictive variance."""
        from scipy.stats import binom  # slow to import

        trials = np.maximum(np.round(weights), 1)
        variance = mean * (1 - mean) / trials
        sd_ratio = np.sqrt(
            scale + np.divide(mean_variance, variance, out=0 * variance, where=variance > 0)
        )
        successes = (
            trials * mean + (binom.ppf(probability, trials, mean) - trials * mean) * sd_ratio
        )
        return np.asarray(np.round(successes).clip(0, trials) / trials + 0.0)


@dataclass(frozen=True)
class Binomial(QuasiBinomial):
    """V(μ) = μ (1 - μ)."""

    name = "binomial"
    has_scale = False
    has_likelihood = True

    @override
    def compute_saturated_llf(
        self, y: Floats, weights: Floats, trials: Floats | None, scale: float
    ) -> tuple[float, float, float]:
        is_interior = (y > 0) & (y < 1)
        y, weights = y[is_interior], weights[is_interior]
        n = weights if trials is None else trials[is_interior]
        log_choose = -special.betaln(n * y + 1, n * (1 - y) + 1) - np.log1p(n)
        llf_per_trial = log_choose / n - special.entr(y) - special.entr(1 - y)
        return float((weights * llf_per_trial).sum()), 0, 0
