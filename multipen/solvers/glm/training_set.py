"""The penalized deviance of one training set, and its quadratic expansion. `newton` calls this."""

from dataclasses import dataclass

import numpy as np

from multipen.arrays import Floats
from multipen.families.links import LINKS
from multipen.solvers.glm.evaluation_point import EvaluationPoint, TrainingRows
from multipen.solvers.kernel import KernelEquations
from multipen.solvers.problem import LeastSquaresProblem
from multipen.solvers.quadratic import NormalEquations
from multipen.solvers.solution import Equations


@dataclass(frozen=True)
class DevianceEvaluation:
    """The deviance of a training set and its gradient, at one θ."""

    point: EvaluationPoint
    deviance: float
    """Infinite if a fitted mean is outside the family's domain."""
    gradient: Floats
    """(q,): the gradient of half the deviance, including the constraint rows."""
    information: float
    """The sum of the Fisher weights."""
    rounding_error: float
    """The change in the deviance that rounding error alone could cause."""

    @property
    def theta(self) -> Floats:
        """(q,): the coefficients."""
        return self.point.theta


@dataclass(frozen=True)
class QuadraticExpansion(DevianceEvaluation):
    """The second-order Taylor expansion of the deviance about `theta`."""

    equations: Equations
    """Their solution at any lambdas is the next Newton iterate."""


@dataclass(frozen=True)
class TrainingSet:
    """The objective function of one fit."""

    problem: LeastSquaresProblem
    """The working least-squares problem that supplies the coordinates and penalties."""
    training_rows: TrainingRows
    row_count: float
    """The n that multiplies the penalty."""
    constraint_rows: Floats
    """(r, q): pseudo-rows with zero responses that make the fit unique."""

    def evaluate_deviance(self, theta: Floats) -> DevianceEvaluation:
        """Evaluate the deviance and its gradient at `theta`."""
        point = EvaluationPoint(self.training_rows, theta)
        deviance, gradient, information, rounding_error = point.map_reduce(_sum_row_terms)
        gradient = gradient + self.constraint_rows @ theta @ self.constraint_rows
        return DevianceEvaluation(point, deviance, gradient, information, rounding_error)

    def expand_deviance(
        self, evaluation: DevianceEvaluation, use_fisher: bool = False
    ) -> QuadraticExpansion:
        """Add the Hessian to `evaluation`: the expected one if `use_fisher`, else the observed."""
        if isinstance(evaluation, QuadraticExpansion) and not use_fisher:
            return evaluation
        uses_kernels = self.problem.uses_kernels
        build = self._build_kernel_equations if uses_kernels else self._build_normal_equations
        return QuadraticExpansion(
            evaluation.point,
            evaluation.deviance,
            evaluation.gradient,
            evaluation.information,
            evaluation.rounding_error,
            build(evaluation, use_fisher),
        )

    def compute_objective(self, evaluation: DevianceEvaluation, log_lambdas: Floats) -> float:
        """Return the deviance plus twice the penalty, up to a constant."""
        violation = self.constraint_rows @ evaluation.theta
        penalty = self.compute_penalty_change(
            np.zeros_like(evaluation.theta), evaluation.theta, log_lambdas
        )
        return evaluation.deviance + penalty + float(violation @ violation)

    def compute_penalty_change(self, old: Floats, new: Floats, log_lambdas: Floats) -> float:
        """Return the change in twice the penalty from coefficients `old` to `new`."""
        penalties = self.problem.penalties
        changes = penalties @ ((new - old) * (new + old))
        for j, penalty in self.problem.convex_penalties.items():
            before, after = (
                penalty.function.value(theta[penalties[j] > 0]) for theta in (old, new)
            )
            changes[j] = 2 * (after - before)
        return float(self.row_count * np.exp(log_lambdas) @ changes)

    def _build_normal_equations(
        self, evaluation: DevianceEvaluation, use_fisher: bool
    ) -> Equations:
        gram = evaluation.point.map_reduce(
            lambda point: point.model_matrix.compute_gram(_compute_weights(point, use_fisher))
        )
        problem, gram = self.problem, gram + self.constraint_rows.T @ self.constraint_rows
        rhs, counts = (
            gram @ evaluation.theta - evaluation.gradient,
            np.array([self.row_count], float),
        )
        return problem.choose_equations(
            NormalEquations(gram[None], rhs[None], counts, problem.penalties)
        )

    def _build_kernel_equations(
        self, evaluation: DevianceEvaluation, use_fisher: bool
    ) -> Equations:
        """The kernel form needs real-valued rows √w x, so it uses the absolute weights."""
        problem, point = self.problem, evaluation.point
        weights = _compute_weights(point, use_fisher)
        is_used = weights != 0
        root_weights = np.sqrt(np.abs(weights[is_used]))
        slopes = (point.row_terms.gradient * self.training_rows.multiplicities)[is_used]
        targets = root_weights * point.linear_predictor[is_used] - slopes / root_weights
        rows = np.column_stack(
            [point.model_matrix.to_dense()[is_used] * root_weights[:, None], targets]
        )
        rows = np.concatenate([rows, np.pad(self.constraint_rows, [(0, 0), (0, 1)])])
        counts = np.array([self.row_count], float)
        return KernelEquations.from_roots([rows], problem.null_dimension, counts, problem.penalties)


def _sum_row_terms(point: EvaluationPoint) -> tuple[float, Floats, float, float]:
    """Return the deviance, gradient, information and rounding error of one partition."""
    terms, multiplicities, responses = (
        point.row_terms,
        point.training_rows.multiplicities,
        point.training_rows.responses,
    )
    is_valid = terms.is_valid.all() or (terms.is_valid | (multiplicities == 0)).all()
    deviances, slopes, fisher = (
        values if point.training_rows.splits is None else values * multiplicities
        for values in (terms.deviance, terms.gradient, terms.fisher_weights)
    )
    information, family = float(fisher.sum()), responses.family
    magnitude = LINKS[family.link].is_unconstrained * information + float(
        fisher @ point.linear_predictor**2
    )
    # A binomial mean near 1 has an absolute rounding error, which does not shrink with 1 - μ.
    mean_error = 1e-15 * float(responses.weights.sum()) if family.is_binomial else 0
    deviance = float(deviances.sum()) if is_valid else np.inf
    return (
        deviance,
        point.model_matrix.rmatvec(slopes),
        information,
        1e-14 * magnitude + mean_error,
    )


def _compute_weights(point: EvaluationPoint, use_fisher: bool) -> Floats:
    return (
        point.row_terms.fisher_weights if use_fisher else point.row_terms.newton_weights
    ) * point.training_rows.multiplicities
