"""The fitted state of `poly`, `scale`, `bs` and the other stateful functions, as plain data.

`transform_fitting` builds each transform, and `Evaluator` calls it with values that have no NaN.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy
from scipy.interpolate import BSpline

from multipen.arrays import Floats
from multipen.data.factor import Factor


@dataclass(frozen=True)
class RawPolynomial:
    """The powers of x from 1 to `degree`."""

    degree: int

    def __call__(self, x: Floats) -> Floats:
        """Return the columns (n, degree)."""
        return x.reshape(-1, 1) ** np.arange(1, self.degree + 1)


@dataclass(frozen=True)
class OrthogonalPolynomial:
    """The recurrence p[j+1] = ((x - mean - centers[j]) p[j] - norms[j-1] p[j-1]) / norms[j]."""

    mean: float
    constant: float
    """The value of p[0]."""
    centers: Floats
    norms: Floats

    def __call__(self, x: Floats) -> Floats:
        """Return the columns (n, degree)."""
        shifted = x.reshape(-1) - self.mean
        columns, previous_norm = [np.zeros(len(x)), np.full(len(x), self.constant)], 0.0
        for center, norm in zip(self.centers, self.norms, strict=True):
            columns.append(((shifted - center) * columns[-1] - previous_norm * columns[-2]) / norm)
            previous_norm = norm
        return np.column_stack(columns[2:])


@dataclass(frozen=True)
class Scaling:
    """The state of `scale`, `center` and `standardize`: one entry, or one for each column."""

    shift: Floats
    divisor: Floats

    def __call__(self, x: Floats) -> Floats:
        """Return (x - shift) / divisor."""
        return (x - self.shift) / self.divisor


@dataclass(frozen=True)
class BSplineBasis:
    """The state of `bs`. As in R, it extrapolates with the outermost polynomial pieces."""

    knots: Floats
    """Sorted: the lower boundary knot, the interior knots and the upper boundary knot."""
    degree: int
    include_intercept: bool

    def __call__(self, x: Floats) -> Floats:
        """Return the columns (n, len(knots) + degree - 2 + include_intercept)."""
        lower, interior, upper = self.knots[0], self.knots[1:-1], self.knots[-1]
        # An interior knot on a boundary adds a column of zeros, and no polynomial piece.
        distinct = interior[(interior > lower) & (interior < upper)]
        padded = np.pad(np.r_[lower, distinct, upper], self.degree, "edge")
        basis = BSpline.design_matrix(x.reshape(-1), padded, self.degree, extrapolate=True)
        zero_counts = int((interior == lower).sum()), int((interior == upper).sum())
        columns: Floats = np.pad(basis.toarray(), ((0, 0), zero_counts))
        return columns if self.include_intercept else columns[:, 1:]


@dataclass(frozen=True)
class CubicSplineBasis:
    """The state of `cr` (natural cubic splines) and `cc` (cyclic cubic splines)."""

    knots: Floats
    """Sorted and distinct, with the two boundary knots."""
    is_cyclic: bool
    constraints: Floats | None
    """The matrix C of the constraints C b = 0 that the columns absorb."""

    def __call__(self, x: Floats) -> Floats:
        """Return patsy's basis. With explicit knots and bounds, it estimates nothing from `x`."""
        columns: Floats = (patsy.cc if self.is_cyclic else patsy.cr)(
            x,
            knots=self.knots[1:-1],
            lower_bound=self.knots[0],
            upper_bound=self.knots[-1],
            constraints=self.constraints,
        )
        return columns


@dataclass(frozen=True)
class LevelOrder:
    """The state of `relevel`, or the fitted levels that a comparison tests for."""

    levels: tuple[Hashable, ...]

    def __call__(self, x: Any) -> Factor:
        """Return the factor with its levels in this order."""
        return Factor.from_values(x).recode(self.levels)


type Transform = (
    RawPolynomial | OrthogonalPolynomial | Scaling | BSplineBasis | CubicSplineBasis | LevelOrder
)
