"""Critical values of confidence intervals, and intervals for the log lambdas."""

import numpy as np
from scipy import special

from multipen.arrays import Floats
from multipen.errors import ArgumentError
from multipen.tuning.objective import evaluate_score
from multipen.tuning.tune import TuningResult

MAX_CROSSING_STEPS = 40
CROSSING_TOLERANCE = 0.05
"""In log lambda. The last Newton step is still taken, which leaves an error near its square."""


def check_alpha(alpha: float) -> None:
    """Raise `ArgumentError` unless `alpha` is a float strictly between 0 and 1."""
    if not isinstance(alpha, float) or not 0 < alpha < 1:
        raise ArgumentError(f"alpha must lie between 0 and 1, not {alpha!r}.")


def compute_t_multiplier(alpha: float, df: float) -> float:
    """Return the half-width of a two-sided 1 - alpha interval, in standard errors."""
    check_alpha(alpha)
    return float(
        special.ndtri(1 - alpha / 2) if df == np.inf else special.stdtrit(df, 1 - alpha / 2)
    )


def compute_log_lambda_intervals(tuning: TuningResult, alpha: float) -> tuple[Floats, Floats]:
    """Return the lower and upper limits (F,) for the free log lambdas, within the search bounds.

    The score is treated as a negative log likelihood, whose Hessian gives a Wald interval. That is
    uninformative on a plateau or at a bound. There the interval is the range of that lambda, with
    the others fixed, over which the score is within z² / 2 of its minimum. It is NaN if the
    criterion does not support line scans.
    """
    point, bounds, z = tuning.optimum, tuning.bounds, compute_t_multiplier(alpha, np.inf)
    hessian = tuning.posterior_hessian
    has_curvature = (
        (point.log_lambdas > bounds.lower)
        & (point.log_lambdas < bounds.upper)
        & (hessian.diagonal() > 1e-2)
    )
    eigenvalues, eigenvectors = np.linalg.eigh(hessian[np.ix_(has_curvature, has_curvature)])
    half_width = np.zeros(len(has_curvature))
    half_width[has_curvature] = z * np.sqrt(eigenvectors**2 @ (1 / eigenvalues.clip(1e-12)))
    lower, upper = point.log_lambdas - half_width, point.log_lambdas + half_width
    if not tuning.objective.can_scan:
        lower, upper = np.where(has_curvature, [lower, upper], np.nan)
    elif not has_curvature.all():
        grid = np.linspace(bounds.lower, bounds.upper, 200, axis=1)
        is_outside = tuning.objective.compute_profiles(point, grid) > point.score.value + z**2 / 2
        below = np.where(is_outside & (grid < point.log_lambdas[:, None]), grid, -np.inf).max(
            axis=1
        )
        above = np.where(is_outside & (grid > point.log_lambdas[:, None]), grid, np.inf).min(axis=1)
        if not tuning.objective.has_exact_scans:
            for index in np.flatnonzero(~has_curvature).tolist():
                below[index] = _find_crossing(tuning, index, z, below[index], bounds.lower[index])
                above[index] = _find_crossing(tuning, index, z, above[index], bounds.upper[index])
        lower, upper = np.where(has_curvature, lower, below), np.where(has_curvature, upper, above)
    return np.maximum(lower, bounds.lower), np.minimum(upper, bounds.upper)


def _find_crossing(tuning: TuningResult, index: int, z: float, guess: float, bound: float) -> float:
    """Return where the exact score has risen by z² / 2, between the optimum and `bound`.

    Only the free log lambda `index` moves. Newton's method starts from the working model's
    `guess`, with bisection as a safeguard. Returns `bound` if the score stays lower.
    """
    point, mapping = tuning.optimum, tuning.lambda_map
    sign, extent = np.sign(bound - point.log_lambdas[index]), abs(bound - point.log_lambdas[index])
    inside, outside, distance = 0.0, np.inf, min(abs(guess - point.log_lambdas[index]), extent)
    for _ in range(MAX_CROSSING_STEPS):
        if inside == extent:
            return bound
        shift = sign * distance * (np.arange(len(point.log_lambdas)) == index)
        evaluation = evaluate_score(
            tuning.evaluator, mapping.to_log_lambdas(point.log_lambdas + shift)
        )
        excess, slope = np.inf, 0.0
        if evaluation:
            excess = evaluation[0].value - point.score.value - z**2 / 2
            slope = sign * evaluation[0].gradient @ mapping.matrix[:, index]
        inside, outside = (inside, distance) if excess > 0 else (distance, outside)
        step = np.clip(-excess / slope, -2, 2) if slope > 0 else 2.0
        if not inside <= distance + step <= outside:
            step = (inside + outside) / 2 - distance
        distance = min(distance + step, extent)
        if abs(step) < CROSSING_TOLERANCE:
            break
    return float(point.log_lambdas[index] + sign * distance)
