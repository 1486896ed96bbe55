"""Trial steps for `FoldSolver`, for when a Newton step would change the sign of coefficients."""

from collections.abc import Iterator

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.solvers.proximal.active_hessian import CholeskyHessian, WoodburyHessian

MAX_DROPPED_COLUMNS = 200
"""The maximum number of coefficients that one active-set step sets to zero."""
OVERSHOOT = 1 + 1e-12
"""A step is lengthened by this factor, so that it reaches zero despite rounding error."""


def iter_trial_steps(
    hessian: CholeskyHessian | WoodburyHessian, theta: Floats, step: Floats, has_l1: Bools
) -> Iterator[Floats]:
    """Yield the Newton `step`, then an active-set step if signs change, then shortened steps.

    `has_l1` marks the columns whose coefficients must stop at zero.
    """
    yield step
    length = _find_first_zero_crossing(theta, step, has_l1)[0]
    if length < 1:
        yield _compute_active_set_step(hessian, theta, step, has_l1)
    for exponent in range(length >= 1, 8):
        yield min(length, 1) * OVERSHOOT / 4**exponent * step


def _compute_active_set_step(
    hessian: CholeskyHessian | WoodburyHessian, theta: Floats, step: Floats, has_l1: Bools
) -> Floats:
    """Follow `step`, fixing each coefficient that reaches zero and re-solving for the others.

    With more non-zeros than rows, the Hessian is singular and a straight step makes little
    progress. Fixing column j subtracts H⁻¹e_j e_j'H⁻¹ / H⁻¹_jj from H⁻¹, which costs one solve.
    """
    current, is_free = theta.copy(), has_l1.copy()
    downdates = np.empty((MAX_DROPPED_COLUMNS, len(theta)))
    for i in range(MAX_DROPPED_COLUMNS):
        length, j = _find_first_zero_crossing(current, step, is_free)
        current += min(length, 1) * step
        if length >= 1:
            break
        is_free[j] = False
        column = hessian.solve(np.eye(1, len(theta), j))[0] - downdates[:i, j] @ downdates[:i]
        if not column[j] > 0:
            break
        step = (1 - length) * (step - column * (step[j] / column[j]))
        downdates[i] = column / np.sqrt(column[j])
    return np.where(has_l1 & ~is_free, 0, current) - theta


def _find_first_zero_crossing(theta: Floats, step: Floats, mask: Bools) -> tuple[float, int]:
    """Return the fraction of `step` where a column in `mask` first reaches zero, and its index."""
    fractions = np.full(len(theta), np.inf)
    np.divide(-theta, step, out=fractions, where=mask & (step * theta < 0))
    index = int(fractions.argmin())
    return float(fractions[index]), index
