"""Least squares with user-defined smooth convex penalties, by damped Newton's method.

`LeastSquaresProblem.choose_equations` selects this solver when the model has an `mp.Penalty`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from multipen.arrays import Floats, Ints
from multipen.linalg import solve_cholesky_batch
from multipen.penalties import ConvexPenalty
from multipen.solvers.quadratic import CholeskySolution, NormalEquationsWrapper

MAX_STEPS = 200


@dataclass(frozen=True)
class ConvexEquations(NormalEquationsWrapper):
    """`Equations` with convex penalties.

    `normal` has a quadratic placeholder for each, which gives its columns and the starting values.
    """

    convex_penalties: dict[int, ConvexPenalty]
    """The non-quadratic penalties, by lambda index."""

    @property
    def operation_count(self) -> float:
        """The approximate cost of one `solve`, in operations. Python call overhead dominates."""
        return 10 * self.normal.operation_count + 3e7 * len(self.row_counts) * len(
            self.convex_penalties
        )

    @cached_property
    def columns(self) -> dict[int, Ints]:
        """The columns of each convex penalty, by lambda index."""
        return {j: np.flatnonzero(self.normal.penalties[j]) for j in self.convex_penalties}

    def solve(self, log_lambdas: Floats) -> ConvexSolution:
        """Fit at `log_lambdas`. Raises `LinAlgError` if Newton's method does not converge."""
        start = self.normal.solve(log_lambdas)
        penalties, strengths = (
            start.penalties.copy(),
            np.exp(log_lambdas) * self.row_counts[:, None],
        )
        penalties[:, list(self.convex_penalties)] = 0
        fits = [
            self._minimize_objective(
                self.gram[k] + np.diag(penalties[k].sum(axis=0)),
                self.normal.rhs[k],
                strengths[k],
                theta,
            )
            for k, theta in enumerate(start.coefficients)
        ]
        coefficients, factors = map(np.stack, zip(*fits, strict=True))
        return ConvexSolution(penalties, coefficients, factors, self, log_lambdas, strengths)

    def _minimize_objective(
        self, matrix: Floats, rhs: Floats, strengths: Floats, theta: Floats
    ) -> tuple[Floats, Floats]:
        """Minimize θ' `matrix` θ / 2 - `rhs`'θ + Σ n λ_j P_j(θ), starting from `theta`.

        Returns the minimizer and the Cholesky factor of the last Hessian.
        """
        terms = [
            (strengths[j], self.convex_penalties[j], columns) for j, columns in self.columns.items()
        ]

        def compute_gradient(point: Floats) -> Floats:
            gradient: Floats = matrix @ point - rhs
            for strength, penalty, columns in terms:
                gradient[columns] += strength * penalty.compute_gradient(point[columns])
            return gradient

        objective_scale, is_converged = abs(rhs @ theta), False
        for _ in range(MAX_STEPS):
            gradient, hessian = compute_gradient(theta), matrix.copy()
            for strength, penalty, columns in terms:
                hessian[np.ix_(columns, columns)] += strength * penalty.compute_hessian(
                    theta[columns]
                )
            step = -solve_cholesky_batch(hessian[None], gradient[None])[0]  # factorizes in place
            if is_converged:
                return theta + step, hessian
            # The objective is convex, so its directional derivative shows whether a step is too
            # long. Near the minimum that derivative stays accurate, unlike the objective's value.
            slope = gradient @ step
            is_converged, length = -slope <= 1e-18 * objective_scale, 1.0
            while (
                length > 1e-30 and not compute_gradient(theta + length * step) @ step <= -slope / 4
            ):
                length /= 2
            theta = theta + length * step
        raise np.linalg.LinAlgError(f"Newton's method did not converge in {MAX_STEPS} steps.")


@dataclass(frozen=True)
class ConvexSolution(CholeskySolution):
    """K fits. `penalties` holds only the quadratic penalties, so REML and GCV do not apply."""

    equations: ConvexEquations
    log_lambdas: Floats
    strengths: Floats
    """(K, J): n λ_j."""

    @cached_property
    @override
    def jacobian(self) -> Floats:
        gradients = self.penalties * self.coefficients[:, None]
        for k, j, columns, penalty in self._convex_terms:
            gradients[k, j, columns] = self.strengths[k, j] * penalty.compute_gradient(
                self.coefficients[k, columns]
            )
        return self.solve(-gradients)

    @property
    @override
    def edf(self) -> Floats:
        edf: Floats = (self.inverse * self.equations.gram).sum(axis=2)
        return edf

    @override
    def _apply_penalty_hessians(self, adjoint: Floats) -> Floats:
        """Also add half the third-derivative term, by a central difference of Hessians along u."""
        out = self.penalties * adjoint
        for k, j, columns, penalty in self._convex_terms:
            theta, u = self.coefficients[k, columns], adjoint[k, 0, columns]
            out[k, j, columns] += self.strengths[k, j] * penalty.compute_hessian(theta) @ u
            if h := 1e-5 * np.linalg.norm(theta) / (np.linalg.norm(u) or np.inf):
                third = (
                    penalty.compute_hessian(theta + h * u) - penalty.compute_hessian(theta - h * u)
                ) / (2 * h)
                out[k][:, columns] += (
                    self.strengths[k, j] / 2 * self.jacobian[k][:, columns] @ third
                )
        return out

    @property
    def _convex_terms(self) -> list[tuple[int, int, Ints, ConvexPenalty]]:
        """The fold, lambda index, columns and penalty, for each fold and convex penalty."""
        penalties, folds = self.equations.convex_penalties, range(len(self.coefficients))
        return [
            (k, j, columns, penalties[j])
            for k in folds
            for j, columns in self.equations.columns.items()
        ]
