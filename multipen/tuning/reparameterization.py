"""The reparameterisation of log lambda in which descents take their steps.

In log λ a criterion flattens exponentially at both ends, where the term is already unpenalised or
already in its null space. Gradients vanish there, far from any optimum. The *position*

    φ = log((λ + A) / (λ + B)),    for knees A < B,

follows log λ between the knees, but is linear in λ below them and in 1 / λ above, as the fit
itself is. So each plateau maps to a short interval on which the gradient does not vanish.
"""

import numpy as np

from multipen.arrays import Floats
from multipen.solvers.derivatives import Derivatives
from multipen.tuning.search_bounds import SearchBounds


class Reparameterization:
    """Converts between free log lambdas and positions, each (..., F).

    `lower` and `upper` are the search bounds as positions.
    """

    def __init__(self, bounds: SearchBounds) -> None:
        self._bounds = bounds
        self._a, self._b = np.exp(bounds.low_knee), np.exp(bounds.high_knee)
        self._min_position = bounds.low_knee - bounds.high_knee
        self.lower, self.upper = self.to_position(bounds.lower), self.to_position(bounds.upper)

    def to_position(self, log_lambdas: Floats) -> Floats:
        """Return the positions of `log_lambdas`."""
        return np.logaddexp(0, self._bounds.low_knee - log_lambdas) - np.logaddexp(
            0, self._bounds.high_knee - log_lambdas
        )

    def to_log_lambdas(self, position: Floats) -> Floats:
        """Return the log lambdas at `position`. The bounds are reproduced exactly."""
        log_lambdas: Floats = np.log(
            self._a * np.expm1(position - self._min_position) / -np.expm1(position)
        )
        np.copyto(log_lambdas, self._bounds.lower, where=position <= self.lower + 1e-12)
        np.copyto(log_lambdas, self._bounds.upper, where=position >= self.upper - 1e-12)
        return log_lambdas

    def compute_curvature(self, log_lambdas: Floats) -> Floats:
        """Return φ'' / φ', for the derivatives of the position φ in log lambda."""
        lambdas = np.exp(log_lambdas)
        return np.asarray(self._b / (lambdas + self._b) - lambdas / (lambdas + self._a))

    def transform_derivatives(
        self, score: Derivatives, log_lambdas: Floats
    ) -> tuple[Floats, Floats]:
        """Convert derivatives in log lambda to the gradient and Hessian in position."""
        lambdas = np.exp(log_lambdas)
        jacobian = (1 + self._a / lambdas) * (lambdas + self._b) / (self._b - self._a)
        hessian = score.hessian.copy()
        hessian.flat[:: len(log_lambdas) + 1] -= score.gradient * self.compute_curvature(
            log_lambdas
        )
        return score.gradient * jacobian, hessian * jacobian * jacobian[:, None]
