"""Expand the argument of a grouped term, such as `a + b + "x*"`, for `expanded_formula`.

Consecutive untransformed numeric columns are replaced by one matrix variable, so that a term with
tens of thousands of columns needs no Python call per column.
"""

from collections.abc import Container
from itertools import groupby

from multipen.formula.expressions.covariates import make_variable_key
from multipen.formula.parsing.algebra import Interaction, WildcardResolver, expand_terms
from multipen.formula.parsing.syntax import Literal, Name, Node, Sum, make_name_node

type MatrixColumns = dict[str, list[str]]
"""The data columns of each such matrix variable, keyed by its generated name."""


def expand_grouped_argument(
    argument: Node,
    wildcards: WildcardResolver,
    numeric_columns: Container[str],
    matrix_columns: MatrixColumns,
) -> list[Interaction]:
    """Return the interactions in `argument`. New matrix variables are added to `matrix_columns`."""
    terms: dict[object, Interaction | None] = {}
    is_sum = isinstance(argument, Sum)
    operands = zip(argument.signs, argument.operands, strict=True) if is_sum else [("+", argument)]  # type: ignore[union-attr]
    for sign, operand in operands:
        operand_terms = _expand_operand(operand, wildcards)
        if sign == "+":
            terms.update(operand_terms)
        else:
            for key in operand_terms:
                terms.pop(key, None)

    interactions: list[Interaction] = []
    for is_numeric, consecutive_keys in groupby(terms, numeric_columns.__contains__):
        keys = list(consecutive_keys)
        if is_numeric and len(keys) > 1 and not any(map(terms.get, keys)):
            name = f"{keys[0]} ... {keys[-1]} ({len(matrix_columns) + 1})"
            matrix_columns[name] = keys  # type: ignore[assignment]
            keys = [name]
        interactions += [terms.get(key) or (make_name_node(str(key)),) for key in keys]
    return interactions


def _expand_operand(operand: Node, wildcards: WildcardResolver) -> dict[object, Interaction | None]:
    """Return the terms of `operand`. An untransformed column is its name, mapped to None."""
    match operand:
        case Literal(str(pattern)):
            return dict.fromkeys(wildcards(pattern))
        case Name(".", "."):
            return dict.fromkeys(wildcards(None))
    terms: dict[object, Interaction | None] = {}
    for term in expand_terms(operand, wildcards)[0]:
        match term:
            case (Name(name) as node,):
                terms[name] = None if make_variable_key(node) == name else term
            case _:
                terms[frozenset(term)] = term
    return terms
