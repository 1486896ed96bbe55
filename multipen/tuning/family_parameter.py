"""Likelihood estimation of a family's parameter, such as the negative binomial's theta.

The parameter's *position* is its value on the unbounded scale that `Family.with_parameter` takes.
The two GLM engines call this module.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from multipen.arrays import Floats
from multipen.families import Family
from multipen.families.responses import Responses
from multipen.solvers.glm.evaluation_point import EvaluationPoint
from multipen.solvers.glm.newton import GLMFit
from multipen.tuning.evaluators.glm import GLMEvaluator
from multipen.tuning.glm_search import GLMSearch, get_glm_evaluator
from multipen.tuning.pooling import Pools
from multipen.tuning.tune import TuningResult

MAX_ALTERNATIONS = 30
TOLERANCE = 1e-7
"""The parameter has converged once an update gains less log likelihood than this."""


def tune_with_parameter(
    search: GLMSearch, starts: Sequence[Floats], pools: Pools | None
) -> TuningResult:
    """Tune the lambdas and the parameter alternately, from position 0, until both converge."""
    tuning = search.run(starts, pools)
    if search.evaluator.equations.problem.is_exact_fit:
        return replace(tuning, converged=True)
    position = searched_position = drift = 0.0
    is_likelihood = search.evaluator.criterion.is_likelihood
    for _ in range(MAX_ALTERNATIONS):
        evaluator, fits = get_glm_evaluator(tuning), tuning.optimum.fits
        if is_likelihood:
            position, gain = _estimate_by_reml(evaluator, fits[0], position)
        else:
            assert evaluator.problem.splits
            folds = evaluator.problem.splits.held_out
            linear = [
                fit.expansion.point.linear_predictor[rows]
                for fit, rows in zip(fits, folds, strict=True)
            ]
            held_out = evaluator.responses.select_rows(np.concatenate(folds))
            position, gain = estimate_by_likelihood(held_out, np.concatenate(linear), position)
        if gain < TOLERANCE * (1e5 if pools or not is_likelihood else 1):
            return replace(tuning, parameter_position=position) if is_likelihood else tuning
        search = search.with_family(evaluator.responses.family.with_parameter(position), fits)
        # The parameter rescales the weights, so rescale the lambdas by the same factor.
        before, after = (
            fits[0].expansion,
            search.evaluator.equations.training_sets[0].evaluate_deviance(fits[0].theta),
        )
        shift = float(np.log(after.information / before.information))
        start = (tuning.optimum.log_lambdas + shift).clip(search.bounds.lower, search.bounds.upper)
        drift += shift
        # After a large change, the objective differs enough to need a new global search.
        if pools or abs(position - searched_position) > 0.5 or abs(drift) > 0.2:
            tuning, searched_position, drift = search.run([*starts, start], pools), position, 0
        else:
            tuning = search.resume(tuning, start)
    return replace(tuning, converged=False)


def estimate_by_likelihood(
    responses: Responses, linear_predictor: Floats, start: float
) -> tuple[float, float]:
    """Return the most likely position at fixed means, and its log likelihood gain over `start`."""

    def compute_objective(position: float) -> float:
        trial = responses.with_family(responses.family.with_parameter(position))
        return trial.optimize_scale(trial.compute_deviance(linear_predictor) + 1e-100)[0]

    return _minimize_scalar(compute_objective, start, responses.family.parameter_range)


def _estimate_by_reml(evaluator: GLMEvaluator, fit: GLMFit, start: float) -> tuple[float, float]:
    """As `estimate_by_likelihood`, for a function tangent to REML at the parameter of `fit`.

    The parameter rescales the weights, by a large factor if the response is far from 1, so the
    function assumes that the lambdas are rescaled with them.
    """
    responses, expansion, solution = evaluator.responses, fit.expansion, fit.solution
    penalty = evaluator.compute_penalized_deviance(fit) - expansion.deviance
    null_dimension = evaluator.equations.problem.null_dimension
    determinant_gradient = expansion.point.map_reduce(
        lambda point: point.model_matrix.rmatvec(
            point.get_leverages(solution) * point.row_terms.newton_weight_derivatives
        )
    )
    adjoint = solution.solve(determinant_gradient[None, None] / 2)[0, 0]
    # Subtracting the score's gradient cancels the rescaling of any lambda that is fixed.
    scale_slope = null_dimension / 2 - float(evaluator.compute_score([fit]).gradient.sum())

    def sum_rows(family: Family, point: EvaluationPoint) -> tuple[float, float, float]:
        terms = point.training_rows.responses.with_family(family).differentiate_deviance(
            point.linear_predictor
        )
        row_adjoint = point.get_or_compute(adjoint, lambda: point.model_matrix.matvec(adjoint))
        change = (
            point.get_leverages(solution) @ terms.newton_weights / 2 - row_adjoint @ terms.gradient
        )
        return float(terms.fisher_weights.sum()), float(terms.deviance.sum()), float(change)

    def compute_objective(position: float) -> float:
        family = responses.family.with_parameter(position)
        information, deviance, change = expansion.point.map_reduce(partial(sum_rows, family))
        ratio = information / expansion.information
        value = responses.with_family(family).optimize_scale(
            max(deviance + ratio * penalty, 1e-100), null_dimension
        )[0]
        return value + change / ratio + scale_slope * float(np.log(ratio))

    return _minimize_scalar(compute_objective, start, responses.family.parameter_range)


def _minimize_scalar(
    function: Callable[[float], float], x: float, bounds: tuple[float, float]
) -> tuple[float, float]:
    """Return the minimiser and the gain, by finite-difference Newton steps of at most 2."""
    initial_value = value = function(x)
    for _ in range(40):
        below, above = function(x - 0.003), function(x + 0.003)
        slope, curvature = (above - below) / 0.006, (above + below - 2 * value) / 0.003**2
        step = float(np.clip(x - slope / max(curvature, abs(slope) / 2, 1e-300), *bounds)) - x
        while abs(step * slope) > TOLERANCE / 10 and not (trial := function(x + step)) < value:
            step /= 4
        if abs(step * slope) <= TOLERANCE / 10:
            break
        x, value = x + step, trial
    return x, initial_value - value
