"""The nodes of a formula's syntax tree, and functions that traverse and format it.

`parser` builds the tree, `algebra` expands it into terms, and `expressions` evaluates it. Nodes are
immutable and compare by value, ignoring `spelling`, so they can be dictionary keys.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Literal:
    """A number or a quoted string. `spelling` is its source text."""

    value: float | str
    spelling: str = field(compare=False)


@dataclass(frozen=True)
class Name:
    """A column, or a value from the caller's scope. `spelling` keeps any backticks or `Q()`."""

    name: str
    spelling: str = field(compare=False)


@dataclass(frozen=True)
class Call:
    """A function call. Brackets are calls too: `(` groups, `[` makes a list, and `{` a mapping."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()


@dataclass(frozen=True)
class Operation:
    """A unary or binary operator with its operands."""

    operator: str
    operands: tuple[Node, ...]


@dataclass(frozen=True)
class Sum:
    """A chain of `+` and `-`, kept flat so that thousands of terms need no deep recursion."""

    signs: tuple[str, ...]
    operands: tuple[Node, ...]


type Node = Literal | Name | Call | Operation | Sum

CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}


def get_keyword_separator(function: str) -> str:
    """Return the separator between a keyword and its value in a call to `function`."""
    return ":" if function == "{" else "="


def format_node(node: Node, unspaced_operators: tuple[str, ...] = ("^", ":")) -> str:
    """Format a node as text, with patsy's spacing except around `unspaced_operators`."""
    match node:
        case Literal() | Name():
            return node.spelling
        case Call(function, arguments, keywords):
            parts = [format_node(argument, unspaced_operators) for argument in arguments]
            parts += [
                key + get_keyword_separator(function) + format_node(value, unspaced_operators)
                for key, value in keywords
            ]
            opening = function if function in CLOSING_BRACKETS else f"{function}("
            return opening + ", ".join(parts) + CLOSING_BRACKETS.get(function, ")")
        case Operation(operator, operands):
            separator = operator if operator in unspaced_operators else f" {operator} "
            prefix = operator if len(operands) == 1 else ""
            return prefix + separator.join(
                format_node(operand, unspaced_operators) for operand in operands
            )
        case Sum(signs, operands):
            pairs = zip(signs, operands, strict=True)
            return " ".join(
                f"{sign} {format_node(operand, unspaced_operators)}" for sign, operand in pairs
            )[2:]


def get_children(node: Node) -> tuple[Node, ...]:
    """Return a node's operands, or its arguments with the keyword arguments last."""
    match node:
        case Call(_, arguments, keywords):
            return (*arguments, *(value for _, value in keywords))
        case Operation() | Sum():
            return node.operands
    return ()


def iter_nodes(node: Node) -> Iterator[Node]:
    """Yield a node and all its descendants, in preorder."""
    yield node
    for child in get_children(node):
        yield from iter_nodes(child)


def list_variable_names(*nodes: Node) -> list[str]:
    """Return the distinct variable names in the nodes, in order. Function names are excluded."""
    names = (child.name for node in nodes for child in iter_nodes(node) if isinstance(child, Name))
    return list(dict.fromkeys(names))


def make_name_node(name: str) -> Name:
    """Return the node for a column that is not in the formula's text, such as a wildcard match."""
    return Name(name, name or "Q('')")
