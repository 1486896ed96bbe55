"""Plots of error decompositions, tyings and grouped terms, and helpers shared by all plots."""

from typing import Any

import numpy as np
import pandas as pd

MAX_PATH_LINES = 300
MAX_TICK_LABELS = 20


def plot_error_decomposition(table: pd.DataFrame, is_linear: bool, ax: Any) -> Any:
    """Draw the components that depend on tuning. The noise is omitted, as it would dominate."""
    components = table.drop(["noise", "validation_loss"], errors="ignore")
    ax = _draw_intervals(ax, components["estimate"], components["lower"], components["upper"])
    ax.set_xlabel("Mean squared error" if is_linear else "Mean deviance")
    ax.set_title(
        f"Error decomposition, {table.index.name}\nnoise: {table['estimate']['noise']:.3g}"
    )
    return ax.figure


def plot_tying_comparison(table: pd.DataFrame, recommendation: str, ax: Any) -> Any:
    """Draw each candidate's excess error, with one standard error either side."""
    table = table.rename({recommendation: f"{recommendation} (recommended)"})
    difference, std_error = table["difference"], table["std_error"]
    ax = _draw_intervals(ax, difference, difference - std_error, difference + std_error)
    ax.set_xlabel("Nested-CV error above the best, ± 1 standard error")
    return ax.figure


def plot_coefficient_stems(table: pd.DataFrame, ax: Any) -> Any:
    """Draw the standardized coefficients as stems, by group, and label the extremes."""
    if ax is None:
        ax = create_figure(figsize=(8, 4.2))[1]
    codes, groups = pd.factorize(table["group"])
    values = table["standardized"].to_numpy()
    nonzero = np.flatnonzero(values)
    colors = get_colors(codes[nonzero])
    ax.axhline(0, color="0.75", linewidth=1)
    ax.vlines(nonzero, 0, values[nonzero], colors, linewidth=1, rasterized=len(nonzero) > 2000)
    ax.scatter(nonzero, values[nonzero], 12 if len(nonzero) < 500 else 1, colors, zorder=3)
    edges = np.concatenate([[0], np.cumsum(np.bincount(codes))]) - 0.5
    if len(table) <= MAX_TICK_LABELS:
        set_tick_labels(ax, np.arange(len(table)), table.index)
    else:
        step = -(-len(groups) // MAX_TICK_LABELS)
        set_tick_labels(ax, ((edges[1:] + edges[:-1]) / 2)[::step], groups[::step])
        for index in {int(values.argmax()), int(values.argmin())}.intersection(nonzero.tolist()):
            ax.annotate(
                table.index[index],
                (index, values[index]),
                (4, 0),
                textcoords="offset points",
                va="center",
                fontsize=8,
                parse_math=False,
            )
    for left, right in zip(edges[1:-1:2], edges[2::2], strict=True):
        ax.axvspan(left, right, color="0.95", linewidth=0, zorder=0)
    ax.set(xlim=(edges[0], edges[-1]), ylabel="Standardised coefficient")
    return ax.figure


def plot_coefficient_paths(
    standardized: pd.DataFrame, groups: pd.Series, criterion: pd.Series
) -> Any:
    """Draw the paths of the largest coefficients, colored by group, above the criterion."""
    figure, (path_ax, criterion_ax) = create_figure(
        2, sharex=True, figsize=(8, 5.6), height_ratios=(3, 1)
    )
    codes, labels = groups.cat.codes.to_numpy(), groups.cat.categories
    largest = np.argsort(-standardized.abs().max().to_numpy())[:MAX_PATH_LINES]
    handles = {}
    for index, color in zip(largest, get_colors(codes[largest]), strict=True):
        (handles[codes[index]],) = path_ax.plot(
            standardized.iloc[:, index], color=color, linewidth=1
        )
    if 1 < len(labels) <= 10:
        legend = figure.legend(
            [handles[code] for code in sorted(handles)],
            [labels[code] for code in sorted(handles)],
            loc="outside right upper",
            frameon=False,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    criterion_ax.plot(criterion, ".-", color="0.2")
    for ax in (path_ax, criterion_ax):
        ax.axvline(1, color="0.4", linestyle="--", linewidth=1)
    path_ax.set_ylabel("Coefficient per standard deviation")
    criterion_ax.set(
        xscale="log", xlabel="Multiple of the tuned lambdas", ylabel=f"Criterion ({criterion.name})"
    )
    return figure


def create_figure(row_count: int = 1, **options: Any) -> Any:
    """Return a new figure and its axes."""
    from matplotlib import pyplot as plt  # slow to import

    return plt.subplots(row_count, layout="constrained", **options)


def get_colors(codes: Any) -> list[str]:
    """Return a color of matplotlib's cycle for each integer code."""
    return [f"C{code % 10}" for code in codes]


def set_tick_labels(ax: Any, positions: Any, names: Any) -> None:
    """Label the x axis with `names` at `positions`, without parsing them as math text."""
    ax.set_xticks(
        positions, list(names), rotation=40, ha="right", rotation_mode="anchor", parse_math=False
    )


def _draw_intervals(ax: Any, estimates: pd.Series, lower: pd.Series, upper: pd.Series) -> Any:
    if ax is None:
        ax = create_figure(figsize=(6.4, 1.6 + 0.35 * len(estimates)))[1]
    positions = range(len(estimates))
    ax.axvline(0, color="0.75", linewidth=1)
    ax.hlines(positions, lower, upper)
    ax.plot(estimates.to_numpy(), positions, "o")
    ax.set_yticks(positions, list(estimates.index), parse_math=False)
    ax.set_ylim(len(estimates) - 0.5, -0.5)
    return ax
