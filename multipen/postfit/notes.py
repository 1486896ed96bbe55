"""The notes that explain why a standard error, test or interval is NaN.

The other post-fit modules attach them to their tables as `attrs["notes"]`.
"""

import numpy as np
import pandas as pd

from multipen.errors import MultipenWarning, format_names, warn
from multipen.postfit.fit_state import FitState
from multipen.tuning.criteria import CRITERIA

SELECTION_NOTE = (
    "A sparse penalty selected columns from the same response, which biases every coefficient. "
    "So no term gets a standard error, p-value, interval or band."
)
SHRINKAGE_NOTE = (
    "No p-value, interval or band for {}: the shrinkage of a smooth, ridge() or penalized() term "
    "may bias the estimate by more than 0.4 standard errors."
)
REFIT_NOTE = (
    "Every column of the smooth terms' tests, edf included, describes a refit to all rows with "
    "lambdas chosen by REML. Tests at the tuned lambdas would reject too often."
)


def list_coefficient_notes(state: FitState, columns: slice = slice(None)) -> list[str]:
    """Return the reasons why the coefficients in `columns` lack tests or intervals."""
    design = state.design
    if design.is_sparse.any():
        return [SELECTION_NOTE]
    if state.is_withheld.any():
        return [
            "No standard errors: the model matrix is too large, or a wide term was saved without "
            "data=True."
        ]
    term_indices = np.unique(design.term_indices[columns][state.is_biased[columns]])
    labels = [design.terms[index].label for index in term_indices]
    return [SHRINKAGE_NOTE.format(format_names(labels))] if labels else []


def list_smooth_test_notes(state: FitState, table: pd.DataFrame) -> list[str]:
    """Return notes on which fit the `table` of smooth tests describes, and on any NaN p-value."""
    if table.empty:
        return []
    if state.design.is_sparse.any():
        return [SELECTION_NOTE]
    if table["ref_df"].isna().all():
        return [
            "Smooth terms get no tests: those need quadratic penalties, at most 6,000 "
            "coefficients, and a positive residual variance."
        ]
    notes = [REFIT_NOTE] if is_tested_at_refit(state) else []
    is_aliased = table["ref_df"] == 0
    if is_aliased.any():
        notes.append(
            f"No test of {format_names(table.index[is_aliased])}: aliased with other terms, which "
            "can fit the same functions."
        )
    if (is_biased := table["pvalue"].isna() & ~is_aliased).any():
        notes.append(SHRINKAGE_NOTE.format(format_names(table.index[is_biased])))
    return notes


def is_tested_at_refit(state: FitState) -> bool:
    """Return whether the tests of smooth terms come from a refit by REML."""
    return CRITERIA[state.criterion].holds_out_rows


def attach_notes[Table: (pd.DataFrame, pd.Series)](table: Table, notes: list[str]) -> Table:
    """Put any `notes` in the table's `attrs`, and return the table."""
    if notes:
        table.attrs["notes"] = notes
    return table


def warn_with_notes(notes: list[str]) -> None:
    """Issue each note as a warning."""
    for note in notes:
        warn(note, MultipenWarning)
