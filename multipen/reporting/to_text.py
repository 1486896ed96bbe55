"""A summary laid out for a terminal."""

from itertools import zip_longest

from multipen.reporting.cells import TextTable, measure_width, wrap_text

MIN_WIDTH = 78
MAX_PARAGRAPH_LINES = 6
"""The line limit for the formula and for each note."""


def render_document(
    title: str, formula: str, header_rows: TextTable, tables: list[TextTable], notes: list[str]
) -> str:
    """Return the header in two columns, then the tables and the notes, all of equal width."""
    half = (len(header_rows) + 1) // 2
    sides = [
        _align_columns([[f"{label}:", value] for label, value in side])
        for side in (header_rows[:half], header_rows[half:])
    ]
    header = [list(pair) for pair in zip_longest(*sides, fillvalue="")]
    line_width = max(
        MIN_WIDTH, *(measure_width(_align_columns(rows)[0]) for rows in (header, *tables))
    )

    lines = [
        title.center(line_width),
        "=" * line_width,
        *_wrap_paragraph(formula, line_width, "    "),
    ]
    lines += ["-" * line_width, *_align_columns(header, line_width)]
    for rows in tables:
        head, *body = _align_columns(rows, line_width)
        lines += ["=" * line_width, head, "-" * line_width, *body]
    lines.append("=" * line_width)
    for note in notes:
        lines += _wrap_paragraph(note, line_width, "  ")
    return "\n".join(line.rstrip() for line in lines)


def _wrap_paragraph(text: str, line_width: int, indent: str) -> list[str]:
    lines = wrap_text(text, line_width, indent)
    if len(lines) <= MAX_PARAGRAPH_LINES:
        return lines
    return [*lines[: MAX_PARAGRAPH_LINES - 2], f"{indent}...", lines[-1]]


def _align_columns(rows: TextTable, line_width: int = 0) -> list[str]:
    """Left-align the first column and right-align the others, padding lines to `line_width`."""
    label_width, *cell_widths = (
        max(map(measure_width, column)) for column in zip(*rows, strict=True)
    )
    label_width = max(label_width, line_width - sum(cell_widths) - 3 * len(cell_widths))
    lines = []
    for label, *cells in rows:
        padded = (
            " " * (cell_width - measure_width(cell)) + cell
            for cell, cell_width in zip(cells, cell_widths, strict=True)
        )
        lines.append("   ".join([label + " " * (label_width - measure_width(label)), *padded]))
    return lines
