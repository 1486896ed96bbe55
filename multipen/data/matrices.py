"""Matrix-valued variables: a matrix in the user's mapping, or several columns of a frame.

`Table` validates the user's matrices with `as_matrix`, and returns each as a `NamedMatrix`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from multipen.arrays import Bools, Matrix, to_dense
from multipen.errors import DataError


@dataclass(frozen=True)
class NamedMatrix:
    """Floats (n, w), dense or sparse, with the names that error messages use."""

    values: Matrix
    name: str
    columns: Sequence[str] | None = None

    def __getitem__(self, row_mask: Bools) -> Self:
        return replace(self, values=self.values[row_mask])

    def find_missing_masks(self) -> dict[str, Bools]:
        """Return the NaN mask of each column that has a NaN."""
        return self._find_nonfinite_masks(np.isnan)

    def get_finite_values(self) -> Matrix:
        """Return the values. Raise `DataError` if any is infinite."""
        for name, mask in self._find_nonfinite_masks(np.isinf).items():
            raise DataError(f"{name} is infinite in {mask.sum()} of the rows. Drop those rows.")
        return self.values

    def _find_nonfinite_masks(self, predicate: Any) -> dict[str, Bools]:
        with np.errstate(all="ignore"):  # a finite sum rules out NaN and infinity in a column
            candidates = np.flatnonzero(~np.isfinite(np.ones(self.values.shape[0]) @ self.values))
        masks = {
            self.columns[index] if self.columns else f"{self.name}[{index}]": predicate(
                to_dense(self.values[:, index : index + 1])[:, 0]
            )
            for index in candidates.tolist()
        }
        return {name: mask for name, mask in masks.items() if mask.any()}


def is_matrix(value: Any) -> bool:
    """Whether an entry of the user's mapping has two dimensions."""
    return getattr(value, "ndim", None) == 2


def as_matrix(value: Any, name: str) -> Matrix:
    """Convert a matrix to floats. A sparse matrix becomes a CSR copy."""
    if hasattr(value, "columns"):
        raise DataError(
            f"The entry {name} is a data frame. Pass that frame itself as the data, or join its "
            "columns to the data and use a glob."
        )
    if value.dtype.kind not in "biufO" or 0 in value.shape[1:]:
        raise DataError(f"{name} must have columns of real numbers, but is {value.dtype}.")
    if sparse.issparse(value):
        matrix = sparse.csr_array(value, dtype=float, copy=True)
        matrix.sum_duplicates()
        return matrix
    try:
        return np.asarray(np.ma.filled(value.astype(float, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must hold numbers: {error}.") from None


def stack_matrices(top: Matrix, bottom: Matrix, name: str) -> Matrix:
    """Stack two matrices vertically. The result is sparse if either is."""
    check_column_count(bottom, top.shape[1], name)
    if sparse.issparse(top) or sparse.issparse(bottom):
        return sparse.vstack([sparse.csr_array(top), sparse.csr_array(bottom)], format="csr")
    return np.concatenate([top, bottom])


def check_column_count(matrix: Matrix, width: int, name: str) -> None:
    """Raise `DataError` unless `matrix` has the fitted column count `width`."""
    if matrix.shape[1] != width:
        raise DataError(f"{name} has {matrix.shape[1]} columns, but was fitted with {width}.")
