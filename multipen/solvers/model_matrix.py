"""Products with the model matrix in solver coordinates, computed one block of rows at a time.

The GLM solver and leave-one-out use these, because they need individual rows and not only a root.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, override

import numpy as np
from scipy.linalg import blas

from multipen.arrays import Floats, Matrix
from multipen.design.blocks import split_indices
from multipen.design.dataset import Dataset
from multipen.design.indicators import IndicatorForm, IndicatorRows, to_fastest_format
from multipen.linalg import compute_r_factor, invert_upper_triangular
from multipen.solvers.coordinates import Coordinates
from multipen.solvers.quadratic import CholeskySolution
from multipen.solvers.solution import Solution

MAX_CACHED_CELLS = 100_000_000
"""A model matrix with at most this many entries is cached. A larger one is rebuilt on each pass."""
BLOCK_CELLS = 130_000
"""The number of entries in one block of rows, chosen to fit in the CPU cache."""


@dataclass(frozen=True)
class ModelMatrix:
    """The unweighted model matrix X (n, q)."""

    dataset: Dataset
    coordinates: Coordinates
    _cache: list[Any] = field(default_factory=list)

    @classmethod
    def from_dataset(cls, dataset: Dataset, coordinates: Coordinates) -> ModelMatrix:
        """Return an `IndicatorModelMatrix` if the design is mostly zeros, or else a dense one."""
        return (IndicatorModelMatrix if dataset.design.is_mostly_zeros else cls)(
            dataset, coordinates
        )

    @classmethod
    def get_shared(cls, partition: Dataset, coordinates: Coordinates) -> ModelMatrix:
        """Return the matrix of `partition`, cached on it for all the queries of one pass."""
        cache: dict[int, ModelMatrix] = vars(partition).setdefault("model_rows", {})
        return cache.setdefault(id(coordinates), cls.from_dataset(replace(partition), coordinates))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.dataset, self.coordinates)

    def clear_cache(self) -> None:
        """Release the cached rows."""
        self._cache.clear()

    def to_dense(self) -> Floats:
        """Return X as one array. Use it only for a model with few rows."""
        return np.concatenate([x for _, x in self._iter_blocks()])

    def matvec(self, theta: Floats) -> Floats:
        """Return Xθ."""
        return np.concatenate([x @ theta for _, x in self._iter_blocks()])

    def rmatvec(self, vector: Floats) -> Floats:
        """Return X'v."""
        return np.asarray(sum(vector[rows] @ x for rows, x in self._iter_blocks()))

    def compute_gram(self, weights: Floats) -> Floats:
        """Return X'WX. `weights` may be negative."""
        gram: Any = 0.0
        for rows, x in self._iter_blocks():
            scaled, is_negative = x * np.sqrt(np.abs(weights[rows]))[:, None], weights[rows] < 0
            gram = gram + scaled.T @ scaled
            if is_negative.any():
                gram -= 2 * (negative := scaled[is_negative]).T @ negative
        return np.asarray(gram)

    def compute_leverages(self, solution: Solution) -> Floats:
        """Return x'H⁻¹x for each row x. `solution` must hold a single fit."""
        blocks = (x for _, x in self._iter_blocks())
        if not isinstance(solution, CholeskySolution):
            return np.concatenate([(x * solution.solve(x[None])[0]).sum(axis=1) for x in blocks])
        root = solution.inverse_root[0].T
        whitened = (blas.dtrmm(1.0, root, x, side=1, lower=1, trans_a=1) for x in blocks)
        return np.concatenate([np.einsum("ij,ij->i", block, block) for block in whitened])

    def compute_quadratic_forms(self, matrix: Floats) -> Floats:
        """Return x' `matrix` x for each row x."""
        forms = [np.einsum("ij,ij->i", x, x @ matrix) for _, x in self._iter_blocks()]
        return np.concatenate(forms)

    def compute_unpenalized_leverages(self, root: Floats) -> Floats:
        """Return ‖x'L‖² for the first u entries x of each row, where L is `root` (u, u)."""
        whitened = (x[:, : len(root)] @ root for _, x in self._iter_blocks())
        return np.concatenate([np.einsum("ij,ij->i", x, x) for x in whitened])

    def _iter_blocks(self) -> Iterator[tuple[slice, Floats]]:
        if self.dataset.row_count * self.dataset.design.width > MAX_CACHED_CELLS:
            return self._build_blocks()
        blocks = self._cache[:] or list(self._build_blocks())
        self._cache[:] = blocks
        return iter(blocks)

    def _build_blocks(self) -> Iterator[tuple[slice, Floats]]:
        design, variables = self.dataset.design, self.dataset.variables
        for rows in split_indices(
            self.dataset.all_rows, max(BLOCK_CELLS // design.width // 16, 64) * 16 + 8
        ):
            yield rows, self.coordinates.transform_rows(design.build_block(variables, rows))


class IndicatorModelMatrix(ModelMatrix):
    """X = Z M, where Z stores factors of many levels as indicators and M maps to coordinates."""

    @property
    def indicator_matrix(self) -> IndicatorRows:
        """Z. Its dense unpenalized columns are orthonormal, so products with M stay accurate."""
        if not (cache := self._cache[:]):
            form, indices, upper = self._decomposition
            cache = [form.build_rows(self.dataset.variables, self.dataset.all_rows)]
            cache[0].dense[:, indices] = cache[0].dense[:, indices] @ invert_upper_triangular(upper)
            self._cache[:] = cache
        rows: IndicatorRows = cache[0]
        return rows

    @cached_property
    def transform(self) -> Matrix:
        """M, which maps solver coefficients to coefficients of Z."""
        form, indices, upper = self._decomposition
        width = len(self.coordinates.unpenalized) + len(self.coordinates.penalized)
        transform = form.matrix @ self.coordinates.to_design(np.eye(width))
        transform[indices] = upper @ transform[indices]
        return to_fastest_format(transform)

    @override
    def to_dense(self) -> Floats:
        return np.concatenate([x for _, x in self._build_blocks()])

    @override
    def matvec(self, theta: Floats) -> Floats:
        return self.indicator_matrix @ np.asarray(self.transform @ theta)

    @override
    def rmatvec(self, vector: Floats) -> Floats:
        return np.asarray(self.indicator_matrix.rmatvec(vector) @ self.transform)

    @override
    def compute_gram(self, weights: Floats) -> Floats:
        return np.asarray(
            self.transform.T @ (self.transform.T @ self.indicator_matrix.compute_gram(weights)).T
        )

    @override
    def compute_leverages(self, solution: Solution) -> Floats:
        return self.compute_quadratic_forms(solution.inverse[0])

    @override
    def compute_quadratic_forms(self, matrix: Floats) -> Floats:
        return self.indicator_matrix.compute_quadratic_forms(
            self.transform @ (self.transform @ matrix).T
        )

    @override
    def compute_unpenalized_leverages(self, root: Floats) -> Floats:
        factor = self.transform[:, : len(root)] @ root
        return self.indicator_matrix.compute_quadratic_forms(factor @ factor.T)

    @cached_property
    def _decomposition(self) -> tuple[IndicatorForm, Any, Floats]:
        """The indicator form, the indices of its dense unpenalized columns, and a root of them."""
        form, unpenalized = (
            IndicatorForm.from_design(self.dataset.design),
            self.coordinates.unpenalized,
        )
        root = self.coordinates.unwhitening[:, np.isin(unpenalized, form.dense_columns)]
        return (
            form,
            np.flatnonzero(np.isin(form.dense_columns, unpenalized)),
            compute_r_factor(root),
        )
