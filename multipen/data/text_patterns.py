"""Recognize dates and formatted numbers that a file reader left as text.

`columns` uses these tests so that such text gives a warning or an error, rather than silently
becoming a factor. Nothing is converted, because "01/02/2021" and "1,200" are ambiguous.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from multipen.arrays import Bools

MAX_CATEGORY_COUNT = 7
"""Up to this many quantities or times, such as "10 mg" and "20 mg", are taken as categories."""
DATE_SAMPLE_SIZE = 1000

_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH = r"(?:0?[1-9]|1[0-2])"
_YEAR = r"(?:1[5-9]|2[01])\d\d"
_ANY_YEAR = rf"(?:{_YEAR}|'?\d\d)"
_MONTH_NAME = (  # English, German, French, Spanish, Italian, Portuguese and Dutch
    r"(?:jan(?:uary?|uari|v|vier|eiro)?|ene(?:ro)?|gen(?:naio)?"
    r"|feb(?:r|ruary?|ruari|rero|braio)?|f[eé]v(?:r|rier|ereiro)?"
    r"|m[aä]r(?:ch|z|s|zo|ço)?|mr[tz]|maart|a[pbv]r(?:ile?)?|ma[yi]o?|mei|mag(?:gio)?"
    r"|ju[nl](?:[eyi]|[ih]o)?|jui(?:n|l|llet)|giu(?:gno)?|lug(?:lio)?"
    r"|aug(?:ust|ustus)?|ago(?:sto)?|ao[uû]t|se(?:p|pt|t|tt)(?:i?emb(?:er|re|ro))?"
    r"|o[cktu]t(?:[ou]b(?:er|re|ro))?|nov(?:i?emb(?:er|re|ro))?|d[eéi][cz](?:i?emb(?:er|re|ro))?)"
)
_SEPARATOR = r"(?:[-/.,\s]*|\s(?:of|de)\s)"
_ORDINAL_DAY = rf"{_DAY}(?:st|nd|rd|th|er)?"
_DATE = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]*\s+)?
    (?: \d{{4}}(?P<a>[-/.\s]|\.\s){_MONTH}(?P=a){_DAY}\.?
      | {_YEAR}[-/]{_DAY}[-/]{_MONTH}
      | {_DAY}(?P<b>[-/.\s]|\.\s){_DAY}(?P=b){_YEAR}
      | (?:{_DAY}(?P<c>[-/.]){_MONTH}(?P=c)|{_MONTH}(?P<d>[-/]){_DAY}(?P=d))\d\d
      | \d\d(?P<e>[-/])(?:0[1-9]|1[0-2])(?P=e)[0-3]\d
      | {_ORDINAL_DAY}{_SEPARATOR}{_MONTH_NAME}(?:{_SEPARATOR}{_ANY_YEAR})?
      | {_MONTH_NAME}{_SEPARATOR}(?:{_ORDINAL_DAY}(?:[-/.,\s]+{_ANY_YEAR})?|{_ANY_YEAR})
      | {_YEAR}{_SEPARATOR}{_MONTH_NAME}(?:{_SEPARATOR}{_DAY})?
      | {_YEAR}[-/m]{_MONTH} | {_MONTH}[-/]{_YEAR}
      | {_YEAR}[-/\s]?(?:q[1-4]|w[0-5]\d(?:-?[1-7])?) | q[1-4][-/\s]?{_YEAR}
      | {_YEAR}[年년]\s?{_MONTH}[月월](?:\s?{_DAY}[日일])?
      | {_YEAR}[01]\d[0-3]\d(?=[t\s_])
    )
    (?:(?:[t_:]|,?\s+(?:at\s)?)\d\d?(?:[:.h]?\d\d|\s?[ap]m).*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_TIME_OR_SHORT_DATE = re.compile(
    rf"\d{{1,3}}:[0-5]\d(?::[0-5]\d)?(?:[.,]\d+)?(?:\s?[ap]\.?m\.?)?|{_MONTH}/\d\d|{_YEAR}:{_MONTH}",
    re.IGNORECASE,
)
_YEAR_RANGE = re.compile(r"\d\d(\d\d)[-/](\d\d)")

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪¢]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?|zł)"
_NUMBER = re.compile(
    rf"""(?P<bound>[<>]=?|[≤≥])?\s*[~≈(']?[-+\u2212\u2013]?\s*{_CURRENCY}?\s*[-\u2212]?
    [.,]?\d(?:[\d.,'\u2019\s]*\d)?\.?(?:[eE][-+]?\d+)?\s*(?:[%‰]|{_CURRENCY})?\)?
    (?:\s*(?P<unit>(?:[^\W\d_]|[°/])(?:[^\W\d]|[°/^.]|(?<=[m^])[23]|\s(?=\D)){{0,15}}))?""",
    re.VERBOSE,
)
_UNIT_SYMBOL = re.compile(
    r"(?:[kcdmµμun]?[gmlLs]|[kKMGT]i?[bB]|[kMG]?(?:Wh?|Hz|Pa|J)|k?cal|lbs?|oz|ft|in|mi|ha|mph|cc|hp"
    r"|h|hrs?|mins?|secs?|days?|yrs?|years?|[kKMx]|bn|mmHg|mmol|pp[mb]|°[CF]?)[23²³]?(?:/\w+)?\.?"
)


def is_mostly_dates(values: Sequence[str]) -> bool:
    """Whether most of these distinct values are dates or times.

    Values without a digit, such as "" or "n/a", are not counted unless they are numerous.
    """
    values = values[:: len(values) // DATE_SAMPLE_SIZE + 1]
    candidates = [value.strip() for value in values if re.search(r"\d", value)]
    if len(values) - len(candidates) > max(len(candidates), 2):
        return False
    date_count = sum(bool(_DATE.fullmatch(value)) for value in candidates)
    if len(candidates) > MAX_CATEGORY_COUNT:
        date_count += sum(bool(_TIME_OR_SHORT_DATE.fullmatch(value)) for value in candidates)
    return date_count > len(candidates) / 2 and not all(map(_is_year_range, candidates))


def _is_year_range(value: str) -> bool:
    """Whether `value` can be a season such as "2010-11", which also reads as a month."""
    match = _YEAR_RANGE.fullmatch(value)
    return match is not None and (int(match[1]) + 1) % 100 == int(match[2])


def find_formatted_numbers(values: Sequence[str]) -> Bools:
    """Mark the distinct values that are numbers, such as "1,5", "$1,200", "<0.5" or "12 kg".

    Inequalities alone, as in "<18" and ">65", are the labels of intervals, and are not marked.
    """
    matches = [_NUMBER.fullmatch(value.strip()) for value in values]
    unit_counts = Counter(match["unit"] for match in matches if match and match["unit"])
    symbol_count = sum(count for unit, count in unit_counts.items() if _UNIT_SYMBOL.fullmatch(unit))

    def is_number(match: re.Match[str] | None) -> bool:
        if match is None or not (unit := match["unit"]):
            return match is not None
        if _UNIT_SYMBOL.fullmatch(unit):
            return symbol_count > max(MAX_CATEGORY_COUNT, len(values) / 2)
        is_separate_word = len(unit) > 1 and match.string[match.start("unit") - 1].isspace()
        return is_separate_word and unit_counts[unit] > max(MAX_CATEGORY_COUNT, len(values) / 4)

    mask = np.fromiter(map(is_number, matches), bool, len(matches))
    is_bound = np.array([bool(match and match["bound"]) for match in matches], dtype=bool)
    is_interval_labels = is_bound[mask].all() and mask.sum() <= MAX_CATEGORY_COUNT
    return mask & (not is_interval_labels)
