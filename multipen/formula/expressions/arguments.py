"""Validation of the arguments of a formula's built-in functions.

Each `ValueError` here is completed by the evaluator, which prefixes the text of the call.
"""

from collections.abc import Callable, Collection
from functools import cache
from inspect import Parameter, signature
from numbers import Real
from typing import Any

import numpy as np

from multipen.arrays import Floats
from multipen.data.factor import Factor
from multipen.errors import format_suggestion

_get_signature = cache(signature)


def check_signature(
    name: str, function: Callable[..., Any], argument_count: int, keywords: Collection[str]
) -> None:
    """Raise if the arguments do not bind. Python's `TypeError` would name an internal function."""
    parameters = _get_signature(function).parameters.values()
    positional = [p for p in parameters if p.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    options = [p.name for p in parameters if p.kind is Parameter.POSITIONAL_OR_KEYWORD]
    kinds = {p.kind for p in parameters}
    for keyword in keywords:
        if keyword not in options and Parameter.VAR_KEYWORD not in kinds:
            hint = format_suggestion(keyword, options) if options else "Remove it."
            raise ValueError(f"{name}() has no option {keyword!r}. {hint}")
    if argument_count > len(positional) and Parameter.VAR_POSITIONAL not in kinds:
        raise ValueError(
            f"{name}() takes at most {len(positional)} argument{'s' * (len(positional) != 1)}, "
            f"but received {argument_count}"
        )
    for index, parameter in enumerate(positional):
        if index < argument_count and parameter.name in keywords:
            raise ValueError(f"{name}() received {parameter.name} both by position and by name")
        is_given = index < argument_count or parameter.name in keywords
        if parameter.default is Parameter.empty and not is_given:
            raise ValueError(f"{name}() needs the argument {parameter.name}")


def describe_value(value: Any) -> str:
    """Return a short description of an argument, for an error message."""
    if isinstance(value, np.ndarray | Factor):
        return "a matrix" if getattr(value, "ndim", 1) > 1 else "a column"
    if callable(value):
        return "a function"
    if not isinstance(value, str | Real | list | None):
        return f"a {type(value).__name__}"
    description = "NULL" if value is None else repr(value)
    return description if len(description) <= 60 else f"{description[:57]}..."


def read_integer(value: Any, name: str, minimum: int, maximum: int) -> int:
    """Return `value` as an integer from `minimum` to `maximum`, inclusive."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if not isinstance(value, Real) or not minimum <= float(value) <= maximum or float(value) % 1:
        raise ValueError(
            f"{name} must be a whole number from {minimum:,} to {maximum:,}, "
            f"not {describe_value(value)}"
        )
    return int(float(value))


def read_flag(value: Any, name: str) -> bool:
    """Return a Boolean. The numbers 0 and 1 are accepted."""
    if not isinstance(value, Real) or value not in (0, 1):
        raise ValueError(f"{name} must be TRUE or FALSE, not {describe_value(value)}")
    return bool(value)


def read_numbers(value: Any, name: str, lengths: Collection[int] | None = None) -> Floats:
    """Return a finite constant or a list of them as a vector, whose length is in `lengths`."""
    items = value if isinstance(value, list) else [value]
    is_finite = all(isinstance(item, Real) and np.isfinite(float(item)) for item in items)
    if not is_finite or (lengths is not None and len(items) not in lengths):
        expected = "a finite number" if lengths and max(lengths) == 1 else "finite numbers"
        if lengths and max(lengths) > 1:
            expected = f"one finite number or {max(lengths)}"
        raise ValueError(f"{name} must be {expected}, not {describe_value(value)}")
    return np.array(items, dtype=float)
