"""Detect columns, such as `(z + 0.3) - z`, that are constant up to rounding error.

Standardizing such a column would turn its rounding error into a covariate, so `formula/` makes it
exactly constant first. The response variance here is likewise exactly zero for a constant.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from multipen import reducers
from multipen.arrays import Bools, Floats, Ints, Variables, to_dense
from multipen.design.dataset import Dataset

RELATIVE_TOLERANCE = 1e-12
"""A range below this fraction of the values' magnitude is rounding error."""
MAX_CANCELLATION_ERROR = 64 * 2.0**-44
"""The largest magnitude, about 4e-12, of a column that can be zero up to rounding."""
MAX_CANCELLATION_BITS = 12
"""Cancellation leaves few significant bits. Data in small units have about 53, or 24 as float32."""
MAX_DECIMAL_RANGE = 1e-7
"""The bound, both absolute and relative, on a range that comes from rounding to decimals."""
MAX_TWO_VALUE_RANGE = 5e-9
"""The absolute bound for exactly two values, which could also be a shifted indicator."""
MIN_DECIMAL_MAGNITUDE = 1e-3
MAX_DECIMAL_VALUE_COUNT = 10
SCREENING_ROW_COUNT = 32
_UNROUNDED_PREFIX = "\0unrounded "
"""Prefixes the key under which a dataset keeps the original values of a rounded vector."""

type MapReduce = Callable[[Callable[[Any], Any], reducers.Reducer], Any]
"""Applies a function to each partition of a dense or sparse matrix, and merges the results."""


def find_constant_columns(values: Floats) -> Bools:
    """Return whether each column of `values`, shape (n,) or (n, w), is constant up to rounding."""
    matrix = values.reshape(len(values), -1)
    return ~np.isnan(_find_constants(lambda function, _: function(matrix), include_exact=True))


def round_constant_columns(dataset: Dataset) -> Dataset:
    """Replace each numeric column that is constant up to rounding by its minimum, or by zero."""
    example = dataset.example
    rows = slice(0, None, max(example.row_count // SCREENING_ROW_COUNT, 1))
    for key, values in example.variables.items():
        if values.dtype.kind != "f":
            continue
        sample = values[rows]
        columns = np.union1d(_screen_columns(sample), _screen_tiny_columns(values, sample))
        if not len(columns):
            continue
        constants = _find_constants(partial(_map_reduce_columns, dataset, key, columns))
        if (is_noisy := ~np.isnan(constants)).any():
            dataset = dataset.map_partitions(
                partial(_fill_columns, key, columns[is_noisy], constants[is_noisy])
            )
    return dataset


def restore_rounding_errors(variables: Variables) -> Variables:
    """Return `variables` with the vectors as they were before `round_constant_columns`."""
    return {key: variables.get(_UNROUNDED_PREFIX + key, variables[key]) for key in variables}


def compute_response_variance(dataset: Dataset) -> float:
    """Return the weighted variance of y - offset. That of a constant is exactly zero."""

    def compute_moments(part: Dataset) -> tuple[float, float]:
        if not part.row_count:
            return 0.0, 0.0
        y = part.response if part.offset is None else part.response - part.offset
        mean = y[0] + np.average(y - y[0], weights=part.weights)
        return mean, np.average((y - mean) ** 2, weights=part.weights)

    return float(dataset.compute_moments(compute_moments)[1])


def _find_constants(map_reduce: MapReduce, include_exact: bool = False) -> Floats:
    """Return the constant that each column equals up to rounding, or NaN if there is none.

    An exactly constant column also gives NaN, unless `include_exact`. Only columns whose bounds are
    inconclusive need a further pass over the rows.
    """
    minimum, maximum = map_reduce(_compute_bounds, reducers.merge_ranges)
    extent, magnitude = maximum - minimum, np.maximum(-minimum, maximum)
    is_constant = _has_negligible_range(minimum, maximum)
    constants = np.where(is_constant & (include_exact | (extent > 0)), minimum, np.nan)

    if len(columns := np.flatnonzero(~is_constant & (magnitude <= MAX_CANCELLATION_ERROR))):
        votes = map_reduce(partial(_count_cancellation_votes, columns), reducers.add_values)
        constants[columns[votes > 0]] = 0

    is_narrow = extent < MAX_DECIMAL_RANGE * np.minimum(magnitude, 1)
    columns = np.flatnonzero(~is_constant & is_narrow & (magnitude >= MIN_DECIMAL_MAGNITUDE))
    if len(columns):
        bin_widths = RELATIVE_TOLERANCE / 10 * magnitude[columns]
        list_bins = partial(_list_occupied_bins, columns, minimum[columns], bin_widths)
        counts = np.array(
            [len(bins) for bins in map_reduce(list_bins, reducers.make_elementwise(np.union1d))]
        )
        is_ambiguous = (counts == 2) & (extent[columns] >= MAX_TWO_VALUE_RANGE)
        columns = columns[(counts <= MAX_DECIMAL_VALUE_COUNT) & ~is_ambiguous]
        constants[columns] = minimum[columns]
    return constants


def _count_cancellation_votes(columns: Ints, matrix: Any) -> Floats:
    """Return, by column, the count of non-zero values with few significant bits minus the others.

    A majority decides, since `(x + z) - x - z` has many bits in the rows where z is far below x.
    """
    entries = sparse.coo_array(matrix[:, columns])
    has_few_bits = np.ldexp(np.frexp(entries.data)[0], MAX_CANCELLATION_BITS) % 1 == 0
    votes = np.where(has_few_bits, 1.0, -1.0) * (entries.data != 0)
    return np.bincount(entries.col, votes, len(columns)).astype(float)


def _list_occupied_bins(
    columns: Ints, origins: Floats, bin_widths: Floats, matrix: Any
) -> list[Floats]:
    """Return each column's distinct bin indices, up to one more than `MAX_DECIMAL_VALUE_COUNT`."""
    bins = np.rint((to_dense(matrix[:, columns]) - origins) / bin_widths)
    return [np.unique(column)[: MAX_DECIMAL_VALUE_COUNT + 1] for column in bins.T]


def _has_negligible_range(minimum: Floats | float, maximum: Floats | float) -> Bools:
    """Return whether values from `minimum` to `maximum` differ only by rounding error.

    Cancellation and float32 arithmetic leave larger errors than `RELATIVE_TOLERANCE`, but also
    trailing zero bits: the range is then a few multiples of the lowest bit that is set.
    """
    bounds = np.array([minimum, maximum], float)
    extent, magnitude = bounds[1] - bounds[0], np.abs(bounds).max(axis=0)
    mantissas, exponents = np.frexp(bounds)
    bits = np.ldexp(mantissas, 53).astype(np.int64)
    resolution = np.ldexp((bits & -bits).astype(float), exponents - 53).min(axis=0)
    is_quantized = (
        (extent <= 32 * resolution) & _is_nearly_constant(extent, magnitude) & (extent < 1e-3)
    )
    return np.asarray((extent <= RELATIVE_TOLERANCE * magnitude) | is_quantized)


def _is_nearly_constant(extent: Floats, magnitude: Floats) -> Bools:
    return extent < 1e-6 * magnitude


def _screen_columns(values: Any) -> Ints:
    """Return the indices of the columns that are nearly constant and non-zero in a few rows."""
    first_row, last_row = to_dense(values[:1]).ravel(), to_dense(values[-1:]).ravel()
    columns = np.flatnonzero(_is_nearly_constant(np.abs(last_row - first_row), np.abs(first_row)))
    if not len(columns):
        return columns
    values = to_dense(values[:, columns]) if values.ndim == 2 else values[:, None]
    return columns[_is_nearly_constant(np.ptp(values, axis=0), np.abs(first_row[columns]))]


def _screen_tiny_columns(values: Any, sample: Any) -> Ints:
    """Return the indices of the non-zero columns that are within `MAX_CANCELLATION_ERROR` of zero.

    Such a column can be exactly zero in all of `sample`, so `sample` can only exclude it.
    """
    if sparse.issparse(values):
        is_tiny = (values.data <= MAX_CANCELLATION_ERROR) & (values.data >= -MAX_CANCELLATION_ERROR)
        has_candidates = values.data[is_tiny].any()
    else:
        has_candidates = np.any(np.abs(sample).max(axis=0) <= MAX_CANCELLATION_ERROR)
    if not has_candidates:
        return np.zeros(0, np.intp)
    magnitude = np.abs(_compute_bounds(values if values.ndim == 2 else values[:, None])).max(axis=0)
    return np.flatnonzero((magnitude > 0) & (magnitude <= MAX_CANCELLATION_ERROR))


def _map_reduce_columns(
    dataset: Dataset,
    key: str,
    columns: Ints,
    function: Callable[[Any], Any],
    merge: reducers.Reducer,
) -> Any:
    return dataset.map_reduce(partial(_apply_to_columns, function, key, columns), merge)


def _apply_to_columns(
    function: Callable[[Any], Any], key: str, columns: Ints, part: Dataset
) -> Any:
    values: Any = part.variables[key]
    return function(values[:, columns] if values.ndim == 2 else values[:, None])


def _compute_bounds(values: Any) -> tuple[Floats, Floats]:
    return to_dense(values.min(axis=0)).ravel(), to_dense(values.max(axis=0)).ravel()


def _fill_columns(key: str, columns: Ints, constants: Floats, part: Dataset) -> Dataset:
    values: Any = part.variables[key].copy()
    if sparse.issparse(values):  # a column with a non-zero constant has every entry stored
        entry_columns = values.tocoo().col
        is_replaced = np.isin(entry_columns, columns)
        values.data[is_replaced] = constants[np.searchsorted(columns, entry_columns[is_replaced])]
        values.eliminate_zeros()
    else:
        values[(..., columns) if values.ndim == 2 else ...] = constants
    original = {_UNROUNDED_PREFIX + key: part.variables[key]} if values.ndim == 1 else {}
    return replace(part, variables={**part.variables, **original, key: values})
