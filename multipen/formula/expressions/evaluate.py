"""Evaluate a formula's expressions on the rows of a table.

During fitting, `Evaluator` records in an `ExpressionState` everything that depends on the data,
such as the mean in `scale(x)`. Prediction and the passes over Dask partitions reuse that state, so
all rows are transformed identically. The callers are `formula.row_selection`,
`formula.preprocessor` and, for the constant options of a term, `options`.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd
import patsy
from scipy import sparse

from multipen.arrays import Bools
from multipen.data import columns
from multipen.data.factor import Factor, find_matching_levels, warn_about_level_variants
from multipen.data.matrices import NamedMatrix, check_column_count
from multipen.data.table import FormulaData, find_missing_masks, select_data_rows
from multipen.errors import DataError, FormulaError, MultipenError, format_suggestion
from multipen.formula.expressions.arguments import check_signature, describe_value
from multipen.formula.expressions.fingerprint import Fingerprint, list_common_labels
from multipen.formula.expressions.functions import (
    BUILT_IN_FUNCTIONS,
    CATEGORICAL_FUNCTIONS,
    CONSTANTS,
    NUMERIC_FUNCTIONS,
    StatefulFunction,
    make_list,
)
from multipen.formula.expressions.operators import apply_operator, as_numbers
from multipen.formula.expressions.row_dependence import evaluate_whole_columns, is_row_wise
from multipen.formula.expressions.transforms import LevelOrder, RawPolynomial, Transform
from multipen.formula.expressions.user_call import (
    ColumnArguments,
    UserCall,
    UserFunctionError,
    expand_rows,
    find_null_rows,
    take_rows,
)
from multipen.formula.parsing.syntax import (
    Call,
    Literal,
    Name,
    Node,
    Operation,
    Sum,
    format_node,
    get_children,
    list_variable_names,
)

EVALUATION_ERRORS = (
    ValueError,
    TypeError,
    ArithmeticError,
    LookupError,
    AttributeError,
    RuntimeError,
)
"""The exceptions that a function raises for invalid arguments."""


@dataclass
class PrivateState:
    """The part of an `ExpressionState` that holds values of the rows, and so is never saved."""

    fingerprints: dict[Node, Fingerprint] = field(default_factory=dict)
    """More sensitive fingerprints, which take precedence over the saved ones."""
    levels: dict[Node, LevelOrder] = field(default_factory=dict)
    """The levels of the comparisons that match a rare spelling of a constant."""


@dataclass
class ExpressionState:
    """The state estimated from the fitted rows, which is reused to evaluate new rows."""

    scope: Mapping[str, Any]
    """The constants and functions captured from the caller."""
    column_names: frozenset[str]
    column_kinds: dict[str, columns.ColumnKind] = field(default_factory=dict)
    matrix_widths: dict[str, int] = field(default_factory=dict)
    """The column count of each matrix variable."""
    transforms: dict[Node, Transform] = field(default_factory=dict)
    """The state of each stateful call. For a comparison such as `g == 'a'`, the fitted levels that
    match its constants."""
    summaries: dict[Node, Any] = field(default_factory=dict)
    """The values of calls that aggregate over the rows, such as `mean(x)`."""
    row_dependent_user_calls: set[Node] = field(default_factory=set)
    """Calls to users' functions whose value at a row depends on the other rows."""
    fingerprints: dict[Node, Fingerprint] = field(default_factory=dict)
    """The behaviour of each call to a user's function at the time of the fit, on probes that
    reveal no rows."""
    private: PrivateState = field(default_factory=PrivateState)
    """State that holds rows' values, and so is not in the saved schema."""

    @property
    def row_dependent_calls(self) -> list[Node]:
        """The calls that cannot be evaluated one partition at a time."""
        row_wise_types = (RawPolynomial, LevelOrder)
        fitted = [
            call for call, state in self.transforms.items() if not isinstance(state, row_wise_types)
        ]
        return [*fitted, *self.summaries, *self.row_dependent_user_calls]

    @property
    def reads_unused_rows(self) -> bool:
        """Whether a user's function also depends on rows that were dropped, as a lag does."""
        calls = (*self.summaries, *self.row_dependent_user_calls)
        return any(
            isinstance(call, Call) and call.function not in BUILT_IN_FUNCTIONS for call in calls
        )

    def copy_compared_levels(self, other: ExpressionState) -> None:
        """Take the levels of each comparison from `other`, which was fitted on more labels."""
        items = other.transforms.items()
        self.transforms |= {node: levels for node, levels in items if isinstance(node, Operation)}
        self.private.levels = dict(other.private.levels)
        for node in self.private.levels:
            self.transforms.pop(node, None)

    def verify_functions(self) -> None:
        """Raise `FormulaError` if a function in `scope` does not match its fingerprint."""
        evaluator = Evaluator({}, np.zeros(0, dtype=bool), self, is_fitting=False)
        for call, fingerprint in self.fingerprints.items():
            assert isinstance(call, Call)
            operands = enumerate(get_children(call))
            try:
                constants = {
                    i: evaluator.evaluate(n) for i, n in operands if i not in fingerprint.inputs
                }
            except FormulaError:
                continue  # a saved file omits the names that only the response uses
            if call.function in self.scope:
                _verify_fingerprint(call, self.bind_constants(call, constants), fingerprint)

    def bind_constants(self, call: Call, constants: Mapping[int, Any]) -> UserCall:
        """Look up a user's function, and bind the arguments that are not per-row."""
        name = call.function
        if name not in self.scope:
            known_names = ["s", "te", "ti", "ridge", "lasso", "enet", "offset", *BUILT_IN_FUNCTIONS]
            known_names += [f"np.{public}" for public in np.__all__ if name.startswith("np.")]
            raise FormulaError(
                f"There is no function {name!r}. {format_suggestion(name, known_names)} "
                "Or define or import it before the call, or compute the column first."
            )
        if not callable(function := self.scope[name]):
            raise FormulaError(
                f"{format_node(call)}: {name!r} is {describe_value(function)}, not a function."
            )
        return UserCall(name, function, constants, [key for key, _ in call.keywords])

    def accepts_missing(self, node: Node) -> bool:
        """Whether a call can have a value at a row where its argument is missing."""
        fingerprint = self.fingerprints.get(node)
        return node in self.row_dependent_user_calls or bool(
            fingerprint and fingerprint.accepts_missing
        )

    def find_required_names(self, nodes: Iterable[Node]) -> set[str]:
        """Return the names whose missing values make one of the expressions missing."""
        names = set()
        for node in nodes:
            if isinstance(node, Name):
                names.add(node.name)
            elif not self.accepts_missing(node):
                names |= self.find_required_names(get_children(node))
        return names


class Evaluator:
    """Evaluates expressions on the rows of `data` that the mask `rows` selects.

    A per-row value is an array or a `Factor`. A constant is a scalar or a list. `missing` has a
    mask over all rows of `data` for each column with missing values. With `is_fitting`, `state` is
    estimated from the selected rows only. With `is_predicting`, a comparison rejects a new spelling
    of a level that it tests for.
    """

    def __init__(
        self,
        data: FormulaData,
        rows: Bools,
        state: ExpressionState,
        is_fitting: bool,
        missing: Mapping[str, Bools] | None = None,
        is_predicting: bool = False,
    ) -> None:
        self._all_data, self._rows, self._missing = data, rows, missing or {}
        self._data, self._row_count = select_data_rows(data, rows), int(rows.sum())
        self._state, self._is_fitting = state, is_fitting
        self._is_predicting = is_predicting
        self._whole_column_results: dict[Node, Any] = {}

    def evaluate_variable(self, node: Node) -> Any:
        """Return a term's variable: floats (n,) or (n, w), Booleans, or a `Factor`."""
        value = self.evaluate(node)
        if _is_per_row(value):
            return value
        if isinstance(node, Literal):
            raise FormulaError(
                f"The formula has the constant {format_node(node)} where it needs a value for "
                "each row. Give the name of a column, without quotes."
            )
        if isinstance(node, Name):
            raise FormulaError(
                f"The data have no column {node.name!r}, and a term needs a value for each row. "
                f"{format_suggestion(node.name, sorted(self._state.column_names))}"
            )
        received = f"{len(value)} values" if isinstance(value, list) else describe_value(value)
        raise FormulaError(
            f"{format_node(node)} does not give a value for each row: it returns {received}, and "
            f"the data have {len(self._rows)} rows."
        )

    def evaluate(self, node: Node) -> Any:
        """Return the value of an expression, which may be per-row or constant."""
        if isinstance(node, Literal):
            return node.value
        if node in self._state.summaries:
            return self._state.summaries[node]
        try:
            with np.errstate(all="ignore"):
                return self._normalize_value(self._evaluate_by_type(node), node)
        except MultipenError:
            raise
        except (*EVALUATION_ERRORS, patsy.PatsyError) as error:
            raise FormulaError(
                f"Cannot compute {format_node(node)}: {_format_as_sentence(error)}"
            ) from error

    def _evaluate_by_type(self, node: Name | Call | Operation | Sum) -> Any:
        match node:
            case Name(name):
                return self._resolve_name(name)
            case Call("(", (inner,), ()):
                return self.evaluate(inner)
            case Call("(" | "[", items, ()):
                return make_list(map(self.evaluate, items))
            case Call("{"):
                raise ValueError("braces are only valid in groups=, as in {'a': 1, 'b': 2}")
            case Call():
                return self._evaluate_call(node)
            case Operation(operator, operands):
                values = self._evaluate_operands(operands)
                result = self._apply_operator(operator, *values)
                if operator in ("==", "!=", "%in%"):
                    self._check_compared_levels(node, values)
                return result
            case Sum(signs, operands):
                result, *others = self._evaluate_operands(operands)
                for sign, operand in zip(signs[1:], others, strict=True):
                    result = self._apply_operator(sign, result, operand)
                return result

    def _evaluate_operands(self, nodes: Sequence[Node]) -> list[Any]:
        """Evaluate operands. With a date or duration column, convert time constants to days."""
        values = list(map(self.evaluate, nodes))
        if not any(map(_is_time_constant, values)):
            return values
        pairs = zip(nodes, values, strict=True)
        numeric = (n for n, v in pairs if isinstance(v, np.ndarray) and v.dtype == float)
        kinds = {self._state.column_kinds.get(name) for name in list_variable_names(*numeric)}
        for kind in columns.TIME_KINDS:
            if kind in kinds:
                return [columns.as_days(v, kind) if _is_time_constant(v) else v for v in values]
        return values

    def _apply_operator(self, operator: str, *operands: Any) -> Any:
        _reject_sparse(operands)
        result = apply_operator(operator, *operands)
        return result if any(map(_is_per_row, operands)) else np.asarray(result).tolist()

    def _check_compared_levels(self, node: Operation, values: list[Any]) -> None:
        """Record the levels that a comparison tests for, or reject new spellings of them.

        Otherwise `g == 'a'` would silently be false for "A". Other levels cannot change the result,
        so they are not stored. Levels are saved only if each is a constant or a common label.
        """
        state = self._state
        for operand, value, other in zip(node.operands, values, values[::-1], strict=True):
            if not isinstance(value, Factor) or _is_per_row(other):
                continue
            if self._is_fitting:
                constants = np.ravel(other).tolist()
                if levels := find_matching_levels(value, constants):
                    variants = set(levels).difference(constants)
                    is_private = variants and variants.difference(
                        list_common_labels(_as_array(value))
                    )
                    target = state.private.levels if is_private else state.transforms
                    target[node] = LevelOrder(levels)
            elif self._is_predicting:
                fitted = state.private.levels.get(node) or state.transforms.get(node)
                if isinstance(fitted, LevelOrder):
                    value.recode(fitted.levels, format_node(operand), allow_unseen=True)

    def _resolve_name(self, name: str) -> Any:
        """Return the column, built-in constant, caller's variable or built-in function `name`."""
        state = self._state
        if name in self._data:
            column = self._data[name]
            if isinstance(column, NamedMatrix) and name not in state.column_kinds:
                width = state.matrix_widths.setdefault(name, column.values.shape[1])
                check_column_count(column.values, width, name)
                return column.get_finite_values()
            if isinstance(column, NamedMatrix) or name in state.matrix_widths:
                raise DataError(f"{name} must have as many dimensions as when it was fitted.")
            if name not in self._missing:
                return self._read_column(name, column)
            is_present = ~self._missing[name][self._rows]
            if not is_present.any():
                return np.full(self._row_count, np.nan)
            return _insert_missing(self._read_column(name, column[is_present]), is_present)
        for namespace in (CONSTANTS, state.scope, BUILT_IN_FUNCTIONS):
            if name in namespace:
                return namespace[name]
        raise FormulaError(
            f"The data have no column {name!r}. "
            f"{format_suggestion(name, sorted(state.column_names))}"
        )

    def _read_column(self, name: str, column: pd.Series) -> Any:
        kinds = self._state.column_kinds
        if name not in kinds:
            kinds[name] = columns.infer_column_kind(column)
        if kinds[name].startswith("dates"):
            column = columns.parse_iso_dates(column)
        value = columns.read_column(column, kinds[name])
        if self._is_fitting and isinstance(value, Factor):
            warn_about_level_variants(value, name)
        return value

    def _evaluate_call(self, call: Call) -> Any:
        name = call.function
        if name not in BUILT_IN_FUNCTIONS:
            return self._call_user_function(call)
        function = BUILT_IN_FUNCTIONS[name]
        implementation = function.fit if isinstance(function, StatefulFunction) else function
        check_signature(name, implementation, len(call.arguments), dict(call.keywords))
        match call.arguments:
            case (Name(column), *others) if name in CATEGORICAL_FUNCTIONS and isinstance(
                self._data.get(column), pd.Series
            ):
                arguments = [Factor.from_values(self._data[column]), *map(self.evaluate, others)]
            case _ if name in ("pmin", "pmax", "ifelse"):
                arguments = self._evaluate_operands(call.arguments)
            case _:
                arguments = [*map(self.evaluate, call.arguments)]
        options = {key: self.evaluate(value) for key, value in call.keywords}
        _reject_sparse(arguments)
        is_constant = not any(map(_is_per_row, (*arguments, *options.values())))
        if name in NUMERIC_FUNCTIONS:
            has_options = isinstance(function, StatefulFunction) or name in ("log", "round")
            arguments = [
                a if has_options and not _is_per_row(a) else as_numbers(a) for a in arguments
            ]
        elif name not in CATEGORICAL_FUNCTIONS and name != "I":
            arguments = list(map(_as_array, arguments))

        if isinstance(function, StatefulFunction):
            return self._apply_transform(call, function, arguments, options)
        result = function(*arguments, **options)
        if is_constant:
            return result.tolist() if isinstance(result, np.ndarray) else result
        if self._is_fitting and not _is_per_row(result):
            result = result.item() if isinstance(result, np.generic) else result
            self._state.summaries[call] = result
        return result

    def _apply_transform(
        self, call: Call, function: StatefulFunction, arguments: list[Any], options: dict[str, Any]
    ) -> Any:
        """Fit and apply a stateful function on the rows where its argument is defined."""
        x, *others = arguments
        if not _is_per_row(x) or (call.function not in NUMERIC_FUNCTIONS and np.ndim(x) > 1):
            raise ValueError(f"its first argument must be a column, not {describe_value(x)}")
        is_defined = np.ones(self._row_count, dtype=bool)
        for mask in (
            find_undefined_rows({call.arguments[0]: x}).values()
            if call.function in NUMERIC_FUNCTIONS
            else ()
        ):
            x, is_defined = x[~mask], ~mask
        if not is_defined.any():
            return np.full(self._row_count, np.nan)
        if self._is_fitting:
            self._state.transforms[call] = function.fit(x, *others, **options)
        return _insert_missing(self._state.transforms[call](x), is_defined)

    def _call_user_function(self, call: Call) -> Any:
        """Evaluate a row-wise function at these rows, and any other on whole columns, as R does."""
        state = self._state
        if call in self._whole_column_results:
            return self._whole_column_results[call][self._rows]
        if call in state.row_dependent_user_calls:
            raise _make_row_dependence_error(call)
        user_call, arguments = self._bind_arguments(call)
        is_present = ~self._find_missing(get_children(call))
        fingerprint = state.private.fingerprints.get(call) or state.fingerprints.get(call)
        if not self._is_fitting:
            _verify_fingerprint(call, user_call, fingerprint)
        elif is_present.any() or not arguments:
            fingerprint = self._record_fingerprints(
                call, user_call, take_rows(arguments, is_present)
            )
        if not arguments:
            result = user_call(arguments)
            return result.tolist() if isinstance(result, np.ndarray) else result
        if state.accepts_missing(call):
            is_present[:] = True
        if not is_present.any():
            return np.full(self._row_count, np.nan)

        arguments = arguments if is_present.all() else take_rows(arguments, is_present)
        # During fitting, an error may mean that the function needs whole columns. Any other error
        # is raised again by the call on whole columns.
        with suppress(UserFunctionError) if self._is_fitting else nullcontext():
            if is_row_wise(user_call, arguments, result := user_call(arguments), fingerprint):
                anonymous = state.fingerprints.get(call) if self._is_fitting else None
                # A loaded model repeats this test on the anonymous probes. A function can fail it
                # there only, as `np.vectorize` does when synthetic labels change its dtype.
                if anonymous and not is_row_wise(user_call, arguments, result, anonymous):
                    state.fingerprints[call] = anonymous.drop_probes()
                return expand_rows(result, is_present)
        if not self._is_fitting:
            raise _make_row_dependence_error(call)
        return self._call_on_whole_columns(call)

    def _record_fingerprints(
        self, call: Call, user_call: UserCall, arguments: ColumnArguments
    ) -> Fingerprint | None:
        """Record the private and the anonymous fingerprint of a call. Return the private one."""
        if fingerprint := Fingerprint.from_call(user_call, arguments):
            self._state.private.fingerprints[call] = fingerprint
            self._state.fingerprints[call] = fingerprint.make_anonymous_copy(user_call, arguments)
        return fingerprint

    def _call_on_whole_columns(self, call: Call) -> Any:
        """Call a function on all rows, reusing its arguments' state from the selected rows."""
        state, all_rows = self._state, np.ones_like(self._rows)
        evaluator = Evaluator(self._all_data, all_rows, state, False, self._missing)
        evaluator._whole_column_results = self._whole_column_results
        result = evaluate_whole_columns(
            *evaluator._bind_arguments(call), state.accepts_missing(call)
        )
        if np.shape(result)[:1] != all_rows.shape:
            state.summaries[call] = np.asarray(result).tolist()
            return state.summaries[call]
        state.row_dependent_user_calls.add(call)
        self._whole_column_results[call] = result
        return result[self._rows]

    def _bind_arguments(self, call: Call) -> tuple[UserCall, ColumnArguments]:
        """Return a user's function with its constants, and its per-row arguments."""
        user_call = self._state.bind_constants(call, {})
        values = dict(enumerate(map(self.evaluate, get_children(call))))
        _reject_sparse(values.values())
        arguments = {i: _as_array(value) for i, value in values.items() if _is_per_row(value)}
        constants = {i: value for i, value in values.items() if i not in arguments}
        return replace(user_call, constants=constants), arguments

    def _find_missing(self, nodes: Iterable[Node]) -> Bools:
        """Return the rows where an operand is missing, as opposed to undefined like log(-1)."""
        is_missing = np.zeros(self._row_count, dtype=bool)
        for node in nodes if self._missing or self._whole_column_results else ():
            if node in self._state.summaries:
                continue
            if isinstance(node, Name) and node.name in self._data:
                for mask in find_missing_masks({node.name: self._data[node.name]}).values():
                    is_missing |= mask
            elif self._state.accepts_missing(node):
                is_missing |= find_null_rows(_as_array(self.evaluate(node)))
            else:
                is_missing |= self._find_missing(get_children(node))
        return is_missing

    def _normalize_value(self, value: Any, node: Node) -> Any:
        """Convert a result to floats, Booleans, a `Factor` or a constant, and check its shape."""
        if isinstance(value, pd.Categorical):
            return Factor.from_values(pd.Series(value))
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            return value
        if value.ndim > 2 or value.shape[:1] != (self._row_count,) or 0 in value.shape[1:]:
            raise ValueError(f"its shape is {value.shape}, but there are {self._row_count} rows")
        if value.ndim == 1 and value.dtype.kind not in "bf":
            is_present = ~find_null_rows(value)
            if not is_present.any():
                return np.full(self._row_count, np.nan)
            column = pd.Series(value[is_present], name=format_node(node))
            return _insert_missing(
                columns.read_column(column, columns.infer_column_kind(column)), is_present
            )
        return value if value.ndim == 1 and value.dtype == bool else as_numbers(value)


def find_undefined_rows(values: Mapping[Node, Any]) -> dict[str, Bools]:
    """Return the NaN mask of each expression that has a NaN. Raise if one is infinite."""
    undefined = {}
    for node, value in values.items():
        if isinstance(value, Factor):
            mask = value.codes < 0
        elif (isinstance(node, Name) and value.ndim == 2) or np.isfinite(value).all():
            continue  # a matrix is validated when it is read
        elif np.isinf(value).any():
            raise DataError(
                f"{format_node(node)} is infinite in {np.isinf(value).sum()} of the rows. Drop "
                "those rows, or use a transform that stays finite."
            )
        else:
            mask = find_null_rows(value)
        if mask.any():
            undefined[format_node(node)] = mask
    return undefined


def _verify_fingerprint(call: Call, user_call: UserCall, fingerprint: Fingerprint | None) -> None:
    if fingerprint is not None and not fingerprint.is_consistent_with(user_call):
        raise FormulaError(
            f"The function {call.function!r} in {format_node(call)} returns other values than it "
            "did at the fit. Restore that function and the variables that it reads, or fit again."
        )


def _make_row_dependence_error(call: Call) -> FormulaError:
    return FormulaError(
        f"{format_node(call)} depends on all the rows together, so it cannot be evaluated on new "
        "rows or on the partitions of a Dask frame. Compute it as a column of the data, and fit "
        "again."
    )


def _insert_missing(value: Any, is_present: Bools) -> Any:
    """Expand a value to all the rows, with NaN or the code -1 where `is_present` is false."""
    if is_present.all():
        return value
    if isinstance(value, Factor):
        codes = np.full(len(is_present), -1, dtype=np.intp)
        codes[is_present] = value.codes
        return replace(value, codes=codes)
    return expand_rows(as_numbers(value), is_present)


def _as_array(value: Any) -> Any:
    """Convert a factor to its labels, with None where missing. Return other values unchanged."""
    if not isinstance(value, Factor):
        return value
    return np.fromiter((*value.levels, None), dtype=object)[value.codes]


def _format_as_sentence(error: Exception) -> str:
    message = str(error).strip()
    return message if message.endswith((".", "?")) else f"{message}."


def _is_time_constant(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_time_constant, value))
    return isinstance(value, str | date | timedelta)


def _is_per_row(value: Any) -> bool:
    return isinstance(value, np.ndarray | Factor) or sparse.issparse(value)


def _reject_sparse(values: Iterable[Any]) -> None:
    if any(map(sparse.issparse, values)):
        raise TypeError("a sparse matrix cannot be an operand or a function argument")
