"""A summary as one rectangular CSV table, with a line for each cell."""

import csv
import io
import re

from multipen.reporting.cells import TextTable

_NUMBER = re.compile(r"-?(\d+(\.\d+)?(e[+-]\d+)?|inf)", re.ASCII)


def render_document(
    formula: str, header_rows: TextTable, tables: list[TextTable], notes: list[str]
) -> str:
    """Return the columns table, row, column, value and text. Only numbers are values."""
    cells = [("Model", label, "", cell) for label, cell in [["Formula", formula], *header_rows]]
    for (title, *headings), *body in tables:
        for label, *row in body:
            cells += [(title, label, *pair) for pair in zip(headings, row, strict=True)]
    cells += [("Notes", str(number), "", note) for number, note in enumerate(notes, 1)]

    buffer = io.StringIO()
    # Without QUOTE_ALL, some Python releases leave a carriage return unquoted.
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerow(["table", "row", "column", "value", "text"])
    for *keys, cell in cells:
        content = [cell, ""] if _NUMBER.fullmatch(cell) else ["", _escape_formula(cell)]
        writer.writerow([*map(_escape_formula, keys), *content])
    return buffer.getvalue()


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    is_formula = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(tuple("=+-@"))
    return f"'{text}" if is_formula else text
