"""The interface through which `Design` evaluates the model matrix columns of each term."""

from typing import Protocol

import numpy as np

from multipen.arrays import Floats, RowIndexer, Variables
from multipen.design.blocks import count_rows


class Columns(Protocol):
    """A map from variables to columns. It holds its fitted state, such as knots, but no rows."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of the input variables."""

    @property
    def width(self) -> int:
        """The number of columns."""

    def fill(self, variables: Variables, rows: RowIndexer, out: Floats) -> None:
        """Write the columns at `rows` into the column-major `out`."""

    def matvec(self, variables: Variables, rows: RowIndexer, coefficients: Floats) -> Floats:
        """Return the columns at `rows`, times `coefficients`."""


def evaluate_columns(columns: Columns, variables: Variables, rows: RowIndexer) -> Floats:
    """Return the columns at `rows`, (rows, width), column-major."""
    out = np.empty((count_rows(rows), columns.width), order="F")
    columns.fill(variables, rows, out)
    return out
