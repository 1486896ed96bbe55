"""Capture the caller's variables and functions that a formula references, for `ModelInputs`."""

from collections import ChainMap
from collections.abc import Collection, Mapping
from copy import deepcopy
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from multipen.errors import find_user_frame
from multipen.formula.expressions.functions import BUILT_IN_FUNCTIONS, CONSTANTS
from multipen.formula.parsing.parser import Formula
from multipen.formula.parsing.syntax import Call, Name, iter_nodes, list_variable_names
from multipen.formula.terms.expanded_formula import SPECIAL_FUNCTIONS


def capture_scope(
    formula: Formula,
    columns: Collection[str],
    row_count: int,
    variables: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Resolve the names in `formula` that are neither columns nor built in.

    Names are looked up in `variables`, or in the caller's stack frame if that is None. They are
    resolved once, so later changes to the variables do not affect the model. A vector of length
    `row_count` is omitted, because prediction would pair its values with different rows.
    """
    frame = find_user_frame()[0]
    namespaces = (frame.f_locals, frame.f_globals) if variables is None else (dict(variables),)
    namespace = ChainMap(*namespaces, {"np": np, "numpy": np})
    scope = {}
    nodes = [*iter_nodes(formula.response), *iter_nodes(formula.terms)]
    keywords = [pair for node in nodes if isinstance(node, Call) for pair in node.keywords]
    option_names = list_variable_names(*(value for _, value in keywords))
    per_column_names = list_variable_names(
        *(value for key, value in keywords if key in ("S", "groups"))
    )
    for node in nodes:
        match node:
            case Call(name) if name not in BUILT_IN_FUNCTIONS and name not in SPECIAL_FUNCTIONS:
                pass
            case Name(name) if (
                name not in columns or name in option_names
            ) and name not in CONSTANTS:
                pass
            case _:
                continue
        root_name, *attributes = name.split(".")
        try:
            value = reduce(getattr, attributes, namespace[root_name])
        except KeyError, AttributeError:
            continue
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "mM":
            times = pd.Index(np.ravel(value))  # `ndarray.tolist` converts nanosecond times to int.
            value = times if value.ndim else times[0]
        if name in per_column_names:
            value = value.toarray() if hasattr(value, "toarray") else _copy_option(value)
        elif isinstance(value, np.ndarray | pd.Series | pd.Index | list | tuple | range):
            value = value.tolist() if hasattr(value, "tolist") else list(value)
            if isinstance(value, list) and len(value) == row_count:
                continue
        elif isinstance(value, pd.DataFrame):
            continue
        scope[name] = value
    return scope


def _copy_option(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    try:
        return deepcopy(value)
    except TypeError:  # For example a generator, which the option's validation rejects later.
        return value
