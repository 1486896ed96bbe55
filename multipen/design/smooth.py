"""Build and evaluate the columns of an `s()` term, for `formula/terms/`.

The basis is constrained to sum to zero over the rows, and rotated so that its penalty is diagonal.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multipen.arrays import Floats, RowIndexer, Variables, to_dense
from multipen.bases import BASES, Basis, BasisFunctions, BasisRequest, RowAverager
from multipen.bases.resampling import resample_basis
from multipen.design.columns import Columns
from multipen.design.constraints import compute_orthogonal_complement
from multipen.design.dataset import Dataset
from multipen.design.smooth_spec import LINEAR_BASIS, Margin
from multipen.linalg import compute_r_factor, invert_upper_triangular, normalize_signs
from multipen.penalties import diagonalize_penalty


@dataclass(frozen=True)
class PenalizedColumns:
    """The columns of a smooth before `by` multiplies them, with their penalties."""

    columns: Columns
    diagonals: Floats
    """(J, width): the diagonal of each penalty."""
    penalty_units: tuple[float, ...]
    """See `SmoothSpec.penalty_units`."""


@dataclass(frozen=True)
class SmoothColumns:
    """Basis functions of (x - origin) / span. All the covariates share one span."""

    keys: tuple[str, ...]
    origin: Floats
    span: float
    knots: Floats
    """In the units of x."""
    functions: BasisFunctions
    is_resampled: bool = False
    """Whether `functions` use other breakpoints than `knots`, so as to contain no data values."""

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.functions.size

    def fill(self, variables: Variables, rows: RowIndexer, out: Floats) -> None:
        """Write the columns at `rows` into the column-major `out`."""
        x = get_covariates(self.keys, variables, rows)
        self.functions.fill(_rescale(x, self.origin, self.span), out)

    def matvec(self, variables: Variables, rows: RowIndexer, coefficients: Floats) -> Floats:
        """Return the columns at `rows` times `coefficients`, by evaluating a single function."""
        scaled_x = _rescale(get_covariates(self.keys, variables, rows), self.origin, self.span)
        out = np.empty((len(scaled_x), 1))
        self.functions.combine(coefficients[:, None]).fill(scaled_x, out)
        return out[:, 0]

    def combine(self, matrix: Floats) -> Self:
        """Return these columns times `matrix`."""
        return replace(self, functions=self.functions.combine(matrix))


def get_covariates(
    keys: tuple[str, ...], variables: Variables, rows: RowIndexer = slice(None)
) -> Floats:
    """Return the variables `keys` at `rows`: as (n,) for one key, or as (n, d) for several."""
    columns = [to_dense(variables[key][rows]).reshape(-1) for key in keys]
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def build_margin_basis(
    margin: Margin, dataset: Dataset, needs_full_standard_map: bool = False
) -> tuple[SmoothColumns, Basis, RowAverager]:
    """Return a margin's unconstrained columns, their basis, and a `RowAverager` over [0, 1]."""
    assert margin.traits
    assert margin.knots is not None
    assert margin.bounds is not None
    keys, (lower, upper) = margin.keys, margin.bounds
    span = float(np.max(upper - lower))

    def rescale_covariates(partition: Dataset) -> Dataset:
        x = _rescale(get_covariates(keys, partition.variables), lower, span)
        return replace(partition, variables={"x": x})

    def compute_average(mean_function: Callable[[Floats], Floats]) -> Floats:
        return rescaled.compute_mean(lambda partition: mean_function(partition.variables["x"]))

    rescaled = dataset.map_partitions(rescale_covariates)
    request = BasisRequest(margin.k, margin.traits.orders, span, needs_full_standard_map)
    kind = BASES["cr" if margin.basis == LINEAR_BASIS else margin.basis]
    knots, order = _rescale(margin.knots, lower, span), request.orders[:1]
    basis, resampled = kind.build(compute_average, knots, request), None
    if margin.has_row_knots and len(keys) == 1 and order in ((2,), (3,), (4,)):
        resampled = resample_basis(basis, knots, outer_degree=order[0] - 1)
        basis = replace(basis, functions=resampled or basis.functions)
    columns = SmoothColumns(keys, lower, span, margin.knots, basis.functions, resampled is not None)
    return columns, basis, compute_average


def build_smooth(
    margin: Margin, dataset: Dataset, is_centered: bool, select: bool
) -> PenalizedColumns:
    """Build an `s()` term. With `select`, prepare its null space for the extra penalty ‖θ‖²."""
    assert margin.traits
    columns, basis, average = build_margin_basis(margin, dataset)
    size = basis.functions.size
    z = (
        compute_orthogonal_complement(average(basis.functions.compute_mean))
        if is_centered
        else np.eye(size)
    )
    rotation, diagonal = diagonalize_penalty(basis.penalty_root @ z)
    transform = z @ rotation
    if basis.standard_map is not None:
        _standardize_null_space(transform, np.count_nonzero(diagonal), basis.standard_map, select)
    transform = normalize_signs(transform)
    if not (margin.is_penalized and diagonal.any()):
        return PenalizedColumns(columns.combine(transform), np.zeros((0, len(diagonal))), ())
    penalty_units = (columns.span**margin.traits.unit_power,)
    return PenalizedColumns(columns.combine(transform), diagonal[None], penalty_units)


def _standardize_null_space(
    transform: Floats, rank: int | np.intp, standard_map: Floats, select: bool
) -> None:
    """Orthonormalize the unpenalized columns of `transform` in the standard coefficients, in place.

    Their scale adds a constant to REML, and this choice gives the value that mgcv prints. With
    `select`, the penalized columns are made orthogonal to them, which does not change the penalty.
    """
    penalized, null_space = transform[:, :rank], transform[:, rank:]
    if null_space.size:
        null_space[:] = null_space @ invert_upper_triangular(
            compute_r_factor(standard_map @ null_space)
        )
    if select:
        penalized -= null_space @ ((standard_map @ null_space).T @ (standard_map @ penalized))


def _rescale(x: Floats, origin: Floats, span: float) -> Floats:
    scaled = np.subtract(x, origin, dtype=float)
    scaled *= 1 / span
    return scaled
