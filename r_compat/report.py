"""The `Report` that a check returns, and the comparison functions that build its rows."""

import textwrap
from collections import Counter
from dataclasses import astuple, dataclass, fields, replace
from typing import Self

import numpy as np
import pandas as pd

from multipen.arrays import Floats

AGREES, BETTER, DIFFERS, NOT_CHECKED = "agrees", "ours is better", "differs", "not checked"
_NUMBER_FORMATS = (".7g", ".7g", ".1e", ".0e")


@dataclass(frozen=True)
class ComparisonRow:
    """One quantity, as computed by multipen (`ours`) and by R (`r`)."""

    quantity: str
    ours: float = np.nan
    r: float = np.nan
    difference: float = np.nan
    tolerance: float = np.nan
    verdict: str = NOT_CHECKED
    note: str = ""

    def with_note(self, note: str) -> Self:
        """Return a copy with `note` appended."""
        return replace(self, note="; ".join(filter(None, (self.note, note))))


def compare_absolute(quantity: str, ours: float, r: float, tolerance: float) -> ComparisonRow:
    """Compare scalars by the difference `ours - r`."""
    return check_difference(quantity, ours, r, ours - r, tolerance)


def compare_relative(
    quantity: str, ours: float, r: float, tolerance: float, floor: float = 0
) -> ComparisonRow:
    """Compare scalars by `(ours - r) / |r|`. Magnitudes below `floor` are rounding error."""
    return check_difference(quantity, ours, r, (ours - r) / max(abs(r), floor, 1e-300), tolerance)


def compare_vectors(
    quantity: str, ours: Floats, r: Floats, unit: Floats | float, tolerance: float
) -> ComparisonRow:
    """Compare vectors by the RMS of `(ours - r) / unit`. The row shows the largest deviation."""
    deviations = np.abs(ours - r) / np.maximum(unit, 1e-150)
    max_index = int(np.argmax(deviations))
    return check_difference(
        quantity, ours[max_index], r[max_index], np.sqrt(np.mean(deviations**2)), tolerance
    )


def check_difference(
    quantity: str, ours: float, r: float, difference: float, tolerance: float
) -> ComparisonRow:
    """Build a row whose verdict tests `difference` against `tolerance`. NaN never agrees."""
    verdict = AGREES if abs(difference) <= tolerance else DIFFERS
    return ComparisonRow(quantity, float(ours), float(r), float(difference), tolerance, verdict)


def mark_if_lower(row: ComparisonRow) -> ComparisonRow:
    """For a comparison of two minima, set the verdict to `BETTER` if multipen's is lower."""
    return replace(row, verdict=BETTER) if row.difference < -row.tolerance else row


@dataclass(frozen=True, repr=False)
class Report:
    """The result of a check against R. It prints as a table, and its truth value is `ok`."""

    title: str
    """The name of the comparison."""
    rows: list[ComparisonRow]
    """One comparison per quantity. `table` has them as a frame."""
    versions: dict[str, str]
    """The versions of multipen, R and R's packages."""
    notes: list[str]
    """Notes on the whole check, and R's warnings."""

    @property
    def ok(self) -> bool:
        """Whether at least one quantity agrees and none differs."""
        verdicts = {row.verdict for row in self.rows}
        return AGREES in verdicts and DIFFERS not in verdicts

    def __bool__(self) -> bool:
        return self.ok

    @property
    def table(self) -> pd.DataFrame:
        """The columns `quantity`, `ours`, `r`, `difference`, `tolerance`, `verdict` and `note`.

        The verdict is `"agrees"`, `"ours is better"`, `"differs"` or `"not checked"`. For a vector,
        `ours` and `r` are the pair with the largest difference.
        """
        return pd.DataFrame(
            map(astuple, self.rows), columns=[field.name for field in fields(ComparisonRow)]
        )

    @property
    def heading(self) -> str:
        """The title and the overall status."""
        differs = any(row.verdict == DIFFERS for row in self.rows)
        return f"{self.title}: {'OK' if self.ok else 'DIFFERS' if differs else 'NOT CHECKED'}"

    @property
    def facts(self) -> list[str]:
        """The count of each verdict, and the versions, as a line of text each."""
        counts = Counter(row.verdict for row in self.rows).most_common()
        return [
            ", ".join(f"{verdict}: {count}" for verdict, count in counts),
            ", ".join(f"{name} {version}" for name, version in self.versions.items()),
        ]

    @property
    def cells(self) -> list[list[str]]:
        """The table as formatted text, with a header row. Markers refer to `footnotes`."""
        cells = [["Quantity", "verdict", "ours", "R", "difference", "tolerance"]]
        for row in self.rows:
            pairs = zip(
                (row.ours, row.r, row.difference, row.tolerance), _NUMBER_FORMATS, strict=True
            )
            numbers = ("" if np.isnan(value) else format(value, spec) for value, spec in pairs)
            label = f"{row.quantity} {self._footnote_markers.get(row.note, '')}".rstrip()
            cells.append([label, row.verdict, *numbers])
        return cells

    @property
    def footnotes(self) -> list[str]:
        """The row notes with their markers, followed by `notes`."""
        return [
            *(f"{marker} {note}." for note, marker in self._footnote_markers.items()),
            *self.notes,
        ]

    @property
    def _footnote_markers(self) -> dict[str, str]:
        row_notes = dict.fromkeys(row.note for row in self.rows if row.note)
        return {note: f"[{number}]" for number, note in enumerate(row_notes, 1)}

    def __repr__(self) -> str:
        cells, (verdict_counts, versions) = self.cells, self.facts
        label_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        body = (
            "  ".join(
                [label.ljust(label_width), *map(str.rjust, values, widths, strict=True)]
            ).rstrip()
            for label, *values in cells
        )
        notes = (textwrap.fill(note, 100, subsequent_indent="    ") for note in self.footnotes)
        return "\n".join(
            [f"{self.heading} ({verdict_counts})", versions, "", *body, "", *notes]
        ).rstrip()
