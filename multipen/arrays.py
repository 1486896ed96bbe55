"""Type aliases for the arrays used throughout the package, and conversion to dense storage."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

Matrix = Any
"""A two-dimensional float array: a NumPy array or a SciPy sparse array."""

RowIndexer = slice | Ints
"""A selection of rows. A slice always has an explicit start and stop."""

Variables = Mapping[str, NDArray[Any]]
"""Evaluated covariates by name, one row per observation: floats, or a factor's level codes."""


def to_dense(matrix: Matrix) -> Floats:
    """Return `matrix` as a NumPy array. A sparse matrix is expanded, so it should be small."""
    dense: Floats = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    return dense
