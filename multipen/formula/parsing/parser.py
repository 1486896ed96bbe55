"""Parse formula text, in R's or patsy's syntax, with R's operator precedence.

`parse_formula` is the first step in building a model, and returns trees of `syntax` nodes. The text
is never passed to `eval`. Translating R to Python would silently change its meaning, because `x > 1
& z < 2` and `a * b %% c` group differently in the two languages.
"""

import ast
import re
import unicodedata
from dataclasses import dataclass
from typing import NoReturn

from multipen.errors import FormulaError
from multipen.formula.parsing.syntax import (
    CLOSING_BRACKETS,
    Call,
    Literal,
    Name,
    Node,
    Operation,
    Sum,
    format_node,
    get_keyword_separator,
)

_TOKEN = re.compile(
    r"""
    (?P<space>\s+|\#[^\n]*)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
    |(?P<quoted>`[^`]+`)
    |(?P<name>[\w.]+)
    |(?P<symbol>%in%|%/%|%%|\*\*|//|[<>=!]=|[-+*/^:%<>&|!~()\[\]{},=])
    |(?P<invalid>.)
    """,
    re.VERBOSE,
)

_PRECEDENCE_LEVELS = (
    ("|",),
    ("&",),
    ("<", ">", "<=", ">=", "==", "!="),
    ("+", "-"),
    ("*", "/", "//", "%"),
    ("%%", "%/%", "%in%"),
    (":",),
    ("^", "**"),
)
"""The binary operators, from the lowest precedence to the highest."""
_PRECEDENCE = {
    symbol: level for level, symbols in enumerate(_PRECEDENCE_LEVELS, 1) for symbol in symbols
}
_PREFIX_PRECEDENCE = {"!": _PRECEDENCE["&"], "-": _PRECEDENCE[":"], "+": _PRECEDENCE[":"]}

MAX_NESTING_DEPTH = 100


@dataclass(frozen=True)
class Formula:
    """A parsed `response ~ terms`. `text` is the source with its whitespace normalized."""

    text: str
    response: Node
    terms: Node


def parse_formula(formula: str) -> Formula:
    """Parse `response ~ terms`."""
    if not isinstance(formula, str):
        raise FormulaError(f'The formula must be text, such as "y ~ s(x)", not {formula!r}.')
    parser = _Parser(formula)
    if parser.get_token() == "~":
        parser.raise_syntax_error("a response before '~'")
    response = parser.parse_expression()
    parser.require_token("~")
    terms = parser.parse_expression()
    if parser.get_token():
        parser.raise_syntax_error("an operator such as '+' (put a name with spaces in `backticks`)")
    return Formula(" ".join(formula.split()), response, terms)


class _Parser:
    """A precedence-climbing parser over the tokens of `source`."""

    def __init__(self, source: str) -> None:
        self._source = source
        # Combining marks (accents, vowel signs) are part of a name, but `\w` does not match them.
        marks = {ord(c): "_" for c in set(source) if unicodedata.category(c).startswith("M")}
        tokens = _TOKEN.finditer(source.translate(marks))
        self._tokens = [token for token in tokens if token.lastgroup != "space"]
        self._lexemes = [*(source[token.start() : token.end()] for token in self._tokens), "", ""]
        self._index = 0

    def get_token(self, offset: int = 0) -> str:
        return self._lexemes[self._index + offset]

    def read_token(self) -> str:
        token = self.get_token()
        self._index += 1
        return token

    def require_token(self, symbol: str) -> None:
        if self.get_token() != symbol:
            self.raise_syntax_error(repr(symbol))
        self._index += 1

    def raise_syntax_error(self, expected: str) -> NoReturn:
        actual = repr(self.get_token()) if self.get_token() else "the end"
        prefix = (
            self._source[: self._tokens[self._index].start()] if self.get_token() else self._source
        )
        raise FormulaError(
            f"Cannot read the formula after {prefix[-40:]!r}: expected {expected}, found {actual}."
        )

    def parse_expression(self, outer_precedence: int = 0, depth: int = 0) -> Node:
        """Parse an expression whose operators have a precedence above `outer_precedence`."""
        if depth > MAX_NESTING_DEPTH:
            self.raise_syntax_error(f"at most {MAX_NESTING_DEPTH} levels of nesting")
        left = self._parse_operand(depth + 1)
        while (precedence := _PRECEDENCE.get(self.get_token(), 0)) > outer_precedence:
            depth += 1
            if precedence == _PRECEDENCE["+"]:
                signs, operands = ["+"], [left]
                while self.get_token() in ("+", "-"):
                    signs.append(self.read_token())
                    operands.append(self.parse_expression(precedence, depth))
                left = Sum(tuple(signs), tuple(operands))
            else:
                is_right_associative = precedence == _PRECEDENCE["^"]
                operator = self.read_token()
                left = Operation(
                    operator,
                    (left, self.parse_expression(precedence - is_right_associative, depth)),
                )
        return left

    def _parse_operand(self, depth: int) -> Node:
        token = self.get_token()
        kind = self._tokens[self._index].lastgroup if token else None
        if kind in (None, "invalid") or (
            kind == "symbol" and token not in _PREFIX_PRECEDENCE | CLOSING_BRACKETS
        ):
            self.raise_syntax_error("a name, a number or a bracket")
        if kind == "string":
            return self._parse_string()
        self._index += 1
        if kind == "number":
            digits = token.removesuffix("L")
            is_integer = digits.isdigit() and len(digits) < 20
            return Literal(int(digits) if is_integer else float(digits), digits)
        if kind == "quoted":
            is_identifier = re.fullmatch(r"[^\W\d][\w.]*", token[1:-1])
            return Name(token[1:-1], token[1:-1] if is_identifier else token)
        if token in _PREFIX_PRECEDENCE:
            return Operation(token, (self.parse_expression(_PREFIX_PRECEDENCE[token], depth),))
        if kind == "symbol":
            return self._parse_call(token, depth)
        if self.get_token() != "(":
            return Name(token, token)
        self._index += 1
        match self._parse_call(token, depth):
            case Call("Q", (Literal(str(name), spelling),), ()):
                return Name(name, f"Q({spelling})")
            case Call("Q") as call:
                raise FormulaError(
                    f"{format_node(call)} must contain one quoted name, as in Q('a b')."
                )
            case call:
                return call

    def _parse_string(self) -> Literal:
        try:
            value = ast.literal_eval(self.get_token())
        except SyntaxError, ValueError:
            self.raise_syntax_error("a string with valid escapes")
        return Literal(value, self.read_token())

    def _parse_call(self, function: str, depth: int) -> Call:
        """Parse the arguments that follow an opening bracket, and the closing bracket."""
        closing_bracket, separator = (
            CLOSING_BRACKETS.get(function, ")"),
            get_keyword_separator(function),
        )
        arguments: list[Node] = []
        keywords: dict[str, Node] = {}
        while self.get_token() != closing_bracket:
            if self.get_token(1) == separator:
                if self.get_token() in keywords:
                    self.raise_syntax_error("each argument once")
                key = self.read_token()
                self._index += 1
                keywords[key] = self.parse_expression(0, depth)
            else:
                arguments.append(self.parse_expression(0, depth))
            if self.get_token() != closing_bracket:
                if self.get_token() != ",":
                    self.raise_syntax_error(repr(closing_bracket))
                self._index += 1
        self._index += 1
        return Call(function, tuple(arguments), tuple(keywords.items()))
