"""Thin plate regression splines of any order m in d dimensions (Wood 2003), for `tp.build`.

The full spline is a polynomial of degree below m plus Σ δ_i η(‖x - x_i‖), with δ orthogonal to
those polynomials over the knots. Its penalty, the integral of the squared m-th derivatives, is
δ'Eδ for E_ij = η(‖x_i - x_j‖). Here δ is restricted to the span of the k eigenvectors of E whose
eigenvalues are largest in magnitude. The cost per row is proportional to the number of knots,
unless the spline is cubic.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement
from math import factorial, gamma, pi
from typing import Self

import numpy as np
from scipy.sparse.linalg import eigsh

from multipen.arrays import Floats, Ints
from multipen.bases.basis import (
    Basis,
    BasisFunctions,
    BasisRequest,
    RowAverager,
    evaluate_functions,
)
from multipen.bases.natural import compute_second_derivatives, integrate_second_derivatives
from multipen.bases.piecewise import PiecewiseCubic
from multipen.errors import DataError
from multipen.linalg import compute_r_factor, invert_upper_triangular, normalize_signs

TILE_ELEMENTS = 100_000


@dataclass(frozen=True)
class RadialFunctions:
    """k linear combinations of r radial functions and M monomials."""

    knots: Floats
    """(r, d)"""
    order: int
    covariate_scale: float
    center: Floats
    exponents: Ints
    """(M, d): the exponents of the monomials in x - `center`."""
    coefficients: Floats
    """(r + M, k)"""

    @property
    def size(self) -> int:
        """The number of functions, k."""
        return int(self.coefficients.shape[1])

    def fill(self, x: Floats, out: Floats) -> None:
        """Write the values at `x` into the column-major `out` (n, k)."""
        x, knot_count = x.reshape(len(x), len(self.center)), len(self.knots)
        step = TILE_ELEMENTS // knot_count + 1
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            values = self.evaluate_radial(x[rows]) @ self.coefficients[:knot_count]
            out[rows] = values + self.evaluate_monomials(x[rows]) @ self.coefficients[knot_count:]

    def compute_mean(self, x: Floats) -> Floats:
        """Return the means over `x`, (k,)."""
        return _compute_raw_moments(self, 1, x)

    def combine(self, matrix: Floats) -> Self:
        """Return the functions whose values are these values times `matrix` (k, r)."""
        return replace(self, coefficients=self.coefficients @ matrix)

    def to_fastest_form(self) -> BasisFunctions:
        """Return the same functions, as a `PiecewiseCubic` if there is one covariate and m = 2."""
        if (len(self.center), self.order) != (1, 2):
            return self
        knots, delta = self.knots[:, 0], self.coefficients[:-2]
        intercept, slope = self.coefficients[-2:]
        offsets, intercept = knots - knots[0], intercept + slope * (knots[0] - self.center)
        initial_values = np.column_stack(
            [intercept + offsets**3 @ delta / 12, slope - offsets**2 @ delta / 4]
        )
        pieces = integrate_second_derivatives(
            knots, compute_second_derivatives(knots, delta.T), initial_values
        )[0]
        return PiecewiseCubic.from_knots(knots, pieces.reshape(self.size, -1))

    def evaluate_monomials(self, x: Floats) -> Floats:
        """Return the monomials (n, M) at `x` (n, d)."""
        return np.asarray(((x - self.center)[:, None] ** self.exponents).prod(axis=2))

    def evaluate_radial(self, x: Floats) -> Floats:
        """Return η (n, r) at `x` (n, d): c r^(2m - d), and in even dimensions times log r.

        In log r, the distance is in the data's units. The full spline does not depend on those
        units, but its truncation does.
        """
        from scipy.spatial.distance import cdist  # slow to import

        m, d = self.order, x.shape[1]
        squares: Floats = cdist(x, self.knots, "sqeuclidean")
        scale = 1 / (4**m * pi ** (d / 2) * factorial(m - 1))
        if d % 2:
            values = np.sqrt(squares)
            values *= scale * gamma(d / 2 - m)
        else:
            values = squares * self.covariate_scale**2
            values += 1e-300
            np.log(values, out=values)
            values *= scale * (-1) ** (m + 1 + d // 2) / factorial(m - d // 2)
        for _ in range(m - (d + 1) // 2):
            values *= squares
        return values


def build_thin_plate(average: RowAverager, knots: Floats, request: BasisRequest) -> Basis:
    """Truncate the full spline to k functions. With `m=c(order, 0)`, omit its polynomials.

    The standard functions are the radial ones and the monomials, each with a mean square of 1.
    """
    knots = knots.reshape(len(knots), -1)
    center = average(lambda x: x.reshape(len(x), -1).mean(axis=0))
    order, k = request.orders[0], request.k
    exponents = _list_exponents(order, len(center))
    null_size = len(exponents)
    full = RadialFunctions(
        knots, order, request.covariate_scale, center, exponents, np.zeros((0, 0))
    )
    monomials = full.evaluate_monomials(knots)
    scaled_monomials = monomials / np.abs(monomials).max(axis=0).clip(1e-300)
    if np.linalg.matrix_rank(scaled_monomials, 1e-9) < null_size:
        raise DataError(
            "its covariates lie on a line or a curve, so the polynomials of degree below "
            f"m={order} are collinear. Remove a covariate."
        )

    values, vectors = _compute_leading_eigenpairs(full.evaluate_radial(knots), k)
    z = np.linalg.qr(vectors.T @ monomials, mode="complete")[0][:, null_size:]
    coefficients = np.zeros((len(knots) + null_size, k))
    coefficients[-null_size:, :null_size] = np.eye(null_size)
    coefficients[:-null_size, null_size:] = vectors @ z
    functions = replace(full, coefficients=coefficients).to_fastest_form()
    eigenvalues, directions = np.linalg.eigh(z.T * values @ z)
    root = (directions * np.sqrt(eigenvalues.clip(1e-16 * eigenvalues[-1]))).T

    if request.needs_full_standard_map or request.orders[1:]:
        standard_map = np.diag(np.sqrt(average(partial(_compute_raw_moments, functions, 2))))
    else:
        squares = average(
            lambda x: (full.evaluate_monomials(x.reshape(len(x), -1)) ** 2).mean(axis=0)
        )
        standard_map = np.eye(null_size, k) * np.sqrt(squares)[:, None]
    if request.orders[1:]:
        centering = np.eye(k)[:, null_size:]
        centering[0] = -average(functions.compute_mean)[null_size:]
        scaling = np.diag(1 / standard_map.diagonal()[null_size:])
        knot_values = np.hstack([monomials, vectors * values @ z]) @ centering @ scaling
        orthonormalizer = invert_upper_triangular(compute_r_factor(knot_values))
        return Basis(functions.combine(centering @ scaling), root @ scaling, None, orthonormalizer)
    # The radial functions are nearly collinear, so make them orthonormal over the knots.
    transform = invert_upper_triangular(
        compute_r_factor(np.hstack([monomials, vectors * values @ z]))
    )
    return Basis(
        functions.combine(transform), root @ transform[null_size:], standard_map @ transform
    )


def _compute_raw_moments(functions: BasisFunctions, power: int, x: Floats) -> Floats:
    """Return the mean over `x` of each function raised to `power`."""
    total = np.zeros(functions.size)
    for chunk in np.array_split(x, len(x) * functions.size // TILE_ELEMENTS + 1):
        total += (evaluate_functions(functions, chunk) ** power).sum(axis=0)
    return total / len(x)


def _list_exponents(order: int, dimension: int) -> Ints:
    """Return the exponents of the monomials of degree below `order`, the first varying fastest."""
    choices = combinations_with_replacement(range(dimension + 1), order - 1)
    powers = np.array([[choice.count(j) for j in range(dimension)] for choice in choices])
    ordered: Ints = powers[np.lexsort(powers.T)]
    return ordered


def _compute_leading_eigenpairs(matrix: Floats, k: int) -> tuple[Floats, Floats]:
    """Return the k eigenpairs of largest magnitude, in increasing order of signed eigenvalue."""
    if len(matrix) <= max(200, 6 * k):
        values, vectors = np.linalg.eigh(matrix)
    else:
        start = np.random.default_rng(0).standard_normal(len(matrix))
        values, vectors = eigsh(matrix, k, v0=start, tol=1e-12)
    leading = np.argsort(-np.abs(values))[:k]
    leading = leading[np.argsort(values[leading])]
    return values[leading], normalize_signs(vectors[:, leading])
