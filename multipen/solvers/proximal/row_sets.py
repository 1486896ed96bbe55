"""The data of the proximal solver: √w [base, y] and the standardized columns of the sparse terms.

`ProximalProblem` holds a `RowSet` for each training and held-out set. The columns are
`DenseColumns`, or `SparseColumns` if the user's matrix is a SciPy sparse one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from multipen.arrays import Floats, Ints, Matrix
from multipen.design.dataset import Dataset
from multipen.design.grouped import GroupedColumns
from multipen.kernels import compile_kernel
from multipen.solvers.proximal.layout import GroupLayout


@dataclass(frozen=True)
class DenseColumns:
    """p centered columns, stored as the rows of `values` (p, n)."""

    values: Floats
    centers = None

    @cached_property
    def _float32_values(self) -> Any:
        """`values` in float32, which is twice as fast, unless they are outside its safe range."""
        squared_norms = self.squared_norms[self.squared_norms > 0]
        is_safe = squared_norms.min(initial=1) > 1e-20 and squared_norms.max(initial=1) < 1e20
        return self.values.astype(np.float32) if is_safe else self.values

    @cached_property
    def squared_norms(self) -> Floats:
        """(p,): each column's sum of squares."""
        return np.asarray(np.einsum("ij,ij->i", self.values, self.values))

    def get_kernel_arrays(self, allow_float32: bool) -> tuple[Any, Ints, Ints]:
        """Return the flattened entries and two empty index arrays, for a `ColumnStore`."""
        empty = np.zeros(0, np.intp)
        return (self._float32_values if allow_float32 else self.values).reshape(-1), empty, empty

    def compute_fitted(self, columns: Ints, coefficients: Floats, rows: Ints) -> Floats:
        """Return the fitted values (r, rows) of `coefficients` (r, a) on `columns`."""
        submatrix = np.empty((len(columns), len(rows)))
        _gather_submatrix(self.values, columns, rows, submatrix)
        return coefficients @ submatrix

    def take(
        self, columns: Ints, rows: Ints, row_scales: Floats, allow_float32: bool = False
    ) -> Floats:
        """Return the submatrix (a, rows) of `columns` and `rows`, multiplied by `row_scales`."""
        values = self._float32_values if allow_float32 else self.values
        submatrix = np.empty((len(columns), len(rows)), values.dtype)
        _gather_submatrix(values, columns, rows, submatrix)
        if (row_scales != 1).any():
            submatrix *= row_scales.astype(values.dtype)
        return submatrix

    def compute_grams(
        self, columns: Ints, rows: Ints, row_scales: Floats, base: Floats, allow_float32: bool
    ) -> tuple[Floats, Floats]:
        """Return Z Z' and Z `base`', for the result Z of `take` and `base` (d, rows)."""
        submatrix = self.take(columns, rows, row_scales, allow_float32)
        return submatrix @ submatrix.T, submatrix @ base.T.astype(submatrix.dtype)


@dataclass(frozen=True)
class SparseColumns:
    """Implicitly centered columns S - c u', with the interface of `DenseColumns`."""

    matrix: Matrix
    """(p, n): S, a SciPy sparse matrix."""
    centers: Floats
    """(p,): c."""
    root_weights: Floats
    """(n,): u = √w, the weighted constant column."""

    @cached_property
    def squared_norms(self) -> Floats:
        """(p,): each column's sum of squares."""
        cross = 2 * (self.matrix @ self.root_weights) - self.centers * (
            self.root_weights @ self.root_weights
        )
        return np.asarray(np.maximum(self.matrix.power(2).sum(axis=1) - self.centers * cross, 0))

    @cached_property
    def _kernel_arrays(self) -> tuple[Any, Ints, Ints]:
        matrix = self.matrix
        return matrix.data, matrix.indices.astype(np.intp), matrix.indptr.astype(np.intp)

    def get_kernel_arrays(self, allow_float32: bool) -> tuple[Any, Ints, Ints]:
        """Return the arrays of the uncentered S. The model's constant absorbs the centering."""
        return self._kernel_arrays

    def compute_fitted(self, columns: Ints, coefficients: Floats, rows: Ints) -> Floats:
        """Return the fitted values (r, rows) of `coefficients` (r, a) on `columns`."""
        shifts = np.outer(coefficients @ self.centers[columns], self.root_weights[rows])
        return np.asarray(coefficients @ self.matrix[columns][:, rows] - shifts)

    def take(
        self, columns: Ints, rows: Ints, row_scales: Floats, allow_float32: bool = False
    ) -> Floats:
        """Return the dense submatrix (a, rows) of `columns` and `rows`, times `row_scales`."""
        shifts = np.outer(self.centers[columns], self.root_weights[rows])
        return np.asarray((self.matrix[columns][:, rows].toarray() - shifts) * row_scales)

    def compute_grams(
        self, columns: Ints, rows: Ints, row_scales: Floats, base: Floats, allow_float32: bool
    ) -> tuple[Floats, Floats]:
        """Return Z Z' and Z `base`', for the result Z of `take`, without making Z dense."""
        submatrix = self.matrix[columns][:, rows] @ sparse.diags_array(row_scales)
        centers, u = self.centers[columns], self.root_weights[rows] * row_scales
        correction = np.outer(submatrix @ u - centers * (u @ u) / 2, centers)
        gram = (submatrix @ submatrix.T).toarray() - correction - correction.T
        return gram, submatrix @ base.T - np.outer(centers, base @ u)


@dataclass(frozen=True)
class RowSet:
    """A subset of n rows. The sets of different folds can share their data arrays."""

    base: Floats
    """(d, n): the base columns."""
    response: Floats
    columns: DenseColumns | SparseColumns
    indices: Ints
    """The indices of the rows in the set, which may repeat."""
    weights: Floats | None = None
    """(n,): weights that are not already applied to the arrays."""

    @classmethod
    def from_columns(cls, base: Floats, columns: DenseColumns | SparseColumns) -> Self:
        """Return the set of all rows of `base` (n, d + 1), whose last column is the response."""
        transposed = np.ascontiguousarray(base.T)
        return cls(transposed[:-1], transposed[-1], columns, np.arange(len(base)))

    def with_indices(self, indices: Ints) -> Self:
        """Return the set of the rows at `indices`, sharing the data arrays."""
        return replace(self, indices=indices)

    @cached_property
    def multiplicities(self) -> Floats:
        """(n,): how many times each row occurs in the set, multiplied by `weights` if given."""
        counts = np.bincount(self.indices, minlength=len(self.response))
        return counts.astype(float) if self.weights is None else counts * self.weights

    @cached_property
    def response_norm(self) -> float:
        """The weighted norm of the response over the set."""
        return float(np.sqrt(self.multiplicities @ self.response**2))

    @cached_property
    def distinct_rows(self) -> tuple[Ints, Floats]:
        """The distinct row indices, and the square roots of their multiplicities."""
        indices = np.flatnonzero(self.multiplicities)
        return indices, np.sqrt(self.multiplicities[indices])

    def has_dependent_column(self) -> bool:
        """Return whether a column is nearly a linear combination of earlier ones. Requires n > p.

        If the columns are independent, column j's Cholesky pivot is about 1 - j / n of its sum of
        squares.
        """
        (rows, row_scales), columns = self.distinct_rows, np.flatnonzero(self.columns.squared_norms)
        gram = self.columns.compute_grams(
            columns, rows, row_scales, np.zeros((0, len(rows))), True
        )[0]
        gram = gram[np.ix_(*[gram.diagonal() > 0] * 2)]
        try:
            pivots = np.linalg.cholesky(gram).diagonal() ** 2
        except np.linalg.LinAlgError:
            return True
        expected = gram.diagonal() * (1 - np.arange(len(gram)) / len(rows))
        return bool((pivots < 0.05 * expected).any())

    def predict(self, base: Floats, columns: Ints, theta: Floats) -> Floats:
        """Return the fitted values (r, rows) of `base` (r, d), and `theta` (r, a) on `columns`."""
        return base @ self.base.take(self.indices, axis=1) + self.columns.compute_fitted(
            columns, theta, self.indices
        )


def read_columns(dataset: Dataset, layout: GroupLayout) -> DenseColumns | SparseColumns:
    """Return the standardized and weighted columns of the sparse terms, in `layout` order."""
    design, root_weights = dataset.design, np.sqrt(dataset.row_weights)
    term_columns = (term.columns for term in design.terms if term.kind == "sparse")
    matrices = [
        columns.build_matrix(dataset.variables, dataset.row_count)
        for columns in term_columns
        if isinstance(columns, GroupedColumns)
    ]
    layout_indices, shift = np.argsort(layout.columns), design.shift[layout.columns]
    if any(map(sparse.issparse, matrices)):
        stacked = sparse.vstack([sparse.csr_array(matrix.T) for matrix in matrices], format="csr")
        stacked = stacked[np.argsort(layout_indices)]
        # A mostly non-zero column is centered explicitly: a large mean would cause cancellation.
        applied_shift = np.where(np.diff(stacked.indptr) > dataset.row_count / 2, shift, 0)
        stacked -= sparse.csr_array(applied_shift[:, None]) @ sparse.csr_array(
            np.ones((1, dataset.row_count))
        )
        stacked = sparse.diags_array(1 / layout.scale) @ stacked @ sparse.diags_array(root_weights)
        return SparseColumns(stacked.tocsr(), (shift - applied_shift) / layout.scale, root_weights)
    values, start = np.empty((len(layout_indices), dataset.row_count)), 0
    for matrix in matrices:
        indices, start = layout_indices[start : start + matrix.shape[1]], start + matrix.shape[1]
        is_contiguous = (np.diff(indices) == 1).all()
        out = (
            values[indices[0] : indices[-1] + 1] if is_contiguous else np.empty(matrix.shape[::-1])
        )
        np.subtract(matrix.T, shift[indices, None], out=out)
        if not is_contiguous:
            values[indices] = out
    values *= (1 / layout.scale)[:, None]
    if dataset.weights is not None:
        values *= root_weights
    return DenseColumns(values)


@compile_kernel
def _gather_submatrix(values: Floats, columns: Ints, rows: Ints, out: Floats) -> None:
    unsigned_rows = rows.view(np.uint64)  # avoids numba's check for a negative index
    for i in range(len(columns)):
        source, target = values[columns[i]], out[i]
        for j in range(len(unsigned_rows)):
            target[j] = source[unsigned_rows[j]]
