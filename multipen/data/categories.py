"""Find the categories of a Dask frame's columns when its metadata does not list them.

Preparing a model from a Dask frame calls `resolve_categories` before any other pass.
"""

from collections.abc import Hashable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd

from multipen.data.partitions import Partitions
from multipen.errors import DataError, format_names

type Categories = tuple[tuple[Hashable, ...], bool]
"""One partition's categories for one column, and whether they are ordered."""


def resolve_categories(frame: Any, columns: Sequence[Hashable]) -> Any:
    """Return the Dask `frame` with known categories in each of the categorical `columns`.

    Dask's metadata omits them after `read_parquet` or `astype("category")`. Finding them takes
    one pass over those columns.
    """
    dtypes = frame.dtypes
    unknown = [c for c in columns if dtypes[c] == "category" and not frame[c].cat.known]
    if not unknown:
        return frame
    column_variants = Partitions.from_frame(frame, unknown).map_reduce(
        partial(_list_categories, unknown),
        lambda left, right: [a | b for a, b in zip(left, right, strict=True)],
    )
    frame = frame.copy()
    for column, variants in zip(unknown, column_variants, strict=True):
        is_ordered = any(ordered for _, ordered in variants)
        categories = _merge_categories(column, [values for values, _ in variants], is_ordered)
        frame[column] = frame[column].cat.set_categories(categories, ordered=is_ordered)
    return frame


def _list_categories(
    columns: Sequence[Hashable], partition: pd.DataFrame, _: int
) -> list[dict[Categories, None]]:
    """Return an ordered set of one element for each column."""
    accessors = (partition[column].cat for column in columns)
    return [{(tuple(cat.categories), bool(cat.ordered)): None} for cat in accessors]


def _merge_categories(
    column: Hashable, variants: list[tuple[Hashable, ...]], is_ordered: bool
) -> pd.Index:
    """Return the categories in the order that pandas gives for the same file."""
    longest = pd.Index(max(variants, key=len))
    for categories in variants:
        indices = pd.Index(longest.get_indexer(pd.Index(categories)))
        if -1 not in indices and indices.is_monotonic_increasing:
            continue
        if is_ordered:
            raise DataError(
                f"The column {column!r} is ordered, but its partitions have different categories: "
                f"[{format_names(longest)}] and [{format_names(categories)}]. Give one order with "
                "cat.set_categories()."
            )
        union = pd.Index(dict.fromkeys(chain(*variants)).keys())
        # Categories that each partition inferred are sorted, whatever the partitioning.
        are_sorted = all(pd.Index(values).is_monotonic_increasing for values in variants)
        return union.sort_values() if are_sorted else union
    return longest
