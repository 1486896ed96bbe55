"""Natural cubic splines with the penalty ∫ g''², for the `cr`, `ss` and `tp` bases.

They are built by integrating g'' twice. Unlike interpolating values, that is numerically stable
when knots nearly coincide.
"""

import numpy as np

from multipen.arrays import Floats
from multipen.bases.basis import Basis
from multipen.bases.piecewise import PiecewiseCubic
from multipen.kernels import compile_kernel
from multipen.linalg import compute_r_factor, invert_upper_triangular


def build_natural_splines(knots: Floats, interior_d2: Floats) -> Basis:
    """Return a basis of the linear functions and r natural splines on the m `knots`.

    `interior_d2` (r, m - 2) holds the splines' g'' at the interior knots. The r + 2 functions
    are orthonormal over the knots. The first is constant, and the second is linear.
    """
    size = len(interior_d2) + 2
    d2 = np.concatenate([np.zeros((2, len(knots) - 2)), interior_d2])
    pieces, root = integrate_second_derivatives(knots, d2, np.eye(size, 2))
    transform = invert_upper_triangular(compute_r_factor(pieces[:, 1:, 0].T))
    functions = PiecewiseCubic.from_knots(knots, pieces.reshape(size, -1)).combine(transform)
    return Basis(functions, compute_r_factor(root[2:].T) @ transform[2:])


def compute_second_derivatives(knots: Floats, jumps: Floats) -> Floats:
    """Return g'' at the interior knots, given the `jumps` (r, m) of the third derivative."""
    return np.asarray((np.diff(knots[:-1]) * jumps[:, :-2].cumsum(axis=1)).cumsum(axis=1))


def integrate_second_derivatives(
    knots: Floats, interior_d2: Floats, initial_values: Floats
) -> tuple[Floats, Floats]:
    """Return the polynomial coefficients (r, m + 1, 4) of r splines, and a root of ∫ g''².

    `initial_values` (r, 2) holds their values and slopes at the first knot.
    """
    size, m = len(initial_values), len(knots)
    d2, pieces = np.zeros((size, m)), np.zeros((size, m + 1, 4))
    d2[:, 1:-1], pieces[:, 0, :2] = interior_d2, initial_values
    root = np.empty((size, 2 * (m - 1)))
    _integrate_pieces(knots, d2, pieces, root)
    return pieces, root


@compile_kernel
def _integrate_pieces(knots: Floats, d2: Floats, pieces: Floats, root: Floats) -> None:
    """Fill `pieces` from left to right, starting from piece 0, and `root` with a root of ∫ g''²."""
    for j in range(len(pieces)):
        value, slope = pieces[j, 0, 0], pieces[j, 0, 1]
        for i in range(len(knots)):
            left = d2[j, i]
            pieces[j, i + 1, 0], pieces[j, i + 1, 1], pieces[j, i + 1, 2] = value, slope, left / 2
            if i + 1 < len(knots):
                h, increment = knots[i + 1] - knots[i], d2[j, i + 1] - left
                pieces[j, i + 1, 3] = increment / (6 * h) if h > 0 else 0.0
                value += h * (slope + h * (left / 2 + increment / 6))
                slope += h * (left + increment / 2)
                # Where g'' is linear, ∫ g''² = h (its mean)² + h (its increment)² / 12.
                root[j, 2 * i] = np.sqrt(h) * (left + increment / 2)
                root[j, 2 * i + 1] = np.sqrt(h / 12) * increment
