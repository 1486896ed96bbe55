"""Read a dataset with lasso or group penalties into a `ProximalProblem`, before tuning starts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from multipen.arrays import Bools, Floats
from multipen.design.dataset import Dataset
from multipen.families.responses import Responses
from multipen.solvers.compression import compress_rows, factorize_gram, select_all_rows
from multipen.solvers.coordinates import Coordinates
from multipen.solvers.glm.working_model import (
    build_constraint_rows,
    build_initial_working_dataset,
    compute_null_coefficients,
)
from multipen.solvers.problem import LeastSquaresProblem, build_problem
from multipen.solvers.proximal.equations import ProximalEquations
from multipen.solvers.proximal.glm import GLMProximalEquations
from multipen.solvers.proximal.layout import GroupLayout
from multipen.solvers.proximal.row_sets import DenseColumns, RowSet, read_columns
from multipen.solvers.solution import Equations
from multipen.solvers.splits import Splits

MIN_THREADED_CELLS = 2_000_000
"""The folds are fitted in parallel threads if rows times columns is at least this."""


@dataclass(frozen=True)
class ProximalProblem:
    """The base as a least-squares problem, with the rows of the sparse terms for each fold."""

    dataset: Dataset
    base: LeastSquaresProblem
    layout: GroupLayout
    all_rows: RowSet
    training_rows: list[RowSet]
    held_out_rows: list[RowSet]
    workers: int
    responses: Responses | None = None
    """None for least squares. If it is given, the row sets are unweighted."""

    @cached_property
    def training_equations(self) -> ProximalEquations:
        """The equations of the training sets."""
        assert self.base.folds
        return self._build_equations(self.base.folds.training_equations, self.training_rows)

    @cached_property
    def full_equations(self) -> ProximalEquations:
        """The equations of all rows."""
        return self._build_equations(self.base.equations, [self.all_rows])

    def to_design(self, base: Floats, theta: Floats) -> Floats:
        """Map `base` and `theta` to design coefficients, excluding the response's center."""
        design = self.dataset.design
        out = np.zeros(design.width)
        out[~design.is_sparse] = self.base.coordinates.to_design(base)
        out[self.layout.columns] = theta / self.layout.scale
        return out

    def _build_equations(self, base: Equations, row_sets: list[RowSet]) -> ProximalEquations:
        penalties = np.zeros((len(self.layout.is_base), self.base.penalties.shape[1]))
        penalties[self.layout.is_base] = self.base.penalties
        is_large = (
            len(row_sets[0].response) * len(self.layout.group_of_column) >= MIN_THREADED_CELLS
        )
        worker_count = self.workers if is_large else 1
        problem, responses = self.base, self.responses
        arguments = penalties, problem.constant_coefficients, worker_count
        if responses is None:
            return ProximalEquations(
                self.layout,
                row_sets,
                base.row_counts,
                base.gram,
                *arguments,
                0 * problem.constant_coefficients,
            )
        folds = [None] if row_sets[0] is self.all_rows else range(len(row_sets))
        constraint_grams = np.array(
            [r.T @ r for r in (build_constraint_rows(problem, self.dataset, k) for k in folds)]
        )
        start = compute_null_coefficients(problem, responses)
        return GLMProximalEquations(
            self.layout,
            row_sets,
            base.row_counts,
            constraint_grams,
            *arguments,
            start,
            responses=responses,
        )


def build_glm_proximal_problem(
    dataset: Dataset, splits: Splits, is_active: Bools, worker_count: int
) -> ProximalProblem:
    """Read the rows for a GLM family. The base problem is the initial IRLS working model."""
    layout, responses = GroupLayout.from_design(dataset.design), dataset.responses
    base_dataset = replace(dataset, design=dataset.design.drop_sparse_terms())
    base = build_problem(
        build_initial_working_dataset(base_dataset), splits, is_active[layout.is_base], worker_count
    )
    row_sets = _read_split_row_sets(replace(dataset, weights=None), base, layout)
    return ProximalProblem(dataset, base, layout, *row_sets, worker_count, responses)


def read_row_set(dataset: Dataset, base: LeastSquaresProblem, layout: GroupLayout) -> RowSet:
    """Return all rows of an in-memory `dataset`, without compression to a root."""
    base_dataset = replace(dataset, design=base.dataset.design)
    block = base.coordinates.transform_rows(base_dataset.build_weighted_block(dataset.all_rows))
    return RowSet.from_columns(block, read_columns(dataset, layout))


def _read_split_row_sets(
    dataset: Dataset, base: LeastSquaresProblem, layout: GroupLayout
) -> tuple[RowSet, list[RowSet], list[RowSet]]:
    """Return all rows, the training sets and the held-out sets, which share their arrays."""
    splits, all_rows = base.splits, read_row_set(dataset, base, layout)
    assert splits
    training = [
        splits.get_training_indices(fold, dataset.row_count) for fold in range(len(splits.held_out))
    ]
    return (
        all_rows,
        [*map(all_rows.with_indices, training)],
        [*map(all_rows.with_indices, splits.held_out)],
    )


def build_proximal_problem(
    dataset: Dataset,
    splits: Splits,
    is_active: Bools,
    worker_count: int,
    coordinates: Coordinates | None = None,
) -> ProximalProblem:
    """Read the rows for least squares. `is_active` (J,) is false for a lambda fixed at zero."""
    design, n, folds = dataset.design, dataset.row_count, range(len(splits.held_out_sizes))
    layout = GroupLayout.from_design(design)
    base_dataset = dataset.with_design(design.drop_sparse_terms())
    base = build_problem(base_dataset, splits, is_active[layout.is_base], worker_count, coordinates)
    is_scipy_sparse = any(map(sparse.issparse, dataset.example.variables.values()))
    if dataset.is_in_memory and (is_scipy_sparse or n < design.width * max(4, design.width / 200)):
        return ProximalProblem(
            dataset, base, layout, *_read_split_row_sets(dataset, base, layout), worker_count
        )

    # With many rows, each set is replaced by a root of its Gram matrix.
    def to_row_set(root: Floats) -> RowSet:
        root = root if len(root) else np.zeros((1, root.shape[1]))
        columns = np.ascontiguousarray(root.T[layout.columns] / layout.scale[:, None])
        base_and_response = root[:, np.append(~design.is_sparse, True)]
        return RowSet.from_columns(
            base.coordinates.transform_rows(base_and_response), DenseColumns(columns)
        )

    split_roots, full_root = compress_rows(dataset, splits.get_row_sets, worker_count)
    if splits.training is None:
        grams = np.stack([root.T @ root for root in split_roots])
        training_roots = [
            factorize_gram(np.delete(grams, fold, axis=0).sum(axis=0)) for fold in folds
        ]
    else:
        training_roots = split_roots[len(folds) :]
        full_root = compress_rows(dataset, select_all_rows, worker_count)[1]
    held_out = [to_row_set(split_roots[fold]) for fold in folds]
    training = [to_row_set(root) for root in training_roots]
    return ProximalProblem(
        dataset, base, layout, to_row_set(full_root), training, held_out, worker_count
    )
