"""The columns of a smooth with `by=`, which `formula/terms/` wraps around the plain smooth."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from multipen.arrays import Floats, Ints, RowIndexer, Variables
from multipen.design.blocks import count_rows
from multipen.design.columns import Columns, evaluate_columns
from multipen.design.smooth import get_covariates


@dataclass(frozen=True)
class ByColumns:
    """`columns` times the numeric variable `key`, or times the indicator of one of its levels."""

    columns: Columns
    key: str
    level: int | None
    """The code of the level, or None if the variable is numeric."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of the input variables."""
        return (*self.columns.keys, self.key)

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.columns.width

    @property
    def knots(self) -> Any:
        """The knots of the smooth. For a random effect, this raises `AttributeError`."""
        return self.columns.knots  # type: ignore[attr-defined]

    def fill(self, variables: Variables, rows: RowIndexer, out: Floats) -> None:
        """Write the columns at `rows` into the column-major `out`."""
        if self.level is None:
            self.columns.fill(variables, rows, out)
            out *= get_covariates((self.key,), variables, rows)[:, None]
            return
        local_indices, global_indices = self._find_level_rows(variables, rows)
        out[:] = 0
        out[local_indices] = evaluate_columns(self.columns, variables, global_indices)

    def matvec(self, variables: Variables, rows: RowIndexer, coefficients: Floats) -> Floats:
        """Return the columns at `rows`, times `coefficients`."""
        if self.level is None:
            values = self.columns.matvec(variables, rows, coefficients)
            return values * get_covariates((self.key,), variables, rows)
        local_indices, global_indices = self._find_level_rows(variables, rows)
        out = np.zeros(count_rows(rows))
        out[local_indices] = self.columns.matvec(variables, global_indices, coefficients)
        return out

    def _find_level_rows(self, variables: Variables, rows: RowIndexer) -> tuple[Ints, Ints]:
        """Return the indices of the rows that have `level`: within `rows`, and within all rows."""
        indices = np.flatnonzero(variables[self.key][rows] == self.level)
        return indices, indices + rows.start if isinstance(rows, slice) else rows[indices]
