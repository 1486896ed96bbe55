"""Test whether the value of a user's function at one row depends on the other rows.

`Evaluator` can apply a row-wise function, such as `np.tanh`, to any subset of the rows. Any other
function, such as a lag, must be evaluated on whole columns.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from multipen.arrays import Ints
from multipen.formula.expressions.fingerprint import Fingerprint
from multipen.formula.expressions.user_call import (
    ColumnArguments,
    UserCall,
    UserFunctionError,
    are_close,
    as_comparable,
    count_rows,
    expand_rows,
    find_null_rows,
    take_rows,
)

SAMPLE_SIZE = 64


def is_row_wise(
    call: UserCall, columns: ColumnArguments, result: Any, fingerprint: Fingerprint | None
) -> bool:
    """Whether rows give the same `result` in isolation, reordered, and mixed with the probes.

    The probes extend beyond the range of the data, so tied, sorted or constant data cannot conceal
    a dependence.
    """
    row_count = count_rows(columns)
    if np.shape(result)[:1] != (row_count,):
        return False
    if isinstance(call.function, np.ufunc) and call.function.signature is None:
        return True
    extremes = _find_extreme_rows(columns)
    sample = np.r_[np.random.default_rng(0).integers(row_count, size=SAMPLE_SIZE), extremes]
    batches = [np.array([row, row]) for row in extremes] + [sample]
    inputs = [take_rows(columns, rows) for rows in batches]
    expected = [np.asarray(result[rows]) for rows in batches]
    try:
        if fingerprint is not None and not fingerprint.is_empty:
            probes = fingerprint.probes
            inputs[-1] = {i: np.concatenate([inputs[-1][i], probes[i]]) for i in columns}
            expected.append(np.asarray(call(probes)))
        actual = [np.asarray(call(batch)) for batch in inputs]
        return are_close(np.concatenate(actual), np.concatenate(expected))
    except ValueError:  # it raised on a subset, or its width depends on the rows
        return False


def evaluate_whole_columns(call: UserCall, columns: ColumnArguments, accepts_missing: bool) -> Any:
    """Evaluate a row-dependent function on all rows.

    A function that is invariant to row order, such as a mean, receives only the complete rows. With
    several columns, one (such as a time) may define an order, so incomplete rows are removed
    only if the function raises or returns only NaN.
    """
    is_complete = ~np.any([find_null_rows(column) for column in columns.values()], axis=0)
    if accepts_missing or is_complete.all() or not is_complete.any():
        return call(columns)
    if len(columns) > 1:
        with suppress(UserFunctionError):
            if not np.all(pd.isna(result := call(columns))):
                return result
    complete = take_rows(columns, is_complete)
    with suppress(UserFunctionError):
        result, order = call(complete), np.random.default_rng(0).permutation(is_complete.sum())
        permuted = call(take_rows(complete, order))
        if np.shape(result)[:1] == order.shape:
            if are_close(permuted, result[order]):
                return expand_rows(result, is_complete)
        elif are_close(permuted, result, _measure_spread(complete)):
            return result
    return call(columns)


def _find_extreme_rows(columns: ColumnArguments) -> Ints:
    """Return the first and last rows, and those of each column's minimum, maximum and first NaN."""
    rows = [0, count_rows(columns) - 1]
    for column in columns.values():
        if column.dtype != object:
            values = column.reshape(len(column), -1)[:, 0]
            rows += [int(values.argmin()), int(values.argmax())]
    return np.unique(rows)


def _measure_spread(columns: ColumnArguments) -> float:
    """Return the scale of the rounding error of a sum over the rows, which may itself be 0."""
    numbers = [as_comparable(column) for column in columns.values() if column.dtype != object]
    return max((float(np.median(np.abs(column))) for column in numbers), default=0) / 1000
