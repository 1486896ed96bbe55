"""A summary as LaTeX that needs no package.

A tabular cannot break across pages, so long labels are wrapped into rows, and tables are split into
short tabulars. The sizes suit the text width of the `article` class.
"""

import re
import unicodedata
from collections.abc import Iterator

from multipen.reporting.cells import TextTable, wrap_text

MAX_TABULAR_ROWS = 22
LINE_WIDTH = 80
"""The number of digits per line in footnote size."""
MIN_LABEL_WIDTH = 20

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SYMBOLS = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},  # these would bind to a line's \\
    **{
        char: f"$\\{name}$"
        for char, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ", _GREEK.split(), strict=True)
    },
    **{char: char for char in "ßæÆœŒøØłŁ\N{LATIN SMALL LETTER DOTLESS I}µ°±²³£€§\xd7\u2013—"},
    "\\": r"\textbackslash{}",
    "~": r"$\sim$",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
# pdfLaTeX stops at a letter that its fonts lack. Only the Unicode engines define \Umathchar.
_FALLBACK = r"\providecommand{\multipenchar}[2]{\ifdefined\Umathchar#1\else[U+#2]\fi}"


def render_document(
    title: str, formula: str, header_rows: TextTable, tables: list[TextTable], notes: list[str]
) -> str:
    """Return a group, to put in a document's body."""
    parts = [
        rf"\textbf{{{_escape_text(title)}}}",
        _render_paragraph(formula),
        *_render_tabulars([], header_rows),
    ]
    for head, *body in tables:
        parts += _render_tabulars(head, body)
    text = "\n\n\\medskip\n".join([*parts, *map(_render_paragraph, notes)])
    opening = [
        r"\par\begingroup\footnotesize\raggedright",
        r"\setlength{\tabcolsep}{4pt}\renewcommand{\arraystretch}{1.1}",
    ]
    if r"\multipenchar" in text:
        opening.append(_FALLBACK)
    return "\n".join([*opening, text, r"\par\endgroup", ""])


def _render_paragraph(text: str) -> str:
    return "\n".join(map(_escape_text, wrap_text(text, LINE_WIDTH, measure=_estimate_width)))


def _render_tabulars(head: list[str], body: TextTable) -> Iterator[str]:
    """Yield tabulars of at most `MAX_TABULAR_ROWS` rows, each with the same headings."""
    _, *columns = zip(*filter(None, [head, *body]), strict=True)
    label_width = max(
        MIN_LABEL_WIDTH,
        LINE_WIDTH - sum(max(map(_estimate_width, column)) + 2 for column in columns) - 4,
    )
    lines = []
    for label, *cells in body:
        first_line, *continuation = wrap_text(label, label_width, measure=_estimate_width)
        lines.append(_render_row([first_line, *cells]))
        if continuation:  # continuation lines span all columns
            continuation = wrap_text(
                label[len(first_line) :].lstrip(), LINE_WIDTH - 10, measure=_estimate_width
            )
            span = rf"\multicolumn{{{1 + len(cells)}}}{{l}}"
            lines += [rf"{span}{{\quad {_escape_text(line)}}} \\" for line in continuation]
    opening = (
        rf"\begin{{tabular*}}{{\linewidth}}{{l@{{\extracolsep{{\fill}}}}{'r' * len(columns)}}}"
    )
    top = [opening, r"\hline", *([_render_row(head), r"\hline"] if head else [])]
    for start in range(0, len(lines), MAX_TABULAR_ROWS):
        yield "\n".join(
            [*top, *lines[start : start + MAX_TABULAR_ROWS], r"\hline", r"\end{tabular*}"]
        )


def _render_row(cells: list[str]) -> str:
    return " & ".join(map(_escape_text, cells)) + r" \\"


def _escape_text(text: str) -> str:
    characters = unicodedata.normalize("NFC", text)
    escaped = "".join(
        _encode_character(c) or rf"\multipenchar{{{c}}}{{{ord(c):04X}}}" for c in characters
    )
    return re.sub("-(?=-)", "-{}", escaped)  # two would join into a dash


def _encode_character(char: str) -> str | None:
    """Return LaTeX for `char` that every engine can typeset, or None if there is none."""
    if char in _SYMBOLS or char.isascii():
        return _SYMBOLS.get(char, char)
    base, *marks = list(unicodedata.normalize("NFD", char))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        dotless = r"\i" if base == "i" and _ACCENTS[marks[0]] not in "dc" else base
        return f"\\{_ACCENTS[marks[0]]}{{{dotless}}}"
    return None


def _estimate_width(text: str) -> int:
    """Estimate a width in digits. A capital may need two, and a code such as [U+4E2D] ten."""
    return sum(1 + char.isupper() if _encode_character(char) else 10 for char in text)
