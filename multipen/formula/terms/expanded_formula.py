"""Expand a formula's operators and wildcards, and classify its terms.

Each term is parametric, penalized or an offset. `formula.prepare` calls `expand_formula` before
any expression is evaluated.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from multipen.data.columns import is_date_text
from multipen.data.table import Table
from multipen.errors import DataError, DataWarning, FormulaError, UnsupportedError, warn
from multipen.formula.expressions.options import is_unset
from multipen.formula.parsing.algebra import Interaction, expand_terms
from multipen.formula.parsing.parser import Formula
from multipen.formula.parsing.syntax import (
    Call,
    Name,
    Node,
    Operation,
    Sum,
    format_node,
    iter_nodes,
    list_variable_names,
    make_name_node,
)
from multipen.formula.parsing.wildcards import WildcardColumns
from multipen.formula.terms.grouped_argument import MatrixColumns, expand_grouped_argument
from multipen.formula.terms.sparse import SPARSE_PENALTY_WEIGHTS

SMOOTH_FUNCTIONS = ("s", "te", "ti")
_UNSUPPORTED_FUNCTIONS = ("t2",)
_GROUPED_FUNCTIONS = ("ridge", "penalized", *SPARSE_PENALTY_WEIGHTS)
SPECIAL_FUNCTIONS = (*SMOOTH_FUNCTIONS, "offset", *_GROUPED_FUNCTIONS, *_UNSUPPORTED_FUNCTIONS)
"""The functions that declare a term, and are not evaluated. R calls them specials."""


@dataclass(frozen=True)
class PenalizedCall:
    """The call that declares a smooth or a grouped term."""

    call: Call
    interactions: list[Interaction]
    """The expanded arguments. For a smooth these are its covariates, followed by `by`."""
    random_covariates: tuple[Node, ...] = ()
    """The covariates whose basis is "re", alone or as a tensor product's margin."""


@dataclass(frozen=True)
class ExpandedFormula:
    """A formula with its operators and wildcards expanded, and its terms classified."""

    response: Node
    has_intercept: bool
    parametric: list[Interaction]
    penalized: list[PenalizedCall]
    offsets: list[Node]
    matrix_columns: MatrixColumns

    @property
    def grouping_columns(self) -> set[str]:
        """The columns used in `by=` or in a random effect, which are likely to be categorical."""
        nodes: list[Node] = []
        for term in self.penalized:
            options = dict(term.call.keywords)
            nodes += _split_interaction(options["by"]) if "by" in options else []
            nodes += term.random_covariates
        return {node.name for node in nodes if isinstance(node, Name)}

    @property
    def covariates(self) -> list[Node]:
        """The distinct expressions that the terms depend on, in order of first use."""
        interactions = [term for penalized in self.penalized for term in penalized.interactions]
        return list(dict.fromkeys(node for term in self.parametric + interactions for node in term))


def expand_formula(
    formula: Formula, table: Table, reserved: Collection[str], scope: Mapping[str, Any]
) -> ExpandedFormula:
    """Expand `formula`. No wildcard matches a `reserved` column (weights, offset, folds)."""
    special_calls = _find_special_calls(formula.terms)
    for call in special_calls:
        _check_special_call(call)
    excluded = {*reserved, *list_variable_names(formula.response)}
    grouped_calls = [call for call in special_calls if call.function in _GROUPED_FUNCTIONS]
    columns = [name for name in (*table.column_labels, *table.matrices) if name not in excluded]
    wildcards = WildcardColumns(formula.terms, special_calls, grouped_calls, columns)
    matrix_columns: MatrixColumns = {}

    terms, has_intercept = expand_terms(formula.terms, wildcards.resolve_parametric)
    parametric, penalized, offsets = [], [], []
    for term in terms:
        match term:
            case (Call("offset", (argument,)),):
                offsets.append(argument)
            case (Call(function, arguments, keywords) as call,) if function in SMOOTH_FUNCTIONS:
                by = [node for key, node in keywords if key == "by"]
                by = [
                    node
                    for node in by
                    if not is_unset(node) or format_node(node) in table.column_labels
                ]
                interactions: list[Interaction] = [(node,) for node in (*arguments, *by)]
                penalized.append(
                    PenalizedCall(call, interactions, _find_random_covariates(call, scope))
                )
            case (Call(function, (argument,)) as call,) if function in _GROUPED_FUNCTIONS:
                interactions = expand_grouped_argument(
                    argument, wildcards.resolve_grouped, table.numeric_indices, matrix_columns
                )
                penalized.append(PenalizedCall(call, interactions))
            case _:
                parametric.append(term)
    expanded = ExpandedFormula(
        formula.response, has_intercept, parametric, penalized, offsets, matrix_columns
    )

    covariates = expanded.covariates
    for call in _find_special_calls(formula.response, *covariates, *offsets):
        raise UnsupportedError(
            f"{format_node(call)} must be a term of its own, added with '+'. It cannot be part of "
            "an interaction, the response or another term."
        )
    response = formula.response.name if isinstance(formula.response, Name) else None
    if formula.response in covariates or any(
        response in names for names in matrix_columns.values()
    ):
        raise FormulaError(
            f"The response {format_node(formula.response)} is also a term. Remove one."
        )
    if has_intercept and (make_name_node("Intercept"),) in parametric:
        raise FormulaError(
            "The column 'Intercept' has the name of the model's intercept. Rename or omit it."
        )
    check_text_dates(expanded, table)
    return expanded


def _split_interaction(node: Node) -> list[Node]:
    """Return the operands of `g:h:k`, or else the node itself."""
    if isinstance(node, Operation) and node.operator == ":":
        return [leaf for operand in node.operands for leaf in _split_interaction(operand)]
    return [node]


def _find_random_covariates(call: Call, scope: Mapping[str, Any]) -> tuple[Node, ...]:
    """Return the arguments whose basis is "re". `smooth_calls` validates the options later."""
    if "bs" not in (options := dict(call.keywords)):
        return ()
    bases, dimensions = _list_option_values(options["bs"], scope), [1] * len(call.arguments)
    if len(bases) == 1:
        dimensions = [len(call.arguments)]
    elif "d" in options and not is_unset(options["d"]):
        dimensions = [
            int(d) if d in set("123456789") else 0 for d in _list_option_values(options["d"], scope)
        ]
    argument_bases = [basis for basis, d in zip(bases, dimensions, strict=False) for _ in range(d)]
    pairs = zip(call.arguments, argument_bases, strict=False)
    return tuple(node for node, basis in pairs if basis == "re")


def _list_option_values(option: Node, scope: Mapping[str, Any]) -> list[str]:
    """Return the elements of an option such as `c("cr", "re")` as strings, without evaluation."""
    match option:
        case Call("c" | "list" | "[" | "(", nodes):
            return [value for node in nodes for value in _list_option_values(node, scope)]
        case Name(name) if name in scope:
            return list(map(str, scope[name] if isinstance(scope[name], list) else [scope[name]]))
    return [format_node(option).strip("'\"")]


def check_text_dates(expanded: ExpandedFormula, table: Table) -> None:
    """Warn of a covariate of date strings, which becomes a factor, or raise if it is smoothed.

    Grouping columns are exempt, because a factor is the likely intent there.
    """
    smooths = [term for term in expanded.penalized if term.call.function in SMOOTH_FUNCTIONS]
    smoothed = {node for term in smooths for node in term.call.arguments}
    candidates = (
        table.column_labels.keys() - table.numeric_indices.keys() - expanded.grouping_columns
    )
    for node in expanded.covariates:
        if not (isinstance(node, Name) and node.name in candidates):
            continue
        if is_date_text(table.get_column(node.name)):
            prefix = f"The column {node.name!r} holds dates as text. Convert it with pd.to_datetime"
            if node in smoothed:
                raise DataError(f"{prefix}, so that it can be smoothed.")
            warn(
                f"{prefix}, or write factor({format_node(node)}): each date is now a level.",
                DataWarning,
            )


def _find_special_calls(*nodes: Node) -> list[Call]:
    descendants = (child for node in nodes for child in iter_nodes(node))
    return [
        child
        for child in descendants
        if isinstance(child, Call) and child.function in SPECIAL_FUNCTIONS
    ]


def _check_special_call(call: Call) -> None:
    if call.function in _UNSUPPORTED_FUNCTIONS:
        raise UnsupportedError(
            f"{call.function}() terms are not supported. The penalised terms are "
            f"{', '.join(SMOOTH_FUNCTIONS + _GROUPED_FUNCTIONS)}."
        )
    if call.function in SMOOTH_FUNCTIONS:
        if not call.arguments or not all(map(list_variable_names, call.arguments)):
            raise FormulaError(
                f"{format_node(call)} must list its covariates, and name its options, as in s(x, "
                "k=5)."
            )
        if any(isinstance(argument, Operation | Sum) for argument in call.arguments):
            raise FormulaError(
                f"{format_node(call)}: mgcv would not parse the argument as arithmetic. Wrap it "
                "in I()."
            )
    elif len(call.arguments) != 1 or (call.function == "offset" and call.keywords):
        hint = " Join columns with '+'." if call.function in _GROUPED_FUNCTIONS else ""
        raise FormulaError(f"{format_node(call)} must have one unnamed argument.{hint}")
