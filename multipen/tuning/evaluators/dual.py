"""The held-out loss of a wide ridge model, from its dual form. It has no line scans.

If E maps a response to held-out errors and f_j is term j's fitted contribution, the errors'
derivative in log λ_j is E f_j.
"""

from dataclasses import dataclass
from typing import Self, override

import numpy as np

from multipen.solvers.derivatives import Derivatives
from multipen.solvers.dual import DualEquations, DualSolution
from multipen.solvers.problem import LeastSquaresProblem
from multipen.tuning.criteria import Criterion
from multipen.tuning.evaluators.evaluator import CriterionEvaluator


@dataclass(frozen=True)
class DualEvaluator(CriterionEvaluator[DualSolution]):
    """Scores the fold fits on their held-out rows, without forming their coefficients."""

    criterion: Criterion
    problem: LeastSquaresProblem
    equations: DualEquations
    row_count: int
    deviance_floor: float
    has_scale = True

    @classmethod
    def from_equations(
        cls, criterion: Criterion, problem: LeastSquaresProblem, equations: DualEquations
    ) -> Self:
        """Return the evaluator of `problem`, whose folds `equations` solves."""
        row_count = sum(map(len, equations.held_out))
        return cls(criterion, problem, equations, row_count, problem.rounding_deviance)

    @override
    def compute_deviance(self, fits: DualSolution) -> Derivatives:
        response = self.equations.response
        duals, adjoints = np.zeros((2, len(fits.error_maps), len(response)))
        loss, lambda_count = 0.0, len(fits.inverse_lambdas)
        for fold, dual, adjoint in zip(fits.error_maps, duals, adjoints, strict=True):
            dual[fold.training], errors = (part[:, 0] for part in fold.apply(response[:, None]))
            adjoint[fold.training], adjoint[fold.held_out] = fold.apply_transpose(errors), errors
            loss += float(errors @ errors)
        gradient, hessian = np.zeros(lambda_count), np.zeros((lambda_count, lambda_count))
        for fold, adjoint, contributions, adjoint_contributions in zip(
            fits.error_maps,
            adjoints,
            fits.apply_kernels(duals),
            fits.apply_kernels(adjoints),
            strict=True,
        ):
            dual_jacobian, error_jacobian = fold.apply(contributions)
            cross = adjoint_contributions[fold.training].T @ dual_jacobian
            gradient += 2 * adjoint @ contributions
            hessian += 2 * (error_jacobian.T @ error_jacobian + cross + cross.T)
        return Derivatives(loss, gradient, hessian - np.diag(gradient))
