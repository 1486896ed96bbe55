"""The HTML report: one self-contained file, with no scripts or external resources."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from multipen.reporting import to_html
from multipen.reporting.cells import TextTable, truncate_middle
from multipen.reporting.to_html import escape_text, render_element

MAX_LABEL_WIDTH = 160

_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; color: #1b1f24; background: #fff;
  max-width: 60rem; margin: 0 auto; padding: 1rem; }
h1 { font-size: 1.6rem; margin: 0.5rem 0; }
h2 { font-size: 1.25rem; margin: 2rem 0 0.5rem; border-bottom: 1px solid #c8ccd2; }
h3 { font-size: 1rem; }
h2, h3, h2 + p { break-after: avoid; }
p, li, code, figcaption, tbody th { overflow-wrap: anywhere; }
code { display: block; padding: 0.6rem; background: #f3f4f6; font-size: 0.9rem; }
.scroll { overflow: auto; margin: 1rem 0; }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums; }
table:has(thead) { width: 100%; }
th, td { padding: 0.2rem 0.5rem; text-align: right; vertical-align: top; }
td, thead th + th { white-space: nowrap; }
tbody th { font-weight: normal; min-width: 7.5rem; }
thead th { border-bottom: 1px solid #1b1f24; background: #fff; }
tbody tr:nth-child(even) { background: #f3f4f6; }
.images { display: grid; gap: 1rem;
  grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)); }
figure { margin: 0; }
figure, tr { break-inside: avoid; }
figcaption { font-size: 0.85rem; font-weight: bold; }
img { width: 100%; max-width: 30rem; }
@media screen {
  .scroll { max-height: 40rem; }
  code { max-height: 10rem; overflow: auto; }
  thead th { position: sticky; top: 0; }
}
@media screen and (max-width: 40rem) {
  table { font-size: 0.8rem; }
  th, td { padding: 0.2rem 0.3rem; }
}
@media print {
  body { font-size: 10pt; max-width: none; padding: 0; }
  table, code, figcaption { font-size: 8.5pt; }
  .scroll { overflow: visible; }
}
"""


@dataclass(frozen=True)
class ReportImage:
    """A PNG image with its caption and alternative text."""

    png: bytes
    caption: str
    alt: str


def render_document(title: str, formula: str, sections: Mapping[str, list[str]]) -> str:
    """Return the page. `sections` maps headings to HTML fragments; empty sections are omitted."""
    parts = [
        "<!DOCTYPE html>",
        '<html lang="en">',
        "<head>",
        '<meta charset="utf-8"/>',
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}"/>',
        '<meta name="viewport" content="width=device-width, initial-scale=1"/>',
        render_element("title", title),
        f"<style>{_STYLE}</style>",
        "</head>",
        '<body class="tex2jax_ignore mathjax_ignore">',
        render_element("h1", title),
        render_element("code", formula),
    ]
    for heading, fragments in sections.items():
        if any(fragments):
            parts += [
                "<section>",
                render_element("h2", heading),
                *filter(None, fragments),
                "</section>",
            ]
    return "\n".join([*parts, "</body>", "</html>", ""])


def render_table(rows: TextTable, has_head: bool = True) -> str:
    """Return a table in a container that scrolls on small screens."""
    rows = [[truncate_middle(label, MAX_LABEL_WIDTH), *cells] for label, *cells in rows]
    return f'<div class="scroll" tabindex="0">{to_html.render_table(rows, has_head)}</div>'


def render_list(texts: Iterable[str]) -> str:
    """Return an unordered list, or an empty string if there are no `texts`."""
    items = "".join(render_element("li", text) for text in texts)
    return items and f"<ul>{items}</ul>"


def render_images(images: Iterable[ReportImage]) -> str:
    """Return a responsive grid of embedded `images`, or an empty string if there are none."""
    figures = "\n".join(
        f'<figure>{render_element("figcaption", image.caption)}<img alt="{escape_text(image.alt)}" '
        f'src="data:image/png;base64,{base64.b64encode(image.png).decode()}"/></figure>'
        for image in images
    )
    return figures and f'<div class="images">\n{figures}\n</div>'
