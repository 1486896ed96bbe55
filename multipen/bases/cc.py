"""`bs="cc"`: the periodic cubic splines on k knots, penalized by ∫ g''² over one period.

The first knot and the last are the same point of the cycle, so there are k - 1 functions.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multipen.arrays import Floats
from multipen.bases import cr
from multipen.bases.basis import Basis, BasisRequest, Orders, RowAverager, Traits, check_cubic
from multipen.bases.piecewise import PiecewiseCubic
from multipen.errors import ArgumentError
from multipen.linalg import compute_r_factor


def describe(m: Orders, dimension: int) -> Traits:
    """Require one covariate and m = 2."""
    check_cubic(m, dimension)
    return Traits((2,), 4, 10, 3, is_cardinal=True, is_cyclic=True)


def place_knots(unique_x: Floats, request: BasisRequest, user_knots: Floats | None) -> Floats:
    """Place the knots as `cr` does. If `user_knots` has two, they are the ends of the period."""
    if user_knots is None or len(user_knots) != 2:
        return cr.place_knots(unique_x, request, user_knots)
    if user_knots[0] > unique_x[0] or user_knots[1] < unique_x[-1]:
        raise ArgumentError(
            f"the knots {user_knots[0]:g} and {user_knots[1]:g} are the ends of the period, and "
            f"must enclose the covariate's range, {unique_x[0]:g} to {unique_x[-1]:g}."
        )
    return cr.place_knots(np.union1d(unique_x, user_knots), request, None)


def build(average: RowAverager, knots: Floats, request: BasisRequest) -> Basis:
    """Interpolate orthonormal vectors of values at the knots. The first function is constant."""
    from scipy.interpolate import CubicSpline  # slow to import

    values = np.linalg.qr(np.ones((request.k - 1, 1)), mode="complete")[0]
    spline = CubicSpline(knots, np.vstack([values, values[:1]]), bc_type="periodic")
    curvature, widths = spline(knots, 2)[:, 1:], np.diff(knots)[:, None]
    # Where g'' is linear, ∫ g''² = h (its mean)² + h (its increment)² / 12, on a width h.
    means, increments = (curvature[1:] + curvature[:-1]) / 2, np.diff(curvature, axis=0)
    root = compute_r_factor(np.vstack([np.sqrt(widths) * means, np.sqrt(widths / 12) * increments]))
    functions = PeriodicFunctions(
        PiecewiseCubic.of(spline, knots, 3), knots[0], knots[-1] - knots[0]
    )
    return Basis(functions, np.pad(root, [(0, 0), (1, 0)]))


@dataclass(frozen=True)
class PeriodicFunctions:
    """The periodic extension of `functions` from the interval [start, start + period]."""

    functions: PiecewiseCubic
    start: float
    period: float

    @property
    def size(self) -> int:
        """The number of functions, k."""
        return self.functions.size

    def fill(self, x: Floats, out: Floats) -> None:
        """Write the values at `x` into the column-major `out` (n, k)."""
        self.functions.fill(self._wrap_to_period(x), out)

    def compute_mean(self, x: Floats) -> Floats:
        """Return the means over `x`, (k,)."""
        return self.functions.compute_mean(self._wrap_to_period(x))

    def combine(self, matrix: Floats) -> Self:
        """Return the functions whose values are these values times `matrix` (k, r)."""
        return replace(self, functions=self.functions.combine(matrix))

    def _wrap_to_period(self, x: Floats) -> Floats:
        wrapped: Floats = x - self.period * np.floor((x - self.start) / self.period)
        return wrapped
