"""`Design`: the sequence of terms that defines the model matrix and its penalties.

For numerical accuracy, columns are shifted to lie near zero wherever the intercept can compensate.
The solvers, tuning and inference all use the shifted columns. The results are converted to the
data's units by `to_data_coefficients`.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from multipen.arrays import Bools, Floats, Ints, Matrix, RowIndexer, Variables
from multipen.design.blocks import ROWS_PER_TASK, count_rows, split_indices
from multipen.design.linear import MixedColumns
from multipen.design.term import Group, Term
from multipen.penalties import AnyPenalty, QuadraticPenalty
from multipen.threads import configure_threads, map_threads


@dataclass(frozen=True)
class Design:
    """The state needed to compute model matrix rows from variables. It holds no rows."""

    terms: tuple[Term, ...]
    constant_coefficients: Floats
    """(p,): the θ for which Xθ is a column of ones; all zero if the model has no intercept."""

    @cached_property
    def slices(self) -> dict[str, slice]:
        """The slice of each term's columns, by the term's label."""
        stops = np.cumsum([len(term.names) for term in self.terms]).tolist()
        return {
            term.label: slice(stop - len(term.names), stop)
            for term, stop in zip(self.terms, stops, strict=True)
        }

    @property
    def width(self) -> int:
        """The number of coefficients, p."""
        return len(self.constant_coefficients)

    @cached_property
    def names(self) -> list[str]:
        """The coefficients' names."""
        return [name for term in self.terms for name in term.names]

    @cached_property
    def shift(self) -> Floats:
        """(p,): the value subtracted from each column."""
        return np.concatenate([np.zeros(0), *(term.shift for term in self.terms)])

    @cached_property
    def term_indices(self) -> Ints:
        """(p,): the index of each column's term."""
        widths = np.array([len(term.names) for term in self.terms], np.intp)
        return np.repeat(np.arange(len(widths)), widths)

    @cached_property
    def penalties(self) -> list[AnyPenalty]:
        """The J penalties, in the order of their lambdas."""
        return [penalty for term in self.terms for penalty in term.penalties]

    @cached_property
    def lambda_labels(self) -> list[str]:
        """The lambdas' labels."""
        return [penalty.label for penalty in self.penalties]

    @cached_property
    def penalty_columns(self) -> list[Ints]:
        """The indices of the columns that each penalty applies to."""
        return [
            self.slices[term.label].start + term.get_penalty_columns(penalty)
            for term in self.terms
            for penalty in term.penalties
        ]

    @cached_property
    def penalty_diagonals(self) -> Floats:
        """(J, p): the diagonal of each quadratic penalty over all the coefficients."""
        diagonals = np.zeros((len(self.penalties), self.width))
        for row, columns, penalty in zip(
            diagonals, self.penalty_columns, self.penalties, strict=True
        ):
            if isinstance(penalty, QuadraticPenalty):
                row[columns] = penalty.diagonal
        return diagonals

    @cached_property
    def groups(self) -> list[Group]:
        """The groups of all the grouped terms, with column indices into the whole design."""
        return [
            replace(group, columns=self.slices[term.label].start + group.columns)
            for term in self.terms
            for group in term.groups
        ]

    @cached_property
    def is_sparse(self) -> Bools:
        """(p,): whether each column's penalty can set its coefficient to zero."""
        return np.array([term.kind == "sparse" for term in self.terms], bool)[self.term_indices]

    @cached_property
    def unpenalized_numeric_columns(self) -> Ints:
        """The indices of the columns that have no penalty and depend on a numeric variable."""
        is_numeric = np.array([not term.is_categorical for term in self.terms], bool)
        is_penalized = self.is_sparse | self.penalty_diagonals.any(axis=0)
        return np.flatnonzero(is_numeric[self.term_indices] & ~is_penalized)

    @cached_property
    def open_keys(self) -> frozenset[str]:
        """The variables used only by random effects, which may have unseen levels in new data."""
        random_keys, other_keys = set(), set()
        for term in self.terms:
            term_keys = set(term.smooth_spec.random_keys if term.smooth_spec else ())
            random_keys |= term_keys
            other_keys |= set(term.columns.keys) - term_keys
        return frozenset(random_keys - other_keys)

    def drop_sparse_terms(self) -> Design:
        """Return the design without the terms that have sparse penalties."""
        terms = tuple(term for term in self.terms if term.kind != "sparse")
        return Design(terms, self.constant_coefficients[~self.is_sparse])

    def build_block(
        self,
        variables: Variables,
        rows: RowIndexer,
        exclude: Collection[str] = (),
        extra_columns: int = 0,
    ) -> Floats:
        """Return X at `rows`, column-major, followed by `extra_columns` uninitialized columns.

        A term in `exclude` is zero in the data's units, and its variables are not read.
        """
        out = np.empty((count_rows(rows), self.width + extra_columns), order="F")
        for term in self.terms:
            if term.label in exclude:
                out[:, self.slices[term.label]] = 0
            else:
                term.columns.fill(variables, rows, out[:, self.slices[term.label]])
        if exclude:
            out[:, : self.width] += self._compute_exclusion_shift(exclude)
        return out

    @cached_property
    def is_mostly_zeros(self) -> bool:
        """Whether many-level factors make X sparse enough that `IndicatorForm` is faster."""
        nonzero_count = sum(1 if term.has_indicators else len(term.names) for term in self.terms)
        return self.width >= max(2 * nonzero_count, nonzero_count + 100)

    def matvec(
        self, variables: Variables, n: int, coefficients: Floats, exclude: Collection[str] = ()
    ) -> Floats:
        """Return X times `coefficients` for all `n` rows, without allocating X."""
        constant, out = self._compute_exclusion_shift(exclude) @ coefficients, np.empty(n)
        included_terms = [term for term in self.terms if term.label not in exclude]

        def fill_rows(rows: RowIndexer) -> None:
            total = np.full(count_rows(rows), constant)
            for term in included_terms:
                total += term.columns.matvec(variables, rows, coefficients[self.slices[term.label]])
            out[rows] = total

        with configure_threads() as workers:
            list(map_threads(fill_rows, split_indices(slice(0, n), ROWS_PER_TASK), workers))
        return out

    @cached_property
    def mixing_matrices(self) -> dict[str, Floats]:
        """The `matrix` of each term that has `MixedColumns`, by the term's label."""
        return {
            t.label: t.columns.matrix for t in self.terms if isinstance(t.columns, MixedColumns)
        }

    def to_data_coefficients(self, coefficients: Matrix) -> Matrix:
        """Convert `coefficients` (p, ...), dense or sparse, to those of the original columns."""
        if sparse.issparse(coefficients):
            mixing = [
                self.mixing_matrices.get(term.label, sparse.eye_array(len(term.names)))
                for term in self.terms
            ]
            constant = sparse.csr_array(self.constant_coefficients[:, None])
            intercept_shift = constant @ sparse.csr_array(self.shift[None])
            return (sparse.csr_array(sparse.block_diag(mixing)) - intercept_shift) @ coefficients
        out = coefficients - np.multiply.outer(
            self.constant_coefficients, self.shift @ coefficients
        )
        for label, matrix in self.mixing_matrices.items():
            out[self.slices[label]] = matrix @ out[self.slices[label]]
        return out

    def to_data_columns(self, block: Floats) -> Floats:
        """Convert rows of X to the original columns, which match `to_data_coefficients`."""
        out = block + self.shift
        for label, matrix in self.mixing_matrices.items():
            out[:, self.slices[label]] = np.linalg.solve(matrix.T, out[:, self.slices[label]].T).T
        return out

    def _compute_exclusion_shift(self, exclude: Collection[str]) -> Floats:
        """Return the vector to add to a row with zeroed `exclude` terms, for zero in data units."""
        is_excluded = np.array([term.label in exclude for term in self.terms])[self.term_indices]
        # The intercept compensates for every shift. If it is excluded, add the shifts back.
        excludes_intercept = bool(self.constant_coefficients[is_excluded].any())
        return np.where(is_excluded, -self.shift, 0) + self.shift * excludes_intercept
