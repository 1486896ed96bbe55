"""Select the usable rows of a table, and evaluate the formula's expressions on them.

A row is usable if it is in `subset`, has a nonzero weight, and has no missing or undefined value.
`prepare` calls this module for a whole table, and `partition_reader` for each Dask partition.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.data.columns import ColumnKind, is_integer_text
from multipen.data.table import find_missing_masks
from multipen.design.dataset import Dataset
from multipen.design.design import Design
from multipen.errors import DataError, format_names
from multipen.formula.expressions.evaluate import Evaluator, ExpressionState, find_undefined_rows
from multipen.formula.model_inputs import ModelInputs, compute_log_exposure
from multipen.formula.parsing.syntax import Node, format_node, list_variable_names
from multipen.formula.preprocessor import find_required_missing, sum_offsets
from multipen.formula.response import EncodedResponse, encode_response
from multipen.formula.terms.expanded_formula import ExpandedFormula

EMPTY_DESIGN = Design((), np.zeros(0))


@dataclass(frozen=True)
class RowCounts:
    """The numbers of used and dropped rows. `+` merges the counts of two tables."""

    used: int = 0
    missing: int = 0
    zero_weight: int = 0
    undefined: int = 0
    """The number of `missing` rows whose columns were complete, but where an expression was NaN."""
    missing_columns: frozenset[str] = frozenset()
    """The columns that had missing values."""
    undefined_expressions: frozenset[str] = frozenset()
    """The expressions that were NaN in some row."""

    def __add__(self, other: RowCounts) -> RowCounts:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return RowCounts(*(a | b if isinstance(a, frozenset) else a + b for a, b in pairs))


@dataclass(frozen=True)
class RowSelection:
    """The usable rows of one table, and the values of the formula's expressions in them."""

    used_mask: Bools
    values: dict[Node, Any]
    """The value of each expression in the used rows. Empty if no row is usable."""
    state: ExpressionState
    counts: RowCounts


def _list_expressions(expanded: ExpandedFormula) -> list[Node]:
    """Return every expression that is evaluated on the rows."""
    return [expanded.response, *expanded.covariates, *expanded.offsets]


def _list_required_names(inputs: ModelInputs, expanded: ExpandedFormula) -> list[str]:
    """Return the names of the columns, matrices and `MatrixColumns` that the formula references."""
    table = inputs.table
    known_names = {*table.column_labels, *table.matrices, *expanded.matrix_columns}
    return [
        name for name in list_variable_names(*_list_expressions(expanded)) if name in known_names
    ]


def list_required_columns(inputs: ModelInputs, expanded: ExpandedFormula) -> list[str]:
    """Return the columns and matrices that the formula references, expanding `MatrixColumns`."""
    names = _list_required_names(inputs, expanded)
    return [column for name in names for column in expanded.matrix_columns.get(name, [name])]


def select_usable_rows(
    inputs: ModelInputs,
    expanded: ExpandedFormula,
    fixed_state: ExpressionState | None = None,
    kinds: Mapping[str, ColumnKind] | None = None,
) -> RowSelection:
    """Drop rows and re-evaluate until every expression is defined in all the remaining rows.

    Stateful transforms are fitted to the remaining rows only, or taken from `fixed_state` if that
    is passed. `kinds` overrides the inferred kinds of the columns.
    """
    table, nodes = inputs.table, _list_expressions(expanded)
    data = table.read_variables(
        _list_required_names(inputs, expanded), expanded.matrix_columns, "The formula"
    )
    has_weight, missing = inputs.nonzero_weight_mask, find_missing_masks(data)
    missing_arguments = {name: np.isnan(getattr(inputs, name)) for name in inputs.row_arguments}
    is_complete = _drop_missing(has_weight, missing | missing_arguments, inputs)[0]
    initial = fixed_state or _create_initial_state(inputs, expanded)

    def evaluate_rows(mask: Bools) -> tuple[ExpressionState, dict[Node, Any]]:
        state = fixed_state or ExpressionState(
            initial.scope, initial.column_names, {**(kinds or initial.column_kinds)}
        )
        evaluator = Evaluator(data, mask, state, fixed_state is None, missing)
        return state, {node: evaluator.evaluate_variable(node) for node in nodes}

    # Evaluating the complete rows first detects the functions that accept missing inputs.
    state, values = (
        evaluate_rows(is_complete) if is_complete.any() and not fixed_state else (initial, {})
    )
    required_missing = find_required_missing(data, missing, state, nodes)
    is_used, names = _drop_missing(has_weight, required_missing | missing_arguments, inputs)
    counts = RowCounts(missing_columns=names)
    while is_used.any():
        if not values or (is_used != is_complete).any():
            state, values = evaluate_rows(is_used)
        if undefined := find_undefined_rows(values):
            is_defined, names = _drop_missing(np.ones(is_used.sum(), dtype=bool), undefined, inputs)
            counts += RowCounts(
                undefined=int((is_complete[is_used] & ~is_defined).sum()),
                undefined_expressions=names,
            )
            is_used[is_used] = is_defined
        elif (has_no_trials := _find_zero_trials(values[expanded.response], inputs)).any():
            has_weight[is_used] = is_used[is_used] = ~has_no_trials  # Counted as zero weight.
        else:
            break
        values = {}
    used_count, weighted_count = int(is_used.sum()), int(has_weight.sum())
    counts += RowCounts(
        used_count, weighted_count - used_count, int(inputs.subset.sum()) - weighted_count
    )
    return RowSelection(is_used, values if used_count else {}, state, counts)


def build_dataset(
    inputs: ModelInputs,
    expanded: ExpandedFormula,
    selection: RowSelection,
    variables: Mapping[str, Any],
    response_levels: tuple[Hashable, ...] | None = None,
) -> tuple[Dataset, EncodedResponse, Floats]:
    """Return a dataset with an empty design, its response, and the sum of the `offset()` terms.

    `response_levels` fixes the levels of a factor response, since a partition may lack one of them.
    """
    is_used, value = selection.used_mask, selection.values[expanded.response]
    value = value if response_levels is None else value.recode(response_levels)
    response = encode_response(value, format_node(expanded.response), inputs.family)
    weights = None if inputs.weights is None else inputs.weights[is_used]
    if weights is not None and (weights < 0).any():
        raise DataError(f"weights must not be negative, but the minimum is {weights.min():g}.")
    if response.trials is not None:
        weights = response.trials if weights is None else weights * response.trials
    offset = formula_offset = sum_offsets(expanded.offsets, selection.values, selection.counts.used)
    if inputs.offset is not None:
        offset = offset + inputs.offset[is_used]
    if inputs.exposure is not None:
        offset = offset + compute_log_exposure(inputs.exposure[is_used])
    dataset = Dataset(
        EMPTY_DESIGN, variables, response.values, weights, offset if offset.any() else None
    )
    return replace(dataset, family=inputs.family, trials=response.trials), response, formula_offset


def _create_initial_state(inputs: ModelInputs, expanded: ExpandedFormula) -> ExpressionState:
    """Return an unfitted state, in which grouping columns of digit strings are read as labels."""
    table = inputs.table
    label_columns = [
        name
        for name in expanded.grouping_columns & table.column_labels.keys()
        if is_integer_text(table.get_column(name))
    ]
    known_names = frozenset([*table.column_labels, *table.matrices])
    return ExpressionState(inputs.scope, known_names, dict.fromkeys(label_columns, "labels"))


def _drop_missing(
    row_mask: Bools, missing: Mapping[str, Bools], inputs: ModelInputs
) -> tuple[Bools, frozenset[str]]:
    """Return `row_mask` without the rows flagged in `missing`, and the keys that flagged any."""
    names = [name for name, mask in missing.items() if mask[row_mask].any()]
    if names and not inputs.drop_missing:
        raise DataError(
            f"There are missing values in {format_names(names)}. Impute them, or use "
            "missing='drop'."
        )
    row_mask = row_mask.copy()
    for name in names:
        row_mask &= ~missing[name]
    return row_mask, frozenset(names)


def _find_zero_trials(response: Any, inputs: ModelInputs) -> Bools:
    """Return which rows of a two-column binomial response are (0, 0), or else an empty mask."""
    has_two_columns = inputs.family.is_binomial and getattr(response, "shape", ())[1:] == (2,)
    return np.asarray(~response.any(axis=1)) if has_two_columns else np.zeros(0, dtype=bool)
