"""The responses of a GLM: their deviance, and its derivatives in the linear predictor.

`Dataset.responses` creates a `Responses`. The GLM solvers and criteria evaluate the likelihood
through it, so that they need not handle the link, the offset or the bounds of the mean.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from multipen import reducers
from multipen.arrays import Bools, Floats, RowIndexer
from multipen.families.family import Family
from multipen.families.links import LINKS


@dataclass(frozen=True)
class DevianceDerivatives:
    """Each row's weighted deviance D, and the derivatives of D / 2 in its linear predictor."""

    deviance: Floats
    gradient: Floats
    """The first derivative."""
    newton_weights: Floats
    """The second derivative (the observed information), which may be negative."""
    fisher_weights: Floats
    """The expected value of the second derivative."""
    newton_weight_derivatives: Floats
    """The derivative of `newton_weights`."""
    fisher_weight_derivatives: Floats
    """The derivative of `fisher_weights`."""
    is_valid: Bools
    """Whether the mean is within the family's bounds."""


@dataclass(frozen=True)
class Responses:
    """n responses and their family. Each `predictor` argument is Xθ, without the offset."""

    family: Family
    response: Floats
    weights: Floats
    offset: Floats | None = None
    trials: Floats | None = None
    """For a `cbind` response, the numbers of trials. `weights` already includes them."""

    @property
    def row_count(self) -> int:
        """The number of rows, n."""
        return len(self.response)

    def map_reduce[T](
        self, function: Callable[[Responses], T], merge: reducers.Reducer = reducers.add_values
    ) -> T:
        """Apply `function` to each partition and `merge` the results, like `Dataset.map_reduce`."""
        return function(self)

    @property
    def mean_response_and_offset(self) -> tuple[float, float]:
        """The weighted mean of max(response, 0), and the mean of the offset."""

        def compute_sums(partition: Responses) -> tuple[Any, ...]:
            offset_sum = 0.0 if partition.offset is None else partition.offset.sum()
            return (
                (partition.weights * partition.response.clip(0)).sum(),
                partition.weights.sum(),
                offset_sum,
            )

        response_sum, weight_sum, offset_sum = self.map_reduce(compute_sums)
        return float(response_sum / weight_sum), float(offset_sum / self.row_count)

    @property
    def null_predictor(self) -> float:
        """A constant linear predictor that gives a valid mean under nearly every link."""
        response_mean, offset_mean = self.mean_response_and_offset
        mean = self.family.compute_initial_mean(np.array([response_mean]), response_mean)
        return float(LINKS[self.family.link].apply(mean)[0]) - offset_mean

    def select_rows(self, rows: RowIndexer) -> Self:
        """Return the responses at `rows`."""
        offset, trials = (
            None if values is None else values[rows] for values in (self.offset, self.trials)
        )
        return type(self)(self.family, self.response[rows], self.weights[rows], offset, trials)

    def with_family(self, family: Family) -> Self:
        """Return the same rows with another `family`, such as one with another theta."""
        return replace(self, family=family)

    def compute_predictor(self, mean: Floats) -> Floats:
        """Return the linear predictor, without the offset, that gives `mean`."""
        eta = LINKS[self.family.link].apply(mean)
        return eta if self.offset is None else eta - self.offset

    def compute_mean(self, predictor: Floats) -> Floats:
        """Return the means, clipped so that none rounds to a bound, where the variance is zero."""
        link = LINKS[self.family.link]
        eta = predictor if self.offset is None else predictor + self.offset
        return link.invert(eta.clip(*self._eta_limits) if link.is_unconstrained else eta)

    def differentiate_deviance(self, predictor: Floats) -> DevianceDerivatives:
        """Return each row's deviance and its derivatives at `predictor`.

        Outside `_eta_limits` the mean loses precision, so the deviance is extrapolated linearly.
        """
        family, link = self.family, LINKS[self.family.link]
        y, w = self._interior_response, self.weights
        raw_eta = predictor if self.offset is None else predictor + self.offset
        eta = raw_eta if family.is_least_squares else raw_eta.clip(*self._eta_limits)
        mean = link.invert(eta)
        # A suffix _dk marks a k-th derivative: in μ for the variance, and in η for the others.
        (mean_d1, mean_d2, mean_d3), error = link.differentiate_inverse(eta, mean), mean - y
        variance, variance_d1, variance_d2 = family.compute_variance(mean)
        ratio = mean_d1 / variance  # constant under the canonical link
        gradient, fisher = w * error * ratio, w * mean_d1 * ratio
        newton, fisher_d1 = fisher, w * mean_d2 * ratio
        newton_d1 = fisher_d1
        if family.link != family.canonical_link:
            ratio_d1 = mean_d2 / variance - ratio**2 * variance_d1
            ratio_d2 = (mean_d3 - 3 * mean_d2 * ratio * variance_d1) / variance + ratio**3 * (
                2 * variance_d1**2 - variance_d2 * variance
            )
            newton, fisher_d1 = fisher + w * error * ratio_d1, fisher_d1 + w * mean_d1 * ratio_d1
            newton_d1 = fisher_d1 + w * (mean_d1 * ratio_d1 + error * ratio_d2)
        deviance, excess = w * family.compute_unit_deviance(y, mean), raw_eta - eta
        if excess.any():
            deviance = deviance + 2 * (gradient * excess).clip(0)
        is_valid = ((excess <= 0) if link.is_unconstrained else (excess == 0)) | (
            not self.is_bounded
        )
        return DevianceDerivatives(
            deviance, gradient, newton, fisher, newton_d1, fisher_d1, is_valid
        )

    def compute_deviance(self, predictor: Floats) -> float:
        """Return the sum of the weighted deviances."""
        return float(self.differentiate_deviance(predictor).deviance.sum())

    def compute_saturated_llf(self, scale: float) -> tuple[float, float, float]:
        """Return the log likelihood at μ = y, and its first two derivatives in log(scale)."""
        if not self.family.has_scale:
            return self._saturated_llf_at_unit_scale
        return self._sum_saturated_llf(scale)

    def compute_log_likelihood(self, deviance: float, scale: float) -> float:
        """Return the log likelihood. As in R, weights are frequencies unless it is Gaussian."""
        family = self.family
        if not family.has_scale or family.name == "gaussian":
            return -self.optimize_scale(deviance + 1e-300)[0]
        saturated_llf = self.map_reduce(
            lambda partition: family.compute_frequency_weighted_llf(
                partition.response, partition.weights, scale
            )
        )
        return saturated_llf - deviance / (2 * scale)

    def optimize_scale(self, deviance: float, null_dimension: int = 0) -> tuple[float, float]:
        """Return the minimum over the scale φ of the function below, and the minimizing φ.

        The function is deviance / 2φ - saturated log likelihood(φ) - null_dimension log(2πφ) / 2.
        It is minimized by Newton's method in log φ. For a family without a scale, φ is 1.
        """
        has_scale = self.family.has_scale
        log_scale = np.log(deviance / max(self.row_count - null_dimension, 1)) if has_scale else 0.0
        for _ in range(50):
            scale = float(np.exp(log_scale))
            llf, llf_d1, llf_d2 = self.compute_saturated_llf(scale)
            loss = deviance / (2 * scale)
            step = (loss + llf_d1 + null_dimension / 2) / max(loss - llf_d2, loss / 10) * has_scale
            if abs(step) < 1e-9:
                break
            log_scale += np.clip(step, -2, 2)
        return loss - llf - null_dimension * float(np.log(2 * np.pi * scale)) / 2, scale

    @property
    def is_bounded(self) -> bool:
        """Whether some linear predictors give means outside the family's bounds."""
        family = self.family
        is_unconstrained = LINKS[family.link].is_unconstrained and not (
            family.link == "log" and family.is_binomial
        )
        return not (is_unconstrained or family.is_least_squares)

    @cached_property
    def _interior_response(self) -> Floats:
        """The response, moved just inside any bound that the mean can reach at a finite η.

        The deviance then acts as a barrier function at that bound.
        """
        y = self.response
        if not (self.is_bounded and self.family.has_boundary):
            return y
        return y.clip(1e-8 * (y.mean() or 1), self.family.max_mean * (1 - 1e-8))

    @cached_property
    def _saturated_llf_at_unit_scale(self) -> tuple[float, float, float]:
        return self._sum_saturated_llf(1.0)

    def _sum_saturated_llf(self, scale: float) -> tuple[float, float, float]:
        return self.map_reduce(
            lambda partition: partition.family.compute_saturated_llf(
                partition.response, partition.weights, partition.trials, scale
            )
        )

    @cached_property
    def _eta_limits(self) -> Floats:
        """The interval of η within which the mean is valid and numerically accurate."""
        link = LINKS[self.family.link]
        magnitude = float(np.abs(self.response).max(initial=0)) or 1.0
        mean_limits = magnitude * np.array(
            [1e-25, 1e25] if link.is_unconstrained else [1e-14, 1e14]
        )
        if self.family.is_binomial:
            mean_limits = np.array([1e-13, 1 - 1e-13])
        return np.sort(link.apply(mean_limits))
