"""Validate `folds` and `validation` for a Dask frame, and label the rows of each partition."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from multipen import reducers
from multipen.arguments.splits import (
    check_fold_count,
    check_validation_count,
    read_fold_count,
    read_fold_labels,
    read_fraction,
)
from multipen.arrays import Bools, Ints
from multipen.data.factor import Factor
from multipen.data.table import Table
from multipen.design.dataset import Dataset
from multipen.errors import UnsupportedError
from multipen.formula.partition_reader import FoldLabeler
from multipen.formula.prepare import PreparedModel
from multipen.formula.prepare_partitioned import get_dask_rows, replace_reader
from multipen.solvers.splits import PartitionedSplits, Splits
from multipen.tuning.criteria import Criterion
from multipen.tuning.splits import draw_fold_codes


def read_partitioned_splits(
    criterion: Criterion,
    folds: Any,
    validation: Any,
    table: Table,
    prepared: PreparedModel,
    seed: int,
) -> tuple[Dataset, Splits | None]:
    """Return the dataset, with a fold label for each row, and the splits."""
    if criterion.leaves_one_out:
        raise UnsupportedError(
            f"criterion={criterion.name!r} is not supported on a Dask frame. With many rows, "
            "'gcv' is nearly the same."
        )
    if not criterion.split_argument:
        return prepared.dataset, None
    is_cv, column = criterion.split_argument == "folds", None
    argument = folds if is_cv else validation
    labeller: FoldLabeler
    if isinstance(argument, str):
        column, labeller = (
            table.get_column(argument, "fit").name,
            partial(_read_label_column, argument, is_cv),
        )
    elif is_cv and (fold_count := read_fold_count(argument, prepared)):
        labeller = partial(_draw_fold_labels, fold_count, seed)
    elif not is_cv and (fraction := read_fraction(argument)):
        labeller = partial(_draw_holdout_labels, fraction, seed)
    else:
        raise UnsupportedError(
            f"On a Dask frame, {criterion.split_argument} must be a number or a "
            f"column's name, not a {type(argument).__name__}. Put the labels in a column."
        )
    sizes = _count_labels(replace_reader(prepared.dataset, column), labeller, prepared)
    if is_cv:
        check_fold_count(len(sizes), prepared)
        labels = Factor.from_values(pd.Series(list(sizes), dtype=object)).levels
    else:
        check_validation_count(sizes[0], prepared.dataset.row_count)
        labels = (0, 1)
    dataset = replace_reader(prepared.dataset, column, fold_labeler=labeller, fold_labels=labels)
    return dataset, PartitionedSplits(
        [sizes[label] for label in labels], len(labels) if is_cv else 1
    )


def _count_labels(dataset: Dataset, labeller: FoldLabeler, prepared: PreparedModel) -> Counter[Any]:
    reader = get_dask_rows(dataset).reader

    def count_partition(frame: pd.DataFrame, partition_index: int) -> Counter[Any]:
        labels = Factor.from_values(
            labeller(Table(frame), reader.read_partition(frame)[1], partition_index)
        )
        sizes = np.bincount(labels.codes, minlength=len(labels.levels)).tolist()
        return +Counter(dict(zip(labels.levels, sizes, strict=True)))

    counts: Counter[Any] = get_dask_rows(dataset).partitions.map_reduce(
        count_partition, reducers.add_values
    )
    return counts


def _read_label_column(name: str, is_cv: bool, table: Table, used: Bools, _: int) -> Any:
    if is_cv:
        return read_fold_labels(name, table, used)
    return 1 - table.read_mask(name, "validation", used)[used]


def _draw_fold_labels(
    fold_count: int, seed: int, table: Table, used: Bools, partition_index: int
) -> Ints:
    rng = np.random.default_rng([seed, partition_index])
    return rng.permutation(fold_count)[draw_fold_codes(int(used.sum()), fold_count, rng)][
        _rank_rows(table, used)
    ]


def _draw_holdout_labels(
    fraction: float, seed: int, table: Table, used: Bools, partition_index: int
) -> Ints:
    draws = np.random.default_rng([seed, partition_index]).random(int(used.sum()))
    return np.where(draws < fraction, 0, 1)[_rank_rows(table, used)]


def _rank_rows(table: Table, used: Bools) -> Ints:
    """Rank the rows by a hash of their values. After a merge, their order varies by pass."""
    order = np.argsort(pd.util.hash_pandas_object(table.frame, index=False).to_numpy()[used])
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks
