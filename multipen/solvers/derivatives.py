"""A value with its gradient and Hessian in log lambda, and the chain rule for them.

Solutions return `Derivatives` of log determinants and traces, which the criteria combine.
"""

import math
from dataclasses import dataclass

import numpy as np

from multipen.arrays import Floats


@dataclass(frozen=True, slots=True)
class Derivatives:
    """The value, gradient (J,) and Hessian (J, J) of a function f at one point."""

    value: float
    gradient: Floats
    hessian: Floats

    def __add__(self, other: Derivatives) -> Derivatives:
        return Derivatives(
            self.value + other.value, self.gradient + other.gradient, self.hessian + other.hessian
        )

    def __sub__(self, other: Derivatives) -> Derivatives:
        return self + other.affine(-1)

    def affine(self, factor: float, constant: float = 0.0) -> Derivatives:
        """Return the derivatives of `factor` · f + `constant`."""
        value = factor * self.value + constant
        return Derivatives(value, factor * self.gradient, factor * self.hessian)

    def reparameterize(self, matrix: Floats) -> Derivatives:
        """Return the derivatives of f with respect to ρ, where log λ = `matrix` ρ + a constant."""
        return Derivatives(self.value, self.gradient @ matrix, matrix.T @ self.hessian @ matrix)

    def chain(self, value: float, slope: float, curvature: float) -> Derivatives:
        """Return the derivatives of h(f), given h, h' and h'' at the value of f."""
        outer = (curvature * self.gradient)[:, None] * self.gradient
        return Derivatives(value, slope * self.gradient, slope * self.hessian + outer)

    def log(self, factor: float = 1.0, floor: float = 0.0) -> Derivatives:
        """Return the derivatives of `factor` · log(f + `floor`)."""
        argument = self.value + floor
        relative_gradient = self.gradient / argument
        gradient = factor * relative_gradient
        hessian = self.hessian * (factor / argument) - gradient[:, None] * relative_gradient
        return Derivatives(factor * math.log(argument), gradient, hessian)

    def exp(self) -> Derivatives:
        """Return the derivatives of exp(f)."""
        value = np.exp(self.value)
        return self.chain(value, value, value)
