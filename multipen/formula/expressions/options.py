"""Evaluate and validate the keyword options of a penalized term, such as `k=` in `s(x, k=5)`.

The term builders in `formula.terms` call `read_options` with the defaults of their term.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from multipen.errors import ArgumentError, FormulaError, UnsupportedError, format_suggestion
from multipen.formula.expressions.evaluate import Evaluator, ExpressionState
from multipen.formula.parsing.syntax import Call, Name, Node, format_node, list_variable_names

_COMMON_DEFAULTS = {"name": None, "lam": None}


def read_options(
    call: Call,
    state: ExpressionState,
    defaults: Mapping[str, Any],
    unsupported: tuple[str, ...] = (),
    per_row_options: tuple[str, ...] = (),
) -> dict[str, Any]:
    """Return `defaults` updated with a term's options. Raise for an unknown or unsupported one.

    The options in `per_row_options`, such as `by=`, are variables. They are skipped here, and
    evaluated with the rows.
    """
    options: dict[str, Any] = {**_COMMON_DEFAULTS, **defaults}
    # An option is a constant, so a column named `k` or `T` must not shadow the user's variable.
    evaluator = Evaluator(
        {}, np.zeros(0, bool), ExpressionState(state.scope, frozenset()), is_fitting=False
    )
    for key, node in call.keywords:
        if key in per_row_options or (key in ("sp", *unsupported) and is_unset(node)):
            continue
        if isinstance(node, Call) and node.function == "list":
            node = replace(node, function="[")
        if key == "sp":
            raise UnsupportedError(
                f"{format_node(call)}: mgcv's sp= is on another scale than multipen's lambda. "
                "Convert it with r_compat.sp_to_lambdas, and pass lam=."
            )
        if key in unsupported:
            raise UnsupportedError(f"{format_node(call)}: {key}= is not supported.")
        if key not in options:
            hint = format_suggestion(key, [*options, *per_row_options])
            raise FormulaError(f"{format_node(call)} has no option {key!r}. {hint}")
        try:
            if isinstance(node, Name) and node.name in state.scope:  # may be a matrix
                options[key] = state.scope[node.name]
            elif key == "groups" and isinstance(node, Call) and _is_mapping(node):
                options[key] = {_strip_quotes(k): evaluator.evaluate(v) for k, v in node.keywords}
                if len(options[key]) < len(node.keywords):
                    raise FormulaError("It lists a column twice, and groups cannot overlap.")
            else:
                options[key] = evaluator.evaluate(node)
        except FormulaError as error:
            unknown = [name for name in list_variable_names(node) if name not in state.scope]
            cause = f"{unknown[0]!r} is not defined; put text in quotes." if unknown else error
            raise FormulaError(f"{format_node(call)}: cannot read {key}=. {cause}") from error
        if isinstance(options[key], np.generic):
            options[key] = options[key].item()
        match options[key]:
            case list([item]) if not isinstance(item, list):
                options[key] = item  # R's c(5) is 5
        if isinstance(defaults.get(key), bool) and not isinstance(options[key], bool):
            raise FormulaError(
                f"{format_node(call)}: {key}= must be TRUE or FALSE, not {options[key]!r}."
            )
    if options["name"] is not None and not (isinstance(options["name"], str) and options["name"]):
        raise FormulaError(
            f"{format_node(call)}: name= must be text in quotes, not {options['name']!r}."
        )
    return options


def _is_mapping(node: Call) -> bool:
    """Whether `node` is Python's `{"a": 1}` or `dict(a=1)`, or R's `c(a=1)` or `list(a=1)`."""
    return node.function in ("{", "dict", "c", "[") and bool(node.keywords) and not node.arguments


def _strip_quotes(key: str) -> str:
    return key[1:-1] if key[0] in "'\"`" else key


def is_unset(node: Node) -> bool:
    """Whether an option is explicitly `NA`, `NULL` or `None`, which selects mgcv's default."""
    return format_node(node) in ("NA", "NULL", "None")


def read_fixed_lambdas(lam: Any, lambda_count: int, label: str) -> list[float | None]:
    """Read `lam=` for a term with `lambda_count` lambdas. None marks a lambda to be tuned.

    If the term has several lambdas, `NA` in the list leaves that lambda free.
    """
    if lam is None:
        return [None] * lambda_count
    if lambda_count == 1:
        return [as_lambda(lam, f"{label}: lam=")]
    if not isinstance(lam, list) or len(lam) != lambda_count:
        raise ArgumentError(
            f"{label} has {lambda_count} lambdas, so lam= must be c() of {lambda_count} values, "
            f"not {lam!r}."
        )
    return [None if value != value else as_lambda(value, f"{label}: lam=") for value in lam]


def as_lambda(value: Any, name: str) -> float:
    """Return `value` as a finite, nonnegative float. `name` identifies it in the error."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise ArgumentError(f"{name} must be a finite number, zero or more, not {value!r}.")
    return float(value)
