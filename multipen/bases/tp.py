"""`bs="tp"`: thin plate regression splines (Wood 2003). `radial.py` has the general case.

With one covariate and m = 2, the full spline is a line plus Σ δ_i |x - x_i|³ / 12, penalized by
∫ g''². That is piecewise cubic, and is built here without forming E_ij = |x_i - x_j|³ / 12.
"""

from dataclasses import replace
from math import comb

import numpy as np

from multipen.arrays import Floats
from multipen.bases.basis import (
    Basis,
    BasisRequest,
    Orders,
    RowAverager,
    Traits,
    evaluate_functions,
    format_orders,
)
from multipen.bases.natural import build_natural_splines, compute_second_derivatives
from multipen.bases.radial import build_thin_plate
from multipen.errors import ArgumentError, FormulaError
from multipen.kernels import compile_inline_kernel, compile_kernel
from multipen.linalg import normalize_signs

MAX_KNOTS = 2000
"""As in mgcv, up to this many distinct values are all knots. Of more, mgcv samples this many."""
SUBSAMPLED_KNOT_COUNT = 1000
"""This many evenly spaced ranks approximate the basis on all values better than mgcv's sample."""


def describe(m: Orders, dimension: int) -> Traits:
    """Default to the lowest order with 2m > d + 1, and to 8, 27 or 100 penalized functions."""
    if m[1:] not in ((), (0,)):
        raise FormulaError(
            "m= is the order of the penalty, and a second entry can only be 0, but received "
            f"m={format_orders(m)}."
        )
    order = (dimension + 3) // 2 if not m or m[0] is None else m[0]
    if 2 * order <= dimension:
        raise FormulaError(
            f"m= must be at least {dimension // 2 + 1} for {dimension} covariates, not {order}."
        )
    null_size = comb(order + dimension - 1, dimension)
    orders, default_k = (order, 0)[: max(len(m), 1)], null_size + {1: 8, 2: 27}.get(dimension, 100)
    return Traits(
        orders, max(null_size + 1, 3), default_k, 2 * order - dimension, has_constant=len(m) < 2
    )


def place_knots(unique_x: Floats, request: BasisRequest, user_knots: Floats | None) -> Floats:
    """Use every distinct value, up to a limit.

    Above it, use evenly spaced ranks for one covariate, and a random sample for several.
    """
    if user_knots is not None:
        if len(user_knots) < request.k:
            raise ArgumentError(
                f"bs='tp' needs at least k={request.k} distinct knots, but {len(user_knots)} were "
                "given. Add knots, or decrease k."
            )
        return user_knots
    if len(unique_x) <= MAX_KNOTS:
        return unique_x
    if unique_x.ndim > 1:
        ranks = np.sort(np.random.default_rng(0).choice(len(unique_x), MAX_KNOTS, replace=False))
    else:
        knot_count = min(max(SUBSAMPLED_KNOT_COUNT, 10 * request.k), MAX_KNOTS)
        ranks = np.linspace(0, len(unique_x) - 1, knot_count).round().astype(np.intp)
    return unique_x.take(ranks, axis=0)


def build(average: RowAverager, knots: Floats, request: BasisRequest) -> Basis:
    """Truncate the full spline to k functions."""
    if knots.ndim > 1 or request.orders != (2,) or request.needs_full_standard_map:
        return build_thin_plate(average, knots, request)
    vectors = normalize_signs(_compute_leading_eigenvectors(knots, request.k))
    constraints = np.stack([vectors.sum(axis=0), knots @ vectors], axis=1)
    delta = np.linalg.qr(constraints, mode="complete")[0][:, 2:].T @ vectors.T
    basis = build_natural_splines(knots, compute_second_derivatives(knots, delta))
    return replace(basis, standard_map=_compute_linear_parts(average, knots, basis))


def _compute_linear_parts(average: RowAverager, knots: Floats, basis: Basis) -> Floats:
    """Return each function's linear part (2, k): its value at the mean of x, and slope times sd.

    Outside the knots, the radial part is linear, with opposite signs on the two sides. So the
    linear part is the average of the two tangents.
    """
    mean, mean_square = average(lambda x: np.array([x.sum(), x @ x]) / len(x))
    sd = np.sqrt(mean_square - mean**2)
    left, right = knots[0] - 1, knots[-1] + 1
    values = evaluate_functions(basis.functions, np.array([left, knots[0], knots[-1], right]))
    from_first, from_last = mean - knots[0], mean - knots[-1]
    tangents = [[-from_first, 1 + from_first, 1 - from_last, from_last], [-sd, sd, -sd, sd]]
    linear_parts: Floats = np.array(tangents) / 2 @ values
    return linear_parts


def _compute_leading_eigenvectors(knots: Floats, k: int) -> Floats:
    """Return the k eigenvectors of E with eigenvalues of largest magnitude, by Lanczos iteration.

    The eigenvalues decay as j⁻⁴, so about 2k steps suffice, without restarts. ARPACK gives the same
    vectors, but its callbacks into Python take a quarter of the time of a small fit.
    """
    m, steps = len(knots), 2 * k + 4
    while 2 * steps < m:
        krylov, projected = np.empty((steps + 1, m)), np.zeros((steps + 1, steps))
        # A pseudorandom start has a component along every eigenvector.
        krylov[0] = np.sin(np.arange(1.0, m + 1) ** 2)
        _run_lanczos(knots, krylov, projected)
        values, vectors = np.linalg.eigh(projected[:-1])
        leading = np.argsort(-np.abs(values))[:k]
        residuals = np.abs(projected[-1, -1] * vectors[-1, leading])
        if (residuals <= 1e-12 * np.abs(values[leading])).all():
            return np.asarray(krylov[:-1].T @ vectors[:, leading])
        steps += k
    values, vectors = np.linalg.eigh(np.abs(knots[:, None] - knots) ** 3)
    return np.asarray(vectors[:, np.argsort(-np.abs(values))[:k]])


@compile_kernel
def _run_lanczos(knots: Floats, krylov: Floats, projected: Floats) -> None:
    """Extend `krylov[0]` to orthonormal rows Q, and fill in the lower triangle of Q E Q'."""
    _normalize_vector(krylov[0])
    for j in range(len(krylov) - 1):
        vector = krylov[j + 1]
        _apply_cubic_kernel(knots, krylov[j], vector)
        for _ in range(2):  # one Gram-Schmidt pass loses orthogonality through cancellation
            for i in range(j + 1):
                coefficient = _remove_projection(krylov[i], vector)
                projected[j, j] += coefficient if i == j else 0.0
        projected[j + 1, j] = _normalize_vector(vector)


@compile_inline_kernel
def _remove_projection(unit: Floats, vector: Floats) -> float:
    """Subtract from `vector` its projection on `unit`, in place, and return the coefficient."""
    coefficient = 0.0
    for i in range(len(vector)):
        coefficient += unit[i] * vector[i]
    for i in range(len(vector)):
        vector[i] -= coefficient * unit[i]
    return coefficient


@compile_inline_kernel
def _normalize_vector(vector: Floats) -> float:
    """Scale `vector` to unit length, in place, and return its original norm."""
    squares = 1e-300
    for value in vector:
        squares += value * value
    for i in range(len(vector)):
        vector[i] /= squares**0.5
    return float(squares**0.5)


@compile_kernel
def _apply_cubic_kernel(knots: Floats, vector: Floats, product: Floats) -> None:
    """Write Σ_j |x_i - x_j|³ v_j in O(m), by updating a cubic's coefficients in two sweeps."""
    m = len(knots)
    product.fill(0.0)
    for step in (1, -1):
        i = 0 if step == 1 else m - 1
        c0 = c1 = c2 = c3 = 0.0
        for _ in range(m - 1):
            c3 += vector[i]
            h = (knots[i + step] - knots[i]) * step
            c0 += h * (c1 + h * (c2 + h * c3))
            c1 += h * (2 * c2 + 3 * h * c3)
            c2 += 3 * h * c3
            i += step
            product[i] += c0
