"""Expand the formula operators `+ - * : / ^ %in%` into a list of terms, by R's rules.

For example, `a * b - 1` expands to `a`, `b` and `a:b`, with no intercept. `formula.terms` calls
`expand_terms` on the right-hand side of a formula, and on the argument of each grouped term.
"""

from collections.abc import Callable, Iterable

from multipen.errors import FormulaError
from multipen.formula.limits import check_width
from multipen.formula.parsing.syntax import (
    Call,
    Literal,
    Name,
    Node,
    Operation,
    Sum,
    format_node,
    make_name_node,
)

type Interaction = tuple[Node, ...]
"""The variables whose product is one term."""

type WildcardResolver = Callable[[str | None], list[str]]
"""Maps a quoted glob pattern, or None for `.`, to the names of the matching columns."""

type _Terms = dict[frozenset[Node], Interaction]
"""An ordered set of terms. The key ignores the order of the variables, so `a:b` equals `b:a`."""


def expand_terms(node: Node, resolve_wildcard: WildcardResolver) -> tuple[list[Interaction], bool]:
    """Return the terms of a right-hand side in order, and whether it keeps the intercept."""
    expander = _Expander(resolve_wildcard)
    return list(expander.expand_node(node).values()), expander.has_intercept


class _Expander:
    """Recursive expansion of a syntax tree, which also tracks the intercept."""

    def __init__(self, resolve_wildcard: WildcardResolver) -> None:
        self._resolve_wildcard = resolve_wildcard
        self.has_intercept = True

    def expand_node(self, node: Node, is_added: bool = True) -> _Terms:
        """Return the terms of `node`. `is_added` is false if the formula subtracts `node`."""
        match node:
            case Literal(0 | 1 as value):
                self.has_intercept = bool(value) == is_added
                return {}
            case Literal(str(pattern)):
                return _collect_terms(
                    (make_name_node(name),) for name in self._resolve_wildcard(pattern)
                )
            case Name(".", "."):
                return _collect_terms(
                    (make_name_node(name),) for name in self._resolve_wildcard(None)
                )
            case Call("(", (inner,), ()):
                return self.expand_node(inner, is_added)
            case Name() | Call():
                return _collect_terms([(node,)])
            case Sum(signs, operands):
                return self._expand_sum(zip(signs, operands, strict=True), is_added)
            case Operation("+" | "-" as sign, (operand,)):
                return self._expand_sum([(sign, operand)], is_added)
            case Operation("^" | "**", (base, Literal(int(power)))) if power > 0:
                return _expand_power(self.expand_node(base, is_added), power)
            case Operation(":" | "*" | "/" | "%in%" as operator, (left, right)):
                return _combine_terms(
                    operator,
                    self.expand_node(left, is_added),
                    self.expand_node(right, is_added),
                    node,
                )
            case Operation("|"):
                raise FormulaError(
                    f"Random effects cannot be written as {format_node(node)!r}. Write s(g, "
                    "bs='re') for an intercept for each level of g, and s(g, x, bs='re') for a "
                    "slope."
                )
            case Operation("<" | ">" | "<=" | ">=" | "==" | "!=" | "&" | "!" | "%%" | "%/%"):
                return _collect_terms([(node,)])
        raise FormulaError(f"{format_node(node)!r} is not a term. For arithmetic, wrap it in I().")

    def _expand_sum(self, signed_operands: Iterable[tuple[str, Node]], is_added: bool) -> _Terms:
        terms: _Terms = {}
        for sign, operand in signed_operands:
            for key, term in self.expand_node(operand, is_added == (sign == "+")).items():
                if sign == "+":
                    terms.setdefault(key, term)
                else:
                    terms.pop(key, None)
        return terms


def _collect_terms(interactions: Iterable[Interaction]) -> _Terms:
    """Return the distinct terms, each without repeated variables."""
    terms: _Terms = {}
    for variables in interactions:
        terms.setdefault(frozenset(variables), tuple(dict.fromkeys(variables)))
        check_width(len(terms), "The formula")
    return terms


def _multiply_terms(left: _Terms, right: _Terms) -> _Terms:
    return _collect_terms(a + b for a in left.values() for b in right.values())


def _expand_power(base: _Terms, power: int) -> _Terms:
    terms = base
    for _ in range(min(power, len(base)) - 1):
        terms = _collect_terms([*terms.values(), *_multiply_terms(terms, base).values()])
    return terms


def _combine_terms(operator: str, left: _Terms, right: _Terms, node: Node) -> _Terms:
    if not left or not right:
        raise FormulaError(f"{format_node(node)!r} is not a term. For arithmetic, wrap it in I().")
    if operator == ":":
        return _multiply_terms(left, right)
    if operator == "*":
        return _collect_terms(
            [*left.values(), *right.values(), *_multiply_terms(left, right).values()]
        )
    if operator == "%in%":
        return _multiply_terms(left, _collect_terms([sum(right.values(), ())]))
    nested = _multiply_terms(_collect_terms([sum(left.values(), ())]), right)
    return _collect_terms([*left.values(), *nested.values()])
