"""A categorical variable: its integer codes, levels and contrast.

`columns` and `Evaluator` produce factors. `Factor.recode` maps new rows onto the fitted levels.
"""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from multipen.arrays import Ints
from multipen.data.collation import make_collation_key, normalize_label
from multipen.errors import DataError, DataWarning, format_names, warn

_GENOTYPE = re.compile(r"(?:([a-z])\1)+", re.IGNORECASE)
"""Labels such as "AA", "Aa" and "aa", in which letter case carries the meaning."""


@dataclass(frozen=True)
class Factor:
    """A categorical variable. `codes` has each row's index in `levels`, or -1 if undefined."""

    codes: Ints
    levels: tuple[Hashable, ...]
    ordered: bool = False
    contrast: Any = None
    """A patsy contrast, or None for the default."""

    @classmethod
    def from_values(cls, values: Any) -> Factor:
        """Read values as labels. Levels are sorted, except that a categorical keeps its order."""
        if isinstance(values, Factor):
            return values
        if isinstance(values.dtype, pd.CategoricalDtype):
            levels = tuple(map(_to_python_scalar, values.dtype.categories))
            return cls(values.array.codes.astype(np.intp), levels, bool(values.dtype.ordered))
        codes, uniques = pd.factorize(values)
        unsorted = cls(codes, tuple(map(_to_python_scalar, uniques.tolist())))
        distinct = {_format_level(level): level for level in unsorted.levels}
        return unsorted.recode(sorted(distinct.values(), key=_make_sort_key))

    @property
    def values(self) -> NDArray[Any]:
        """The level of each row."""
        return np.fromiter(self.levels, dtype=object, count=len(self.levels))[self.codes]

    def recode(
        self, levels: Sequence[Hashable], name: str = "The factor", allow_unseen: bool = False
    ) -> Self:
        """Recode to `levels`. Levels match by their text, so 1, 1.0 and "1" are equal.

        Any other level raises `DataError`, which calls the factor `name`. With `allow_unseen` it
        gets the code -1 instead, unless it is a spelling variant of one of `levels`.
        """
        levels = tuple(map(_to_python_scalar, levels))
        code_by_text = {_format_level(level): code for code, level in enumerate(levels)}
        new_codes = [
            code_by_text.get(_format_level(level), -1 if allow_unseen else -2)
            for level in self.levels
        ]
        codes = np.array([*new_codes, -1], dtype=np.intp)[self.codes]
        if (codes == -2).any():
            unseen = (self.levels[code] for code in np.unique(self.codes[codes == -2]))
            raise DataError(
                f"{name} has the level {format_names(unseen)}, which is not among "
                f"{format_names(levels)}. Drop or recode those rows."
            )
        if allow_unseen and -1 in new_codes:
            unseen_codes = np.unique(self.codes[(codes == -1) & (self.codes >= 0)])
            _reject_spelling_variants([self.levels[code] for code in unseen_codes], levels, name)
        return replace(self, codes=codes, levels=levels)

    def drop_unused_levels(self) -> Self:
        """Drop the levels that occur in no row."""
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]
        return (
            self if counts.all() else self.recode([self.levels[i] for i in np.flatnonzero(counts)])
        )


def warn_about_level_variants(factor: Factor, name: str) -> None:
    """Warn if two levels differ only in letter case, spacing or Unicode normal form."""
    first_spellings: dict[str, str] = {}
    for level in factor.drop_unused_levels().levels:
        if not isinstance(level, str):
            continue
        key = level.strip() if _GENOTYPE.fullmatch(level.strip()) else normalize_label(level)
        if (spelling := first_spellings.setdefault(key, level)) != level:
            warn(
                f"{name} has the levels {spelling!r} and {level!r}, which differ only by "
                f"{_describe_difference(spelling, level)}. Use one spelling, or write "
                f"factor({name}) to keep them apart.",
                DataWarning,
            )
            return


def find_matching_levels(factor: Factor, labels: Sequence[Hashable]) -> tuple[str, ...]:
    """Return the text levels in use that equal one of `labels` or are a spelling variant of it."""
    keys = set(map(_make_variant_key, labels))
    levels = factor.drop_unused_levels().levels
    return tuple(
        level for level in levels if isinstance(level, str) and _make_variant_key(level) in keys
    )


def _describe_difference(left: str, right: str) -> str:
    """Name what distinguishes two labels for which `normalize_label` is equal."""
    if left.split() != right.split() and left.casefold().split() == right.casefold().split():
        return "letter case"
    if "".join(left.split()) == "".join(right.split()):
        return "spaces"
    return "letter case, spaces or Unicode normal form"


def _reject_spelling_variants(
    unseen: Sequence[Hashable], levels: Sequence[Hashable], name: str
) -> None:
    """Raise if an `unseen` level is a spelling variant of a fitted level, such as 7 for "007".

    It would otherwise be predicted as a new level, without the fitted level's effect.
    """
    fitted_by_key = {_make_variant_key(level): level for level in levels}
    for level in unseen:
        fitted = fitted_by_key.get(_make_variant_key(level))
        # Two large integers are distinct, unless the new one is the fitted one as a float.
        is_exact = isinstance(level, int) and float(level) != level
        are_both_text = isinstance(level, str) and isinstance(fitted, str)
        if (
            fitted is None
            or is_exact
            or (are_both_text and _strip_zero_padding(level) != _strip_zero_padding(fitted))
        ):
            continue
        raise DataError(
            f"{name} has the level {level!r}, where {fitted!r} was fitted. "
            "Use the fitted spelling, with the same letter case, spaces and Unicode normal form. "
            "If the level is new, rename it."
        )


def _strip_zero_padding(level: Hashable) -> str:
    """Return a level's normalized text, without an integer's leading zeros or trailing ".0"."""
    return re.sub(r"^0*(\d+)(?:\.0*)?$", r"\1", normalize_label(str(level)))


def _make_variant_key(level: Hashable) -> Hashable:
    """Return a key shared by a level's spelling variants and its float32 and float64 values."""
    label = normalize_label(str(level))
    if not re.fullmatch(r"-?\d{1,30}(\.\d*)?", label):
        return label
    number = float(label)
    return number if number.is_integer() else float(np.float32(number))


def _to_python_scalar(level: Any) -> Any:
    """Convert a level to a Python value that does not depend on the column's dtype."""
    level = level.item() if isinstance(level, np.generic) else level
    return int(level) if isinstance(level, float) and level.is_integer() else level


def _format_level(level: Any) -> str:
    """Return a level's text. For a date, it does not depend on the type or the time zone."""
    if isinstance(level, datetime):
        return str(level.astimezone(UTC) if level.tzinfo else level).removesuffix(" 00:00:00")
    return str(level)


def _make_sort_key(level: Any) -> tuple[int, Any]:
    """Sort numbers by value, then text as R does in an English UTF-8 locale."""
    if isinstance(level, int | float):
        return 0, level
    return 1, make_collation_key(str(level))
