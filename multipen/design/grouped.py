"""The columns of grouped terms such as `lasso()` and `ridge()`.

There may be very many of them, and they may be given as a SciPy sparse matrix.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from multipen.arrays import Floats, Matrix, RowIndexer, Variables
from multipen.design.blocks import count_rows, split_indices
from multipen.design.columns import evaluate_columns
from multipen.design.linear import LinearColumns, VariableProduct

TILE_ROWS, TILE_ELEMENTS = 2048, 60_000


@dataclass(frozen=True)
class GroupedColumns(LinearColumns):
    """Linear columns that neither copy a matrix variable nor convert a sparse one to dense."""

    def build_matrix(self, variables: Variables, n: int) -> Matrix:
        """Return all `n` rows, unshifted. The result may be the user's array: do not modify it."""
        return stack_columns(
            [
                evaluate_columns(LinearColumns((product,)), variables, slice(0, n))
                if matrix is None
                else matrix
                for product, matrix, _ in self._iter_products(variables)
            ]
        )

    def compute_moments(self, variables: Variables, weights: Floats) -> tuple[Floats, Floats]:
        """Return each column's weighted mean and variance. They are exact for a constant column."""
        moments = np.empty((2, self.width))
        normalized_weights = weights / weights.sum()
        for product, matrix, indices in self._iter_products(variables):
            if matrix is None:
                columns = LinearColumns((product,))
                mean = columns.compute_mean(variables, weights)
                moments[:, indices] = (
                    mean,
                    columns.with_shift(mean).compute_raw_moment(variables, weights, 2),
                )
            elif sparse.issparse(matrix):
                moments[:, indices] = _compute_sparse_moments(matrix, normalized_weights)
            else:
                moments[:, indices] = _compute_dense_moments(matrix, normalized_weights)
        return moments[0], moments[1]

    def matvec(self, variables: Variables, rows: RowIndexer, coefficients: Floats) -> Floats:
        """Return the columns at `rows`, times `coefficients`."""
        total = np.zeros(count_rows(rows))
        shift = np.zeros(self.width) if self.shift is None else self.shift
        for product, matrix, indices in self._iter_products(variables):
            theta = coefficients[indices]
            if matrix is not None and sparse.issparse(matrix):
                total += matrix[rows] @ theta - shift[indices] @ theta
            elif theta.any():
                total += LinearColumns((product,), shift[indices]).matvec(variables, rows, theta)
        return total

    def _iter_products(
        self, variables: Variables
    ) -> Iterator[tuple[VariableProduct, Matrix | None, slice]]:
        """Yield each product, its values if it is a single matrix variable, and its slice."""
        start = 0
        for product in self.products:
            stop, values = start + LinearColumns((product,)).width, variables[product[0].key]
            is_matrix = len(product) == 1 and values.ndim == 2
            yield product, values if is_matrix else None, slice(start, stop)
            start = stop


def stack_columns(parts: list[Matrix]) -> Matrix:
    """Concatenate `parts` horizontally. The result is sparse if any part is."""
    if len(parts) == 1:
        return parts[0]
    if any(map(sparse.issparse, parts)):
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts, axis=1)


def _compute_dense_moments(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the column means and variances, for `weights` that sum to 1.

    Subtracting the first row avoids cancellation. Each tile fits in the CPU cache.
    """
    n, width = values.shape
    mean, mean_square = np.zeros((2, width))
    for columns in split_indices(slice(0, width), TILE_ELEMENTS // min(n, TILE_ROWS)):
        for rows in split_indices(slice(0, n), TILE_ROWS):
            tile = np.subtract(values[rows, columns], values[0, columns], order="F")
            mean[columns] += weights[rows] @ tile
            tile *= tile
            mean_square[columns] += weights[rows] @ tile
    return values[0] + mean, np.maximum(mean_square - mean**2, 0)


def _compute_sparse_moments(values: Matrix, weights: Floats) -> tuple[Floats, Floats]:
    """Return the column means and variances from the stored entries and the implicit zeros.

    `weights` sum to 1. A column without implicit zeros is treated as dense.
    """
    entries, (n, width) = values.tocoo(), values.shape
    entry_weights = weights[entries.row]
    mean = weights @ values
    stored_sum = np.bincount(
        entries.col, entry_weights * (entries.data - mean[entries.col]) ** 2, width
    )
    variance = stored_sum + (1 - np.bincount(entries.col, entry_weights, width)).clip(0) * mean**2
    dense = np.flatnonzero(np.bincount(entries.col, minlength=width) == n)
    mean[dense], variance[dense] = _compute_dense_moments(values[:, dense].toarray(), weights)
    return mean, variance
