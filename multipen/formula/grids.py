"""Choose the covariate values at which one term is evaluated for tables and plots.

The variable ranges and column means are computed once and stored in the `FitState`, so that
`postfit.terms` can use `GridBuilder` on a model that was saved without its rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from multipen import reducers
from multipen.arrays import Floats, Ints, Variables
from multipen.data.columns import read_column
from multipen.data.table import Table
from multipen.design.blocks import split_into_blocks
from multipen.design.dataset import Dataset
from multipen.design.smooth import get_covariates
from multipen.design.term import Term
from multipen.errors import ArgumentError
from multipen.formula.model_inputs import ModelInputs
from multipen.formula.parsing.syntax import Name, iter_nodes, list_variable_names
from multipen.formula.prepare import PreparedModel
from multipen.formula.preprocessor import Preprocessor

DEFAULT_CURVE_POINTS, DEFAULT_SURFACE_POINTS = 100, 40
MAX_GRID_ELEMENTS = 50_000_000
"""The limit on the number of grid points times the number of columns of the term."""


@dataclass(frozen=True)
class VariableRange:
    """The minimum, median and maximum of a numeric variable over the training rows."""

    column: str | None
    """For a matrix variable such as poly(x, 2), the data column that is used as its axis."""
    minimum: float
    median: float
    maximum: float


@dataclass(frozen=True)
class Grid:
    """The values of a term's variables at each grid point."""

    variables: Variables
    display_values: dict[str, Any]
    """The same values decoded for display: factor levels as labels, and dates as timestamps."""
    point_count: int


def compute_variable_ranges(
    inputs: ModelInputs, prepared: PreparedModel
) -> dict[str, VariableRange]:
    """Return the range of each numeric variable of the parametric and smooth terms.

    A matrix variable is included only if it is a function of one numeric column.
    """
    dataset, preprocessor, ranges = prepared.dataset, prepared.preprocessor, {}
    keys = (key for term in dataset.design.terms if not term.groups for key in term.columns.keys)
    vector_keys = []
    for key in dict.fromkeys(key for key in keys if key not in preprocessor.levels):
        if dataset.example.variables[key].shape[1:] in ((), (1,)):
            vector_keys.append(key)
        elif dataset.is_in_memory and (column := _find_axis_column(key, preprocessor)):
            values = _get_axis_values(key, column, inputs, prepared)
            ranges[key] = VariableRange(column, *_summarize_values(values)[1:])

    def summarize_partition(partition: Dataset) -> list[tuple[float, ...]]:
        return [
            _summarize_values(get_covariates((key,), partition.variables)) for key in vector_keys
        ]

    if vector_keys:
        summaries = dataset.map_reduce(
            summarize_partition, reducers.make_elementwise(_merge_summaries)
        )
        for key, summary in zip(vector_keys, summaries, strict=True):
            ranges[key] = VariableRange(None, *summary[1:])
    return ranges


def _summarize_values(values: Floats) -> tuple[float, ...]:
    """Return the count, minimum, median and maximum."""
    return len(values), float(values.min()), float(np.median(values)), float(values.max())


def _merge_summaries(a: tuple[float, ...], b: tuple[float, ...]) -> tuple[float, ...]:
    """Merge two summaries. The median is approximated by the weighted mean of the two medians."""
    row_count, median = reducers.merge_moments(a[::2], b[::2])
    return row_count, min(a[1], b[1]), median, max(a[3], b[3])


def compute_column_means(dataset: Dataset) -> Floats:
    """Return the model matrix's column means, with 0 for the already centered grouped terms."""

    def compute_partition_means(partition: Dataset) -> Floats:
        design, sums = partition.design, np.zeros(partition.design.width)
        for term in design.terms:
            for rows in (
                [] if term.groups else split_into_blocks(partition.all_rows, term.columns.width)
            ):
                sums[design.slices[term.label]] += term.evaluate(partition.variables, rows).sum(
                    axis=0
                )
        return sums / partition.row_count

    return dataset.compute_mean(compute_partition_means)


@dataclass(frozen=True)
class GridBuilder:
    """Builds the evaluation grids for the terms of one model."""

    preprocessor: Preprocessor
    variable_ranges: Mapping[str, VariableRange]

    def has_grid(self, term: Term) -> bool:
        """Return whether each variable of `term` has a distinct axis. Most matrices have none."""
        if term.kind != "parametric":
            return term.kind == "smooth"
        keys = self._list_axis_keys(term)
        has_axes = all(
            key in self.variable_ranges or key in self.preprocessor.levels for key in keys
        )
        return has_axes and len(set(map(self._get_axis_title, keys))) == len(keys)

    def build_regular_grid(self, term: Term, points: Any) -> Grid:
        """Cross all factor levels with `points` equispaced values of the first two numeric axes.

        Other numeric variables are fixed at their medians. Multipliers, such as the covariate of a
        random slope, are fixed at 1.
        """
        keys, levels = self._list_axis_keys(term), self.preprocessor.levels
        varying_keys = [key for key in keys if key not in levels][:2]
        point_size = term.columns.width * prod(len(levels[key]) for key in keys if key in levels)
        points = _parse_points(points, len(varying_keys), MAX_GRID_ELEMENTS // point_size)
        axes = [self._build_axis(key, points if key in varying_keys else 1) for key in keys]
        axis_indices = np.indices([len(values) for values, _ in axes])
        point_count = prod(axis_indices.shape[1:])
        variables: dict[str, Any] = {key: np.ones(point_count) for key in term.columns.keys}
        display_values = {}
        for key, (values, labels), indices in zip(keys, axes, axis_indices, strict=True):
            variables[key] = values[indices.ravel()]
            display_values[self._get_axis_title(key)] = labels[indices.ravel()]
        if term.smooth_spec and term.smooth_spec.by and term.smooth_spec.level is not None:
            by = term.smooth_spec.by
            if by in keys:
                raise ArgumentError(
                    f"{term.label} has no grid, because {by} is both a covariate and its by=."
                )
            variables[by] = np.full(point_count, term.smooth_spec.level)
            display_values[by] = self._decode_values(by, variables[by])
        return Grid(variables, display_values, point_count)

    def get_observed_values(
        self, term: Term, inputs: ModelInputs, prepared: PreparedModel
    ) -> tuple[Ints, dict[str, Any]]:
        """Return the training rows that `term` applies to, and its decoded covariates in them."""
        dataset, smooth, display_values = prepared.dataset, term.smooth_spec, {}
        rows = np.arange(dataset.row_count)
        if smooth and smooth.by and smooth.level is not None:
            rows = np.flatnonzero(dataset.variables[smooth.by] == smooth.level)
        for key in self._list_axis_keys(term) if self.has_grid(term) else []:
            values = _get_axis_values(key, self._get_axis_column(key), inputs, prepared)
            display_values[self._get_axis_title(key)] = self._decode_values(key, values[rows])
        return rows, display_values

    def _list_axis_keys(self, term: Term) -> list[str]:
        smooth, levels = term.smooth_spec, self.preprocessor.levels
        if smooth is None:
            return list(dict.fromkeys(term.columns.keys))
        return [key for key in smooth.keys if key in levels or key not in smooth.random_keys]

    def _build_axis(self, key: str, point_count: int) -> tuple[Any, Any]:
        """Return a variable's encoded values along its axis, and the values to display."""
        if key in self.preprocessor.levels:
            codes = np.arange(len(self.preprocessor.levels[key]))
            return codes, self._decode_values(key, codes)
        variable_range = self.variable_ranges[key]
        values = (
            np.linspace(variable_range.minimum, variable_range.maximum, point_count)
            if point_count > 1
            else np.array([variable_range.median])
        )
        decoded = self._decode_values(key, values)
        if variable_range.column is None:
            return values, decoded
        table = Table(pd.DataFrame({variable_range.column: decoded}))
        rows = self.preprocessor.transform_table(table, [key], False)
        return rows.variables[key], decoded[rows.complete_mask]

    def _decode_values(self, key: str, values: Any) -> Any:
        """Convert factor codes to labels, and numbers of days to dates or durations."""
        preprocessor = self.preprocessor
        if key in preprocessor.levels:
            levels = pd.Index(preprocessor.levels[key], dtype=object)
            return pd.Categorical.from_codes(values, levels)
        node = preprocessor.expressions[key]
        name = node.name if isinstance(node, Name) else self._get_axis_column(key)
        kind = preprocessor.state.column_kinds.get(name or "", "numbers")
        if not kind.startswith(("dates", "durations")):
            return values
        durations = pd.TimedeltaIndex(np.round(values * 86_400e6).astype("timedelta64[us]"))
        if kind == "durations":
            return durations
        return pd.Timestamp("1970-01-01", tz=None if kind == "dates" else "UTC") + durations

    def _get_axis_column(self, key: str) -> str | None:
        return self.variable_ranges[key].column if key in self.variable_ranges else None

    def _get_axis_title(self, key: str) -> str:
        return self._get_axis_column(key) or key


def _get_axis_values(
    key: str, column: str | None, inputs: ModelInputs, prepared: PreparedModel
) -> Floats:
    """Return the training values of `column`, or of variable `key` if `column` is None."""
    if column is None:
        return get_covariates((key,), prepared.dataset.variables)
    values = inputs.table.get_column(column)[prepared.used_mask]
    return np.asarray(
        read_column(values, prepared.preprocessor.state.column_kinds[column]), dtype=float
    )


def _find_axis_column(key: str, preprocessor: Preprocessor) -> str | None:
    """Return the single numeric column that matrix variable `key` is a function of, or None."""
    node, state = preprocessor.expressions[key], preprocessor.state
    names = [name for name in list_variable_names(node) if name in state.column_names]
    if len(names) != 1 or any(map(state.accepts_missing, iter_nodes(node))):
        return None
    return (
        None if state.column_kinds.get(names[0], "labels") in ("labels", "Booleans") else names[0]
    )


def _parse_points(points: Any, dimension: int, max_grid_points: int) -> int:
    """Validate `points`, the number of values on each of `dimension` axes, or use a default."""
    maximum = max(int(max_grid_points ** (1 / dimension)), 2) if dimension else MAX_GRID_ELEMENTS
    if points is None:
        return min(DEFAULT_CURVE_POINTS if dimension < 2 else DEFAULT_SURFACE_POINTS, maximum)
    if not isinstance(points, Integral) or not 2 <= int(points) <= maximum:
        raise ArgumentError(f"points must be an integer from 2 to {maximum:,}, not {points!r}.")
    return int(points)
