"""Represent a spline of one covariate on breakpoints that are not values of the data.

A thin plate spline has a knot at each distinct value, and storing it would store the column. So
`design/smooth.py` interpolates it by a cubic spline whose breakpoints come from bisecting [0, 1].
"""

from functools import cache

import numpy as np

from multipen.arrays import Floats
from multipen.bases.basis import Basis, BasisFunctions, evaluate_functions
from multipen.bases.piecewise import PiecewiseCubic
from multipen.kernels import compile_kernel

TOLERANCE = 2e-6
"""The largest error allowed in a function whose root mean square over the knots is 1."""
MAX_BISECTIONS = 48
MAX_PIECES_PER_FUNCTION = 256
MAX_ELEMENTS = 1_000_000
"""The limit on the number of pieces times the number of functions."""


def resample_basis(basis: Basis, knots: Floats, outer_degree: int) -> PiecewiseCubic | None:
    """Interpolate the functions of `basis` to `TOLERANCE`, or return None if a limit is exceeded.

    They must be twice differentiable between `knots`, which span [0, 1], and polynomials of
    `outer_degree` outside.
    """
    functions, size = basis.functions, basis.functions.size
    expected = evaluate_functions(functions, knots)
    outer_pieces = compute_outer_pieces(functions, outer_degree)
    breakpoints = _get_uniform_breakpoints((16 * size).bit_length())
    for _ in range(MAX_BISECTIONS):
        if len(breakpoints) > min(MAX_PIECES_PER_FUNCTION * size, MAX_ELEMENTS // size):
            break
        spline = interpolate_spline(functions, breakpoints, outer_pieces)
        errors = evaluate_functions(spline, knots) - expected
        if basis.orthonormalizer is not None:
            errors = errors @ basis.orthonormalizer
        is_inaccurate = np.abs(errors).max(axis=1) > TOLERANCE / len(knots) ** 0.5
        if not is_inaccurate.any():
            return spline
        breakpoints = _bisect_pieces(breakpoints, knots[is_inaccurate])
    return None


def _bisect_pieces(breakpoints: Floats, points: Floats) -> Floats:
    """Add the midpoint of each piece that holds one of `points`, and of the adjacent pieces."""
    is_split = np.zeros(len(breakpoints) + 3, bool)
    indices = breakpoints.searchsorted(points)
    is_split[indices] = is_split[indices + 1] = is_split[indices + 2] = True
    midpoints = (breakpoints[1:] + breakpoints[:-1])[is_split[2:-2]] / 2
    return np.sort(np.concatenate([breakpoints, midpoints]))


def compute_outer_pieces(functions: BasisFunctions, degree: int) -> Floats:
    """Return the Taylor coefficients (k, 8) of the polynomials left of 0 and right of 1."""
    points, to_coefficients = _get_outer_stencil(degree)
    return evaluate_functions(functions, points).T @ to_coefficients


def interpolate_spline(
    functions: BasisFunctions, breakpoints: Floats, outer_pieces: Floats
) -> PiecewiseCubic:
    """Return the cubic spline through the values at `breakpoints`, clamped to `outer_pieces`."""
    pieces = np.empty((functions.size, 4 * len(breakpoints) + 4))
    pieces[:, :4], pieces[:, -4:] = outer_pieces[:, :4], outer_pieces[:, 4:]
    values = np.ascontiguousarray(evaluate_functions(functions, breakpoints).T)
    _fill_inner_pieces(breakpoints, values, pieces, np.empty((3, len(breakpoints))))
    return PiecewiseCubic.from_knots(breakpoints, pieces)


@cache
def _get_uniform_breakpoints(bisection_count: int) -> Floats:
    return np.linspace(0, 1, 2**bisection_count + 1)


@cache
def _get_outer_stencil(degree: int) -> tuple[Floats, Floats]:
    """Return points on both sides of [0, 1], and the map from values there to coefficients."""
    steps, to_coefficients = np.arange(degree + 1.0), np.zeros((2, degree + 1, 2, 4))
    for side, offsets in enumerate((-steps, steps)):
        to_coefficients[side, :, side, : degree + 1] = np.linalg.inv(offsets ** steps[:, None])
    return np.concatenate([-steps, 1 + steps]), to_coefficients.reshape(-1, 8)


@compile_kernel
def _fill_inner_pieces(
    breakpoints: Floats, values: Floats, pieces: Floats, workspace: Floats
) -> None:
    """Solve the tridiagonal equations for g''/6 at the breakpoints, by the Thomas algorithm."""
    last = len(breakpoints) - 1
    inverse_widths, inverse_pivots, solution = workspace[0], workspace[1], workspace[2]
    previous_width = eliminated = 0.0
    for i in range(last + 1):
        width = breakpoints[i + 1] - breakpoints[i] if i < last else 0.0
        inverse_widths[i] = 1 / width if i < last else 0.0
        inverse_pivots[i] = 1 / (2 * (previous_width + width) - eliminated)
        previous_width, eliminated = width, width * width * inverse_pivots[i]
    for j in range(len(values)):
        y, c = values[j], pieces[j]
        previous_slope, eliminated = c[1], 0.0
        for i in range(last):
            slope = (y[i + 1] - y[i]) * inverse_widths[i]
            solution[i] = (slope - previous_slope - eliminated) * inverse_pivots[i]
            previous_slope, eliminated = slope, (breakpoints[i + 1] - breakpoints[i]) * solution[i]
        right = (c[len(c) - 3] - previous_slope - eliminated) * inverse_pivots[last]
        for i in range(last - 1, -1, -1):
            width = breakpoints[i + 1] - breakpoints[i]
            left = solution[i] - width * inverse_pivots[i] * right
            c[4 * i + 4] = y[i]
            c[4 * i + 5] = (y[i + 1] - y[i]) * inverse_widths[i] - width * (2 * left + right)
            c[4 * i + 6] = 3 * left
            c[4 * i + 7] = (right - left) * inverse_widths[i]
            right = left
