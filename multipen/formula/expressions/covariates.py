"""The evaluated expressions of the fitted rows, as the inputs from which terms are built.

Model preparation wraps each value from `Evaluator` in a `Covariate`, for `formula.terms`.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import patsy

from multipen.arrays import Floats, to_dense
from multipen.data.factor import Factor
from multipen.errors import DataError, FormulaError, format_names
from multipen.formula.parsing.syntax import Name, Node, format_node


@dataclass(frozen=True)
class Covariate:
    """One expression and its values: floats (n,) or (n, w), or a factor with no unused level."""

    node: Node
    value: Floats | Factor
    columns: Sequence[str] | None = None
    """The names of the data columns, if the value is a matrix of several of them."""

    @property
    def key(self) -> str:
        """The name used in term labels and in `Dataset.variables`."""
        return make_variable_key(self.node)

    @property
    def width(self) -> int:
        """The number of columns, or of levels for a factor."""
        if isinstance(self.value, Factor):
            return len(self.value.levels)
        return 1 if self.value.ndim == 1 else int(self.value.shape[1])


def make_variable_key(node: Node) -> str:
    """Return an expression's key: its text, without the backticks if it is a column name."""
    return node.name if isinstance(node, Name) and node.spelling[0] == "`" else format_node(node)


def as_covariate(node: Node, value: Any, matrix_columns: Mapping[str, Sequence[str]]) -> Covariate:
    """Wrap an evaluated expression in a `Covariate`. Booleans become a factor, as in R."""
    if isinstance(value, Factor) or value.dtype == bool:
        value = Factor.from_values(value).drop_unused_levels()
        if value.contrast is not None and len(value.levels) > 1:
            _check_contrast(node, value)
    return Covariate(node, value, matrix_columns.get(node.name) if isinstance(node, Name) else None)


def _check_contrast(node: Node, factor: Factor) -> None:
    """Apply the contrast once, because patsy's errors name neither the term nor the levels."""
    contrast, levels = factor.contrast, list(factor.levels)
    with suppress(ValueError, TypeError, LookupError, patsy.PatsyError):
        if hasattr(contrast, "code_without_intercept"):
            coder = contrast() if isinstance(contrast, type) else contrast
            contrast = coder.code_without_intercept(levels)
        matrix = np.asarray(getattr(contrast, "matrix", contrast), dtype=float)
        if matrix.ndim == 2 and len(matrix) == len(levels) and np.isfinite(matrix).all():
            return
    raise FormulaError(
        f"{format_node(node)}: the contrast does not match the {len(levels)} levels "
        f"{format_names(levels)}. Treatment and Sum take one level or its index, Poly takes a "
        "number for each level, and a matrix has a row of numbers for each level."
    )


def as_vector(value: Any, description: str) -> Floats:
    """Return a response, an offset or a smooth's covariate as floats (n,)."""
    if isinstance(value, Factor):
        raise DataError(
            f"{description} must be numeric, but holds labels such as {value.levels[0]!r}. "
            "Convert it to numbers."
        )
    if value.ndim == 2 and value.shape[1] != 1:
        raise DataError(f"{description} must be one column, but has {value.shape[1]}.")
    return np.asarray(to_dense(value), dtype=float).reshape(-1)
