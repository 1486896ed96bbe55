"""Translate the array interface (`X`, `y`, `unpenalized`) into a formula and a `Table`.

`GAM` calls `convert_arrays_to_formula` once, and prediction calls `convert_new_data`. All later
code is shared with the formula interface.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from scipy import sparse

from multipen.arrays import to_dense
from multipen.data.matrices import as_matrix, check_column_count
from multipen.data.table import Table, as_column, as_frame
from multipen.errors import ArgumentError, DataError, format_names, format_suggestion
from multipen.formula.terms.sparse import SPARSE_PENALTY_WEIGHTS

PENALTIES = ("ridge", *SPARSE_PENALTY_WEIGHTS)
_MATRIX_KEYS = ("X", "unpenalized")
_DEFAULT_OPTIONS = {"shared": False, "standardize": True}


type ArrayColumns = dict[str, list[str] | None]
"""The column names of `X`, `y` and `unpenalized` in the table, or None for a matrix."""


def convert_arrays_to_formula(
    x: Any, y: Any, penalty: str, options: Mapping[str, Any], intercept: bool, unpenalized: Any
) -> tuple[str, Table, dict[str, Any], ArrayColumns]:
    """Return the formula text, its data, the scope that holds its options, and the column names."""
    if not isinstance(penalty, str) or penalty not in PENALTIES:
        raise ArgumentError(
            f"penalty={penalty!r} is unknown. {format_suggestion(penalty, PENALTIES)}"
        )
    arrays = {"X": x, "y": y} | ({} if unpenalized is None else {"unpenalized": unpenalized})
    columns: ArrayColumns = {"X": _get_column_names(x)}
    if unpenalized is not None:
        names = _get_column_names(unpenalized)
        if isinstance(unpenalized, pd.Series) and columns["X"] and unpenalized.name is not None:
            names = [str(unpenalized.name)]
        # The default labels 0, 1, ... of a frame would collide with those of X.
        columns["unpenalized"] = None if all(map(str.isdigit, names or ())) else names
    x_names, unpenalized_names = (
        columns.get(key) or [key] * (key in columns) for key in ("X", "unpenalized")
    )
    if duplicates := sorted(set(x_names) & set(unpenalized_names)):
        raise ArgumentError(
            f"X and unpenalized both use the name {format_names(duplicates)}. Remove or rename the "
            "column in one of them."
        )
    response = "y"
    while response in x_names or response in unpenalized_names:
        response += "_"
    columns["y"] = [response]

    scope = {key: deepcopy(v) for key, v in options.items() if v is not _DEFAULT_OPTIONS.get(key)}
    arguments = ["." if columns["X"] else "X", *(f"{key}={key}" for key in scope), "name='X'"]
    terms = ["0"] * (not intercept) + [*map(_quote_name, unpenalized_names)]
    formula = f"{response} ~ {' + '.join([*terms, f'{penalty}({", ".join(arguments)})'])}"
    return formula, _build_table(arrays, columns), scope, columns


def _get_column_names(value: Any) -> list[str] | None:
    frame = None if isinstance(value, pd.Series) else as_frame(value)
    return None if frame is None else list(map(str, frame.columns)) or None


def _quote_name(name: str) -> str:
    return (
        name if name.isidentifier() else f"`{name}`" if name and "`" not in name else f"Q({name!r})"
    )


def _build_table(arrays: Mapping[str, Any], columns: ArrayColumns) -> Table:
    """Combine `X` and the other entries of `arrays` into one table.

    If `X` is a frame, and was one in training, pandas objects are aligned to its index. Otherwise
    the rows are matched by position.
    """
    x = _convert_argument(arrays["X"], "X", columns["X"])
    has_index = bool(columns["X"] and _get_column_names(arrays["X"]))
    indexes = (value.index for value in arrays.values() if isinstance(value, pd.Series))
    index = x.index if has_index else next(indexes, pd.RangeIndex(x.shape[0]))
    frames, matrices = [], {}
    for key, value in arrays.items():
        aligned = _align_rows(value, x, key) if has_index and key != "X" else value
        converted = (
            x
            if key == "X"
            else _convert_argument(aligned, key, columns.get(key, [key]), x.shape[0])
        )
        if converted.shape[0] != x.shape[0]:
            raise DataError(f"X has {x.shape[0]} rows, but {key} has {converted.shape[0]}.")
        if isinstance(converted, pd.DataFrame):
            frames.append(converted.reset_index(drop=True))
        else:
            matrices[key] = as_matrix(converted, key)
    frame = pd.concat(frames, axis=1) if frames else pd.DataFrame(index=index)
    return Table(frame.set_axis(index), matrices)


def _align_rows(value: Any, x: pd.DataFrame, key: str) -> Any:
    if not isinstance(value, pd.Series | pd.DataFrame):
        return value
    positions = pd.Series(np.arange(len(value)), value.index)
    return value.iloc[Table(x).read_row_argument(positions, key).to_numpy()]


def _convert_argument(value: Any, key: str, names: list[str] | None, row_count: int = 1) -> Any:
    """Return argument `key` as a matrix if `names` is None, or as a frame with those columns."""
    frame = None if isinstance(value, pd.Series) else as_frame(value)
    value = as_column(value)
    if names is None:
        return _to_2d_array(value if frame is None else frame, key)
    if frame is not None and key in _MATRIX_KEYS:
        return frame if key == "X" else frame.loc[:, frame.columns.astype(str).isin(names)]
    if frame is not None and frame.shape[1] == 1:
        value = frame.iloc[:, 0]
    if key != "X" and len(names) == 1 and isinstance(value, pd.Series | ExtensionArray):
        return pd.Series(value).to_frame(names[0])
    if key in _MATRIX_KEYS:
        check_column_count(matrix := _to_2d_array(value, key), len(names), key)
        return pd.DataFrame(to_dense(matrix), columns=names)
    column = _to_array(value, key)
    if column.ndim == 0 and key != "y":
        column = np.full(row_count, column)
    if column.ndim != 1 and column.shape[1:] != (1,):
        raise DataError(f"{key} must have one value for each row, but its shape is {column.shape}.")
    return pd.DataFrame({names[0]: column.reshape(-1)})


def _to_2d_array(value: Any, name: str) -> Any:
    """Return a dense or sparse matrix. A 1-D `X` is rejected: it could be a row or a column."""
    matrix = value if sparse.issparse(value) else _to_array(value, name)
    if matrix.ndim == 1 and name != "X":
        return matrix[:, None]
    if matrix.ndim != 2:
        raise DataError(f"{name} must have two dimensions, but its shape is {matrix.shape}.")
    return matrix


def _to_array(value: Any, name: str) -> Any:
    try:
        return np.asanyarray(value)
    except ValueError:
        raise DataError(f"The rows of {name} must all have the same length.") from None


def convert_new_data(data: Any, columns: ArrayColumns | None) -> Any:
    """Convert prediction data, which is `X` or a mapping with the key "X", to a table or frame.

    `columns` is None for a model of the formula interface, whose `data` is returned unchanged.
    """
    if columns is None:
        return data
    if not isinstance(data, Mapping):
        frame = as_frame(data)
        if frame is not None and columns["X"]:
            return frame
        data = {"X": data if frame is None else frame}
    elif "X" not in data or ("X" in (columns["X"] or ()) and _to_array(data["X"], "X").ndim < 2):
        return data  # The keys are column names of X, not argument names.
    return _build_table(data, columns)
