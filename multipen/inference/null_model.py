"""Whether the null model of `null_deviance` has a constant."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from multipen.arrays import Floats, Matrix
from multipen.design.dataset import Dataset
from multipen.design.grouped import GroupedColumns, stack_columns
from multipen.linalg import compute_r_factor
from multipen.solvers.compression import compress_rows, select_all_rows

TOLERANCE = 1e-6
"""The relative residual of a column of ones below which the model matrix spans it."""
RIDGE = 1e-10
"""The damping that keeps collinear columns from fitting a residual with their rounding error."""
MAX_DIRECT_WIDTH = 2000
"""A design with sparse terms and more columns than this is solved iteratively."""


def has_constant_in_span(dataset: Dataset) -> bool:
    """Return whether regressing a column of ones on the model matrix leaves no residual."""
    design = dataset.design
    if design.constant_coefficients.any():
        return True
    if dataset.is_in_memory and design.is_sparse.any() and design.width > MAX_DIRECT_WIDTH:
        return _compute_residual_iteratively(dataset) < TOLERANCE
    ones = dataset.map_partitions(
        lambda partition: replace(
            partition, response=np.ones(partition.row_count), offset=None, weights=None
        )
    )
    root = _normalize_columns(compress_rows(ones, select_all_rows, 1)[1])
    if len(root) < design.width:  # project onto the column space, which has the smaller dimension
        root = np.column_stack([compute_r_factor(root[:, :-1].T).T, root[:, -1]])
    column_count = root.shape[1]
    damping = RIDGE * np.diag(np.arange(column_count) < column_count - 1)
    return bool(compute_r_factor(np.vstack([root, damping]))[-1, -1] < TOLERANCE)


def _compute_residual_iteratively(dataset: Dataset) -> float:
    blocks = [
        term.columns.build_matrix(dataset.variables, dataset.row_count)
        if isinstance(term.columns, GroupedColumns)
        else term.evaluate(dataset.variables, dataset.all_rows)
        for term in dataset.design.terms
    ]
    ones = np.full(dataset.row_count, dataset.row_count**-0.5)
    return float(lsmr(_normalize_columns(stack_columns(blocks)), ones, atol=1e-10, btol=1e-8)[3])


def _normalize_columns(matrix: Matrix) -> Matrix:
    norms: Floats = np.sqrt((matrix * matrix).sum(axis=0))
    return matrix @ sparse.diags_array(1 / np.where(norms > 0, norms, 1))
