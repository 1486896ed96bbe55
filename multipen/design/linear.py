"""The columns of parametric terms: numeric variables, coded factors and their interactions."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np

from multipen.arrays import Floats, RowIndexer, Variables, to_dense
from multipen.design.blocks import split_into_blocks
from multipen.design.columns import evaluate_columns


@dataclass(frozen=True)
class CodedVariable:
    """One variable as `width` columns: its values, or for a factor the rows of `contrast`."""

    key: str
    width: int
    contrast: Floats | None = None

    def evaluate(self, variables: Variables, rows: RowIndexer) -> Floats:
        """Return the columns at `rows`."""
        values: Any = to_dense(variables[self.key][rows])
        columns = values.reshape(-1, self.width) if self.contrast is None else self.contrast[values]
        return np.asarray(columns)


type VariableProduct = tuple[CodedVariable, ...]
"""All products of one column per variable, the first varying fastest. Empty is the intercept."""


@dataclass(frozen=True)
class LinearColumns:
    """The concatenated columns of several interactions, minus `shift`."""

    products: tuple[VariableProduct, ...]
    shift: Floats | None = None

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of the input variables."""
        return tuple(coded.key for product in self.products for coded in product)

    @cached_property
    def width(self) -> int:
        """The number of columns."""
        return sum(prod(coded.width for coded in product) for product in self.products)

    @property
    def is_factor(self) -> bool:
        """Whether the columns code a single factor, so that each row is one of `level_rows`."""
        return (
            len(self.products) == len(self.keys) == 1 and self.products[0][0].contrast is not None
        )

    @property
    def level_rows(self) -> Floats:
        """(levels, width): a factor's columns at each level."""
        contrast = self.products[0][0].contrast
        assert contrast is not None
        return contrast if self.shift is None else contrast - self.shift

    def fill(self, variables: Variables, rows: RowIndexer, out: Floats) -> None:
        """Write the columns at `rows` into `out`."""
        start = 0
        for product in self.products:
            block = product[0].evaluate(variables, rows) if product else np.ones((1, 1))
            for coded in product[1:]:
                values = coded.evaluate(variables, rows)
                block = (values[:, :, None] * block[:, None]).reshape(len(out), -1)
            out[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        if self.shift is not None:
            out -= self.shift

    def matvec(self, variables: Variables, rows: RowIndexer, coefficients: Floats) -> Floats:
        """Return the columns at `rows`, times `coefficients`."""
        if self.is_factor:
            return np.asarray((self.level_rows @ coefficients)[variables[self.keys[0]][rows]])
        results = (
            evaluate_columns(self, variables, block) @ coefficients
            for block in split_into_blocks(rows, self.width)
        )
        return np.concatenate([np.zeros(0), *results])

    def compute_mean(self, variables: Variables, weights: Floats) -> Floats:
        """Return each column's weighted mean. It is exact for a constant column."""
        first_row: Floats = evaluate_columns(self, variables, slice(0, 1))[0]
        return first_row + self.with_shift(first_row).compute_raw_moment(variables, weights, 1)

    def with_shift(self, shift: Floats) -> Self:
        """Return the same columns with another `shift`."""
        return replace(self, shift=shift)

    def compute_raw_moment(self, variables: Variables, weights: Floats, power: int) -> Floats:
        """Return the weighted mean of each column raised to `power`."""
        if self.is_factor:
            powers = self.level_rows**power
            level_weights = (
                np.bincount(variables[self.keys[0]], weights, len(powers)) / weights.sum()
            )
            return np.asarray(level_weights @ powers)
        total = np.zeros(self.width)
        for rows in split_into_blocks(slice(0, len(weights)), self.width):
            total += weights[rows] @ evaluate_columns(self, variables, rows) ** power
        return total / float(weights.sum())


@dataclass(frozen=True)
class MixedColumns:
    """Linear columns times a square `matrix`, which also maps coefficients to the data's units."""

    columns: LinearColumns
    matrix: Floats

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of the input variables."""
        return self.columns.keys

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.columns.width

    def fill(self, variables: Variables, rows: RowIndexer, out: Floats) -> None:
        """Write the columns at `rows` into `out`."""
        self.columns.fill(variables, rows, out)
        out[:] = out @ self.matrix

    def matvec(self, variables: Variables, rows: RowIndexer, coefficients: Floats) -> Floats:
        """Return the columns at `rows`, times `coefficients`."""
        return self.columns.matvec(variables, rows, self.matrix @ coefficients)
