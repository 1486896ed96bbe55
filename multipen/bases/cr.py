"""`bs="cr"`: the natural cubic splines on k knots, penalized by ∫ g''²."""

import numpy as np

from multipen.arrays import Floats
from multipen.bases.basis import Basis, BasisRequest, Orders, RowAverager, Traits, check_cubic
from multipen.bases.natural import build_natural_splines
from multipen.errors import ArgumentError


def describe(m: Orders, dimension: int) -> Traits:
    """Require one covariate and m = 2."""
    check_cubic(m, dimension)
    return Traits((2,), 3, 10, 3, is_cardinal=True)


def place_knots(unique_x: Floats, request: BasisRequest, user_knots: Floats | None) -> Floats:
    """Return k evenly spaced quantiles of `unique_x`, or else the k `user_knots`."""
    if user_knots is not None:
        if len(user_knots) != request.k:
            raise ArgumentError(
                f"this basis takes k knots, but k={request.k} and {len(user_knots)} distinct "
                f"knots were given. Set k={len(user_knots)}."
            )
        return user_knots
    ranks = np.linspace(0, len(unique_x) - 1, request.k)
    lower, upper = unique_x[ranks.astype(int)], unique_x[np.ceil(ranks).astype(int)]
    knots: Floats = lower + ranks % 1 * (upper - lower)
    return knots


def build(average: RowAverager, knots: Floats, request: BasisRequest) -> Basis:
    """Build the splines that have a free second derivative at each interior knot."""
    return build_natural_splines(knots, np.eye(request.k - 2))
