"""The images of the HTML report. Each is a single panel, to be legible on small screens.

They avoid pyplot, which would start a backend and display them in a notebook.
"""

import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from multipen.arrays import Floats
from multipen.reporting import diagnostic_plots, plots, term_plots
from multipen.reporting.cells import escape_controls, truncate_middle
from multipen.reporting.page import ReportImage

FIGURE_INCHES, DPI = (4.2, 3.2), 150
MAX_TICK_WIDTH, MAX_LABEL_WIDTH = 18, 44


def render_term(panel: term_plots.Panel) -> ReportImage:
    """Draw a term as `plot()` does, with its title as the caption."""

    def draw_axes(ax: Any) -> None:
        ax.set_title("", fontsize="medium", parse_math=False)
        term_plots.draw_panel(ax, panel, rug=True)

    label, effect = truncate_middle(panel.label, 120), panel.grid["effect"]
    alt = f"The effect of {label}, which runs from {effect.min():z.3g} to {effect.max():z.3g}."
    return _render_image(draw_axes, f"{label}, edf {panel.edf:z.1f}", alt)


def render_coefficients(table: pd.DataFrame) -> ReportImage:
    """Draw `coefficient_table()`."""
    alt = (
        f"Stems for {len(table)} coefficients, of which {(table['coef'] != 0).sum()} are not zero."
    )
    caption = "Grouped terms' coefficients"
    return _render_image(lambda ax: plots.plot_coefficient_stems(table, ax), caption, alt)


def render_error_decomposition(table: pd.DataFrame, is_linear: bool) -> ReportImage:
    """Draw an error decomposition."""

    def draw_axes(ax: Any) -> None:
        plots.plot_error_decomposition(table, is_linear, ax)
        ax.set(title="")

    alt = "The estimates and intervals of the table above, as dots on lines."
    return _render_image(draw_axes, "Estimates, with 90% intervals", alt)


def render_residuals(predictor: Floats, values: Floats) -> list[ReportImage]:
    """Plot a subsample of the deviance residuals `values` against `predictor` and normal scores."""
    row_count = len(values)
    indices = (
        np.linspace(0, row_count - 1, min(row_count, term_plots.MAX_MARKERS)).round().astype(int)
    )

    def draw_scatter(ax: Any) -> None:
        diagnostic_plots.draw_residual_scatter(ax, predictor[indices], values[indices])

    def draw_quantiles(ax: Any) -> None:
        scores = special.ndtri((indices + 0.5) / row_count)
        diagnostic_plots.draw_normal_quantiles(ax, scores, np.sort(values)[indices], values)

    alt = f"Deviance residuals, from {values.min():z.3g} to {values.max():z.3g}, against"
    return [
        _render_image(
            draw_scatter, "Residuals by linear predictor", f"{alt} the linear predictor."
        ),
        _render_image(draw_quantiles, "Normal quantile plot", f"{alt} their normal scores."),
    ]


def _render_image(draw_axes: Callable[[Any], object], caption: str, alt: str) -> ReportImage:
    from matplotlib import style  # slow to import
    from matplotlib.figure import Figure

    # The user's style might be dark, or require TeX.
    with style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, buffer = Figure(FIGURE_INCHES, DPI, layout="constrained"), io.BytesIO()
        ax = figure.subplots()
        draw_axes(ax)
        _truncate_labels(ax)
        figure.savefig(buffer, format="png", metadata={"Software": None})
    return ReportImage(buffer.getvalue(), caption, alt)


def _truncate_labels(ax: Any) -> None:
    """Truncate long labels, which would otherwise shrink the axes."""
    from matplotlib.ticker import FixedLocator  # slow to import

    if isinstance(ax.xaxis.get_major_locator(), FixedLocator):
        names = [
            truncate_middle(escape_controls(label.get_text()), MAX_TICK_WIDTH)
            for label in ax.get_xticklabels()
        ]
        plots.set_tick_labels(ax, ax.get_xticks(), names)
    legend = ax.get_legend()
    for text in (*ax.texts, *(legend.get_texts() if legend else ())):
        text.set_text(truncate_middle(escape_controls(text.get_text()), MAX_TICK_WIDTH))
    for text in (ax.title, ax.xaxis.label, ax.yaxis.label):
        text.set_text(truncate_middle(escape_controls(text.get_text().strip()), MAX_LABEL_WIDTH))
