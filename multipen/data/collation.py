"""Compare and sort text labels, independently of the process's locale.

`factor` uses these functions to order levels and to detect spelling variants of a level.
"""

import re
import unicodedata

_SYMBOL_ORDER = (
    "\t\n\r _-\u2010\u2013\u2014,;:!¡?¿.·'\"«»()[]{}§¶@*/\\&#%`^°©®+±÷\u00d7<=>¬|¦~\u2212≤≥¤¢$£¥€"
)
_ALPHABET = "0123456789abcdefghi\u0131jklmnŋopqrstuvwxyzþ"
_ACCENT_ORDER = (
    "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304\u0335"
)
_EXPANSIONS = str.maketrans(
    {
        "æ": "a\u036fe",
        "œ": "o\u036fe",
        "ø": "o\u0338",
        "đ": "d\u0335",
        "ð": "d\u036f",
        "ħ": "h\u0335",
        "ł": "l\u0335",
        **dict.fromkeys("\u2018\u2019", "'\u036f"),
        **dict.fromkeys("“”", '"\u036f'),
    }
)
"""Characters that sort as another with an accent, but have no Unicode decomposition."""
_IGNORED_SPACING = re.compile(r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]|(?<!\d) | (?!\d)")


class _PrimaryWeights(dict[int, int | None]):
    """A `str.translate` table from a character to its rank. Accents are deleted."""

    def __missing__(self, code_point: int) -> int | None:
        character, symbol_count = chr(code_point), len(_SYMBOL_ORDER)
        if unicodedata.combining(character):
            return None
        if character in _ALPHABET:
            return symbol_count + 1 + _ALPHABET.index(character)
        if character in _SYMBOL_ORDER:
            return _SYMBOL_ORDER.index(character)
        return code_point if character.isalnum() else symbol_count


_PRIMARY_WEIGHTS = _PrimaryWeights()
_PRIMARY_WEIGHTS.update({code_point: _PRIMARY_WEIGHTS[code_point] for code_point in range(128)})


def make_collation_key(label: str) -> tuple[str, str, str, str]:
    """Return a sort key that follows the Unicode Collation Algorithm for English, as R does.

    Labels compare by base characters, then by accents, then by letter case with lower case first.
    Punctuation precedes digits, which precede letters. Non-Latin letters sort by code point.
    """
    decomposed = unicodedata.normalize("NFKD", label)
    folded, accents = decomposed.casefold(), ""
    if not folded.isascii():
        folded = folded.translate(_EXPANSIONS)
        accents = "".join(map(_get_accent_weight, folded)).rstrip("\0")
    return folded.translate(_PRIMARY_WEIGHTS), accents, decomposed.swapcase(), label


def _get_accent_weight(character: str) -> str:
    if not unicodedata.combining(character):
        return "\0"
    return chr(_ACCENT_ORDER.find(character) + 1 or ord(character))


def normalize_label(label: str) -> str:
    """Remove differences of letter case, Unicode normal form and spacing.

    One space is kept between digits, so that "1 12" and "11 2" stay distinct.
    """
    folded = unicodedata.normalize("NFKC", label).casefold()
    if folded.isalnum():
        return folded
    return _IGNORED_SPACING.sub("", " ".join(folded.split()))
