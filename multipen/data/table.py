"""Convert the user's data to a `Table`, and read its columns and per-row arguments.

Model construction and prediction call `Table.from_data`, so other code handles only pandas frames
and float matrices. Per-row arguments are those such as `weights`, `subset` and `folds`. The
parameters `argument_name` and `required_by` label the values in error messages.
"""

import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from multipen.arrays import Bools, Floats, Matrix
from multipen.data import columns
from multipen.data.factor import Factor
from multipen.data.matrices import NamedMatrix, as_matrix, is_matrix
from multipen.errors import ArgumentError, DataError, format_suggestion

MAX_SEPARATELY_COPIED_COLUMNS = 32
"""Up to this many required columns of a large frame are copied one at a time."""
MAX_FULL_COPY_CELLS = 2_000_000
"""The largest frame that a snapshot copies in full. Above it, only required columns are copied."""

type FormulaData = Mapping[str, pd.Series | NamedMatrix]
"""The columns and matrices that a formula reads, by name."""


@dataclass(frozen=True)
class Table:
    """A pandas frame whose columns are looked up by `str(label)`, and any matrix variables."""

    frame: pd.DataFrame
    matrices: Mapping[str, Matrix] = field(default_factory=dict)
    """The entries of a mapping that have two dimensions."""

    @classmethod
    def from_data(cls, data: Any, argument_name: str = "data") -> Self:
        """Convert any input that `as_frame` accepts, or a mapping of columns and matrices."""
        if isinstance(data, cls):
            return data
        _reject_dask(data, argument_name)
        if (frame := as_frame(data)) is not None:
            return cls(frame)
        if not isinstance(data, Mapping):
            raise ArgumentError(
                f"{argument_name} must be a data frame or a mapping of columns, "
                f"not {type(data).__name__}."
            )
        matrices = {str(k): as_matrix(v, str(k)) for k, v in data.items() if is_matrix(v)}
        vectors = {key: as_column(value) for key, value in data.items() if not is_matrix(value)}
        index = None
        if data and not any(map(pd.api.types.is_list_like, vectors.values())):
            index = range(max((matrix.shape[0] for matrix in matrices.values()), default=1))
        try:
            frame = pd.DataFrame(vectors, index=index)
        except (TypeError, ValueError) as error:
            raise DataError(f"Cannot make a frame of {argument_name}: {error}") from None
        for name, matrix in matrices.items():
            if matrix.shape[0] != len(frame):
                raise DataError(
                    f"{name} has {matrix.shape[0]} rows, but the rest of {argument_name} "
                    f"has {len(frame)}."
                )
        return cls(frame, matrices)

    def make_snapshot(self, names: Collection[str] | None = None) -> Self:
        """Return a table that shares no memory with this one in the columns and matrices `names`.

        The default is all of them. Copy-on-write is not enough: it does not see a write to a NumPy
        array that a frame was built on with `copy=False`.
        """
        matrices = {
            name: matrix.copy(order="K")
            if isinstance(matrix, np.ndarray) and (names is None or name in names)
            else matrix  # `as_matrix` has copied a sparse matrix
            for name, matrix in self.matrices.items()
        }
        return type(self)(_copy_columns(self.frame, names), matrices)

    def select_rows(self, row_mask: Bools) -> Self:
        """Return the rows that `row_mask` selects."""
        if row_mask.all():
            return self
        return type(self)(self.frame[row_mask], {k: v[row_mask] for k, v in self.matrices.items()})

    def to_user_data(self) -> Any:
        """Return a copy for a user's function: the frame, or a mapping if there are matrices."""
        snapshot = self.make_snapshot()
        return (
            {**dict(snapshot.frame.items()), **snapshot.matrices}
            if snapshot.matrices
            else snapshot.frame
        )

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def column_labels(self) -> dict[str, Any]:
        """The frame's column labels, by their text."""
        return {str(label): label for label in self.frame.columns.tolist()}

    @cached_property
    def numeric_indices(self) -> dict[str, int]:
        """The index of each column that has a numeric dtype and a unique name."""
        dtypes, labels = self.frame.dtypes.tolist(), self.frame.columns
        names = self.column_labels if len(self.column_labels) == len(labels) else map(str, labels)
        indices = {name: index for index, name in enumerate(names) if dtypes[index].kind in "fiu"}
        if len(self.column_labels) < len(labels):
            for name in labels[labels.astype(str).duplicated()]:
                indices.pop(str(name), None)
        return indices

    def read_variables(
        self, names: Iterable[str], matrix_columns: Mapping[str, Sequence[str]], required_by: str
    ) -> FormulaData:
        """Return the variables `names`. A key of `matrix_columns` gives its columns as a matrix."""
        return {
            name: NamedMatrix(
                self._stack_columns(matrix_columns[name], required_by), name, matrix_columns[name]
            )
            if name in matrix_columns
            else NamedMatrix(self.matrices[name], name)
            if name in self.matrices
            else self.get_column(name, required_by)
            for name in names
        }

    def _stack_columns(self, names: Sequence[str], required_by: str) -> Floats:
        if not all(map(self.numeric_indices.__contains__, names)):
            parts = (self.read_numbers(name, required_by, require_finite=False) for name in names)
            return np.column_stack(list(parts))
        indices = np.fromiter(map(self.numeric_indices.__getitem__, names), np.intp, len(names))
        is_contiguous = (np.diff(indices) == 1).all()  # a slice avoids a copy
        selection = self.frame.iloc[
            :, slice(indices[0], indices[-1] + 1) if is_contiguous else indices
        ]
        return selection.to_numpy(dtype=float, na_value=np.nan)

    def get_column(self, name: str, required_by: str = "The formula") -> pd.Series:
        """Return the column `name`. Raise `DataError` if it is absent or duplicated."""
        if name not in self.column_labels:
            raise DataError(
                f"{required_by} needs the column {name!r}, which the data lack. "
                f"{format_suggestion(name, self.column_labels)}"
            )
        column: pd.Series | pd.DataFrame = self.frame[self.column_labels[name]]
        if isinstance(column, pd.DataFrame):
            raise DataError(f"The data have several columns called {name!r}. Rename them.")
        if hasattr(getattr(column.dtype, "pyarrow_dtype", None), "ordered"):  # Arrow's categorical
            values = as_column(column.array.__arrow_array__())
            column = pd.Series(values, column.index, name=column.name)
        return column

    def read_row_argument(self, value: Any, argument_name: str) -> pd.Series:
        """Read a column name, a Series (aligned by index), or a sequence of one value per row."""
        if isinstance(value, str):
            return self.get_column(value, argument_name)
        if isinstance(value, pd.Series):
            if value.index.equals(self.frame.index):
                return value
            index = self.frame.index
            if not (value.index.is_unique and index.is_unique and index.isin(value.index).all()):
                raise ArgumentError(
                    f"The index of {argument_name} does not match the data's. Unless the two are "
                    "equal, each of the data's labels must occur once in both. To match by "
                    f"position, give {argument_name}.to_numpy()."
                )
            return value.reindex(self.frame.index)
        _reject_dask(value, argument_name)
        value = as_column(value)
        if getattr(getattr(value, "dtype", None), "names", None):
            raise ArgumentError(
                f"{argument_name} is a structured array. Give one field, or a data frame."
            )
        is_sequence = isinstance(value, list | tuple)
        shape = np.shape(np.asarray(value, dtype=object) if is_sequence else value)
        if shape != (len(self),):
            raise ArgumentError(
                f"{argument_name} must be a column's name, or one value for each of the "
                f"{len(self)} rows. Its shape is {shape}."
            )
        return pd.Series(value, name=argument_name)

    def read_numbers(self, value: Any, argument_name: str, require_finite: bool = True) -> Floats:
        """Read a numeric argument. Missing values become NaN."""
        column = self.read_row_argument(value, argument_name).rename(
            value if isinstance(value, str) else argument_name
        )
        is_present, numbers = column.notna().to_numpy(), np.full(len(self), np.nan)
        if is_present.any():
            numbers[is_present] = columns.read_column(column[is_present], "numbers")
        if require_finite and np.isinf(numbers).any():
            raise DataError(f"{argument_name} has infinite values. Drop or correct those rows.")
        return numbers

    def read_mask(
        self, value: Any, argument_name: str, required_rows: Bools | None = None
    ) -> Bools:
        """Read a Boolean argument. A missing value is false, but an error in `required_rows`."""
        column = self.read_row_argument(value, argument_name)
        if column.dtype == bool:
            return column.to_numpy(copy=True)
        is_present, mask = column.notna().to_numpy(), np.zeros(len(self), dtype=bool)
        if required_rows is not None and not is_present[required_rows].all():
            raise DataError(
                f"{argument_name} is missing for some rows. Fill it in, or drop those rows."
            )
        if is_present.any():
            if columns.infer_column_kind(column[is_present]) != "Booleans":
                raise ArgumentError(
                    f"{argument_name} must be true or false for each row, "
                    f"but holds {column.dtype} values."
                )
            mask[is_present] = column[is_present].to_numpy(dtype=bool)
        return mask


def _copy_columns(frame: pd.DataFrame, names: Collection[str] | None) -> pd.DataFrame:
    """Copy the index and at least the columns `names`. The others may remain views."""
    indices: Sequence[int] = range(frame.shape[1])
    if names is not None and frame.size > MAX_FULL_COPY_CELLS:
        indices = [index for index, label in enumerate(frame.columns) if str(label) in names]
    # A deep copy keeps a wide frame contiguous, but needs twice the memory while it merges blocks.
    is_tall = frame.size > MAX_FULL_COPY_CELLS and len(indices) <= MAX_SEPARATELY_COPIED_COLUMNS
    is_deep = 2 * len(indices) > frame.shape[1] and not is_tall
    copied, dtypes = frame.copy(deep=is_deep), frame.dtypes.tolist()
    copied.index = frame.index.copy(deep=True)
    for index in indices:
        if isinstance(dtypes[index], pd.ArrowDtype):
            # `copy` shares Arrow buffers, which may wrap a writable NumPy array.
            copied.isetitem(index, frame.iloc[:, index].array.take(np.arange(len(frame))))
        elif not is_deep:
            copied.isetitem(index, frame.iloc[:, index].copy())  # type: ignore[arg-type]
    return copied


def as_frame(data: Any) -> pd.DataFrame | None:
    """Convert a frame of any library, a structured array, a list of rows, or one named row."""
    if isinstance(data, pd.DataFrame):
        return data
    if _is_polars(data, "DataFrame", "LazyFrame"):
        data = data.collect() if hasattr(data, "collect") else data
        return pd.DataFrame({column.name: _convert_polars_column(column) for column in data})
    if isinstance(data, pd.Series):
        is_row = data.index.inferred_type == "string"
        return data.to_frame().T.infer_objects() if is_row else None
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        rows = np.atleast_1d(data)
        if rows.ndim == 1 and all(rows[name].ndim == 1 for name in data.dtype.names):
            return pd.DataFrame({name: rows[name] for name in data.dtype.names})
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return pd.DataFrame(data)
    if hasattr(data, "to_pandas") and not _is_polars(data, "Series"):
        frame = data.to_pandas()
        return frame if isinstance(frame, pd.DataFrame) else None
    return None


def as_column(value: Any) -> Any:
    """Convert a polars or Arrow column to an array without an index. Other values pass through."""
    if _is_polars(value, "Series"):
        return _convert_polars_column(value)
    if hasattr(value, "to_pandas") and hasattr(value, "null_count") and hasattr(value, "type"):
        return value.to_pandas().array
    return value


def _reject_dask(value: Any, argument_name: str) -> None:
    if hasattr(type(value), "map_partitions"):
        raise ArgumentError(
            f"{argument_name} cannot be a Dask collection here. Call its compute()."
        )


def _is_polars(value: Any, *classes: str) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(value, tuple(getattr(polars, c) for c in classes))


def _convert_polars_column(column: Any) -> Any:
    """Convert a column without pyarrow, which polars' `to_pandas` requires."""
    dtype, kind = column.dtype, column.dtype.base_type().__name__
    if kind in ("Enum", "Categorical"):
        labels = column.cast(str).to_numpy()
        # A Categorical's codes depend on the order in which the process first saw its values.
        levels = dtype.categories.to_list() if kind == "Enum" else Factor.from_values(labels).levels
        return pd.Categorical(labels, levels)
    if kind in ("Decimal", "Int128", "UInt128"):
        return column.cast(float).to_numpy()
    if kind == "Datetime" and dtype.time_zone:
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(dtype.time_zone).array
    if dtype.is_nested() or kind == "Null" or (values := column.to_numpy()).ndim > 1:
        return np.fromiter(column.to_list(), object, len(column))
    return values.astype("datetime64[s]") if kind == "Date" else values


def find_missing_masks(data: FormulaData) -> dict[str, Bools]:
    """Return the mask of missing rows for each column that has any."""
    masks: dict[str, Bools] = {}
    for name, column in data.items():
        if isinstance(column, NamedMatrix):
            masks |= column.find_missing_masks()
        elif (mask := np.asarray(pd.isna(column.array))).any():
            masks[name] = mask
    return masks


def select_data_rows(data: FormulaData, row_mask: Bools) -> FormulaData:
    """Return the rows of each variable that `row_mask` selects."""
    return data if row_mask.all() else {name: column[row_mask] for name, column in data.items()}
