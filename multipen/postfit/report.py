"""`GAMResults.report`: collect the sections of the HTML page, and write it."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from multipen.files import resolve_path, write_atomically
from multipen.postfit.fit_state import FitState
from multipen.postfit.groups import build_coefficient_table
from multipen.postfit.prediction import predict_training_linear
from multipen.postfit.residuals import Residuals
from multipen.postfit.summary import (
    ERROR_TABLE_TITLE,
    GROUP_TABLE_TITLE,
    LAMBDA_TABLE_TITLE,
    get_summary,
)
from multipen.postfit.term_effects import TermEffects
from multipen.progress import track_progress
from multipen.reporting import cross_checks, page, page_plots
from multipen.reporting.summary import Summary, get_display_parts
from multipen.reporting.to_html import render_element

MAX_PLOTTED_TERMS = 18
"""The limit on plots of terms, each of which takes over a tenth of a second."""


def write_report(state: FitState, path: Any, checks: Any) -> Path:
    """Write the page, and return its absolute path."""
    output_path, check_results = resolve_path(path), cross_checks.read_checks(checks)
    with track_progress("Writing the report"), write_atomically(output_path) as file:
        file.write(_render_page(state, check_results).encode())
    return output_path


def _render_page(state: FitState, checks: list[cross_checks.CrossCheck]) -> str:
    summary, residuals = get_summary(state, 0.05), Residuals(state)
    title, formula, header, grids, notes = get_display_parts(summary)
    tables = {rows[0][0]: page.render_table(rows) for rows in grids}
    lambdas, groups, errors = (
        tables.pop(name, "") for name in (LAMBDA_TABLE_TITLE, GROUP_TABLE_TITLE, ERROR_TABLE_TITLE)
    )
    provenance = [["Seed", str(state.seed)], *map(list, state.versions.items())]
    warning_list = page.render_list(list(state.warnings))
    sections = {
        "Summary": [
            page.render_table(header, has_head=False),
            *tables.values(),
            page.render_list(notes),
        ],
        "Warnings": [warning_list or render_element("p", "The fit gave no warnings.")],
        "Lambdas": [lambdas, groups],
        "What tuning cost": [errors, _render_error_plot(state, summary)] if errors else [],
        "Terms": _render_term_plots(state, residuals),
        "Residuals": [_render_residual_plots(state, residuals)],
        "Cross-check with R": [
            html for check in checks for html in cross_checks.render_section(check)
        ],
        "Seed and versions": [page.render_table(provenance, has_head=False)],
    }
    return page.render_document(title, formula, sections)


def _render_error_plot(state: FitState, summary: Summary) -> str:
    """Plot the values in `summary`, because `error_decomposition()` may simulate for far longer."""
    table = summary.tables[ERROR_TABLE_TITLE].apply(pd.to_numeric, errors="coerce")
    table = table.set_axis(["estimate", "lower", "upper"], axis=1)
    return page.render_images(
        [page_plots.render_error_decomposition(table, state.family.is_least_squares)]
    )


def _render_term_plots(state: FitState, residuals: Residuals) -> list[str]:
    design, edf = state.design, state.term_edf
    terms = [term for term in design.terms if term.columns.keys and not term.groups]
    # Rounding makes equal edf tie exactly, so that the formula's order breaks the tie.
    ranking = np.argsort([-round(edf[term.label], 6) for term in terms], kind="stable")
    effects, indices = TermEffects(state, residuals), sorted(ranking[:MAX_PLOTTED_TERMS])
    images = [page_plots.render_term(effects.build_panel(terms[index].label)) for index in indices]
    if design.groups:
        images.append(page_plots.render_coefficients(build_coefficient_table(state)))
    caption = "Effects are on the link scale. Bands are pointwise, at 95%."
    if len(terms) > MAX_PLOTTED_TERMS:
        caption += f" Of {len(terms)} terms, these are the {MAX_PLOTTED_TERMS} with the most edf."
    return [render_element("p", caption) if terms else "", page.render_images(images)]


def _render_residual_plots(state: FitState, residuals: Residuals) -> str:
    if not state.has_rows:
        return render_element(
            "p", "These results do not have their rows in memory, so none are shown."
        )
    linear = np.asarray(predict_training_linear(state).dropna(), float)
    values = np.asarray(residuals.get_series("resid_deviance").dropna(), float)
    return page.render_images(page_plots.render_residuals(linear, values))
