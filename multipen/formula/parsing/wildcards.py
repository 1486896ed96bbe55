"""Resolve the wildcard `.` and quoted glob patterns to column names.

`formula.terms` passes the methods of `WildcardColumns` to `algebra.expand_terms`.
"""

import re
from bisect import bisect_left
from fnmatch import fnmatchcase
from functools import cached_property

from multipen.errors import FormulaError, format_suggestion
from multipen.formula.parsing.algebra import expand_terms
from multipen.formula.parsing.syntax import Call, Node, list_variable_names


class WildcardColumns:
    """The columns that a formula's wildcards can match.

    `terms` is the right-hand side, `special_calls` are its penalized terms and offsets, and
    `grouped_calls` are its grouped terms, such as `ridge(...)`.
    """

    def __init__(
        self, terms: Node, special_calls: list[Call], grouped_calls: list[Call], columns: list[str]
    ) -> None:
        self._terms, self._special_calls, self._grouped_calls = terms, special_calls, grouped_calls
        self._columns = columns
        self._has_parametric_dot = False

    def resolve_parametric(self, pattern: str | None) -> list[str]:
        """Resolve `.` as a term: all columns, as in R, except those in `special_calls`."""
        if pattern is not None:
            raise FormulaError(
                f"The text {pattern!r} is not a term. Put a column's name in `backticks`, "
                "and a glob inside ridge() or lasso()."
            )
        self._has_parametric_dot = True
        return self._list_unused_columns(*self._special_calls)

    def resolve_grouped(self, pattern: str | None) -> list[str]:
        """Resolve a glob inside a grouped term, or `.`: the columns that the formula omits."""
        if pattern is not None:
            return self._match_glob(pattern)
        if (
            self._has_parametric_dot
            or sum("." in list_variable_names(call) for call in self._special_calls) > 1
        ):
            raise FormulaError("Only one term of a formula can use '.'.")
        return self._list_unused_columns(self._terms)

    @cached_property
    def _sorted_indices(self) -> list[int]:
        return sorted(range(len(self._columns)), key=self._columns.__getitem__)

    def _match_glob(self, pattern: str) -> list[str]:
        """Return the columns that match a glob, using binary search on its literal prefix."""
        prefix, get_name = re.split(r"[*?[]", pattern)[0], self._columns.__getitem__
        start, stop = (
            bisect_left(self._sorted_indices, bound, key=get_name)
            for bound in (prefix, prefix + "\U0010ffff")
        )
        matches = list(map(get_name, sorted(self._sorted_indices[start:stop])))
        if pattern in matches:
            return [pattern]
        if pattern != f"{prefix}*":
            matches = [name for name in matches if fnmatchcase(name, pattern)]
        if not matches:
            raise FormulaError(
                f"No column matches {pattern!r}. {format_suggestion(pattern, self._columns)}"
            )
        return matches

    def _list_unused_columns(self, *nodes: Node) -> list[str]:
        """Return the columns that are neither in `nodes` nor matched by a grouped term's glob."""
        used_names = set(list_variable_names(*nodes))

        def record_glob(pattern: str | None) -> list[str]:
            used_names.update([] if pattern is None else self._match_glob(pattern))
            return ["."]

        for call in self._grouped_calls:
            expand_terms(call.arguments[0], record_glob)
        unused = [column for column in self._columns if column not in used_names]
        if not unused:
            raise FormulaError("'.' matches no column: all are already in use. Remove it.")
        return unused
