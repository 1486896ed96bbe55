"""Reducers for `map_reduce`: each merges the statistics of two disjoint sets of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

Reducer = Callable[[Any, Any], Any]


def add_values(left: Any, right: Any) -> Any:
    """Add numbers, arrays, or tuples of them."""
    return (
        tuple(map(add_values, left, right, strict=True))
        if isinstance(left, tuple)
        else left + right
    )


def merge_ranges(left: Any, right: Any) -> tuple[Any, Any]:
    """Merge two (minimum, maximum) pairs."""
    return np.minimum(left[0], right[0]), np.maximum(left[1], right[1])


def merge_moments(left: Any, right: Any) -> tuple[Any, ...]:
    """Merge two (weight, mean) or (weight, mean, variance) tuples, exactly for constant data."""
    fraction, delta = right[0] / (left[0] + right[0]), right[1] - left[1]
    pairs = zip(left[2:], right[2:], strict=True)
    variances = (a + fraction * (b - a + (1 - fraction) * delta**2) for a, b in pairs)
    return left[0] + right[0], left[1] + fraction * delta, *variances


def make_optional(reducer: Reducer) -> Reducer:
    """Wrap `reducer` to accept None as the statistic of an empty set of rows."""
    return lambda a, b: b if a is None else a if b is None else reducer(a, b)


def make_elementwise(reducer: Reducer) -> Reducer:
    """Wrap `reducer` to merge two lists elementwise."""
    return lambda left, right: list(map(reducer, left, right, strict=True))
