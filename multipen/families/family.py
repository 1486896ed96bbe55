"""The base class of the response distributions.

A row with mean μ and weight w has the variance scale · V(μ) / w. A family defines V, the deviance
and the likelihood in terms of μ. `Responses` combines it with the link for the GLM solvers.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.errors import DataError, UnsupportedError, format_names

type FloatOrArray = Floats | float


@dataclass(frozen=True)
class Family(ABC):
    """A response distribution, with the name of its link function."""

    link: str
    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    """The names of the supported links."""
    canonical_link: ClassVar[str | None] = None
    """The link under which the observed information equals the expected information."""
    support: ClassVar[str]
    """A description of the valid responses, for error messages."""
    has_scale: ClassVar[bool] = True
    """Whether the scale is estimated. Otherwise it is 1."""
    has_likelihood: ClassVar[bool] = True
    """False for a quasi-likelihood family."""
    has_boundary: ClassVar[bool] = False
    """Whether a response can equal a bound of the mean, so that coefficients can diverge."""
    is_binomial: ClassVar[bool] = False
    """Whether the response is a proportion of trials: the binomial and quasibinomial families."""
    max_mean: ClassVar[float] = np.inf
    """The upper bound of the mean. The lower bound is zero."""
    parameter_range: ClassVar[tuple[float, float]] = (0.0, 0.0)
    """The search interval for theta or the power, on the scale that `with_parameter` takes."""

    def __post_init__(self) -> None:
        if self.link not in self.links:
            raise UnsupportedError(
                f"The {self.name} family has no link {self.link!r}. Its supported links are "
                f"{format_names(self.links)}."
            )

    @abstractmethod
    def compute_variance(self, mean: Floats) -> tuple[Floats, FloatOrArray, FloatOrArray]:
        """Return the variance function V(μ) and its derivatives V'(μ) and V''(μ)."""

    @abstractmethod
    def compute_unit_deviance(self, y: Floats, mean: Floats) -> Floats:
        """Return each row's deviance at unit weight."""

    @abstractmethod
    def is_in_support(self, y: Floats) -> Bools:
        """Return whether each response is in the support."""

    @abstractmethod
    def compute_quantile(
        self, probability: float, mean: Floats, mean_variance: Floats, scale: float, weights: Floats
    ) -> Floats:
        """Return a predictive quantile of a new response, for each row.

        `mean_variance` is the variance of the estimate `mean`.
        """

    def compute_saturated_llf(
        self, y: Floats, weights: Floats, trials: Floats | None, scale: float
    ) -> tuple[float, float, float]:
        """Return the log likelihood at μ = y, and its first two derivatives in log(scale).

        The default is the saddlepoint approximation, which is exact for the Gaussian and inverse
        Gaussian families.
        """
        normalizer = (
            2 * np.pi * scale * self.compute_variance(y)[0] if self.has_likelihood else scale
        )
        return float(np.log(weights / normalizer).sum()) / 2, -len(y) / 2, 0.0

    def compute_frequency_weighted_llf(self, y: Floats, weights: Floats, scale: float) -> float:
        """Return the log likelihood at μ = y, with `weights` as counts of identical rows."""
        return -float(weights @ np.log(2 * np.pi * scale * self.compute_variance(y)[0])) / 2

    def apply_anscombe_transform(self, y: Floats) -> Floats:
        """Return Anscombe's transform of `y`, ∫ V^(-1/3). The default assumes that V = μ^p."""
        power = 1 - float(np.asarray(self.compute_variance(np.ones(1))[1]).item()) / 3
        return np.asarray(y**power / power if power else np.log(y))

    def compute_initial_mean(self, y: Floats, response_mean: float) -> Floats:
        """Return the means for the first IRLS iteration, between `y` and `response_mean`."""
        return np.asarray((y.clip(0) + (response_mean or 0.1)) / 2)

    @property
    def has_free_parameter(self) -> bool:
        """Whether the family has a parameter (theta or the power) that must be estimated."""
        return False

    def with_parameter(self, unconstrained_value: float) -> Self:
        """Return the family with its parameter set from a value on an unconstrained scale."""
        return self

    @property
    def is_least_squares(self) -> bool:
        """Whether the fit is a least squares problem: Gaussian, with the identity link."""
        return False

    def __str__(self) -> str:
        return f"{self.name}, {self.link} link"

    def check_response(self, y: Floats, description: str) -> None:
        """Raise `DataError` if `y`, which the message calls `description`, leaves the support."""
        if not (is_valid := self.is_in_support(y)).all():
            raise DataError(
                f"For the {self.name} family, {description} must be {self.support}, but it has the "
                f"value {y[~is_valid][0]:g}. Correct or remove those rows, or change family=."
            )
