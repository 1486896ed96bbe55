"""Factor a model matrix with many-level factors as X = [dense columns, indicators] T.

Each row has one level of each factor or random effect, so the cost per row does not depend on the
number of levels. The solvers and prediction use this form when `Design.is_mostly_zeros`.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy import sparse

from multipen.arrays import Floats, Ints, Matrix, RowIndexer, Variables
from multipen.design.blocks import count_rows
from multipen.design.design import Design
from multipen.design.linear import LinearColumns
from multipen.design.random_effects import RandomEffectColumns

MAX_SPARSE_DENSITY = 0.05
"""Below this fraction of non-zero elements, a sparse matrix product is faster than a dense one."""


@dataclass(frozen=True)
class IndicatorRows:
    """n rows of the matrix Z = [dense, indicators]."""

    dense: Floats
    """(n, d)"""
    indicators: Matrix
    """(n, m): in CSR format, with the same number of stored entries in every row."""

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.dense[rows], self.indicators[rows])

    def __matmul__(self, matrix: Floats) -> Floats:
        d = self.dense.shape[1]
        return np.asarray(self.dense @ matrix[:d] + self.indicators @ matrix[d:])

    def rmatvec(self, vector: Floats) -> Floats:
        """Return Z'v."""
        return np.concatenate([vector @ self.dense, vector @ self.indicators])

    def compute_gram(self, weights: Floats) -> Floats:
        """Return Z'WZ, for W = diag(`weights`)."""
        d, m = self.dense.shape[1], self.indicators.shape[1]
        weighted = self.dense * weights[:, None]
        gram, transposed = np.zeros((d + m, d + m)), self.indicators.T
        gram[:d, :d], gram[d:, :d] = self.dense.T @ weighted, transposed @ weighted
        gram[:d, d:] = gram[d:, :d].T
        sparse_gram = (transposed @ (sparse.diags_array(weights) @ self.indicators)).tocoo()
        gram[d + sparse_gram.row, d + sparse_gram.col] = sparse_gram.data
        return gram

    def compute_quadratic_forms(self, matrix: Floats) -> Floats:
        """Return z'Mz for each row z, where M is the symmetric `matrix`."""
        d, csr = self.dense.shape[1], self.indicators
        left_product = self.dense @ matrix[:d, :d] + 2 * (csr @ matrix[d:, :d])
        forms: Floats = np.einsum("ij,ij->i", left_product, self.dense)
        columns, values = (array.reshape(len(self), -1).T for array in (csr.indices, csr.data))
        for i, j in product(range(len(columns)), repeat=2):
            forms += values[i] * values[j] * matrix[d:, d:][columns[i], columns[j]]
        return forms


@dataclass(frozen=True)
class IndicatorForm:
    """X = Z T, where Z has an indicator for each level of a many-level term, and T is constant."""

    dense_design: Design
    """The terms that stay dense."""
    dense_columns: Ints
    """(d,): the indices of their columns in X."""
    indicator_terms: tuple[RandomEffectColumns, ...]
    """The indicator columns of each of the other terms."""
    matrix: Matrix
    """(d + m, p): T."""

    @classmethod
    def from_design(cls, design: Design) -> Self:
        """Factor a design in which at least one term `has_indicators`."""
        indicator_terms, contrasts, dense_terms = [], [], []
        identity = sparse.eye_array(design.width, format="csr")
        for term in design.terms:
            term_columns, selector = term.columns, identity[design.slices[term.label]]
            if not term.has_indicators:
                dense_terms.append(term)
            elif isinstance(term_columns, LinearColumns):
                indicator_terms.append(
                    RandomEffectColumns(term_columns.keys, (len(term_columns.level_rows),))
                )
                contrasts.append(sparse.csr_array(term_columns.level_rows) @ selector)
            elif isinstance(term_columns, RandomEffectColumns):
                indicator_terms.append(term_columns)
                contrasts.append(selector)
        is_dense = np.array([not term.has_indicators for term in design.terms])
        columns = np.flatnonzero(is_dense[design.term_indices])
        matrix = to_fastest_format(sparse.vstack([identity[columns], *contrasts], format="csr"))
        dense_design = Design(tuple(dense_terms), design.constant_coefficients[columns])
        return cls(dense_design, columns, tuple(indicator_terms), matrix)

    def build_rows(
        self, variables: Variables, rows: RowIndexer, extra_columns: int = 0
    ) -> IndicatorRows:
        """Return Z at `rows`, with `extra_columns` uninitialized columns after the dense ones."""
        n, entries = (
            count_rows(rows),
            [term.compute_entries(variables, rows) for term in self.indicator_terms],
        )
        starts = np.cumsum([0, *(term.width for term in self.indicator_terms)])
        columns = np.column_stack([array for array, _ in entries]) + starts[:-1]
        values = np.column_stack([array for _, array in entries])
        indptr = np.arange(n + 1) * len(entries)
        indicators = sparse.csr_array((values.ravel(), columns.ravel(), indptr), (n, starts[-1]))
        return IndicatorRows(
            self.dense_design.build_block(variables, rows, extra_columns=extra_columns), indicators
        )


def to_fastest_format(matrix: Matrix) -> Matrix:
    """Return `matrix` in CSR or dense format, whichever makes its products faster."""
    csr = sparse.csr_array(matrix)
    return csr if csr.nnz < MAX_SPARSE_DENSITY * csr.shape[0] * csr.shape[1] else csr.toarray()
