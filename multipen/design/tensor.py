"""Build and evaluate the columns of `te()` and `ti()` terms (Wood 2006), for `formula/terms/`.

The columns are all products of one function from each margin, and margin j's penalty is
I ⊗ S_j ⊗ I. Once each margin is rotated to a diagonal S_j, all of these are diagonal. The
identity factors make the penalty depend on the parameterization of the other margins, so each
margin is first expressed in its standard coefficients, or in its values at evenly spaced points.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import Self

import numpy as np

from multipen.arrays import Floats, RowIndexer, Variables
from multipen.design.blocks import count_rows, split_into_blocks
from multipen.design.columns import Columns, evaluate_columns
from multipen.design.constraints import absorb_constraints, compute_orthogonal_complement
from multipen.design.dataset import Dataset
from multipen.design.random_effects import RandomEffectColumns
from multipen.design.smooth import PenalizedColumns, SmoothColumns, build_margin_basis
from multipen.design.smooth_spec import RANDOM_EFFECT_BASIS, Margin
from multipen.errors import DataError, UnsupportedError
from multipen.penalties import diagonalize_penalty

MAX_CONDITION = 1e10
"""Above this condition number, a margin's values at evenly spaced points do not determine it."""


@dataclass(frozen=True)
class TensorColumns:
    """Products of the margins' columns, the last varying fastest, times `matrix`."""

    margins: tuple[Columns, ...]
    matrix: Floats | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of the input variables."""
        return tuple(key for margin in self.margins for key in margin.keys)

    @property
    def width(self) -> int:
        """The number of columns."""
        return prod(m.width for m in self.margins) if self.matrix is None else self.matrix.shape[1]

    @property
    def knots(self) -> dict[str, Floats]:
        """The knots of each margin that is a spline, by the names of its covariates."""
        splines = (margin for margin in self.margins if isinstance(margin, SmoothColumns))
        return {",".join(margin.keys): margin.knots.copy() for margin in splines}

    def fill(self, variables: Variables, rows: RowIndexer, out: Floats) -> None:
        """Write the columns at `rows` into the column-major `out`."""
        products = _compute_khatri_rao(*self._evaluate_factors(variables, rows))
        if self.matrix is None:
            out[:] = products.T
        else:
            np.matmul(self.matrix.T, products, out=out.T)

    def matvec(self, variables: Variables, rows: RowIndexer, coefficients: Floats) -> Floats:
        """Return the columns at `rows`, times `coefficients`."""
        theta = coefficients if self.matrix is None else self.matrix @ coefficients
        theta_matrix = theta.reshape(-1, self.margins[-1].width)
        pairs = (
            self._evaluate_factors(variables, block)
            for block in split_into_blocks(rows, len(theta))
        )
        results = (np.einsum("ij,ij->j", left, theta_matrix @ right) for left, right in pairs)
        return np.concatenate([np.zeros(0), *results])

    def compute_product_means(self, variables: Variables) -> Floats:
        """Return the mean of each product over all the rows, before `matrix` is applied."""
        n = len(variables[self.keys[0]])
        pairs = (
            self._evaluate_factors(variables, rows)
            for rows in split_into_blocks(slice(0, n), self.width)
        )
        return np.ravel(sum(left @ right.T for left, right in pairs) / n)

    def combine(self, matrix: Floats) -> Self:
        """Return these columns times `matrix`."""
        return replace(self, matrix=matrix if self.matrix is None else self.matrix @ matrix)

    def _evaluate_factors(self, variables: Variables, rows: RowIndexer) -> tuple[Floats, Floats]:
        """Return the products of the leading margins, and the last margin, each as (width, n)."""
        *leading, last = [evaluate_columns(margin, variables, rows).T for margin in self.margins]
        return reduce(_compute_khatri_rao, leading or [np.ones((1, count_rows(rows)))]), last


def _compute_khatri_rao(left: Floats, right: Floats) -> Floats:
    """Return the column-wise Kronecker product (a b, n) of `left` (a, n) and `right` (b, n)."""
    return (left[:, None] * right).reshape(len(left) * len(right), -1)


def build_tensor_product(
    margins: Sequence[Margin], dataset: Dataset, uses_point_values: bool, is_centered: bool
) -> PenalizedColumns:
    """Build a tensor product smooth, with one penalty for each penalized margin."""
    margin_columns, eigenvalues = zip(
        *(_build_margin(m, dataset, uses_point_values) for m in margins), strict=True
    )
    columns, sizes = TensorColumns(margin_columns), [len(values) for values in eigenvalues]
    penalized = [
        j for j, margin in enumerate(margins) if margin.is_penalized and eigenvalues[j].any()
    ]
    indices = np.unravel_index(np.arange(columns.width), sizes)
    diagonals = np.array([eigenvalues[j][indices[j]] for j in penalized]).reshape(-1, columns.width)
    penalty_units = tuple(float(eigenvalues[j].max()) for j in penalized)
    if not is_centered:
        return PenalizedColumns(columns, diagonals, penalty_units)
    if diagonals.any(axis=0).all():
        raise UnsupportedError(
            "a margin whose penalty has order 0 is not supported in te(). "
            "Use ti(), or set m= to 1 or more."
        )
    means = dataset.compute_mean(
        lambda partition: columns.compute_product_means(partition.variables)
    )
    matrix, diagonals = absorb_constraints(means[None], diagonals)
    return PenalizedColumns(columns.combine(matrix), diagonals, penalty_units)


def _build_margin(
    margin: Margin, dataset: Dataset, uses_point_values: bool
) -> tuple[Columns, Floats]:
    """Return a margin's rotated columns, and the diagonal of their penalty."""
    if margin.basis == RANDOM_EFFECT_BASIS:
        effect = RandomEffectColumns(margin.keys, margin.level_counts)
        return effect, np.ones(effect.width)
    assert margin.traits
    uses_point_values &= len(margin.keys) == 1 and not margin.traits.is_cardinal
    columns, basis, average = build_margin_basis(
        margin, dataset, needs_full_standard_map=not uses_point_values
    )
    transform: Floats = np.eye(columns.width)
    if basis.standard_map is not None and not uses_point_values:
        transform = np.linalg.inv(basis.standard_map).astype(float)
    if margin.is_centered:
        transform = transform @ compute_orthogonal_complement(
            average(basis.functions.compute_mean) @ transform
        )
    if uses_point_values:
        size = transform.shape[1]
        values = np.empty((size, size), order="F")
        basis.functions.combine(transform).fill(np.linspace(0, 1, size), values)
        if np.linalg.cond(values) > MAX_CONDITION:
            raise DataError(
                f"the margin of {margin.keys[0]} is not determined by its values at {size} evenly "
                "spaced points. Use bs='cr' or np=FALSE, or decrease k."
            )
        transform = transform @ np.linalg.inv(values)
    rotation, diagonal = diagonalize_penalty(basis.penalty_root @ transform)
    return columns.combine(transform @ rotation), diagonal
