"""Dense linear algebra helpers for the bases, solvers and inference.

They call LAPACK directly: on small matrices, SciPy's validation costs more than the computation.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from multipen.arrays import Bools, Floats


def extract_upper_triangle(matrices: Floats) -> Floats:
    """Return `np.triu(matrices)` using a cached mask, whose construction dominates `np.triu`."""
    return matrices * _get_upper_mask(*matrices.shape[-2:])


@lru_cache(maxsize=8)
def _get_upper_mask(row_count: int, column_count: int) -> Bools:
    return np.arange(row_count)[:, None] <= np.arange(column_count)


def compute_r_factor(matrix: Floats) -> Floats:
    """Return R of the QR factorization, with min(rows, columns) rows and a diagonal >= 0."""
    size = min(matrix.shape)
    if size == 0:
        return matrix[:0]
    factored = lapack.dgeqrt(min(size, 16), matrix)[0]
    return extract_upper_triangle(factored[:size] * np.copysign(1, factored.diagonal())[:, None])


def invert_upper_triangular(upper: Floats) -> Floats:
    """Return the inverse of a square upper triangular matrix."""
    if upper.size == 0:
        return upper
    inverse, status = lapack.dtrtri(upper)
    if status:
        raise np.linalg.LinAlgError(f"The triangular matrix is singular (dtrtri info={status}).")
    return np.asarray(inverse)


def solve_cholesky_batch(matrices: Floats, vectors: Floats) -> Floats:
    """Solve K positive definite systems: `matrices` is (K, p, p) and `vectors` is (K, p).

    The upper triangles of `matrices` are overwritten with the Cholesky factors.
    """
    solutions = np.empty(vectors.shape)
    for k in range(len(vectors)):
        # The transpose is column-major, so LAPACK factorizes it in place.
        _, solutions[k], status = lapack.dposv(matrices[k].T, vectors[k], 1, 1)
        if status:
            raise np.linalg.LinAlgError(f"matrices[{k}] is numerically singular.")
    return solutions


def stack_padded(matrices: Sequence[Floats]) -> Floats:
    """Stack matrices with equal column counts, padding the shorter ones with zero rows."""
    padded = np.zeros((len(matrices), max(map(len, matrices)), matrices[0].shape[1]))
    for target, matrix in zip(padded, matrices, strict=True):
        target[: len(matrix)] = matrix
    return padded


def normalize_signs(vectors: Floats) -> Floats:
    """Normalize each column's arbitrary sign, so that it is independent of units and platform."""
    return np.asarray(vectors * np.copysign(1, np.sqrt(np.arange(2, len(vectors) + 2)) @ vectors))
