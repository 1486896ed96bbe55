"""Decompose pandas objects, and the scalars that columns hold, into lists of simpler values."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray


def decompose_value(value: Any) -> tuple[str, list[Any]] | None:
    """Return a tag of `BUILDERS` and its arguments, or None if no builder makes such a value."""
    match value:
        case pd.DataFrame():
            is_float = all(dtype == np.float64 for dtype in value.dtypes)
            columns = value.to_numpy() if is_float else [_get_array(c) for _, c in value.items()]
            return "frame", [columns, value.index, value.columns, value.attrs]
        case pd.Series():
            return "series", [_get_array(value), value.index, value.name]
        case pd.RangeIndex():
            return "range", [value.start, value.stop, value.step, value.name]
        case pd.MultiIndex():
            return "levels", [value.get_level_values(level) for level in range(value.nlevels)]
        case pd.DatetimeIndex() | pd.TimedeltaIndex() if _has_named_frequency(value):
            index_class: Any = type(value)
            return "regular_index", [index_class(value, freq=None), value.freqstr]
        case pd.Index():
            return "index", [_get_array(value), value.name]
        case np.ndarray() | ExtensionArray() if value.ndim == 1:
            return _decompose_array(value)
        case pd.Interval():
            return "interval", [value.left, value.right, value.closed]
        case pd.Period():
            return "period", [value.ordinal, value.freqstr]
        case datetime.datetime():
            return "instant", [pd.array([pd.Timestamp(value)]) if value.tzinfo else str(value)]
        case datetime.timedelta():
            return "duration", [str(pd.Timedelta(value))]
        case datetime.date() | datetime.time() | Decimal() | Fraction() | UUID():
            return type(value).__name__, [str(value)]
        case bytes():
            return "bytes", [value.hex()]
    return None


def _decompose_array(array: Any) -> tuple[str, list[Any]]:
    match array:
        case pd.Categorical():
            return "categorical", [array.codes, array.categories, array.ordered]
        case pd.arrays.DatetimeArray():
            return "instants", [array.tz_convert(None).to_numpy(), _describe_time_zone(array.tz)]
        case pd.arrays.IntervalArray():
            return "intervals", [array.left, array.right, array.closed]
    dtype_name = _get_dtype_name(array.dtype)
    if array.dtype.kind in "biuf":
        is_present = ~np.asarray(array.isna())
        return "nullable", [np.asarray(array[is_present]), is_present, dtype_name]
    pairs = zip(array, pd.isna(array), strict=True)
    return "objects", [[None if is_missing else item for item, is_missing in pairs], dtype_name]


def _get_array(column: Any) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _get_dtype_name(dtype: Any) -> str | None:
    """Return the name of an extension dtype, if pandas can construct the dtype from it."""
    try:
        return None if pd.api.types.pandas_dtype(str(dtype)) == np.dtype(object) else str(dtype)
    except TypeError, NotImplementedError:
        return None


def _has_named_frequency(index: Any) -> bool:
    return index.freq is not None and pd.tseries.frequencies.to_offset(index.freqstr) == index.freq


def _describe_time_zone(zone: Any) -> Any:
    """Return the zone's IANA name, or else its fixed offset from UTC."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return name or zone.utcoffset(None) or "UTC"


def _build_timestamps(values: Any, zone: Any) -> Any:
    zone = zone if isinstance(zone, str) else datetime.timezone(zone.to_pytimedelta())
    return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone).array


def _build_frame(columns: Any, index: Any, names: Any, attrs: Any) -> pd.DataFrame:
    if isinstance(columns, list):
        series = (pd.Series(column, dtype=column.dtype) for column in columns)
        columns = pd.DataFrame(dict(enumerate(series)), pd.RangeIndex(len(index)))
    frame = pd.DataFrame(columns).set_axis(index).set_axis(names, axis=1)
    frame.attrs = attrs
    return frame


def _build_nullable(values: Any, is_present: Any, dtype_name: Any = None) -> Any:
    indices = np.where(is_present, is_present.cumsum() - 1, -1)
    return pd.array(values, dtype_name).take(indices, allow_fill=True)


def _build_objects(items: list[Any], dtype_name: Any) -> Any:
    objects = np.fromiter(items, object, len(items))
    return pd.array(objects, dtype_name) if dtype_name else objects


BUILDERS: dict[str, Callable[..., Any]] = {
    "frame": _build_frame,
    "series": lambda values, index, name: pd.Series(values, index, values.dtype, name),
    "range": lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    "levels": lambda *levels: pd.MultiIndex.from_arrays(list(levels)),
    "regular_index": lambda index, frequency: type(index)(index, freq=frequency),
    "index": lambda values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
    "categorical": pd.Categorical.from_codes,
    "instants": _build_timestamps,
    "intervals": pd.arrays.IntervalArray.from_arrays,
    "nullable": _build_nullable,
    "objects": _build_objects,
    "interval": pd.Interval,
    "period": lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    "instant": lambda value: pd.Timestamp(value) if isinstance(value, str) else value[0],
    "duration": pd.Timedelta,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": Decimal,
    "Fraction": Fraction,
    "UUID": UUID,
    "bytes": bytes.fromhex,
}
