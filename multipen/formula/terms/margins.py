"""Determine a spline margin's basis dimension k and its knots from the data, for `smooth_terms`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from multipen.arrays import Floats
from multipen.bases import BASES, BasisRequest, cr
from multipen.design.dataset import Dataset
from multipen.design.smooth import get_covariates
from multipen.design.smooth_spec import LINEAR_BASIS, Margin
from multipen.errors import ArgumentError, DataError, UnsupportedError, format_names
from multipen.formula.limits import MAX_K

MAX_DISTINCT_VALUES = 100_000
"""The distinct values of a partitioned dataset are subsampled to about this many."""
MAX_QUANTILE_KNOTS = 10


def resolve_margin(
    margin: Margin, default_k: int | None, dataset: Dataset, knots: Mapping[str, Floats]
) -> Margin:
    """Return `margin` with its k, knots and range set.

    `default_k` applies if the formula has no `k=`; None means one knot per distinct value. It is
    reduced to the number of distinct values if the basis requires that.
    """
    traits, basis, name = margin.traits, BASES[margin.basis], ", ".join(margin.keys)
    assert traits
    distinct = _collect_distinct_values(dataset, margin.keys)
    user_knots = _get_user_knots(margin.keys, knots)
    margin = replace(margin, bounds=np.array([distinct.min(axis=0), distinct.max(axis=0)]))
    separated = _drop_near_duplicates(distinct)
    per_covariate = (
        [separated] if separated.ndim == 1 else map(_drop_near_duplicates, np.sort(separated.T))
    )
    for key, values in zip(margin.keys, per_covariate, strict=True):
        if len(values) == 1:
            raise DataError(f"{key} is constant. Remove the term.")
    distinct_count = len(
        np.union1d(separated, user_knots)
        if traits.is_cyclic and user_knots is not None
        else separated
    )
    if distinct_count == 2 and distinct.ndim == 1 and not margin.k:
        if user_knots is not None:
            raise DataError(
                f"{name} has two distinct values, so its basis is linear and takes no knots."
            )
        return replace(margin, basis=LINEAR_BASIS, traits=cr.describe((), 1), k=2, knots=separated)

    k = margin.k or default_k or distinct_count
    if traits.needs_k_values and k > distinct_count:
        if margin.k:
            raise DataError(
                f"k={k}, but {name} has only {distinct_count} distinct values. Lower k, or omit it."
            )
        k = distinct_count
    if k < traits.least_k:
        raise DataError(
            f"this basis needs {traits.least_k} distinct values, but {name} has only "
            f"{distinct_count}."
        )
    if k > MAX_K:
        raise UnsupportedError(
            f"{name} has {distinct_count:,} distinct values and k would be {k:,}, but the limit "
            f"for bs={margin.basis!r} is {MAX_K:,}. Specify k=, with bs='cr' if necessary."
        )
    # mgcv treats values that differ only by rounding error as distinct. Do the same, unless fewer
    # than k separated knots would result.
    request = BasisRequest(k, traits.orders)
    new_knots = basis.place_knots(distinct, request, user_knots)
    if len(_drop_near_duplicates(new_knots)) < k or default_k is None:
        new_knots = basis.place_knots(separated, request, user_knots)
    is_thinned = margin.basis == "tp" and user_knots is None and len(new_knots) < len(separated)
    is_requested = default_k is None or (
        user_knots is not None and len(user_knots) == len(new_knots)
    )
    has_row_knots = not is_requested and _discloses_rows(new_knots, margin.basis, distinct_count)
    return replace(margin, k=k, knots=new_knots, is_thinned=is_thinned, has_row_knots=has_row_knots)


def _discloses_rows(knots: Floats, basis: str, distinct_count: int) -> bool:
    """Return whether automatic `knots` are data points, or many quantiles of a column."""
    if knots.ndim > 1:
        return True
    is_dense = basis == "cr" and 2 * len(knots) > distinct_count
    return len(knots) > MAX_QUANTILE_KNOTS and (basis == "tp" or is_dense)


def _get_user_knots(keys: tuple[str, ...], knots: Mapping[str, Floats]) -> Floats | None:
    """Return the distinct knots passed for `keys`, or None. For d > 1 keys the shape is (m, d)."""
    lengths = {len(knots.get(key, ())) for key in keys}
    if len(lengths) > 1:
        raise ArgumentError(
            f"knots must have equally many values for each of {format_names(keys)}, because they "
            "are the coordinates of points, but the lengths include "
            f"{format_names(sorted(lengths))}."
        )
    return _sort_unique(get_covariates(keys, knots)) if lengths.pop() else None


def _collect_distinct_values(dataset: Dataset, keys: tuple[str, ...]) -> Floats:
    """Return the sorted distinct values of `keys`, subsampled if the dataset is partitioned."""
    subsample = np.asarray if dataset.is_in_memory else _subsample_by_hash
    return dataset.map_reduce(
        lambda partition: subsample(_sort_unique(get_covariates(keys, partition.variables))),
        lambda a, b: _subsample_by_hash(_sort_unique(np.concatenate([a, b]))),
    )


def _subsample_by_hash(values: Floats) -> Floats:
    """Keep the extremes and the values with the smallest hashes, whatever the partitioning."""
    if len(values) <= MAX_DISTINCT_VALUES:
        return values
    points, hashes = values.reshape(len(values), -1) + 0.0, np.zeros(len(values), np.uint64)
    for coordinates in points.T:
        hashes ^= coordinates.view(np.uint64)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's constants.
            hashes ^= hashes >> np.uint64(31)
            hashes *= np.uint64(multiplier)
    is_kept = hashes <= np.partition(hashes, MAX_DISTINCT_VALUES - 1)[MAX_DISTINCT_VALUES - 1]
    is_kept[points.argmin(axis=0)] = is_kept[points.argmax(axis=0)] = True
    return values.compress(is_kept, axis=0)


def _sort_unique(values: Floats) -> Floats:
    """Return the sorted unique elements of a vector, or rows of a matrix."""
    if values.ndim == 1:
        return np.unique(values)
    ordered: Floats = values[np.lexsort(values.T[::-1])]
    return ordered.compress(np.concatenate([[True], np.diff(ordered, axis=0).any(axis=1)]), axis=0)


def _drop_near_duplicates(values: Floats) -> Floats:
    """Drop each element of a sorted vector that is within rounding error of its predecessor."""
    if values.ndim > 1:
        return values
    tolerance = max(1e-11 * (values[-1] - values[0]), 1e-15 * max(-values[0], values[-1]))
    is_separated = np.diff(values) > tolerance
    return values if is_separated.all() else values[np.concatenate([[True], is_separated])]
