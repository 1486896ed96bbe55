"""Build the `PreparedModel` of a Dask frame. `GAM` calls this in place of `prepare_model`.

Two passes collect the *example rows*: a small set of usable rows that contains every factor level.
They determine only the column kinds and factor codings. Every statistic in the design, such as a
mean or a knot, is then computed by passes over all rows.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from multipen.arrays import Ints
from multipen.data.categories import resolve_categories
from multipen.data.factor import Factor
from multipen.data.partitions import Partitions, concatenate_frames
from multipen.data.table import Table
from multipen.design.dataset import Dataset
from multipen.design.partitioned_dataset import PartitionedDataset
from multipen.errors import DataError, UnsupportedError
from multipen.formula.expressions.evaluate import ExpressionState
from multipen.formula.limits import MAX_COEFFICIENTS, check_width
from multipen.formula.model_inputs import ModelInputs
from multipen.formula.parsing.syntax import format_node
from multipen.formula.partition_reader import DaskRows, FoldLabeler, PartitionReader
from multipen.formula.prepare import PreparedModel, prepare_from_selection
from multipen.formula.preprocessor import Preprocessor
from multipen.formula.row_selection import RowCounts, list_required_columns, select_usable_rows
from multipen.formula.terms.expanded_formula import (
    ExpandedFormula,
    check_text_dates,
    expand_formula,
)
from multipen.formula.terms.sparse import SPARSE_PENALTY_WEIGHTS
from multipen.solvers.splits import FOLD_VARIABLE

EXAMPLE_ROW_COUNT = 200
MAX_LABELS_PER_COLUMN = 2 * MAX_COEFFICIENTS
MAX_GRAM_WIDTH = 2000
"""The column limit of a model with a sparse term. Each chunk computes a Gram matrix per fold."""

type ExampleRows = tuple[pd.DataFrame, RowCounts]
"""Example rows, and the row counts of the partitions that they were selected from."""


def prepare_partitioned_model(inputs: ModelInputs) -> PreparedModel:
    """Prepare a model whose data are `inputs.dask_frame`."""
    frame, inputs = inputs.dask_frame, replace(inputs, dask_frame=None)
    expanded = expand_formula(
        inputs.formula, inputs.table, inputs.argument_columns.values(), inputs.scope
    )
    _check_supported_terms(inputs, expanded)
    names = dict.fromkeys(
        [*list_required_columns(inputs, expanded), *inputs.argument_columns.values()]
    )
    columns = [inputs.table.column_labels[name] for name in names]
    frame = resolve_categories(frame, columns)
    partitions = Partitions.from_frame(frame, set(columns))

    # Pass 1 covers the labels of the columns, and pass 2 the levels of the expressions.
    label_examples, counts = partitions.map_reduce(
        partial(_collect_label_examples, inputs), _merge_label_examples
    )
    check_text_dates(expanded, Table(label_examples))
    selection = select_usable_rows(inputs.with_partition(label_examples), expanded)
    if selection.values:
        _reject_row_dependent_calls(selection.state)
        collect_examples = partial(_collect_level_examples, inputs, expanded, selection.state)
        examples, counts = partitions.map_reduce(
            collect_examples,
            lambda a, b: (collect_examples(concatenate_frames(a[0], b[0]))[0], a[1] + b[1]),
        )
        # Duplicate one row, so that no factor is rejected for having a level for every row.
        example_inputs = inputs.with_partition(concatenate_frames(examples, examples.iloc[:1]))
        first_state = selection.state
        selection = select_usable_rows(example_inputs, expanded, kinds=first_state.column_kinds)
        # The final example rows may lack a label that the first pass saw.
        selection.state.copy_compared_levels(first_state)
        _reject_row_dependent_calls(selection.state)
    else:
        example_inputs = inputs
    response = selection.values.get(expanded.response)
    levels = None
    if isinstance(response, Factor):
        levels = (response if len(response.levels) == 2 else response.drop_unused_levels()).levels

    def build_full_dataset(dataset: Dataset, preprocessor: Preprocessor) -> Dataset:
        rows = DaskRows(frame, columns, PartitionReader(inputs, expanded, preprocessor, levels))
        return PartitionedDataset(rows, dataset, counts.used)

    prepared = prepare_from_selection(
        example_inputs, expanded, selection, counts, build_full_dataset
    )
    _check_dask_model_size(prepared.dataset)
    dataset = replace_reader(prepared.dataset)
    state = replace(selection.state, column_names=frozenset(inputs.table.column_labels))
    return replace(
        prepared,
        dataset=dataset,
        preprocessor=replace(prepared.preprocessor, state=state),
        used_mask=np.zeros(0, bool),
        formula_offset=np.zeros(0),
    )


def get_dask_rows(dataset: Dataset) -> DaskRows:
    """Return the `DaskRows` of a partitioned dataset."""
    assert isinstance(dataset, PartitionedDataset)
    assert isinstance(dataset.partitions, DaskRows)
    return dataset.partitions


def replace_reader(
    dataset: Dataset,
    column: Any = None,
    fold_labeler: FoldLabeler | None = None,
    fold_labels: Sequence[Hashable] = (),
) -> PartitionedDataset:
    """Copy `dataset` with a reader that has its design and the given fold assignment.

    `column`, if not None, is an additional column to load, such as that of the fold labels.
    """
    rows = get_dask_rows(dataset)
    columns = list(dict.fromkeys([*rows.columns, *([] if column is None else [column])]))
    reader = replace(
        rows.reader, design=dataset.design, fold_labeler=fold_labeler, fold_labels=fold_labels
    )
    new_rows = DaskRows(rows.frame, columns, reader)
    example = dataset.example
    fold_codes = np.arange(example.row_count) % max(len(fold_labels), 1)
    assert isinstance(dataset, PartitionedDataset)
    example = replace(example, variables={**example.variables, FOLD_VARIABLE: fold_codes})
    return PartitionedDataset(new_rows, example, dataset.row_count, dataset.transforms)


def _collect_label_examples(inputs: ModelInputs, frame: pd.DataFrame, _: int) -> ExampleRows:
    """Return complete rows of a partition that cover every label of each non-numeric column."""
    has_weight = inputs.with_partition(frame).nonzero_weight_mask
    is_missing = frame.isna()[has_weight]
    counts = RowCounts(missing_columns=frozenset(map(str, is_missing.columns[is_missing.any()])))
    return _select_label_examples(frame[has_weight][~is_missing.any(axis=1).to_numpy()]), counts


def _merge_label_examples(a: ExampleRows, b: ExampleRows) -> ExampleRows:
    frames = [examples[0] for examples in (a, b) if len(examples[0])] or [a[0]]
    return _select_label_examples(concatenate_frames(*frames)) if frames[1:] else frames[0], a[
        1
    ] + b[1]


def _select_label_examples(frame: pd.DataFrame) -> pd.DataFrame:
    label_columns = [column for _, column in frame.items() if column.dtype.kind in "OUb"]
    return frame.iloc[_select_example_indices(label_columns, len(frame))].reset_index(drop=True)


def _collect_level_examples(
    inputs: ModelInputs,
    expanded: ExpandedFormula,
    state: ExpressionState,
    frame: pd.DataFrame,
    _: int = 0,
) -> ExampleRows:
    """Return usable rows of a partition that cover every level of each factor expression."""
    selection, factors = select_usable_rows(inputs.with_partition(frame), expanded, state), []
    for node, value in selection.values.items():
        if isinstance(value, Factor):
            check_width(len(value.drop_unused_levels().levels), f"The factor {format_node(node)}")
        if isinstance(value, Factor) or value.dtype == bool:
            factors.append(value.codes if isinstance(value, Factor) else value)
    rows = np.flatnonzero(selection.used_mask)[
        _select_example_indices(factors, selection.counts.used)
    ]
    return frame.iloc[rows].reset_index(drop=True), selection.counts


def _select_example_indices(label_columns: list[Any], row_count: int) -> Ints:
    """Return equispaced row indices, and that of the first occurrence of each label."""
    equispaced = np.linspace(0, row_count - 1, min(row_count, EXAMPLE_ROW_COUNT)).astype(np.intp)
    first_occurrences = (
        np.flatnonzero(~pd.Series(column).duplicated())[:MAX_LABELS_PER_COLUMN]
        for column in label_columns
    )
    return np.unique(np.concatenate([equispaced, *first_occurrences]))


def _check_supported_terms(inputs: ModelInputs, expanded: ExpandedFormula) -> None:
    for call in (term.call for term in expanded.penalized):
        is_sparse = call.function in SPARSE_PENALTY_WEIGHTS
        if call.function == "penalized" or (is_sparse and not inputs.family.is_least_squares):
            raise UnsupportedError(
                f"On a Dask frame, {call.function}() is not supported"
                + f" under the {inputs.family.name} family" * (call.function != "penalized")
                + ". Use ridge(), or load the rows into memory with compute()."
            )


def _reject_row_dependent_calls(state: ExpressionState) -> None:
    """Reject calls such as `poly(x, 2)`, which would be fitted to the example rows only."""
    for call in state.row_dependent_calls:
        raise UnsupportedError(
            f"{format_node(call)} depends on all the rows together, which is not supported on a "
            "Dask frame. Compute it as a column first. For a polynomial, use poly(x, 2, "
            "raw=TRUE)."
        )


def _check_dask_model_size(dataset: Dataset) -> None:
    width = dataset.design.width
    if dataset.design.is_sparse.any() and width > MAX_GRAM_WIDTH:
        raise UnsupportedError(
            f"On a Dask frame, a model with a sparse term may have {MAX_GRAM_WIDTH:,} columns, "
            f"and this has {width:,}. Use fewer, or load the rows into memory with compute()."
        )
    check_width(width, "On a Dask frame, the model")
    if width >= dataset.row_count:
        raise DataError(
            f"A Dask frame needs more rows than the model's {width:,} coefficients, but has "
            f"{dataset.row_count:,}. Load them into memory with compute()."
        )
