"""Formatting, escaping, measuring and wrapping of text, shared by all output formats."""

import math
import re
import unicodedata
from collections.abc import Callable
from itertools import accumulate

TextTable = list[list[str]]
"""A table's rows. The first is its title and headings, and each starts with its label."""

MIN_PVALUE = 1e-300
"""Smaller p-values underflow."""

# Controls, lone surrogates, and the marks that end a line or reverse the text after them.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def format_pvalue(pvalue: float) -> str:
    """Return three decimals, or scientific notation below 0.001. NaN gives an empty cell."""
    if math.isnan(pvalue):
        return ""
    if pvalue < MIN_PVALUE:
        return f"<{MIN_PVALUE:.0e}"
    return f"{pvalue:.3f}" if pvalue >= 1e-3 else f"{pvalue:.1e}"


def escape_controls(text: str) -> str:
    """Escape control characters as in a Python string literal, so that `text` is one line."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def measure_width(text: str) -> int:
    """Return the terminal width: 2 columns per East Asian letter, and 0 per combining mark."""
    if text.isascii():
        return len(text)
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in spacing)


def truncate_middle(text: str, max_width: int) -> str:
    """Replace the middle of `text` by "..." to fit `max_width`. Level names differ at the end."""
    if measure_width(text) <= max_width:
        return text
    suffix_width = (max_width - 3) // 2
    suffix = _take_prefix(text[::-1], suffix_width)[::-1]
    return f"{_take_prefix(text, max_width - 3 - suffix_width)}...{suffix}"


def wrap_text(
    text: str, max_width: int, indent: str = "", measure: Callable[[str], int] = measure_width
) -> list[str]:
    """Wrap `text` to `max_width`, at spaces if possible. Lines after the first get `indent`."""
    lines: list[str] = []
    while True:
        prefix = indent if lines else ""
        line = _take_prefix(text, max_width - len(prefix), measure)
        if line == text:
            return [*lines, prefix + line]
        line = text[: len(line) + 1].rpartition(" ")[0] or line or text[0]
        lines.append(prefix + line)
        text = text[len(line) :].lstrip(" ")
        if not text:
            return lines


def _take_prefix(text: str, max_width: int, measure: Callable[[str], int] = measure_width) -> str:
    totals = enumerate(accumulate(map(measure, text)))
    return text[: next((index for index, total in totals if total > max_width), len(text))]
