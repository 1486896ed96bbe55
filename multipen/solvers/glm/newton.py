"""Minimize one training set's penalized deviance, by Newton's method with step halving.

`GLMEquations` calls this for each training set. Large models take BFGS steps first.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from multipen.arrays import Floats
from multipen.solvers.glm.training_set import DevianceEvaluation, QuadraticExpansion, TrainingSet
from multipen.solvers.solution import Solution

EXACT_TOLERANCE, SEARCH_TOLERANCE, INITIAL_TOLERANCE = 1e-17, 1e-10, 1e-4
"""An iteration stops when the predicted decrease is below this fraction of the objective. The last
Newton step is still taken, so the remaining error is about the square of the tolerance."""
MAX_STEPS, MAX_QUASI_NEWTON_STEPS = 100, 8
MIN_QUASI_NEWTON_OPERATIONS = 1e7
"""If a Hessian costs at least this many operations, quasi-Newton steps precede Newton's method."""


@dataclass(frozen=True)
class GLMFit:
    """The fit of one training set: its last quadratic expansion, and that expansion's solution."""

    training_set: TrainingSet
    log_lambdas: Floats
    expansion: QuadraticExpansion
    solution: Solution
    converged: bool

    @property
    def theta(self) -> Floats:
        """(q,): the coefficients."""
        return self.solution.coefficients.ravel()

    @property
    def last_step(self) -> Floats:
        """(q,): the small step from `expansion` to `theta`.

        To correct a value computed at `expansion`, add its gradient times this step.
        """
        return self.theta - self.expansion.theta

    def solve_fisher(self) -> Solution:
        """Return the solution with Fisher weights, which define the edf."""
        family = self.training_set.training_rows.responses.family
        if family.link == family.canonical_link:
            return self.solution
        return self.training_set.expand_deviance(self.expansion, use_fisher=True).equations.solve(
            self.log_lambdas
        )


def minimize_deviance(
    training: TrainingSet, start: Floats | QuadraticExpansion, log_lambdas: Floats, tolerance: float
) -> GLMFit:
    """Fit at `log_lambdas`, from `start`. Raises `LinAlgError` if no valid fit is found."""
    expansion, previous_decrease = run_quasi_newton(training, start, log_lambdas), np.inf
    for _ in range(MAX_STEPS):
        try:
            solution, is_newton = expansion.equations.solve(log_lambdas), True
        except np.linalg.LinAlgError:  # far from the optimum the Hessian may be indefinite
            solution = training.expand_deviance(expansion, use_fisher=True).equations.solve(
                log_lambdas
            )
            is_newton = False
        target = solution.coefficients[0]
        objective = training.compute_objective(expansion, log_lambdas)
        rounding_error = expansion.rounding_error
        step = target - expansion.theta
        decrease = abs(
            2 * expansion.gradient @ step
            + training.compute_penalty_change(expansion.theta, target, log_lambdas)
        )
        is_stalled = previous_decrease / 4 <= decrease <= 1e-9 * abs(objective) + rounding_error
        if (
            is_newton
            and objective < np.inf
            and (decrease <= tolerance * abs(objective) + rounding_error / 1e8 or is_stalled)
        ):
            return GLMFit(training, log_lambdas, expansion, solution, True)
        limit = min(objective + 1e-11 * abs(objective) + rounding_error, np.finfo(float).max)
        trials = (
            training.evaluate_deviance(expansion.theta + step / 2**halvings)
            for halvings in range(30)
        )
        trial = next(
            (t for t in trials if training.compute_objective(t, log_lambdas) <= limit), None
        )
        if trial is None:
            break
        expansion, previous_decrease = training.expand_deviance(trial), decrease
    if expansion.deviance == np.inf:
        raise np.linalg.LinAlgError("No valid fit was found: the deviance is infinite.")
    solution = replace(solution, coefficients=expansion.theta[None])
    return GLMFit(training, log_lambdas, expansion, solution, False)


def should_use_quasi_newton(training: TrainingSet) -> bool:
    """Return whether a new Hessian costs much more than a gradient and a dense solve."""
    problem = training.problem
    is_dense = not (
        problem.uses_kernels or problem.convex_penalties or problem.dataset.design.is_mostly_zeros
    )
    return is_dense and bool(
        problem.row_count * problem.penalties.shape[1] ** 2 >= MIN_QUASI_NEWTON_OPERATIONS
    )


def run_quasi_newton(
    training: TrainingSet, start: Floats | QuadraticExpansion, log_lambdas: Floats
) -> QuadraticExpansion:
    """Take BFGS steps from `start`, and return the quadratic expansion at the last point.

    BFGS starts from an existing Hessian. No steps are taken unless `should_use_quasi_newton`.
    """
    current: DevianceEvaluation = (
        start if isinstance(start, QuadraticExpansion) else training.evaluate_deviance(start)
    )
    if not should_use_quasi_newton(training) or current.deviance == np.inf:
        return training.expand_deviance(current)
    if isinstance(current, QuadraticExpansion):
        gram, tolerance = current.equations.gram[0], SEARCH_TOLERANCE / 10
    else:  # rescale the Gram matrix of the initial working problem to the current weights
        scale = current.information / training.problem.dataset.total_weight
        gram, tolerance = scale * training.problem.equations.gram[0], INITIAL_TOLERANCE
    penalty = training.row_count * np.exp(log_lambdas) @ training.problem.penalties
    for _ in range(MAX_QUASI_NEWTON_STEPS):
        negative_gradient = -current.gradient - penalty * current.theta
        objective = training.compute_objective(current, log_lambdas)
        _, step, failed = lapack.dposv(gram + np.diag(penalty), negative_gradient)
        if failed or step @ negative_gradient <= tolerance * objective:
            break
        trial = training.evaluate_deviance(current.theta + step)
        if not training.compute_objective(trial, log_lambdas) < objective:
            break
        change, predicted_change = trial.gradient - current.gradient, gram @ step
        if change @ step > 0 and predicted_change @ step > 0:
            gram = gram + np.outer(change, change / (change @ step))
            gram -= np.outer(predicted_change, predicted_change / (predicted_change @ step))
        current = trial
    return training.expand_deviance(current)
