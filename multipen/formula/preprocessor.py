"""`Preprocessor`: evaluate a formula's expressions on new data, using the state from training.

`prepare` creates it. Prediction, `grids` and `partition_reader` apply it.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from multipen.arrays import Bools, Floats, Variables
from multipen.data.factor import Factor
from multipen.data.table import FormulaData, Table, find_missing_masks
from multipen.errors import DataError
from multipen.formula.expressions.covariates import as_vector
from multipen.formula.expressions.evaluate import Evaluator, ExpressionState, find_undefined_rows
from multipen.formula.parsing.syntax import Node, format_node, list_variable_names
from multipen.formula.terms.grouped_argument import MatrixColumns


@dataclass(frozen=True)
class TransformedRows:
    """The encoded variables of the rows that have no missing or undefined value."""

    variables: Variables
    offset: Floats
    """The sum of the formula's `offset()` terms."""
    complete_mask: Bools
    """Which rows of the input table are included."""


@dataclass(frozen=True)
class Preprocessor:
    """Computes a design's variables from a table. It holds no training rows."""

    expressions: Mapping[str, Node]
    """The expression of each variable, by key."""
    levels: Mapping[str, tuple[Hashable, ...]]
    offsets: list[Node]
    state: ExpressionState
    matrix_columns: MatrixColumns
    open_keys: frozenset[str] = frozenset()
    """The factors that accept levels not seen in training."""

    def transform_table(
        self, table: Table, keys: Iterable[str], with_offset: bool
    ) -> TransformedRows:
        """Compute the variables `keys` in the rows where none is missing or undefined."""
        nodes = {key: self.expressions[key] for key in keys}
        offsets = self.offsets if with_offset else []
        known_names = self.state.column_names | self.matrix_columns.keys()
        names = [
            name for name in list_variable_names(*nodes.values(), *offsets) if name in known_names
        ]
        for name in set(names) & self.state.matrix_widths.keys() - self.matrix_columns.keys():
            if name not in table.matrices and name not in table.column_labels:
                raise DataError(
                    f"Prediction needs the matrix {name!r}. Pass a mapping that has that key."
                )
        data = table.read_variables(names, self.matrix_columns, "Prediction")
        is_complete, missing = np.ones(len(table), dtype=bool), find_missing_masks(data)
        for mask in find_required_missing(
            data, missing, self.state, [*nodes.values(), *offsets]
        ).values():
            is_complete &= ~mask
        while is_complete.any():
            row_count = int(is_complete.sum())
            evaluator = Evaluator(
                data, is_complete, self.state, is_fitting=False, missing=missing, is_predicting=True
            )
            values = {
                node: evaluator.evaluate_variable(node) for node in (*nodes.values(), *offsets)
            }
            if not (undefined := find_undefined_rows(values)):
                variables = {
                    key: self.encode_variable(key, values[node]) for key, node in nodes.items()
                }
                return TransformedRows(
                    variables, sum_offsets(offsets, values, row_count), is_complete
                )
            is_complete[is_complete] = ~np.any(list(undefined.values()), axis=0)
        return TransformedRows({}, np.zeros(0), is_complete)

    def encode_variable(self, key: str, value: Any) -> Any:
        """Convert the value of variable `key` to factor codes, a float vector or a matrix."""
        if key in self.levels:
            return (
                Factor.from_values(value).recode(self.levels[key], key, key in self.open_keys).codes
            )
        return value if value.ndim == 2 else np.asarray(value, dtype=float)


def sum_offsets(offsets: list[Node], values: Mapping[Node, Any], row_count: int) -> Floats:
    """Return the sum of the `offset()` terms, shape (row_count,)."""
    vectors = (as_vector(values[node], f"offset({format_node(node)})") for node in offsets)
    return sum(vectors, np.broadcast_to(0.0, row_count))


def find_required_missing(
    data: FormulaData, missing: dict[str, Bools], state: ExpressionState, nodes: Iterable[Node]
) -> dict[str, Bools]:
    """Return the masks in `missing`, omitting columns that only a lag or fill function reads."""
    if not (missing and (state.fingerprints or state.row_dependent_user_calls)):
        return missing
    required = state.find_required_names(nodes)
    return find_missing_masks({name: column for name, column in data.items() if name in required})
