"""The training and held-out row indices of each fold.

The arguments of `fit()` are converted to `Splits`, which `build_problem` and the criteria read.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np

from multipen.arrays import Ints, RowIndexer
from multipen.design.dataset import Dataset
from multipen.design.partitioned_dataset import NOT_IN_MEMORY_MESSAGE
from multipen.errors import NoRowsError

FOLD_VARIABLE = "(fold)"
"""The name of the variable that holds each row's fold code in a partitioned dataset."""


@dataclass(frozen=True)
class Splits:
    """K pairs of training and held-out row indices. A holdout has K = 1."""

    held_out: Sequence[Ints]
    training: Sequence[Ints] | None = None
    """None if the held-out sets are disjoint and each fold trains on all the other rows."""

    @property
    def held_out_sizes(self) -> list[int]:
        """The number of held-out rows in each fold."""
        return list(map(len, self.held_out))

    def get_training_sizes(self, row_count: int) -> list[int]:
        """Return the number of training rows in each fold, for a dataset of `row_count` rows."""
        return (
            [*map(len, self.training)]
            if self.training
            else [row_count - s for s in self.held_out_sizes]
        )

    def get_training_indices(self, fold: int, row_count: int) -> Ints:
        """Return the training row indices of `fold`, for a dataset of `row_count` rows."""
        if self.training is not None:
            return self.training[fold]
        return np.delete(np.arange(row_count), self.held_out[fold])

    def select_partition(self, partition: Dataset) -> Splits:
        """Return the splits of one `partition` in `Dataset.map_reduce`. Some sets may be empty."""
        return self

    def get_row_sets(self, partition: Dataset) -> list[RowIndexer]:
        """Return the held-out sets, then the explicit training sets or else the remaining rows."""
        row_sets: list[RowIndexer] = [*self.held_out, *(self.training or [])]
        if self.training is None and sum(self.held_out_sizes) < partition.row_count:
            row_sets.append(
                np.delete(np.arange(partition.row_count), np.concatenate(self.held_out))
            )
        return row_sets


class PartitionedSplits(Splits):
    """Disjoint folds of a `PartitionedDataset`, read from each partition's `FOLD_VARIABLE`.

    `code_counts` is the number of rows with each code. A holdout's training rows have code 1.
    """

    def __init__(self, code_counts: Sequence[int], fold_count: int) -> None:
        vars(self).update(_code_counts=list(code_counts), _fold_count=fold_count)

    def __getattr__(self, name: str) -> Any:
        raise NoRowsError(NOT_IN_MEMORY_MESSAGE.format("Listing the folds' rows"))

    def __repr__(self) -> str:
        return f"<Splits of sizes {self.held_out_sizes}>"

    @property
    @override
    def held_out_sizes(self) -> list[int]:
        return list(self._code_counts[: self._fold_count])

    @override
    def select_partition(self, partition: Dataset) -> Splits:
        return Splits(self._group_rows(partition)[: self._fold_count])

    @override
    def get_row_sets(self, partition: Dataset) -> list[RowIndexer]:
        return [*self._group_rows(partition)]

    def _group_rows(self, partition: Dataset) -> list[Ints]:
        return group_rows_by_code(partition.variables[FOLD_VARIABLE], len(self._code_counts))


def group_rows_by_code(codes: Ints, min_code_count: int = 0) -> list[Ints]:
    """Return the indices at which each code occurs, for at least `min_code_count` codes."""
    sizes = np.bincount(codes, minlength=min_code_count)
    # NumPy uses radix sort for small integer types.
    order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
    return np.split(order, np.cumsum(sizes)[:-1])
