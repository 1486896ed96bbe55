"""The interfaces and data classes that every basis module uses.

A basis only builds and evaluates its functions. `design/` applies the constraints. The values of
one covariate have the shape (n,), and those of d covariates (n, d). Knots follow the same rule.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from multipen.arrays import Floats
from multipen.errors import UnsupportedError

type Orders = tuple[int | None, ...]
"""The value of `m=` in the formula, with None for NA."""

type RowAverager = Callable[[Callable[[Floats], Floats]], Floats]
"""A basis's only access to the training rows, which may be partitioned. It takes a function that
computes a mean over one partition's x, and returns that mean over all the rows."""


class BasisFunctions(Protocol):
    """k functions of the covariates."""

    @property
    def size(self) -> int:
        """The number of functions, k."""

    def fill(self, x: Floats, out: Floats) -> None:
        """Write their values at `x` into the column-major `out` (n, k)."""

    def compute_mean(self, x: Floats) -> Floats:
        """Return their means over `x`, (k,)."""

    def combine(self, matrix: Floats) -> Self:
        """Return the functions whose values are these values times `matrix` (k, r)."""


@dataclass(frozen=True)
class Traits:
    """The properties of a kind of basis, for a given `m=` and number of covariates."""

    orders: tuple[int, ...]
    """`m=`, with its defaults filled in."""
    least_k: int
    """The minimum basis dimension."""
    default_k: int | None
    """None means that k is always the number of distinct values."""
    unit_power: int
    """Multiplying the covariates by c divides the penalty by c to this power."""
    is_cardinal: bool = False
    """Whether the standard coefficients are the values at the knots."""
    is_cyclic: bool = False
    needs_k_values: bool = True
    """Whether k may not exceed the number of distinct values."""
    has_constant: bool = True
    """Whether the functions span the constant, so that a term needs a constraint."""


@dataclass(frozen=True)
class BasisRequest:
    """The parameters of one basis, for `place_knots` and `build`."""

    k: int
    orders: tuple[int, ...]
    covariate_scale: float = 1.0
    """The divisor that rescaled the covariates to [0, 1]."""
    needs_full_standard_map: bool = False
    """Whether `Basis.standard_map` must be square."""


@dataclass(frozen=True)
class Basis:
    """Functions of covariates on [0, 1], and the penalty θ'Sθ on their coefficients."""

    functions: BasisFunctions
    penalty_root: Floats
    """(rank, k), of full row rank, with S = root' root. Forming S would halve the precision."""
    standard_map: Floats | None = None
    """(r, k): the map from θ to the coefficients of the basis's standard parameterization, or at
    least to those of its unpenalized functions. Tensor products and null space penalties depend on
    their sum of squares. None means that it equals the sum of squares of θ."""
    orthonormalizer: Floats | None = None
    """(k, k): the combinations that are orthonormal over the knots, if the functions are not."""


class BasisKind(Protocol):
    """The implementation of one value of `bs=`: a module with these three functions."""

    def describe(self, m: Orders, dimension: int) -> Traits:
        """Validate `m=` and the number of covariates, and return the traits of the basis."""

    def place_knots(
        self, unique_x: Floats, request: BasisRequest, user_knots: Floats | None
    ) -> Floats:
        """Choose knots from the sorted `unique_x`, or validate the sorted `user_knots`."""

    def build(self, average: RowAverager, knots: Floats, request: BasisRequest) -> Basis:
        """Build the functions. The covariates and `knots` are rescaled: the rows span [0, 1]."""


def evaluate_functions(functions: BasisFunctions, x: Floats) -> Floats:
    """Return the values (n, k) of `functions` at `x`."""
    values = np.empty((len(x), functions.size), order="F")
    functions.fill(x, values)
    return values


def format_orders(m: Orders) -> str:
    """Return `m` in R's syntax, for an error message."""
    text = ", ".join("NA" if order is None else str(order) for order in m)
    return text if len(m) == 1 else f"c({text})"


def check_univariate(dimension: int) -> None:
    """Raise `UnsupportedError` if `dimension`, the number of covariates, exceeds 1."""
    if dimension > 1:
        raise UnsupportedError(
            f"this basis takes one covariate, not {dimension}. Use te() or bs='tp'."
        )


def check_cubic(m: Orders, dimension: int) -> None:
    """Raise `UnsupportedError` unless there is one covariate and `m` is 2 or unset."""
    check_univariate(dimension)
    if m not in ((), (None,), (2,)):
        raise UnsupportedError(
            "this basis is cubic, so m= other than 2 is not supported, but received "
            f"m={format_orders(m)}. Use bs='tp' or bs='ps'."
        )
