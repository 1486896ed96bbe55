"""Diagnostic plots of the residuals and of the lambda search, drawn from data frames."""

from typing import Any

import numpy as np
import pandas as pd

from multipen.arrays import Floats
from multipen.reporting.plots import create_figure

MAX_POINTS = 20_000
_REFERENCE_LINE_STYLE = {"color": "0.3", "linewidth": 1}


def plot_residual_diagnostics(table: pd.DataFrame) -> Any:
    """Draw a normal quantile plot, residuals by linear predictor, their histogram, and the fit."""
    figure, axes = create_figure(2, ncols=2, figsize=(8, 6.4))
    quantile_ax, scatter_ax, histogram_ax, fit_ax = axes.flat
    subsample = table.iloc[:: -(-len(table) // MAX_POINTS)]
    draw_normal_quantiles(
        quantile_ax, subsample["normal_score"], subsample["residual"], table["residual"].to_numpy()
    )
    draw_residual_scatter(scatter_ax, subsample["linear"], subsample["residual"])
    histogram_ax.hist(table["residual"], bins=int(np.clip(len(table) ** 0.5, 5, 60)))
    histogram_ax.set(xlabel="Deviance residual", ylabel="Rows")
    _draw_scatter(fit_ax, subsample["mean"], subsample["response"])
    fit_ax.axline((table["mean"].mean(),) * 2, slope=1, **_REFERENCE_LINE_STYLE)
    fit_ax.set(xlabel="Fitted mean", ylabel="Response")
    return figure


def draw_normal_quantiles(ax: Any, scores: Any, subsample: Any, all_residuals: Floats) -> None:
    """Draw `subsample` against normal `scores`, with a normal line fitted to `all_residuals`."""
    ax.scatter(scores, subsample, s=8, alpha=0.7, linewidths=0)
    ax.axline((0, all_residuals.mean()), slope=all_residuals.std(), **_REFERENCE_LINE_STYLE)
    ax.set(xlabel="Normal score", ylabel="Deviance residual")


def draw_residual_scatter(ax: Any, predictor: Any, subsample: Any) -> None:
    """Draw the residuals in `subsample` against the linear `predictor`."""
    _draw_scatter(ax, predictor, subsample)
    ax.axhline(0, **_REFERENCE_LINE_STYLE)
    ax.set(xlabel="Linear predictor", ylabel="Deviance residual")


def plot_tuning_profiles(
    profiles: pd.DataFrame,
    tuned_lambdas: pd.Series,
    trace: pd.DataFrame,
    criterion_name: str,
) -> Any:
    """Draw the criterion along each lambda, and at each step of the search."""
    panels = list(profiles.groupby("label", sort=False))
    column_count = min(len(panels) + 1, 3 if len(panels) != 3 else 2)
    row_count = len(panels) // column_count + 1
    size = 3.4 * column_count, 2.7 * row_count
    figure, axes = create_figure(row_count, ncols=column_count, figsize=size, squeeze=False)
    for ax, (label, profile) in zip(axes.flat, panels, strict=False):
        ax.plot(profile["lambda"], profile["criterion"])
        ax.axvline(tuned_lambdas[str(label)], color="0.4", linestyle="--", linewidth=1)
        ax.set(xscale="log", xlabel="Lambda")
        ax.set_title(label, parse_math=False, fontsize=10)
        # The criterion can rise steeply at large lambda, which would hide the minimum.
        minimum, upper_quantile = profile["criterion"].min(), profile["criterion"].quantile(0.7)
        if profile["criterion"].max() - minimum > 3 * (upper_quantile - minimum) > 0:
            ax.set_ylim(
                minimum - (upper_quantile - minimum) / 10, minimum + 3 * (upper_quantile - minimum)
            )
    trace_ax, *unused = axes.flat[len(panels) :]
    for _, run in trace.groupby("run"):
        trace_ax.plot(run["criterion"], ".-", linewidth=1)
    trace_ax.set(xlabel="Step")
    trace_ax.set_title("The search, a colour for each run", fontsize=10)
    for ax in unused:
        ax.remove()
    figure.supylabel(f"Criterion ({criterion_name})", fontsize=10)
    return figure


def _draw_scatter(ax: Any, x: Any, y: Any) -> None:
    ax.scatter(x, y, s=8, alpha=min(0.7, 15 / len(x) ** 0.5), linewidths=0)
