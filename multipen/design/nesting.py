"""Identifiability constraints for smooths that share a covariate, as in `s(x) + te(x, z)`.

The penalties determine how two smooths divide a penalized function between them, but not an
unpenalized one such as the linear function of x. Each such function is removed from the smooth with
more covariates, which is made orthogonal to it over the rows. The fitted values do not change.
`formula/terms/` applies this after it has built the smooths.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from multipen.arrays import Floats
from multipen.design.blocks import split_into_blocks
from multipen.design.columns import evaluate_columns
from multipen.design.constraints import absorb_constraints
from multipen.design.dataset import Dataset
from multipen.design.smooth import PenalizedColumns, SmoothColumns
from multipen.design.tensor import TensorColumns
from multipen.linalg import compute_r_factor

TOLERANCE = 1e-8
"""A function is shared if the sine of its angle with the span of the other terms is below this."""


def constrain_nested_smooth(
    smooth: PenalizedColumns, nested: Sequence[PenalizedColumns], dataset: Dataset
) -> PenalizedColumns:
    """Remove from `smooth` the unpenalized functions that the `nested` smooths also span."""
    columns, is_unpenalized = smooth.columns, ~smooth.diagonals.any(axis=0)
    nested = [other for other in nested if not other.diagonals.any(axis=0).all()]
    if not (nested and is_unpenalized.any() and isinstance(columns, SmoothColumns | TensorColumns)):
        return smooth

    def compute_statistics(partition: Dataset) -> tuple[Floats, Floats]:
        """Return the R factor of [N, U], and U'X.

        X is the columns of `smooth`, U its unpenalized columns, and N those of `nested`.
        """
        r_factor, products = np.zeros((0, 0)), np.zeros((is_unpenalized.sum(), columns.width))
        for rows in split_into_blocks(
            partition.all_rows, sum(s.columns.width for s in (smooth, *nested))
        ):
            x = evaluate_columns(columns, partition.variables, rows)
            nested_columns = [
                evaluate_columns(s.columns, partition.variables, rows)[:, ~s.diagonals.any(axis=0)]
                for s in nested
            ]
            block = np.hstack([*nested_columns, x[:, is_unpenalized]])
            r_factor = compute_r_factor(np.vstack([r_factor.reshape(-1, block.shape[1]), block]))
            products += x[:, is_unpenalized].T @ x
        return r_factor, products

    r_factor, products = dataset.map_reduce(
        compute_statistics, lambda a, b: (compute_r_factor(np.vstack([a[0], b[0]])), a[1] + b[1])
    )
    nested_basis, _ = _compute_orthonormal_basis(r_factor[:, : -len(products)])
    basis, coefficients = _compute_orthonormal_basis(r_factor[:, -len(products) :])
    residuals = basis - nested_basis @ (nested_basis.T @ basis)
    _, sines, directions = np.linalg.svd(residuals, full_matrices=False)
    shared = directions[sines < TOLERANCE] @ coefficients.T
    if not len(shared):
        return smooth
    matrix, diagonals = absorb_constraints(shared @ products, smooth.diagonals)
    return replace(smooth, columns=columns.combine(matrix), diagonals=diagonals)


def _compute_orthonormal_basis(columns: Floats) -> tuple[Floats, Floats]:
    """Return an orthonormal basis Q of the column space, and B with Q = `columns` B."""
    norms = np.linalg.norm(columns, axis=0).clip(1e-300)
    u, singular_values, vt = np.linalg.svd(columns / norms, full_matrices=False)
    is_nonzero = singular_values > TOLERANCE * singular_values[0]
    return u[:, is_nonzero], vt[is_nonzero].T / singular_values[is_nonzero] / norms[:, None]
