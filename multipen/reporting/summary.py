"""The model summary: truncated on screen, complete when exported, with users' names escaped."""

import re
from dataclasses import dataclass

import pandas as pd

from multipen.reporting import to_csv, to_html, to_latex, to_text
from multipen.reporting.cells import TextTable, escape_controls, truncate_middle

MAX_SCREEN_ROWS, HEAD_ROWS, TAIL_ROWS = 60, 30, 10
MAX_LABEL_WIDTH, MAX_PARAGRAPH_WIDTH = 48, 480


@dataclass(frozen=True, repr=False)
class Summary:
    """The facts, tables and notes of a fit, from `GAMResults.summary`.

    It prints as text, and shows as HTML in a notebook. Every cell is rounded text: the numbers are
    in `GAMResults.parametric_table`, `GAMResults.lambda_table` and the like.
    """

    title: str
    """The heading."""
    formula: str
    """The model's formula."""
    header: dict[str, str]
    """Facts such as the family and the row count, by label."""
    tables: dict[str, pd.DataFrame]
    """The tables by title, with all their rows."""
    notes: list[str]
    """Remarks on how to read the tables."""

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        title, formula, header, tables, notes = get_display_parts(self)
        formula, *notes = (truncate_middle(text, MAX_PARAGRAPH_WIDTH) for text in (formula, *notes))
        return to_html.render_document(
            title, formula, header, list(map(_truncate_table, tables)), notes
        )

    def as_text(self) -> str:
        """Return the summary for a terminal. The middle of long tables and labels is omitted."""
        title, formula, header, tables, notes = get_display_parts(self)
        return to_text.render_document(
            title, formula, header, list(map(_truncate_table, tables)), notes
        )

    def as_html(self) -> str:
        """Return the whole summary as a fragment of HTML."""
        return to_html.render_document(*get_display_parts(self))

    def as_latex(self) -> str:
        """Return the whole summary as LaTeX, which needs no package and breaks across pages."""
        return to_latex.render_document(*get_display_parts(self))

    def as_csv(self) -> str:
        """Return a line for each cell, in the columns table, row, column, value and text.

        Text that a spreadsheet would run as a formula is prefixed with an apostrophe.
        """
        return to_csv.render_document(
            self.formula, _get_header_rows(self), _get_text_tables(self), self.notes
        )


def get_display_parts(summary: Summary) -> tuple[str, str, TextTable, list[TextTable], list[str]]:
    """Return the title, formula, header, tables and notes, with control characters escaped."""
    header, *tables = (
        [list(map(escape_controls, row)) for row in rows]
        for rows in (_get_header_rows(summary), *_get_text_tables(summary))
    )
    formula = escape_controls(re.sub(r"\s+", " ", summary.formula.strip(), flags=re.ASCII))
    return summary.title, formula, header, tables, list(map(escape_controls, summary.notes))


def _get_header_rows(summary: Summary) -> TextTable:
    return list(map(list, summary.header.items()))


def _get_text_tables(summary: Summary) -> list[TextTable]:
    return [
        [[title, *table.columns], *map(list, table.itertuples(name=None))]
        for title, table in summary.tables.items()
    ]


def _truncate_table(table_rows: TextTable) -> TextTable:
    head, *body = table_rows
    if len(body) > MAX_SCREEN_ROWS:
        ellipsis_row = [f"... {len(body) - HEAD_ROWS - TAIL_ROWS} more"] + [""] * (len(head) - 1)
        body = [*body[:HEAD_ROWS], ellipsis_row, *body[-TAIL_ROWS:]]
    return [head, *([truncate_middle(label, MAX_LABEL_WIDTH), *cells] for label, *cells in body)]
