"""`bs="ss"`: the exact smoothing spline, which is `cr` with a knot at every distinct value."""

from dataclasses import replace

from multipen.arrays import Floats
from multipen.bases import cr
from multipen.bases.basis import BasisRequest, Orders, Traits
from multipen.bases.cr import build
from multipen.errors import ArgumentError

__all__ = ["build", "describe", "place_knots"]


def describe(m: Orders, dimension: int) -> Traits:
    """Return the traits of `cr`, with k set to the number of distinct values."""
    return replace(cr.describe(m, dimension), default_k=None)


def place_knots(unique_x: Floats, request: BasisRequest, user_knots: Floats | None) -> Floats:
    """Return every distinct value as a knot."""
    if user_knots is not None:
        raise ArgumentError(
            "bs='ss' has a knot at every distinct value, and takes no knots=. Use bs='cr' instead."
        )
    return unique_x
