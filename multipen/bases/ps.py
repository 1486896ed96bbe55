"""`bs="ps"`: P-splines (Eilers and Marx 1996).

With m = (a, b) there are k B-splines of degree a + 1 on evenly spaced knots, and the penalty is the
sum of squares of their coefficients' b-th differences.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multipen.arrays import Floats
from multipen.bases.basis import (
    Basis,
    BasisRequest,
    Orders,
    RowAverager,
    Traits,
    check_univariate,
    format_orders,
)
from multipen.bases.piecewise import PiecewiseCubic
from multipen.errors import ArgumentError, FormulaError

RANGE_PADDING = 0.001
"""The interior knots extend past each end of the data by this fraction of its range, as in mgcv."""


def describe(m: Orders, dimension: int) -> Traits:
    """Read `m` as (basis order, penalty order). A single value sets both, and the default is 2."""
    check_univariate(dimension)
    if len(m) > 2:
        raise FormulaError(
            f"m= takes at most two orders, for the basis and the penalty, not m={format_orders(m)}."
        )
    basis_order, penalty_order = (2 if order is None else order for order in (m * 2 or (2, 2))[:2])
    min_k = max(basis_order + 2, penalty_order + 1, 3)
    return Traits((basis_order, penalty_order), min_k, max(10, min_k), 0, needs_k_values=False)


def place_knots(unique_x: Floats, request: BasisRequest, user_knots: Floats | None) -> Floats:
    """Space k + a + 2 knots evenly. If `user_knots` has two, they replace the data's range."""
    degree = request.orders[0] + 1
    knot_count = request.k + degree + 1
    knots = unique_x[[0, -1]] if user_knots is None else user_knots
    if len(knots) not in (2, knot_count):
        raise ArgumentError(
            f"with k={request.k}, bs='ps' takes {knot_count} distinct knots or the 2 ends of a "
            f"range, but {len(knots)} were given."
        )
    lower, upper = knots if len(knots) == 2 else knots[[degree, -degree - 1]]
    if lower > unique_x[0] or upper < unique_x[-1]:
        raise ArgumentError(
            f"the knots cover {lower:g} to {upper:g}, but the covariate ranges from "
            f"{unique_x[0]:g} to {unique_x[-1]:g}. Widen the range of knots=."
        )
    if len(knots) == knot_count:
        return knots
    steps = (np.arange(knot_count) - degree) / (request.k - degree)
    padded_steps = steps * (1 + 2 * RANGE_PADDING) - RANGE_PADDING
    uniform_knots: Floats = lower + (upper - lower) * padded_steps
    return uniform_knots


def build(average: RowAverager, knots: Floats, request: BasisRequest) -> Basis:
    """Build the B-splines, extrapolated linearly beyond the interior knots."""
    from scipy.interpolate import BSpline  # slow to import

    degree, identity = request.orders[0] + 1, np.eye(request.k)
    spline, root = BSpline(knots, identity, degree), np.diff(identity, request.orders[1], axis=0)
    if degree <= 3:
        return Basis(PiecewiseCubic.of(spline, knots[degree:-degree], degree), root)
    return Basis(BSplines(knots, identity, degree), root)


@dataclass(frozen=True)
class BSplines:
    """Splines of any degree, extrapolated linearly. They are slower than `PiecewiseCubic`."""

    knots: Floats
    coefficients: Floats
    degree: int

    @property
    def size(self) -> int:
        """The number of functions, k."""
        return int(self.coefficients.shape[1])

    def fill(self, x: Floats, out: Floats) -> None:
        """Write the values at `x` into the column-major `out` (n, k)."""
        out[:] = self._evaluate(x)

    def compute_mean(self, x: Floats) -> Floats:
        """Return the means over `x`, (k,)."""
        chunks = np.array_split(x, len(x) // 8192 + 1)
        return np.asarray(sum(self._evaluate(chunk).sum(axis=0) for chunk in chunks) / len(x))

    def combine(self, matrix: Floats) -> Self:
        """Return the functions whose values are these values times `matrix` (k, r)."""
        return replace(self, coefficients=self.coefficients @ matrix)

    def _evaluate(self, x: Floats) -> Floats:
        from scipy.interpolate import BSpline  # slow to import

        spline = BSpline(self.knots, self.coefficients, self.degree)
        clipped = x.clip(spline.t[spline.k], spline.t[-spline.k - 1])
        values: Floats = spline(clipped)
        outside = np.flatnonzero(clipped != x)
        values[outside] += (x - clipped)[outside, None] * spline(clipped[outside], 1)
        return values
