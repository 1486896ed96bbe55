"""Resolve the term and lambda labels that users pass to `fit()` and to the results' methods.

Each function takes the name of the user's `parameter`, for the error message.
"""

import re
from collections.abc import Sequence

from multipen.design.term import Term
from multipen.errors import ArgumentError, format_suggestion


def find_label_index(label: object, labels: Sequence[str], parameter: str) -> int:
    """Return the index of `label` in `labels`, ignoring whitespace and quotes."""
    if label in labels:
        return labels.index(label)
    query = _normalize_label(str(label))
    matches = [index for index, known in enumerate(labels) if _normalize_label(known) == query]
    if len(matches) != 1:
        raise ArgumentError(
            f"{parameter}: the label {label!r} is unknown. {format_suggestion(label, labels)}"
        )
    return matches[0]


def find_terms(label: object, terms: Sequence[Term], parameter: str) -> list[Term]:
    """Return the term labeled `label`, or else every `by=` level of the smooth that it names."""
    labels = [term.label for term in terms]
    indices = find_label_indices(label, labels, parameter)
    smooths = [
        terms[index] for index in indices if terms[index].smooth_spec
    ]  # "g" must not match "g:h".
    return smooths or [terms[find_label_index(label, labels, parameter)]]


def find_label_indices(label: object, labels: Sequence[str], parameter: str) -> list[int]:
    """Return the index of `label`, or else the indices of all its `by=` levels.

    `"s(x)"` matches `"s(x):ga"` and `"s(x):gb"`, unless it is in `labels` itself.
    """
    if label in labels:
        return [labels.index(label)]
    query, normalized = _normalize_label(str(label)), list(map(_normalize_label, labels))
    indices = [index for index, known in enumerate(normalized) if known.startswith(f"{query}:")]
    if query in normalized or not indices:
        return [find_label_index(label, labels, parameter)]
    return indices


def _normalize_label(label: str) -> str:
    return re.sub(r"[\s`'\"]", "", label).replace("**", "^")
