"""The statistics of GLM fits, with exact values and gradients. `GLMSearch` minimises their score.

Each is a function of θ and of the Hessian H = X'WX + S, whose weights depend on θ. Its gradient in
log λ is its partial derivative at fixed θ, plus its gradient in θ times ∂θ / ∂log λ. None has a
Hessian: the search uses that of the working model.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, override

import numpy as np

from multipen.arrays import Floats, Ints
from multipen.families.responses import Responses
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.glm.equations import GLMEquations
from multipen.solvers.glm.evaluation_point import EvaluationPoint
from multipen.solvers.glm.newton import GLMFit
from multipen.solvers.model_matrix import ModelMatrix
from multipen.solvers.problem import LeastSquaresProblem, build_problem
from multipen.solvers.solution import Solution
from multipen.solvers.splits import Splits
from multipen.tuning.criteria import Criterion
from multipen.tuning.evaluators.evaluator import CriterionEvaluator
from multipen.tuning.evaluators.loo_rows import classify_rows


@dataclass(frozen=True)
class GLMEvaluator(CriterionEvaluator[list[GLMFit]]):
    """Scores the fold fits on their held-out rows, or else the one fit to all the rows."""

    criterion: Criterion
    problem: LeastSquaresProblem
    equations: GLMEquations
    row_count: int
    deviance_floor: float
    has_scale: bool

    @classmethod
    def from_problem(
        cls,
        criterion: Criterion,
        problem: LeastSquaresProblem,
        model_matrix: ModelMatrix,
        responses: Responses,
    ) -> Self:
        """Set up the training sets that `criterion` needs."""
        if criterion.split_argument:
            assert problem.splits
            row_count, training_count = sum(problem.splits.held_out_sizes), None
        else:
            row_count, training_count = (
                problem.row_count,
                problem.row_count - criterion.leaves_one_out,
            )
        equations = GLMEquations.from_problem(problem, model_matrix, responses, training_count)
        floor, has_scale = 1e3 * problem.rounding_deviance, responses.family.has_scale
        return cls(criterion, problem, equations, row_count, floor, has_scale)

    @property
    def responses(self) -> Responses:
        """The responses of all the rows."""
        return self.equations.responses

    @override
    def with_start(self, fits: list[GLMFit] | Floats) -> Self:
        return replace(self, equations=self.equations.with_starts(fits))

    @override
    def compute_deviance(self, fits: list[GLMFit]) -> Derivatives:
        if self.criterion.leaves_one_out:
            deviance = self._compute_leave_one_out_deviance(fits[0])
        else:
            sum_rows = _sum_held_out_deviance if self.criterion.split_argument else _sum_deviance
            parts = self.equations.model_matrix.dataset.run_jobs(
                lambda fit: self._differentiate_sum(fit, sum_rows), fits
            )
            deviance = sum(parts[1:], parts[0])
        # Rounding can take the deviance of an exact fit below zero.
        return replace(deviance, value=max(deviance.value, 0))

    @override
    def compute_edf(self, fits: list[GLMFit]) -> Derivatives:
        """Return the edf under Fisher's weights."""
        (fit,), solution = fits, fits[0].solve_fisher()
        partial_gradient, compute_weight_gradient = _differentiate_leverages(
            fit, solution, lambda point: point.row_terms.fisher_weights
        )

        def compute_trace(point: EvaluationPoint) -> tuple[float, Floats]:
            terms, leverages = point.row_terms, point.get_leverages(solution)
            row_gradient = (
                leverages + compute_weight_gradient(point)
            ) * terms.fisher_weight_derivatives
            return float(terms.fisher_weights @ leverages), row_gradient

        return self._differentiate_sum(fit, compute_trace, partial_gradient)

    @override
    def compute_profile_likelihood(self, fits: list[GLMFit]) -> Derivatives:
        (fit,), null_dimension = fits, self.problem.null_dimension
        value, scale = self.responses.optimize_scale(
            self.compute_penalized_deviance(fit), null_dimension
        )
        gradient = fit.solution.penalties[0] @ fit.theta**2 / scale / 2
        return Derivatives(value, gradient, np.full((len(gradient),) * 2, np.nan))

    @override
    def compute_log_determinant_ratio(self, fits: list[GLMFit]) -> Derivatives:
        (fit,), solution = fits, fits[0].solution
        return self._differentiate_sum(
            fit,
            lambda point: (
                0.0,
                point.get_leverages(solution) * point.row_terms.newton_weight_derivatives,
            ),
            solution.log_determinant_ratio.gradient,
        ).affine(1, solution.log_determinant_ratio.value)

    def compute_penalized_deviance(self, fit: GLMFit) -> float:
        """Return the deviance plus θ'Sθ, after the fit's last step."""
        expansion, penalty = fit.expansion, fit.solution.penalties[0].sum(axis=0)
        total = (
            expansion.deviance
            + expansion.gradient @ fit.last_step
            + penalty * expansion.theta @ fit.theta
        )
        return max(float(total), 0) + self.deviance_floor

    def _differentiate_sum(
        self,
        fit: GLMFit,
        sum_rows: Callable[[EvaluationPoint], tuple[float, Floats]],
        partial_gradient: Floats | float = 0.0,
    ) -> Derivatives:
        """Return a sum over the rows, with its total derivative in log lambda.

        `sum_rows` returns the sum, and its derivative in each row's linear predictor.
        `partial_gradient` is its derivative in log lambda at fixed θ.
        """

        def sum_partition(point: EvaluationPoint) -> tuple[float, Floats]:
            value, row_gradient = sum_rows(point)
            return value, point.model_matrix.rmatvec(row_gradient)

        value, theta_gradient = fit.expansion.point.map_reduce(sum_partition)
        gradient = partial_gradient + fit.solution.jacobian[0] @ theta_gradient
        return Derivatives(
            float(value + theta_gradient @ fit.last_step),
            gradient,
            np.full((len(gradient),) * 2, np.nan),
        )

    def _compute_leave_one_out_deviance(self, fit: GLMFit) -> Derivatives:
        """Sum each row's deviance after one Newton step that omits it: η + h D' / (1 - h D'').

        A singleton row, which alone determines a coefficient, has no such step and keeps its fitted
        value. At a row with an extreme value one step is far too short, so the model is refitted.
        """
        model_matrix, problem = self.equations.model_matrix, self.problem
        point = fit.expansion.point
        terms, leverages = point.row_terms, point.get_leverages(fit.solution)
        is_singleton, extreme = classify_rows(problem, model_matrix)
        complements = np.where(is_singleton, np.inf, 1 - leverages * terms.newton_weights)
        complements[extreme] = np.inf
        if complements.min() <= 0:
            return self._differentiate_sum(fit, lambda _: (np.inf, 0 * complements))
        shift = leverages * terms.gradient / complements
        held_out = self.responses.differentiate_deviance(point.linear_predictor + shift)
        partial_gradient, compute_weight_gradient = _differentiate_leverages(
            fit, fit.solution, lambda _: 2 * held_out.gradient * terms.gradient / complements**2
        )
        jacobian = (
            1
            + leverages
            * (terms.newton_weights + shift * terms.newton_weight_derivatives)
            / complements
        )
        row_gradient = (
            2 * held_out.gradient * jacobian
            + compute_weight_gradient(point) * terms.newton_weight_derivatives
        )
        row_gradient[extreme] -= 2 * held_out.gradient[extreme]
        deviance = np.delete(held_out.deviance, extreme).sum()
        loss = self._differentiate_sum(fit, lambda _: (deviance, row_gradient), partial_gradient)
        if len(extreme):
            refits = _build_refit_equations(self.equations, extreme).solve(fit.log_lambdas)
            loss = sum(
                (self._differentiate_sum(refit, _sum_held_out_deviance) for refit in refits), loss
            )
        return loss


def _sum_deviance(point: EvaluationPoint) -> tuple[float, Floats]:
    return point.row_terms.deviance.sum(), 2 * point.row_terms.gradient


def _sum_held_out_deviance(point: EvaluationPoint) -> tuple[float, Floats]:
    rows, terms = point.training_rows, point.row_terms
    assert rows.splits
    multiplicities = np.bincount(rows.splits.held_out[rows.fold], minlength=len(terms.gradient))
    return float(multiplicities @ terms.deviance), 2 * multiplicities * terms.gradient


def _differentiate_leverages(
    fit: GLMFit, solution: Solution, get_factors: Callable[[EvaluationPoint], Floats]
) -> tuple[Floats, Callable[[EvaluationPoint], Floats]]:
    """Differentiate Σ c_i x_i'H⁻¹x_i, for the constants c that `get_factors` returns.

    Returns the gradient in log λ (J,), and a function for the derivative in each row's weight.
    """
    point, penalties = fit.expansion.point, solution.penalties[0]
    if point.model_matrix.dataset.row_count < len(fit.theta):
        x = point.model_matrix.to_dense()
        solved = solution.solve(x[None])[0]
        gradient = -penalties @ (get_factors(point) @ solved**2)
        return gradient, lambda partition: -get_factors(partition) @ (solved @ x.T) ** 2
    gram = point.map_reduce(
        lambda partition: partition.model_matrix.compute_gram(get_factors(partition))
    )
    sandwich = solution.solve(solution.solve(gram[None]).mT.copy())[0]
    return (
        -penalties @ sandwich.diagonal(),
        lambda partition: -partition.model_matrix.compute_quadratic_forms(sandwich),
    )


def _build_refit_equations(equations: GLMEquations, rows: Ints) -> GLMEquations:
    """Return the equations of one training set for each of `rows`, which holds out that row."""
    problem = equations.problem
    is_active = problem.penalties.any(axis=1)
    held_out = build_problem(problem.dataset, Splits(list(rows[:, None])), is_active, 1)
    model_matrix = ModelMatrix.from_dataset(equations.model_matrix.dataset, held_out.coordinates)
    return GLMEquations.from_problem(held_out, model_matrix, equations.responses, None)
