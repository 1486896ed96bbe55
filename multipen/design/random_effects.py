"""The columns of `s(..., bs="re")`: one per combination of levels, with the penalty ‖θ‖²."""

from dataclasses import dataclass
from math import prod

import numpy as np

from multipen.arrays import Floats, Ints, RowIndexer, Variables, to_dense
from multipen.design.blocks import count_rows


@dataclass(frozen=True)
class RandomEffectColumns:
    """Indicators of the factors' levels, times the product of the numeric variables.

    The first factor varies fastest. A row with an unseen level, whose code is -1, is all zero.
    """

    keys: tuple[str, ...]
    level_counts: tuple[int, ...]
    """The number of levels of each variable; 0 if it is numeric."""

    @property
    def width(self) -> int:
        """The number of columns."""
        return prod(level_count or 1 for level_count in self.level_counts)

    def compute_entries(self, variables: Variables, rows: RowIndexer) -> tuple[Ints, Floats]:
        """Return the column index and the value of each row's single entry."""
        columns, values = np.zeros(count_rows(rows), np.intp), np.ones(count_rows(rows))
        for key, level_count in zip(self.keys[::-1], self.level_counts[::-1], strict=True):
            if level_count:
                codes = variables[key][rows]
                columns = columns * level_count + codes.clip(0)
                values *= codes >= 0
            else:
                values *= to_dense(variables[key][rows]).reshape(-1)
        return columns, values

    def fill(self, variables: Variables, rows: RowIndexer, out: Floats) -> None:
        """Write the columns at `rows` into `out`."""
        columns, values = self.compute_entries(variables, rows)
        out[:] = 0
        out[np.arange(len(out)), columns] = values

    def matvec(self, variables: Variables, rows: RowIndexer, coefficients: Floats) -> Floats:
        """Return the columns at `rows`, times `coefficients`."""
        columns, values = self.compute_entries(variables, rows)
        return values * coefficients[columns]
