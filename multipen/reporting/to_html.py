"""HTML fragments for the summary and the report. Every function escapes its plain-text input."""

import html

from multipen.reporting.cells import TextTable, escape_controls

_ALIGN_LEFT = 'style="text-align: left"'


def render_document(
    title: str, formula: str, header_rows: TextTable, tables: list[TextTable], notes: list[str]
) -> str:
    """Return a fragment. Its classes stop MathJax 2 and 3 from reading `$` in names."""
    parts = [
        '<div class="multipen tex2jax_ignore mathjax_ignore">',
        f"<p><strong>{escape_text(title)}</strong><br/><code>{escape_text(formula)}</code></p>",
        render_table(header_rows, has_head=False),
        *map(render_table, tables),
        *(render_element("p", note) for note in notes),
        "</div>",
    ]
    return "\n".join(parts)


def render_table(rows: TextTable, has_head: bool = True) -> str:
    """Return a table whose first column labels its rows."""
    parts = ["<table>"]
    if has_head:
        (title, *headings), *rows = rows
        cells = "".join(f'<th scope="col">{escape_text(heading)}</th>' for heading in headings)
        parts.append(
            f'<thead><tr><th scope="col" {_ALIGN_LEFT}>{escape_text(title)}</th>'
            f"{cells}</tr></thead>"
        )
    parts.append("<tbody>")
    for label, *values in rows:
        cells = "".join(render_element("td", value) for value in values)
        parts.append(f'<tr><th scope="row" {_ALIGN_LEFT}>{escape_text(label)}</th>{cells}</tr>')
    return "\n".join([*parts, "</tbody>", "</table>"])


def render_element(tag: str, text: str) -> str:
    """Return an element that holds only text."""
    return f"<{tag}>{escape_text(text)}</{tag}>"


def escape_text(text: str) -> str:
    """Make text safe in an element or in a quoted attribute."""
    return html.escape(escape_controls(text))
