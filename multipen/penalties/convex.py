"""User-defined smooth convex penalties, for `penalized()` terms."""

from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np

from multipen.arrays import Floats
from multipen.errors import ArgumentError
from multipen.penalties.quadratic import QuadraticPenalty


@runtime_checkable
class Penalty(Protocol):
    """A convex, twice differentiable function P of a term's m coefficients.

    Use it in a formula as `penalized(a + b + c, penalty=my_penalty)`.
    """

    def value(self, theta: Floats) -> float:
        """Return P(θ)."""

    def gradient(self, theta: Floats) -> Floats:
        """Return ∇P(θ), (m,)."""

    def hessian(self, theta: Floats) -> Floats:
        """Return ∇²P(θ), (m, m)."""


@dataclass(frozen=True, kw_only=True)
class ConvexPenalty(QuadraticPenalty):
    """A validated `Penalty`.

    Its `diagonal` is a ridge penalty of similar curvature, which sets the search bounds of lambda.
    """

    function: Penalty
    is_minimal_at_zero: bool
    """Whether the gradient is zero at θ = 0."""

    @classmethod
    def from_function(
        cls, label: str, function: object, width: int, magnitude: float, fixed_lambda: float | None
    ) -> Self:
        """Validate `function` at `width` random coefficients of about this `magnitude`.

        An incorrect derivative would otherwise give an incorrect fit without any error.
        """
        if not isinstance(function, Penalty) or isinstance(function, type):
            received = "a class" if isinstance(function, type) else type(function).__name__
            raise ArgumentError(
                f"{label}: penalty= must be an object with the methods value, gradient and "
                f"hessian, not {received}."
            )
        theta, direction = magnitude * np.random.default_rng(0).standard_normal((2, width))
        gradient, hessian = (
            np.asarray(f(theta.copy()), dtype=float) for f in (function.gradient, function.hessian)
        )
        if gradient.shape != (width,) or hessian.shape != (width, width):
            raise ArgumentError(
                f"{label}: the penalty's gradient and hessian must have the shapes ({width},) and "
                f"({width}, {width}), not {gradient.shape} and {hessian.shape}."
            )
        step = 1e-5 * direction
        for name, antiderivative, expected in (
            ("gradient", function.value, gradient @ step),
            ("hessian", function.gradient, hessian @ step),
        ):
            change = (np.asarray(antiderivative(theta + step)) - antiderivative(theta - step)) / 2
            roundoff = 1e-13 * np.abs(antiderivative(theta.copy())).max()
            if not np.abs(change - expected).max() <= 1e-3 * np.abs(change).max() + roundoff:
                raise ArgumentError(
                    f"{label}: the penalty's {name} disagrees with finite differences."
                )
        eigenvalues = np.linalg.eigvalsh(hessian)
        if eigenvalues[0] < -1e-8 * eigenvalues[-1]:
            raise ArgumentError(
                f"{label}: the penalty is not convex. Its hessian must be positive semidefinite, "
                f"but has the eigenvalue {eigenvalues[0]:.3g}."
            )
        curvature = max(abs(gradient @ theta) / (theta @ theta), eigenvalues.mean()) or 1.0
        gradient_at_zero = np.abs(function.gradient(np.zeros(width))).max()
        return cls(
            label,
            np.full(width, curvature),
            fixed_lambda,
            function=function,
            is_minimal_at_zero=bool(gradient_at_zero <= 1e-12 * np.abs(gradient).max()),
        )

    def compute_gradient(self, theta: Floats) -> Floats:
        """Return ∇P(θ)."""
        return np.asarray(self.function.gradient(theta.copy()), dtype=float)

    def compute_hessian(self, theta: Floats) -> Floats:
        """Return ∇²P(θ)."""
        return np.asarray(self.function.hessian(theta.copy()), dtype=float)
