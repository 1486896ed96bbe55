"""The names that a formula took from the caller's scope. Constants are saved, and code never is."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from multipen.errors import ArgumentError, UnsupportedError, format_names
from multipen.storage.codec import Encoder

_ALLOWED_NUMPY_FUNCTIONS = (
    "amax amin around clip column_stack digitize interp isin max mean median min nan_to_num "
    "percentile quantile round select sinc std sum var where"
)
"""The functions that a file may name, beside NumPy's ufuncs. None opens a file or calls code."""


def split_scope(
    scope: Mapping[str, Any], names: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the constants among `names`, and the names of the remaining functions and objects."""
    constants, function_names = {}, []
    for name in filter(scope.__contains__, names):
        try:
            Encoder().encode(scope[name])
            constants[name] = scope[name]
        except UnsupportedError:
            function_names.append(name)
    return constants, function_names


def get_numpy_name(function: Any) -> str | None:
    """Return NumPy's name for `function`, if a file may refer to it by that name."""
    name = getattr(function, "__name__", "")
    return name if function is _get_numpy_function(name) else None


def resolve_functions(numpy_names: Mapping[str, str | None], functions: Any) -> dict[str, Any]:
    """Return the function for each name in the formula: from `functions`, or else from NumPy."""
    if not isinstance(functions, Mapping | None):
        raise ArgumentError(
            f"functions must map names to functions, as in {{'f': f}}, not {functions!r}."
        )
    provided = dict(functions or {})
    resolved = {
        name: provided.get(name, _get_numpy_function(numpy_name or ""))
        for name, numpy_name in numpy_names.items()
    }
    if missing := [name for name, function in resolved.items() if function is None]:
        example = ", ".join(f"{name!r}: {name}" for name in missing)
        raise ArgumentError(
            f"The formula uses {format_names(missing)}, and a file holds no code. "
            f"Pass functions={{{example}}} to load."
        )
    return resolved


def _get_numpy_function(name: str) -> Any:
    function = vars(np).get(name)
    is_allowed = isinstance(function, np.ufunc) or name in _ALLOWED_NUMPY_FUNCTIONS.split()
    return function if is_allowed else None
