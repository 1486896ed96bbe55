"""A decorator for the public API that rejects unknown keywords and non-Boolean flags."""

import inspect
import reprlib
from collections.abc import Callable
from functools import wraps

import numpy as np

from multipen.errors import ArgumentError, format_suggestion


class KeywordError(ArgumentError, TypeError):
    """An unknown keyword argument. It is also a `TypeError`, which Python raises for this."""


def validate_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Wrap `function` to reject unknown keywords, suggesting the closest parameter name.

    A parameter whose default is a bool is a flag, and accepts only True or False.
    """
    parameters = inspect.signature(function).parameters
    names = [name for name in parameters if name not in ("self", "cls")]
    flags = {name for name, parameter in parameters.items() if isinstance(parameter.default, bool)}

    @wraps(function)
    def call_validated(*args: P.args, **keywords: P.kwargs) -> R:
        for name in keywords.keys() - names:
            raise KeywordError(f"There is no argument {name!r}. {format_suggestion(name, names)}")
        for name, value in (*zip(parameters, args, strict=False), *keywords.items()):
            if name in flags:
                check_flag(name, value)
        return function(*args, **keywords)

    return call_validated


def check_flag(name: str, value: object) -> None:
    """Raise unless `value` is a Boolean. A string such as "no" would otherwise be truthy."""
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(f"{name} must be True or False, not {reprlib.repr(value)}.")
