"""The variance of a random effect at a level that was not fitted.

Its coefficients are independent of the fitted ones, with the prior variance scale / (n λ S).
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from multipen.arrays import Floats, Ints, Variables
from multipen.design.blocks import split_into_blocks
from multipen.design.term import Term


def find_new_levels(term: Term, variables: Variables) -> Ints:
    """Return the indices of the rows at which a random margin of `term` has a new level."""
    is_new = [variables[key] < 0 for key, _ in _list_random_factors(term)]
    return np.flatnonzero(np.any(is_new, axis=0)) if is_new else np.zeros(0, np.intp)


def count_levels(term: Term) -> int:
    """Return the number of fitted combinations of the levels of `term`'s random margins."""
    return prod(level_count for _, level_count in _list_random_factors(term))


def compute_prior_variance(
    term: Term, variables: Variables, rows: Ints, precision: Floats
) -> Floats:
    """Return Σ x_j² / `precision`_j over the term's columns at `rows`; infinite without a penalty.

    The levels are exchangeable, so the first one substitutes for each new one.
    """
    selected = {key: variables[key][rows] for key in term.columns.keys}
    selected |= {key: selected[key].clip(0) for key, _ in _list_random_factors(term)}
    variance, is_penalized = np.empty(len(rows)), precision > 0
    for block in split_into_blocks(slice(0, len(rows)), len(precision)):
        squares = term.evaluate(selected, block) ** 2
        variance[block] = np.where(
            squares[:, ~is_penalized].any(axis=1),
            np.inf,
            squares[:, is_penalized] @ (1 / precision[is_penalized]),
        )
    return variance


def _list_random_factors(term: Term) -> Iterator[tuple[str, int]]:
    """Yield the key and the level count of each factor in a random margin."""
    for margin in term.smooth_spec.margins if term.smooth_spec else ():
        for key, level_count in zip(margin.keys, margin.level_counts, strict=False):
            if level_count:
                yield key, level_count
