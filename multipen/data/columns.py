"""Convert a column of any dtype to floats, Booleans or a `Factor`.

`Evaluator` infers each column's `ColumnKind` once, from the fitted rows, and reads new rows as the
same kind. Callers remove missing values before inferring a kind or reading a column.
"""

import datetime
import re
from typing import Any, Literal

import numpy as np
import pandas as pd

from multipen.arrays import Bools, Floats
from multipen.data.factor import Factor
from multipen.data.text_patterns import find_formatted_numbers, is_mostly_dates
from multipen.errors import DataError

ColumnKind = Literal[
    "numbers", "Booleans", "labels", "dates", "dates with a time zone", "durations"
]
TIME_KINDS: tuple[ColumnKind, ...] = ("dates with a time zone", "dates", "durations")

_KIND_BY_DTYPE: dict[str, ColumnKind] = {
    "b": "Booleans",
    "m": "durations",
    **dict.fromkeys("fiu", "numbers"),
}
_KIND_BY_INFERRED_TYPE: dict[str, ColumnKind] = {
    "boolean": "Booleans",
    "period": "dates",
    **dict.fromkeys(("timedelta", "time"), "durations"),
    **dict.fromkeys(("floating", "integer", "mixed-integer-float", "decimal"), "numbers"),
}
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, pd.Period)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+ ?(?P<zone>Z|[-+]\d\d(:?\d\d)?)?)?")


def infer_column_kind(column: pd.Series) -> ColumnKind:
    """Infer a column's kind from its dtype or, for text and objects, from its values."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "labels"
    if column.dtype.kind in _KIND_BY_DTYPE:
        return _KIND_BY_DTYPE[column.dtype.kind]
    inferred_type = pd.api.types.infer_dtype(column)
    if column.dtype.kind == "M" or inferred_type in ("date", "datetime", "datetime64"):
        dates = column if column.dtype == object else column.iloc[:1]
        return _infer_date_kind(
            {getattr(date, "tzinfo", None) is not None for date in dates}, column
        )
    if inferred_type in _KIND_BY_INFERRED_TYPE:
        return _KIND_BY_INFERRED_TYPE[inferred_type]
    if inferred_type == "complex":
        raise DataError(f"The column {column.name!r} holds complex numbers, not real numbers.")
    if inferred_type.startswith("mixed") and any(
        isinstance(value, _TIME_TYPES) for value in column
    ):
        example = next(
            (value for value in column if not isinstance(value, _TIME_TYPES)), column.iloc[-1]
        )
        raise DataError(
            f"The column {column.name!r} mixes dates or times with other values, such as "
            f"{example!r}. Convert it to one type, with NaT where missing."
        )
    return _infer_text_kind(column)


def is_integer_text(column: pd.Series) -> bool:
    """Whether a column is text that contains only unsigned integers, as identifiers often do."""
    if pd.api.types.infer_dtype(column) != "string":
        return False
    return all(value.strip().isdigit() for value in column.dropna().unique())


def is_date_text(column: pd.Series) -> bool:
    """Whether a column is text that contains dates, as `read_csv` returns them by default."""
    present = column.dropna()
    is_text = pd.api.types.infer_dtype(present) == "string"
    return is_text and is_mostly_dates(present.unique().tolist())


def read_column(column: pd.Series, kind: ColumnKind) -> Floats | Bools | Factor:
    """Read a column as `kind`. Dates become days since 1970 in UTC, and durations become days."""
    if kind == "labels":
        return Factor.from_values(column)
    if column.dtype == np.float64 and kind == "numbers":
        return column.to_numpy()
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    actual_kind = infer_column_kind(column)
    if actual_kind != kind and {actual_kind, kind} != {"numbers", "Booleans"}:
        raise DataError(
            f"The column {column.name!r} must hold {kind}, but holds {actual_kind}, "
            f"such as {column.iloc[0]!r}. Convert it."
        )
    inferred_type = pd.api.types.infer_dtype(column)
    if kind == "durations":
        column = column.astype(object).map(str) if inferred_type == "time" else column
        return np.asarray(pd.to_timedelta(column.to_numpy()) / pd.Timedelta(days=1), dtype=float)
    if kind.startswith("dates"):
        column = (
            pd.Series(pd.PeriodIndex(column).start_time) if inferred_type == "period" else column
        )
        timestamps = pd.DatetimeIndex(pd.to_datetime(column, utc=True)).tz_localize(None).to_numpy()
        return (timestamps - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    numbers = column.to_numpy(dtype=float)
    if kind == "numbers":
        return numbers
    if not np.isin(numbers, (0, 1)).all():
        raise DataError(
            f"The column {column.name!r} must hold Booleans, or only 0 and 1, but holds "
            f"{np.setdiff1d(numbers, (0, 1))[0]:g}."
        )
    return numbers.astype(bool)


def as_days(constant: Any, kind: ColumnKind) -> Any:
    """Convert a date, duration, ISO text or list of them to days, to match a `kind` column."""
    if isinstance(constant, list):
        return [as_days(item, kind) for item in constant]
    if isinstance(constant, datetime.timedelta):
        return constant / datetime.timedelta(days=1)
    try:
        return np.asarray(read_column(parse_iso_dates(pd.Series([constant])), kind)).item()
    except DataError:
        example = "2021-01-31" if kind == "dates" else "2021-01-31T00:00-05:00"
        expected = "a Timedelta" if kind == "durations" else f"a date such as {example!r}"
        raise DataError(f"{constant!r} is combined with {kind}. Use {expected}.") from None


def _infer_date_kind(has_time_zone: set[bool], column: pd.Series) -> ColumnKind:
    if len(has_time_zone) > 1:
        raise DataError(
            f"The column {column.name!r} mixes dates with and without a time zone. "
            "Convert them to one time zone."
        )
    return "dates with a time zone" if any(has_time_zone) else "dates"


def parse_iso_dates(column: pd.Series) -> pd.Series:
    """Parse ISO 8601 text such as 2020-01-31. Other formats are ambiguous, and stay as text."""
    if pd.api.types.infer_dtype(column) != "string":
        return column
    values = column.str.strip()
    matches = list(map(_ISO_DATE.fullmatch, values.unique()))
    if not all(matches):
        return column
    kind = _infer_date_kind({bool(match and match["zone"]) for match in matches}, column)
    dates = pd.to_datetime(values, format="ISO8601", utc=kind != "dates", errors="coerce")
    for value in values[dates.isna().to_numpy()]:
        raise DataError(f"The column {column.name!r} holds {value!r}, which is not a valid date.")
    return dates


def _infer_text_kind(column: pd.Series) -> ColumnKind:
    try:
        counts = column.value_counts(sort=False)
    except TypeError as error:
        raise DataError(f"The column {column.name!r} must hold single values: {error}.") from None
    values = pd.Series(counts.index, dtype=object).astype(str)
    is_number = pd.to_numeric(values, errors="coerce").notna().to_numpy()
    if is_number.all():
        return "numbers"
    texts = values.tolist()
    is_numeric = is_number | find_formatted_numbers(texts)
    # A marker such as "n/a" may fill most rows, yet it is only one of the distinct values.
    is_majority = is_numeric.mean() > 0.5 or counts[is_numeric].sum() > len(column) / 2
    if is_majority and not is_mostly_dates(texts):
        raise DataError(
            f"The column {column.name!r} looks numeric, but holds the text "
            f"{values[~is_number].iloc[0]!r}. Convert it to numbers, with NaN where missing, "
            f"or write factor({column.name}) if these are labels."
        )
    return "labels"
