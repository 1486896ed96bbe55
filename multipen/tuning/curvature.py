"""The Hessian of an exact GLM criterion, for `TuningResult.posterior_hessian`.

The search uses the working model's Hessian, which omits the dependence of the weights on lambda.
Inference needs the exact one, and gets it from forward differences of the exact gradient.
"""

from dataclasses import replace

import numpy as np

from multipen.arrays import Floats
from multipen.solvers.glm.newton import GLMFit
from multipen.tuning.evaluators.glm import GLMEvaluator
from multipen.tuning.objective import evaluate_score

LAMBDA_STEP = 1e-4
"""In log lambda. A fit that starts on the tangent then needs one Hessian of the deviance."""
PARAMETER_STEP = 0.02
"""In the position of the family's parameter, whose curvature comes from values alone."""
LARGE_ROW_COUNT, TOLERANCE = 50_000, 0.01
"""With this many rows each difference is costly, and the working model is usually accurate. One
difference then checks its row sums, to this fraction of the diagonal."""


def compute_exact_hessian(
    evaluator: GLMEvaluator,
    log_lambdas: Floats,
    directions: Floats,
    working_hessian: Floats,
    parameter_position: float | None = None,
) -> Floats:
    """Return the score's Hessian (F, F) along `directions` (J, F) in log lambda.

    If the family's parameter minimises the same score, at `parameter_position`, it is profiled
    out. The search's `working_hessian` is kept for a large model if it is verified to be as good.
    """
    free_count, problem = directions.shape[1], evaluator.equations.problem
    if not free_count or (center := evaluate_score(evaluator, log_lambdas)) is None:
        return working_hessian
    score, fits = center

    def differentiate_gradient(direction: Floats) -> Floats:
        step = LAMBDA_STEP * direction
        starts = [fit.expansion.theta + step @ fit.solution.jacobian[0] for fit in fits]
        shifted = replace(evaluator, equations=replace(evaluator.equations, starts=starts))
        result = evaluate_score(shifted, log_lambdas + step)
        change = result[0].gradient - score.gradient if result else np.zeros(len(step))
        return np.asarray(change @ directions / LAMBDA_STEP)

    hessian, is_verified = working_hessian, False
    if free_count > 2 and problem.row_count >= LARGE_ROW_COUNT:
        errors = differentiate_gradient(directions.sum(axis=1)) - hessian.sum(axis=1)
        is_verified = bool((np.abs(errors) <= TOLERANCE * hessian.diagonal().clip(0.01)).all())
    if not is_verified:
        hessian = np.array([differentiate_gradient(direction) for direction in directions.T])
        hessian = (hessian + hessian.T) / 2
    if parameter_position is not None:
        reduction = _compute_reduction(evaluator, fits, score.value, parameter_position)
        hessian = hessian - directions.T @ reduction @ directions
    evaluator.equations.model_matrix.clear_cache()
    return hessian


def _compute_reduction(
    evaluator: GLMEvaluator, fits: list[GLMFit], value: float, position: float
) -> Floats:
    """Return c c' / h (J, J), for the parameter's cross derivatives c and its curvature h."""
    log_lambdas, family = fits[0].log_lambdas, evaluator.responses.family
    below, above = (
        evaluate_score(
            replace(
                evaluator,
                equations=evaluator.equations.with_family(family.with_parameter(shifted), fits),
            ),
            log_lambdas,
        )
        for shifted in (position - PARAMETER_STEP, position + PARAMETER_STEP)
    )
    if below and above:
        cross = (above[0].gradient - below[0].gradient) / (2 * PARAMETER_STEP)
        curvature = (above[0].value + below[0].value - 2 * value) / PARAMETER_STEP**2
        if curvature > 1e-2:  # otherwise the parameter is at a limit, such as the Poisson's
            return np.outer(cross, cross / curvature)
    return np.zeros((len(log_lambdas),) * 2)
