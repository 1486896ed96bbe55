"""Trust-region Newton descent to one local minimum within the bounds. Every search uses it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from multipen.arrays import Floats
from multipen.kernels import compile_kernel
from multipen.tuning.objective import Point, TuningObjective

MAX_STEPS = 200
MAX_RADIUS = 2.0
"""The default limit on the trust radius, which bounds each coordinate of a step in position."""


@dataclass(frozen=True, slots=True)
class DescentState:
    """An iterate, and the minimum of the score's quadratic model within the trust region."""

    point: Point
    predicted_position: Floats
    """The position of that minimum."""
    predicted_gain: float
    """The decrease in the score that the model predicts there."""
    is_interior: bool
    """Whether that minimum is interior to the trust region, so predicts where descent will end."""
    reached_limit: bool = False
    """Whether descent stops here because it has taken `MAX_STEPS` steps."""


def iter_descent(
    objective: TuningObjective, point: Point, tolerance: float, max_radius: float = MAX_RADIUS
) -> Iterator[DescentState]:
    """Yield `point` and each accepted iterate, until the predicted gain is within `tolerance`."""
    transform, radius = objective.transform, max_radius
    rounding_error = 1e-14 * abs(point.score.value) + 1e-11

    def solve_subproblem() -> DescentState:
        gradient, hessian = transform.transform_derivatives(point.score, point.log_lambdas)
        lower = np.maximum(transform.lower - point.position, -radius)
        upper = np.minimum(transform.upper - point.position, radius)
        step = np.zeros(len(lower))
        gain, norm = _minimize_quadratic(gradient, hessian, lower, upper, step, tolerance / 1e4)
        return DescentState(point, point.position + step, gain, norm < radius)

    state = solve_subproblem()
    yield state
    for _ in range(MAX_STEPS):
        if state.predicted_gain <= tolerance:
            return
        trial = objective.evaluate_position(state.predicted_position)
        actual_gain = -np.inf if trial is None else point.score.value - trial.score.value
        if actual_gain + rounding_error < state.predicted_gain / 4:
            radius = float(np.abs(state.predicted_position - point.position).max()) / 3
        else:
            radius = min(2 * radius, max_radius)
        # Near the minimum, the gradient is still informative when the scores agree to rounding.
        if trial is not None and actual_gain > -rounding_error:
            previous_gain, point = state.predicted_gain, trial
            state = solve_subproblem()
            yield state
            if actual_gain < rounding_error and state.predicted_gain > previous_gain / 2:
                return
        else:
            state = solve_subproblem()
    yield replace(state, reached_limit=not state.predicted_gain <= tolerance)


@compile_kernel
def _minimize_quadratic(
    gradient: Floats, hessian: Floats, lower: Floats, upper: Floats, step: Floats, tolerance: float
) -> tuple[float, float]:
    """Minimise g's + s'Hs / 2 within bounds by coordinate descent, which needs no convexity.

    Fills `step`, and overwrites `gradient`. Returns the gain, and the infinity norm of `step`.
    """
    total_gain = 0.0
    for _ in range(1000):
        gain = 0.0
        for j in range(len(step)):
            slope, curvature = gradient[j], hessian[j, j]
            target = lower[j] if slope > 0 else upper[j]
            if abs(slope) < curvature * abs(target - step[j]):
                target = step[j] - slope / curvature
            delta = target - step[j]
            gain -= delta * (slope + curvature * delta / 2)
            step[j] = target
            for i in range(len(step)):
                gradient[i] += hessian[j, i] * delta
        total_gain += gain
        if gain <= 1e-14 * total_gain + tolerance:
            break
    norm = 0.0
    for delta in step:
        if abs(delta) > norm:
            norm = abs(delta)
    return total_gain, norm
