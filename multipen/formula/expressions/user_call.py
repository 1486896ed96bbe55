"""Call a user's function with its constant arguments bound, and compare its results.

`Evaluator`, `fingerprint` and `row_dependence` call user code only through `UserCall`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from multipen.arrays import Bools, to_dense

type ColumnArguments = Mapping[int, NDArray[Any]]
"""The per-row arguments of a call by index, keyword arguments last."""

SPREAD_TOLERANCE = 1e-6
"""Results are equal if they differ by less than this fraction of their interquartile range."""
ULP_TOLERANCE = 1000
"""They are also equal within this many units in the last place."""


class UserFunctionError(ValueError):
    """A user's function raised an exception, which is the cause of this one."""


@dataclass(frozen=True)
class UserCall:
    """A function with its constant arguments bound."""

    name: str
    function: Callable[..., Any]
    constants: Mapping[int, Any]
    keywords: Sequence[str]

    def __call__(self, columns: ColumnArguments) -> Any:
        """Call it on copies of `columns`. An array-like result becomes an array or categorical."""
        by_index = {**self.constants, **{i: column.copy() for i, column in columns.items()}}
        values = [by_index[index] for index in range(len(by_index))]
        positional_count = len(values) - len(self.keywords)
        options = dict(zip(self.keywords, values[positional_count:], strict=True))
        if isinstance(self.function, np.ufunc) and positional_count != (arity := self.function.nin):
            raise UserFunctionError(  # NumPy would treat an extra argument as `out`
                f"{self.name}() takes {arity} argument{'s' * (arity > 1)}, "
                f"but received {positional_count}"
            )
        try:
            with np.errstate(all="ignore"):
                result = self.function(*values[:positional_count], **options)
        except Exception as error:
            labels = [column.flat[0] for column in columns.values() if column.dtype == object]
            if labels and isinstance(error, TypeError) and self.name.startswith(("np.", "numpy.")):
                raise UserFunctionError(
                    f"it needs numbers, but got labels such as {labels[0]!r}"
                ) from error
            raise UserFunctionError(
                f"the function {self.name!r} raised {type(error).__name__}: {error}"
            ) from error
        return _as_array(result) if columns else result


def _as_array(result: Any) -> Any:
    if isinstance(getattr(result, "dtype", None), pd.CategoricalDtype):
        return pd.Categorical(result)
    if isinstance(result, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(result), np.nan, result.data.astype(object))
    try:
        array = np.asarray(to_dense(result) if sparse.issparse(result) else result)
    except ValueError:
        raise UserFunctionError("its result must be an array with rows of equal length") from None
    return np.asarray(result, dtype=object) if array.dtype.kind in "UST" else array


def count_rows(columns: ColumnArguments) -> int:
    """Return the common length of the columns."""
    return len(next(iter(columns.values())))


def take_rows(columns: ColumnArguments, rows: Any) -> ColumnArguments:
    """Index each column by `rows`."""
    return {index: column[rows] for index, column in columns.items()}


def expand_rows(values: Any, is_present: Bools) -> Any:
    """Insert missing values into an array or a categorical, where `is_present` is false."""
    if is_present.all():
        return values
    indices = np.where(is_present, is_present.cumsum() - 1, -1)
    return pd.api.extensions.take(values, indices, allow_fill=True)


def find_null_rows(values: Any) -> Bools:
    """Return the rows in which an array has NaN or None."""
    return np.asarray(pd.isna(values)).reshape(len(values), -1).any(axis=1)


def as_comparable(result: Any) -> NDArray[Any]:
    """Return a result as floats, or else as text."""
    array = np.asarray(result)
    if array.dtype.kind == "f":
        return array
    if array.dtype.kind in "biuO":
        try:
            return np.where(pd.isna(array), np.nan, array).astype(float)
        except TypeError, ValueError:
            pass
    return array.astype(str)


def are_close(actual: Any, expected: Any, minimum_spread: float = 0) -> bool:
    """Whether two results are equal, up to the rounding of another machine or batch size."""
    actual, expected = as_comparable(actual), as_comparable(expected)
    if actual.shape != expected.shape or actual.dtype.kind != expected.dtype.kind:
        return False
    if expected.dtype.kind != "f":
        return bool((actual == expected).all())
    if np.array_equal(actual, expected, equal_nan=True):
        return True
    finite = np.atleast_1d(np.where(np.isfinite(expected), expected, 0))
    lower, upper = np.quantile(finite, [0.25, 0.75], axis=0)
    spread = np.maximum(np.where(upper > lower, upper - lower, np.abs(upper)), minimum_spread)
    relative = ULP_TOLERANCE * float(np.finfo(expected.dtype).eps)
    return np.allclose(actual, expected, relative, SPREAD_TOLERANCE * spread, equal_nan=True)
