"""Replace each group that has many more columns than the n rows by at most n columns.

Ridge and the group lasso are invariant under a rotation of a group's standardized columns Z, and
their solutions lie in the row space of Z. So any L with L L' = Z Z' has the same fitted values as
Z, at every lambda and in every fold. The engines call `reduce_columns` before tuning, whose cost is
then independent of the group's size, and `ColumnReduction.expand` on the fitted coefficients.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack, solve_triangular

from multipen.arrays import Bools, Floats, Ints, Matrix, to_dense
from multipen.design.blocks import split_indices
from multipen.design.dataset import Dataset
from multipen.design.design import Design
from multipen.design.grouped import GroupedColumns
from multipen.design.linear import CodedVariable
from multipen.design.term import Term
from multipen.errors import DataError
from multipen.penalties import ConvexPenalty, QuadraticPenalty, SparsePenalty

MIN_COLUMNS_PER_ROW = 1.5
"""A group is reduced if it has at least this many columns per row."""
CHUNK_ELEMENTS = 150_000


@dataclass(frozen=True)
class StandardizedColumns:
    """Z = ((values - shift) / scale)[:, columns], which is computed one chunk at a time."""

    values: Matrix
    columns: Ints
    shift: Floats
    scale: Floats

    def to_dense(self, chunk: slice = slice(None)) -> Floats:
        """Return Z[:, chunk] as a dense array."""
        indices = self.columns[chunk]
        is_contiguous = indices[-1] - indices[0] + 1 == len(indices)
        selection = slice(indices[0], indices[-1] + 1) if is_contiguous else indices  # avoid a copy
        z: Floats = to_dense(self.values[:, selection]) - self.shift[selection]
        z *= 1 / self.scale[selection]
        return z

    def compute_kernel(self) -> Floats:
        """Return Z Z'. Only the upper triangle is valid."""
        n, columns = self.values.shape[0], self.columns
        if sparse.issparse(self.values):
            # Centering after the product preserves sparsity. For a column with a large mean it
            # would cause cancellation, so such columns are centered first, as dense ones.
            has_large_mean = np.abs(self.shift[columns]) > 3 * self.scale[columns]
            sparse_columns = columns[~has_large_mean]
            scaled = self.values[:, sparse_columns] / self.scale[sparse_columns]
            center = (self.shift / self.scale)[sparse_columns]
            cross = scaled @ center - center @ center / 2
            total = np.asfortranarray((scaled @ scaled.T).toarray() - cross - cross[:, None])
            remaining = replace(self, columns=columns[has_large_mean])
        else:
            total, remaining = np.zeros((n, n), order="F"), self
        for chunk in split_indices(slice(0, len(remaining.columns)), max(CHUNK_ELEMENTS // n, 256)):
            z = remaining.to_dense(chunk)
            is_c_order = z.flags.c_contiguous
            total = blas.dsyrk(1.0, z.T if is_c_order else z, 1.0, total, is_c_order, overwrite_c=1)
        return total

    def rmatvec(self, vector: Floats) -> Floats:
        """Return Z'v."""
        if sparse.issparse(self.values):
            products = vector @ self.values - vector.sum() * self.shift
            return np.asarray((products / self.scale)[self.columns])
        chunks = split_indices(slice(0, len(self.columns)), max(CHUNK_ELEMENTS // len(vector), 1))
        return np.concatenate([vector @ self.to_dense(chunk) for chunk in chunks])


@dataclass(frozen=True)
class GroupReduction:
    """The relation between one group's original columns Z and its reduced columns L."""

    original: StandardizedColumns
    full_columns: Ints
    """The indices of the original columns in the full design."""
    reduced_columns: Ints
    """The indices of the reduced columns in the reduced design."""
    pivots: Ints | None = None
    """The rows at which L is triangular; None if the columns were only standardized."""
    triangular_factor: Floats | None = None
    """The transpose of L[pivots], which is upper triangular."""

    def expand(self, theta: Floats) -> Floats:
        """Return the coefficients of the original, unscaled columns: Z'a / scale, for L'a = θ."""
        if self.pivots is not None and self.triangular_factor is not None:
            dual_coefficients = np.zeros(self.original.values.shape[0])
            dual_coefficients[self.pivots] = solve_triangular(self.triangular_factor, theta)
            theta = self.original.rmatvec(dual_coefficients)
        return theta / self.original.scale[self.original.columns]


@dataclass(frozen=True)
class ColumnReduction:
    """A full dataset, and the equivalent `dataset` with fewer columns that the solver fits."""

    full_dataset: Dataset
    dataset: Dataset
    source_columns: Ints
    """For each reduced column, its index in the full design, or that of a column of its group."""
    group_reductions: tuple[GroupReduction, ...] = ()

    @classmethod
    def create_identity(cls, dataset: Dataset) -> Self:
        """Return the reduction that leaves `dataset` unchanged."""
        return cls(dataset, dataset, np.arange(dataset.design.width))

    def expand(self, coefficients: Floats) -> Floats:
        """Convert coefficients of the reduced design into those of the full design."""
        expanded = np.zeros(self.full_dataset.design.width)
        expanded[self.source_columns] = coefficients
        for reduction in self.group_reductions:
            expanded[reduction.full_columns] = reduction.expand(
                coefficients[reduction.reduced_columns]
            )
        return expanded


def get_reduced_width(term: Term, row_count: int) -> int:
    """Return the maximum number of columns that `term` has after the reduction."""
    if not _is_rotation_invariant(term):
        return len(term.names)
    return sum(
        row_count if group.size >= MIN_COLUMNS_PER_ROW * row_count else group.size
        for group in term.groups
    )


def has_convex_penalty(terms: Iterable[Term]) -> bool:
    """Return whether any term has a user-defined penalty. Such a model is not reduced."""
    return any(isinstance(p, ConvexPenalty) for term in terms for p in term.penalties)


def reduce_columns(dataset: Dataset, is_active: Bools) -> ColumnReduction:
    """Reduce every eligible group. `is_active` (J,) is false where lambda is fixed at zero."""
    design = dataset.design
    reducible = {
        t.label for t in design.terms if get_reduced_width(t, dataset.row_count) < len(t.names)
    }
    if not reducible or has_convex_penalty(design.terms):
        return ColumnReduction.create_identity(dataset)
    variables = dict(dataset.variables)
    inactive = {
        label for label, active in zip(design.lambda_labels, is_active, strict=True) if not active
    }
    terms, reductions, source_columns = [], [], list[Ints]()
    for term in design.terms:
        term_slice = design.slices[term.label]
        term_columns = np.arange(term_slice.start, term_slice.stop)
        if term.label in reducible:
            for group in term.groups:
                if (
                    group.label in inactive
                    and group.size >= MIN_COLUMNS_PER_ROW * dataset.row_count
                ):
                    raise DataError(
                        f"At a lambda of zero, the {group.size:,} columns of {group.label} can fit "
                        f"the {dataset.row_count} rows exactly. Set a positive lambda, or tune it."
                    )
            term, matrix, term_reductions = _reduce_term(
                term, dataset, term_slice.start, sum(map(len, source_columns))
            )
            variables[term.columns.keys[0]] = matrix
            term_columns = np.concatenate(
                [r.full_columns[: len(r.reduced_columns)] for r in term_reductions]
            )
            reductions += term_reductions
        terms.append(term)
        source_columns.append(term_columns)
    columns = np.concatenate(source_columns)
    reduced_design = Design(tuple(terms), design.constant_coefficients[columns])
    reduced_dataset = replace(dataset, design=reduced_design, variables=variables)
    return ColumnReduction(dataset, reduced_dataset, columns, tuple(reductions))


def _is_rotation_invariant(term: Term) -> bool:
    has_lasso = any(isinstance(p, SparsePenalty) and p.l1_weight for p in term.penalties)
    return isinstance(term.columns, GroupedColumns) and not has_lasso


def _reduce_term(
    term: Term, dataset: Dataset, full_start: int, reduced_start: int
) -> tuple[Term, Floats, list[GroupReduction]]:
    """Return the reduced term, its matrix of columns, and the reduction of each of its groups.

    `full_start` and `reduced_start` are the indices of its first column in the two designs.
    """
    assert isinstance(term.columns, GroupedColumns)
    assert term.scale is not None
    values = term.columns.build_matrix(dataset.variables, dataset.row_count)
    values = values.tocsc() if sparse.issparse(values) else values
    matrices, reductions, groups, width = [], [], [], 0
    for group in term.groups:
        original = StandardizedColumns(values, group.columns, term.shift, term.scale)
        matrix, pivots, upper = (
            _factorize_kernel(original.compute_kernel())
            if group.size >= MIN_COLUMNS_PER_ROW * dataset.row_count
            else (original.to_dense(), None, None)
        )
        columns = width + np.arange(matrix.shape[1])
        matrices.append(matrix)
        reductions.append(
            GroupReduction(
                original, full_start + group.columns, reduced_start + columns, pivots, upper
            )
        )
        groups.append(replace(group, columns=columns))
        width += len(columns)
    penalties = tuple(
        replace(p, diagonal=np.ones(len(groups[p.groups[0]].columns)))
        if isinstance(p, QuadraticPenalty)
        else p
        for p in term.penalties
    )
    reduced_term = replace(
        term,
        names=term.names[:width],
        columns=GroupedColumns(((CodedVariable(f"{term.label}, reduced", width),),)),
        shift=np.zeros(width),
        penalties=penalties,
        groups=tuple(groups),
        scale=np.ones(width),
    )
    return reduced_term, np.concatenate(matrices, axis=1), reductions


def _factorize_kernel(kernel: Floats) -> tuple[Floats, Ints, Floats]:
    """Return the pivoted Cholesky factor L (n, r), its r pivot rows, and L[pivots]'."""
    factor, pivots, rank, _ = lapack.dpstrf(kernel, overwrite_a=1)
    if rank == 0:  # every column is constant
        return np.zeros((len(kernel), 1)), np.zeros(1, np.intp), np.ones((1, 1))
    upper = np.triu(factor[:rank])
    return upper[:, np.argsort(pivots)].T, pivots[:rank] - 1, upper[:, :rank]
