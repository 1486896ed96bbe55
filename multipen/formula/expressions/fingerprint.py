"""Detect a change to a user's function by its outputs on synthetic inputs, called probes.

`Evaluator` records a fingerprint during fitting, and it is verified in `predict` and `load`.
Each call has two. The private one stays in memory: its probes are a grid between rounded quantiles,
and labels that several rows share. The anonymous one is saved, so it must not reveal rows: its
probes depend only on the minimum, median and maximum, and on `list_common_labels`.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from multipen.arrays import Floats
from multipen.formula.expressions.user_call import (
    ColumnArguments,
    UserCall,
    UserFunctionError,
    are_close,
    as_comparable,
    count_rows,
    take_rows,
)

QUANTILE_COUNT = 9
PROBES_PER_INTERVAL = 32
MAX_DISCONTINUITIES = 32
BISECTION_COUNT = 16
MAX_LEVELS = 1000
MAX_QUANTILE_ROWS = 5000
MAX_COMMON_LABELS = 10
MIN_ROWS_PER_COMMON_LABEL = 5
_GRID_OFFSET = 0.381966011250105
"""An irrational fraction, which keeps the grid away from round thresholds."""
_END_FRACTIONS = _GRID_OFFSET * 0.5 ** np.arange(4, 20)
"""The distances of extra probes from an interval's ends, where skewed data are concentrated."""
_EXTRAPOLATIONS = np.array([0.03, 0.1, 0.2, 0.4, 0.7, 1, 2, 4, 10])
"""The distances of the probes outside the range, as multiples of that range."""
_SYNTHETIC_LABELS = ("a", "Probe label 1", "probe_2@b.c", "3-4/5", "67890")


@dataclass(frozen=True)
class Fingerprint:
    """The synthetic inputs (probes) of one call, and its outputs."""

    inputs: dict[int, NDArray[Any] | list[Any]]
    """By argument index, keyword arguments last: floats, Booleans, or a list of factor levels."""
    outputs: NDArray[Any] | list[str]
    """Floats, or the text of labels."""
    accepts_missing: bool
    """Whether the function only fills or only flags missing values, and so must receive them."""

    @classmethod
    def from_call(cls, call: UserCall, columns: ColumnArguments) -> Self | None:
        """Probe a function around `columns`. Return None if it has no reproducible outputs."""
        return cls._from_probes(call, _make_probes(columns, _list_private_values))

    def make_anonymous_copy(self, call: UserCall, columns: ColumnArguments) -> Self:
        """Probe the function again, on inputs that can be saved. It may accept none of them."""
        function = call.function
        is_numpy_ufunc = isinstance(function, np.ufunc) and function is vars(np).get(
            function.__name__
        )
        list_values = _list_fixed_values if is_numpy_ufunc else _list_anonymous_values
        anonymous = self._from_probes(call, _make_probes(columns, list_values))
        return replace(anonymous or self.drop_probes(), accepts_missing=self.accepts_missing)

    def drop_probes(self) -> Self:
        """Return a fingerprint that keeps only `accepts_missing`, and matches any function."""
        return replace(self, inputs={index: [] for index in self.inputs}, outputs=[])

    @property
    def is_empty(self) -> bool:
        """Whether the probes were dropped."""
        return isinstance(self.outputs, list) and not self.outputs

    @classmethod
    def _from_probes(cls, call: UserCall, probes: ColumnArguments) -> Self | None:
        try:
            probes, result = _evaluate_valid_probes(call, probes)
            probes, result = _add_discontinuities(call, probes, result)
            outputs = as_comparable(result)
            is_reproducible = are_close(call(probes), outputs)
        except UserFunctionError, ValueError:
            return None
        is_text = outputs.dtype.kind != "f"
        if not is_reproducible or (is_text and not _is_scalar_array(result)):
            return None
        return cls(
            {i: probe.tolist() if probe.dtype == object else probe for i, probe in probes.items()},
            outputs.ravel().tolist() if is_text else outputs,
            not is_text and _is_missing_value_handler(call, probes, outputs),
        )

    @property
    def probes(self) -> ColumnArguments:
        """The inputs as the function receives them."""
        return {
            index: np.fromiter(probe, object, len(probe)) if isinstance(probe, list) else probe
            for index, probe in self.inputs.items()
        }

    def is_consistent_with(self, call: UserCall) -> bool:
        """Whether a function still gives the recorded outputs."""
        if self.is_empty:
            return True
        try:
            actual = as_comparable(call(self.probes))
        except ValueError:
            return False
        if isinstance(self.outputs, list):
            return bool(actual.ravel().tolist() == self.outputs)
        return are_close(actual, self.outputs)


def list_common_labels(column: NDArray[Any]) -> list[Any]:
    """Return the labels that can be saved: those that many rows share, in a column with few."""
    counts = pd.Series(column, dtype=object).value_counts()
    if len(counts) > MAX_COMMON_LABELS:
        return []
    return sorted(counts.index[counts >= MIN_ROWS_PER_COMMON_LABEL], key=str)


def _is_scalar_array(result: Any) -> bool:
    """Exclude arbitrary objects, whose text may hold a memory address."""
    return all(map(pd.api.types.is_scalar, np.asarray(result).flat))


def _make_probes(
    columns: ColumnArguments, list_values: Callable[[NDArray[Any]], NDArray[Any]]
) -> ColumnArguments:
    """Shuffle the probe values of each column independently, so that no probe is a row."""
    rng = np.random.default_rng(0)
    candidates = {
        index: [
            np.array([False, True]) if part.dtype == bool else list_values(part)
            for part in column.reshape(len(column), -1).T
        ]
        for index, column in columns.items()
    }
    max_length = max((len(values) for parts in candidates.values() for values in parts), default=0)
    probe_count = max(max_length, PROBES_PER_INTERVAL * len(columns))
    return {
        index: np.column_stack(
            [rng.permutation(np.resize(values, probe_count)) for values in parts]
        ).reshape(probe_count, *columns[index].shape[1:])
        for index, parts in candidates.items()
    }


def _list_private_values(column: NDArray[Any]) -> NDArray[Any]:
    if column.dtype == object:
        counts = pd.Series(column, dtype=object).value_counts()
        shared = counts.index[counts > 1][:MAX_LEVELS].tolist()
        return np.fromiter(shared or _SYNTHETIC_LABELS, object)
    column = _select_finite(column)
    sample = np.r_[column[:: len(column) // MAX_QUANTILE_ROWS + 1], column.min(), column.max()]
    quantiles = np.quantile(sample, np.linspace(0, 1, QUANTILE_COUNT), method="nearest")
    span = quantiles[-1] - quantiles[0] or abs(quantiles[0]) or 1.0
    quantiles = quantiles.round(3 - int(np.floor(np.log10(span))))
    fractions = (np.arange(PROBES_PER_INTERVAL) + _GRID_OFFSET) / PROBES_PER_INTERVAL
    return _make_grid(quantiles, fractions, span, is_integer=not (sample % 1).any())


def _list_anonymous_values(column: NDArray[Any]) -> NDArray[Any]:
    if column.dtype == object:
        return np.fromiter(list_common_labels(column) or _SYNTHETIC_LABELS, object)
    column = _select_finite(column)
    quantiles = np.array([column.min(), np.median(column), column.max()])
    span = quantiles[-1] - quantiles[0] or abs(quantiles[0]) or 1.0
    shortest_interval = np.diff(quantiles).min() or span
    quantiles = np.array(
        [round(float(q), 2 - int(np.floor(np.log10(shortest_interval)))) for q in quantiles]
    )
    count = 2 * PROBES_PER_INTERVAL
    fractions = np.r_[(np.arange(count) + _GRID_OFFSET) / count, _END_FRACTIONS, 1 - _END_FRACTIONS]
    return _make_grid(quantiles, fractions, span, is_integer=not (column % 1).any())


def _list_fixed_values(column: NDArray[Any]) -> NDArray[Any]:
    """Return probes that ignore the data: they only have to distinguish NumPy ufuncs."""
    if column.dtype == object:
        return np.fromiter(_SYNTHETIC_LABELS, object)
    return np.arange(-4, 4, 0.25) + _GRID_OFFSET


def _select_finite(column: Floats) -> Floats:
    finite = column[np.isfinite(column)]
    return finite if len(finite) else np.zeros(1)


def _make_grid(quantiles: Floats, fractions: Floats, span: float, is_integer: bool) -> Floats:
    """Return `quantiles`, the points at `fractions` of each interval, and points beyond them."""
    grid = quantiles[:-1, None] + np.diff(quantiles)[:, None] * fractions
    distances, magnitude = span * _EXTRAPOLATIONS, np.abs(quantiles).max() + span
    outside = np.r_[quantiles[0] - distances, quantiles[-1] + distances, -magnitude, 0, magnitude]
    values = np.r_[quantiles, grid.ravel(), outside]
    return np.unique(values.round() if is_integer else values)


def _evaluate_valid_probes(call: UserCall, probes: ColumnArguments) -> tuple[ColumnArguments, Any]:
    """Return the probes in the function's domain, such as a lookup's keys, and their result."""
    try:
        return probes, call(probes)
    except UserFunctionError:
        if not probes:
            raise
    valid_rows = []
    for row in range(count_rows(probes)):
        with suppress(UserFunctionError):
            call(take_rows(probes, [row, row]))
            valid_rows.append(row)
    if not valid_rows:
        raise UserFunctionError("it accepts no probe")
    probes = take_rows(probes, valid_rows)
    return probes, call(probes)


def _add_discontinuities(
    call: UserCall, probes: ColumnArguments, result: Any
) -> tuple[ColumnArguments, Any]:
    """Bracket each jump of a function of one number, so that a small shift of it is detected."""
    if len(probes) != 1 or isinstance(call.function, np.ufunc):
        return probes, result
    ((index, values),) = probes.items()
    if values.dtype != float or values.ndim > 1 or np.shape(result)[:1] != values.shape:
        return probes, result
    points, first_rows = np.unique(values, return_index=True)
    if len(points) < 2:
        return probes, result
    outputs = as_comparable(result)[first_rows]
    changes = np.pad(_measure_change(outputs[:-1], outputs[1:]), 1, constant_values=np.inf)
    starts = np.flatnonzero(changes[1:-1] / 4 > np.minimum(changes[:-2], changes[2:]))
    starts = starts[:MAX_DISCONTINUITIES]
    if not len(starts):
        return probes, result
    lower, upper, is_integer = points[starts], points[starts + 1], not (points % 1).any()
    with suppress(ValueError):  # outside its domain, or with another shape on these rows
        for _ in range(BISECTION_COUNT):
            middle = lower + _GRID_OFFSET * (upper - lower)
            middle = np.ceil(middle) if is_integer else middle
            batch = {index: np.concatenate([lower, middle, upper])}
            lower_outputs, middle_outputs, upper_outputs = np.split(as_comparable(call(batch)), 3)
            is_below = _measure_change(lower_outputs, middle_outputs) > _measure_change(
                middle_outputs, upper_outputs
            )
            lower, upper = np.where(is_below, lower, middle), np.where(is_below, middle, upper)
        extended = {index: np.concatenate([values, lower, upper])}
        return extended, call(extended)
    return probes, result


def _measure_change(left: NDArray[Any], right: NDArray[Any]) -> Floats:
    """Return the distance between two outputs at each row. Distinct labels are at distance 1."""
    if left.dtype.kind == right.dtype.kind == "f":
        with np.errstate(all="ignore"):
            distances = np.nan_to_num(np.abs(left - right).astype(float), posinf=0)
    else:
        distances = 1.0 * (left.astype(str) != right.astype(str))
    return np.asarray(distances.reshape(len(left), -1).max(axis=1))


def _is_missing_value_handler(call: UserCall, probes: ColumnArguments, outputs: Floats) -> bool:
    """Whether a function is the identity or a constant on numbers, and maps NaN to another number.

    Any other function could hide NaN by accident, as `x > 0` does in NumPy.
    """
    for index, probe in probes.items():
        if probe.dtype != float or outputs.shape != probe.shape:
            continue
        is_constant = (outputs == outputs.flat[0]).all()
        if not (is_constant or np.array_equal(outputs, probe)):
            continue
        values = probe + _GRID_OFFSET  # rounding is the identity on whole numbers
        expected, middle = outputs if is_constant else values.copy(), len(values) // 2
        values[middle] = np.nan
        with suppress(UserFunctionError):
            actual = as_comparable(call({**probes, index: values}))
            if are_close(np.delete(actual, middle, 0), np.delete(expected, middle, 0)):
                filled = actual[middle]
                return bool(np.isfinite(filled).all() and (filled != expected[middle]).all())
    return False
