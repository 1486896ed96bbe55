"""Piecewise cubic functions: the representation in which most bases are evaluated and saved.

Evaluating k functions costs O(k) per row, regardless of the number of knots.
"""

from dataclasses import dataclass
from math import factorial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from multipen.arrays import Floats
from multipen.kernels import compile_kernel

type PieceIndices = NDArray[np.uint32]


@dataclass(frozen=True)
class PiecewiseCubic:
    """k functions that are cubic between m knots, and on either side of them."""

    origins: Floats
    """(m + 2,): the origin of each piece, then infinity. Piece 0 lies left of the first knot."""
    coefficients: Floats
    """(k, 4 (m + 1)): piece by piece, the coefficients of powers 0 to 3 of x - origin."""
    cells: PieceIndices
    """The piece index at each edge of a uniform grid on [0, 1]. It avoids most binary searches."""

    def __post_init__(self) -> None:
        # The kernels do not check array bounds, and these arrays may come from a saved file.
        piece_count = len(self.origins) - 1
        is_valid = self.coefficients.shape[1:] == (4 * piece_count,) and self.origins[-1] == np.inf
        if not (is_valid and len(self.cells) > 1 and self.cells.max() < piece_count):
            raise ValueError(
                f"a spline's origins, cells and coefficients of shape {self.coefficients.shape} "
                "do not match its knots"
            )

    @classmethod
    def from_knots(cls, knots: Floats, coefficients: Floats) -> Self:
        """Create the functions from sorted `knots`, and build the lookup table `cells`."""
        cell_count = 1 << max(8, len(knots).bit_length() + 2)  # a power of 2 scales x exactly
        # Knots outside [0, 1] are counted in the first or the last cell.
        edges = np.ceil(knots * cell_count).clip(1, cell_count).astype(np.intp)
        cells = np.bincount(edges, minlength=cell_count + 1).cumsum(dtype=np.uint32)
        return cls(np.concatenate([knots[:1], knots, [np.inf]]), coefficients, cells)

    @classmethod
    def of(cls, spline: Any, knots: Floats, degree: int) -> Self:
        """Convert a SciPy `spline` with k outputs between `knots`, and extrapolate it linearly."""
        origins = np.concatenate([knots[:1], knots])
        pieces = np.zeros((spline.c.shape[-1], len(origins), 4))
        for power in range(degree + 1):
            pieces[:, :, power] = spline(origins, power).T / factorial(power)
        pieces[:, [0, -1], 2:] = 0
        return cls.from_knots(knots, pieces.reshape(len(pieces), -1))

    @property
    def size(self) -> int:
        """The number of functions."""
        return len(self.coefficients)

    def fill(self, x: Floats, out: Floats) -> None:
        """Write the values at `x` (n,) into the column-major `out` (n, k)."""
        _evaluate_pieces(*self._locate_pieces(x), self.coefficients, out.T)

    def compute_mean(self, x: Floats) -> Floats:
        """Return the means over `x`, from the sums of powers within each piece."""
        sums = np.zeros(self.coefficients.shape[1])
        for start in range(0, len(x), 8192):  # the scratch arrays then stay in cache
            _sum_powers(*self._locate_pieces(x[start : start + 8192]), sums)
        return self.coefficients @ sums / len(x)

    def combine(self, matrix: Floats) -> Self:
        """Return the functions whose values are these values times `matrix` (k, r)."""
        return type(self)(self.origins, matrix.T @ self.coefficients, self.cells)

    def _locate_pieces(self, x: Floats) -> tuple[PieceIndices, Floats]:
        starts, offsets = np.empty(len(x), np.uint32), np.empty(len(x))
        _find_pieces(x, self.origins, self.cells, starts, offsets)
        return starts, offsets


# Indices in the kernels are unsigned, which removes numba's check for a negative index.
_1, _2, _3 = np.uint64(1), np.uint64(2), np.uint64(3)


@compile_kernel
def _find_pieces(
    x: Floats, origins: Floats, cells: PieceIndices, starts: PieceIndices, offsets: Floats
) -> None:
    """Write each x's first coefficient index to `starts`, and its x - origin to `offsets`."""
    cell_count = len(cells) - 1
    for row in range(len(x)):
        position = x[row] * cell_count
        position = position if position > 0 else 0.0
        cell = np.uint64(position if position < cell_count else cell_count - 1.0)
        piece = np.uint64(cells[cell])
        piece += np.uint64(origins[piece + _1] <= x[row])
        if origins[piece + _1] <= x[row]:
            last = np.uint64(cells[cell + _1])
            while piece < last:
                middle = (piece + last + _1) >> _1
                if origins[middle] <= x[row]:
                    piece = middle
                else:
                    last = middle - _1
        starts[row], offsets[row] = piece << _2, x[row] - origins[piece]


@compile_kernel
def _evaluate_pieces(
    starts: PieceIndices, offsets: Floats, coefficients: Floats, out: Floats
) -> None:
    for j in range(len(out)):
        c, values = coefficients[j], out[j]
        for row in range(len(starts)):
            i, t = np.uint64(starts[row]), offsets[row]
            values[row] = c[i] + t * (c[i + _1] + t * (c[i + _2] + t * c[i + _3]))


@compile_kernel
def _sum_powers(starts: PieceIndices, offsets: Floats, sums: Floats) -> None:
    for row in range(len(starts)):
        i, t = np.uint64(starts[row]), offsets[row]
        sums[i] += 1.0
        sums[i + _1] += t
        sums[i + _2] += t * t
        sums[i + _3] += t * t * t
