"""Estimability: which linear predictors the training rows determine. Used in prediction.

A model-matrix row x is estimable if x'v = 0 for each v in the null space of the unpenalized
columns. Each v is stored divided by the rounding error of x'v, so the test is about |x'v| ≤ 1.
"""

from collections.abc import Collection, Iterator

import numpy as np
from scipy import sparse

from multipen.arrays import Floats, Matrix, Variables
from multipen.design.blocks import split_into_blocks
from multipen.design.constant_columns import restore_rounding_errors
from multipen.design.dataset import Dataset
from multipen.design.design import Design
from multipen.design.indicators import to_fastest_format
from multipen.solvers.coordinates import ALIAS_TOLERANCE
from multipen.solvers.problem import LeastSquaresProblem

RELATIVE_TOLERANCE = 1e-8
"""The relative error allowed in each entry of a null direction."""


def normalize_null_space(
    directions: Floats, problem: LeastSquaresProblem, dataset: Dataset
) -> Floats:
    """Zero the negligible entries of `directions`, and divide each by its rounding error.

    `directions` (q, r) covers the columns of `problem`, and the result (p, r) those of `dataset`.
    Every row of `dataset` passes the test of estimability.
    """
    coordinates, design = problem.coordinates, dataset.design
    norms = np.zeros(len(directions))
    norms[coordinates.unpenalized] = np.linalg.norm(coordinates.unwhitening, axis=0)
    magnitudes = np.abs(directions) * norms[:, None]
    is_negligible = (magnitudes < RELATIVE_TOLERANCE / 10 * magnitudes.max(axis=0)) & (
        magnitudes > 0
    )
    null_space = np.zeros((design.width, directions.shape[1]))
    null_space[~design.is_sparse] = np.where(is_negligible, 0, directions)

    def compute_maximum(partition: Dataset) -> Floats:
        maximum = np.zeros(directions.shape[1])
        variables = restore_rounding_errors(partition.variables)  # as prediction receives them
        for rows, matrix in _iter_blocks(design, null_space, variables, partition.row_count, ()):
            maximum = np.maximum(maximum, np.abs(rows @ matrix).max(axis=0))
        return maximum

    column_errors = ALIAS_TOLERANCE * coordinates.magnitudes + RELATIVE_TOLERANCE * norms
    errors = column_errors @ np.abs(directions) / problem.dataset.total_weight**0.5
    return np.asarray(
        null_space / (errors + 10 * dataset.map_reduce(compute_maximum, np.maximum) + 1e-100)
    )


def find_violations(
    design: Design,
    null_space: Floats,
    variables: Variables,
    row_count: int,
    exclude: Collection[str],
) -> Matrix:
    """Return a sparse Boolean matrix (row_count, r): whether each row depends on each direction."""
    if not (null_space.size and row_count):
        return sparse.csr_array((row_count, null_space.shape[1]), dtype=bool)
    violations = [
        sparse.csr_array(np.abs(rows @ matrix) > 1 + RELATIVE_TOLERANCE * (abs(rows) @ abs(matrix)))
        for rows, matrix in _iter_blocks(design, null_space, variables, row_count, exclude)
    ]
    return sparse.vstack(violations, format="csr")


def _iter_blocks(
    design: Design,
    null_space: Floats,
    variables: Variables,
    row_count: int,
    exclude: Collection[str],
) -> Iterator[tuple[Floats, Matrix]]:
    """Yield blocks of model-matrix rows with `null_space`, restricted to the terms it involves."""
    is_needed = np.zeros(len(design.terms), bool)
    is_needed[design.term_indices[null_space.any(axis=1) | (design.constant_coefficients != 0)]] = (
        True
    )
    columns = is_needed[design.term_indices]
    terms = tuple(design.terms[index] for index in np.flatnonzero(is_needed))
    reduced, matrix = (
        Design(terms, design.constant_coefficients[columns]),
        to_fastest_format(null_space[columns]),
    )
    for rows in split_into_blocks(slice(0, row_count), reduced.width):
        yield reduced.build_block(variables, rows, exclude), matrix
