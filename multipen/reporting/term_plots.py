"""Plots of term effects, one panel per term. The covariate types determine the kind of plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from multipen.arrays import Floats
from multipen.reporting.plots import (
    MAX_TICK_LABELS,
    create_figure,
    get_colors,
    plot_coefficient_stems,
    set_tick_labels,
)

VALUE_COLUMNS = ("effect", "derivative", "std_error", "lower", "upper", "partial_residual")
MAX_MARKERS = 3000
MAX_BANDS = 6
MAX_DATA_DISTANCE = 0.1
"""A surface is blank where the nearest row is farther than this, with both axes on [0, 1]."""


@dataclass(frozen=True)
class Panel:
    """The data plotted for one term."""

    label: str
    edf: float
    grid: pd.DataFrame
    """From `term_frame`."""
    rows: pd.DataFrame | None
    """From `partial_residuals`; None without rows, or if the grid lists coefficients."""
    with_residuals: bool
    stems: pd.DataFrame | None = None
    """For a grouped term, its rows of `coefficient_table`."""

    @property
    def covariates(self) -> list[str]:
        """The grid's covariates that vary."""
        names = [name for name in self.grid.columns if name not in VALUE_COLUMNS]
        return [name for name in names if self.grid[name].nunique() > 1] or names[:1]

    @property
    def marker_rows(self) -> pd.DataFrame:
        """An evenly spaced subsample of at most `MAX_MARKERS` rows."""
        assert self.rows is not None
        return self.rows.iloc[:: -(-len(self.rows) // MAX_MARKERS)]


def plot_panels(panels: Sequence[Panel], rug: bool) -> Any:
    """Draw the panels in a grid, and return the figure."""
    column_count = len(panels) if len(panels) < 4 else int(np.ceil(len(panels) ** 0.5))
    row_count = -(-len(panels) // column_count)
    figure, axes = create_figure(
        row_count, ncols=column_count, squeeze=False, figsize=(4.2 * column_count, 3.3 * row_count)
    )
    for ax in axes.flat[len(panels) :]:
        ax.remove()
    for ax, panel in zip(axes.flat, panels, strict=False):
        ax.set_title(f"{panel.label}, edf {panel.edf:z.1f}", fontsize="medium", parse_math=False)
        draw_panel(ax, panel, rug)
    return figure


def draw_panel(ax: Any, panel: Panel, rug: bool) -> None:
    """Draw one panel on `ax`, keeping its title."""
    factors = [name for name in panel.covariates if panel.grid[name].dtype == "category"]
    numeric = [name for name in panel.covariates if name not in factors]
    if panel.stems is not None and len(panel.stems) > MAX_TICK_LABELS:
        plot_coefficient_stems(panel.stems, ax)
    elif len(numeric) == 2:
        _draw_surface(ax, panel, numeric, rug)
    elif numeric:
        _draw_curves(ax, panel, numeric[0], factors, rug)
    else:
        _draw_levels(ax, panel, factors)


def _draw_curves(ax: Any, panel: Panel, name: str, factors: list[str], rug: bool) -> None:
    """Draw a curve with its band, for each level of any factors."""
    groups = panel.grid.groupby(_join_level_names(panel.grid, factors), sort=False)
    colors, lines = dict(zip(groups.groups, get_colors(range(len(groups))), strict=True)), {}
    for level, grid in groups:
        x, color = _to_axis_values(grid[name]), colors[level]
        (lines[level],) = ax.plot(x, grid["effect"], color=color, linewidth=1.5)
        if len(groups) <= MAX_BANDS:
            ax.fill_between(x, grid["lower"], grid["upper"], color=color, alpha=0.2, linewidth=0)
    if 1 < len(groups) <= 10:
        for text in ax.legend(lines.values(), list(lines), frameon=False).get_texts():
            text.set_parse_math(False)
    _draw_zero_line(ax)
    _label_axis(ax.xaxis, panel.grid[name])
    if panel.rows is None:
        return
    markers = panel.marker_rows
    x = _to_axis_values(markers[name])
    if panel.with_residuals:
        marker_colors = (
            [colors[level] for level in _join_level_names(markers, factors)] if factors else "0.35"
        )
        ax.scatter(
            x, markers["partial_residual"], 5, marker_colors, alpha=0.5, linewidths=0, zorder=1
        )
    if rug:
        rug_transform = ax.get_xaxis_transform()
        ax.plot(
            x, np.zeros(len(x)), "|", color="0.2", alpha=0.4, markersize=10, transform=rug_transform
        )


def _draw_surface(ax: Any, panel: Panel, names: list[str], rug: bool) -> None:
    """Draw contours near the data. Other covariates are fixed at values given in the title."""
    grid = panel.grid
    others = [name for name in grid.columns if name not in (*names, *VALUE_COLUMNS)]
    grid = grid[(grid[others] == grid[others].iloc[0]).all(axis=1)]
    if fixed_names := [name for name in others if panel.rows is None or name in panel.rows]:
        values = (grid[name].iloc[0] for name in fixed_names)
        texts = (f"{value:.3g}" if isinstance(value, float) else value for value in values)
        subtitle = ", ".join(
            f"{name} = {text}" for name, text in zip(fixed_names, texts, strict=True)
        )
        ax.title.set_text(f"{ax.get_title()}\nat {subtitle}")
    shape = grid[names[0]].nunique(), -1
    x, y = (np.reshape(_to_axis_values(grid[name]), shape) for name in names)
    is_far = (
        panel.rows is not None
        and _compute_data_distances(grid[names], panel.rows[names]) > MAX_DATA_DISTANCE
    )
    effect = np.ma.array(grid["effect"], mask=is_far).reshape(shape)

    from matplotlib.ticker import MaxNLocator  # slow to import

    limit = float(np.abs(effect.filled(0)).max()) or 1.0
    contour_levels = MaxNLocator(12, symmetric=True).tick_values(-limit, limit)
    filled = ax.contourf(x, y, effect, contour_levels, cmap="RdBu_r")
    ax.contour(x, y, effect, contour_levels, colors="0.3", linewidths=0.4)
    ax.figure.colorbar(filled, ax=ax, label="Effect")
    if rug and panel.rows is not None:
        markers = (_to_axis_values(panel.marker_rows[name]) for name in names)
        ax.scatter(*markers, 3, "0.1", alpha=0.4, linewidths=0)
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=True):
        _label_axis(axis, grid[name])


def _draw_levels(ax: Any, panel: Panel, factors: list[str]) -> None:
    """Draw an interval per level or coefficient. Above `MAX_TICK_LABELS`, sort and omit labels."""
    grid = panel.grid.set_axis(_join_level_names(panel.grid, factors))
    has_labels = len(grid) <= MAX_TICK_LABELS
    grid = grid if has_labels else grid.sort_values("effect")
    positions, is_dense = np.arange(len(grid)), len(grid) > MAX_MARKERS
    opacity = 1 if has_labels else 0.3
    ax.vlines(positions, grid["lower"], grid["upper"], alpha=opacity, rasterized=is_dense)
    ax.scatter(positions, grid["effect"], 25 if has_labels else 4, zorder=3, rasterized=is_dense)
    if panel.with_residuals and panel.rows is not None and has_labels:
        markers = panel.marker_rows
        marker_positions = pd.Index(grid.index).get_indexer_for(_join_level_names(markers, factors))
        marker_positions = marker_positions + np.random.default_rng(0).uniform(
            0.1, 0.3, len(marker_positions)
        )
        ax.scatter(
            marker_positions, markers["partial_residual"], 5, "0.35", alpha=0.5, linewidths=0
        )
    _draw_zero_line(ax)
    if factors == ["coefficient"]:
        ax.set_ylabel("Coefficient")
    name = ":".join(factors)
    if has_labels:
        set_tick_labels(ax, positions, grid.index)
        ax.set_xlim(-0.5, len(grid) - 0.5)
    ax.set_xlabel(name if has_labels else f"{name}, in order of effect", parse_math=False)


def _join_level_names(frame: pd.DataFrame, factors: list[str]) -> pd.Index:
    columns = (frame[name].astype(str) for name in factors)
    return pd.Index(list(map(":".join, zip(*columns, strict=True))) or [""] * len(frame))


def _compute_data_distances(grid: pd.DataFrame, rows: pd.DataFrame) -> Floats:
    """Return each grid point's distance from the nearest row, with both axes on [0, 1]."""
    from scipy.spatial import KDTree  # slow to import

    low, span = grid.min(), grid.max() - grid.min()
    points, data = (
        np.column_stack([(frame[name] - low[name]) / span[name] for name in frame.columns])
        for frame in (grid, rows)
    )
    return np.asarray(KDTree(np.unique(data.round(2), axis=0)).query(points)[0])


def _to_axis_values(values: pd.Series) -> Any:
    """Convert `values` for a matplotlib axis. Durations become days, and dates are in UTC."""
    if values.dtype.kind == "m":
        return values.to_numpy() / np.timedelta64(1, "D")
    return (values.dt.tz_localize(None) if values.dtype.kind == "M" else values).to_numpy()


def _label_axis(axis: Any, values: pd.Series) -> None:
    axis.set_label_text(f"{values.name}{' (days)' * (values.dtype.kind == 'm')}", parse_math=False)
    if values.dtype.kind == "M":
        dates = import_module("matplotlib.dates")  # slow to import
        axis.set_major_locator(dates.AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(axis.get_major_locator()))


def _draw_zero_line(ax: Any) -> None:
    ax.axhline(0, color="0.75", linewidth=1, zorder=0)
    ax.set_ylabel("Effect")
