"""Split row selections into blocks, so that the full model matrix is never allocated."""

from typing import Any, overload

from multipen.arrays import RowIndexer

BLOCK_ELEMENTS = 950_000
"""The number of matrix elements in a block that fits in the CPU cache."""

ROWS_PER_TASK = 25_000
"""The rows in one thread's task. It is fixed, so that the order of summation is reproducible."""


def count_rows(rows: RowIndexer) -> int:
    """Return the number of rows in a slice or an index array."""
    return int(rows.stop - rows.start) if isinstance(rows, slice) else len(rows)


@overload
def split_indices(indices: slice, size: int) -> list[slice]: ...
@overload
def split_indices(indices: RowIndexer, size: int) -> list[RowIndexer]: ...
def split_indices(indices: RowIndexer, size: int) -> list[Any]:
    """Split a slice or an index array into consecutive chunks of at most `size` indices."""
    if isinstance(indices, slice):
        starts = range(indices.start, indices.stop, size)
        return [slice(start, min(start + size, indices.stop)) for start in starts]
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def split_into_blocks(rows: RowIndexer, width: int) -> list[RowIndexer]:
    """Split `rows` into blocks that fit in the CPU cache when they have `width` columns."""
    size = max(BLOCK_ELEMENTS // max(width, 8), min(1000, 6 * BLOCK_ELEMENTS // max(width, 8)))
    # An odd number of cache lines per column avoids conflict misses between the columns.
    return split_indices(rows, size // 16 * 16 + 8)
