"""Detect an unpenalized column whose variance comes almost entirely from a few rows.

A fit without those rows is still determined, but computing it from sums over all rows loses
precision. `compress_rows` and `build_problem` then switch to numerically stable algorithms.
"""

from collections.abc import Sequence

import numpy as np

from multipen.arrays import Floats
from multipen.design.design import Design

EXTREME_FRACTION = 1e-5
"""A set of rows with less than this fraction of a column's variance needs the stable algorithms."""


def has_extreme_values(
    design: Design, full_root: Floats, roots: Sequence[Floats], are_held_out: bool
) -> bool:
    """Return whether a training set has under `EXTREME_FRACTION` of a numeric column's variance.

    `full_root` is a root of all rows. `roots` are those of the training sets, or of their
    complements if `are_held_out`.
    """
    columns = design.unpenalized_numeric_columns
    if not len(columns):
        return False
    # The last selected column is overwritten by the constant.
    selected, moments = np.append(columns, 0), np.empty((1 + len(roots), 2, len(columns) + 1))
    for out, root in zip(moments, [full_root, *roots], strict=True):
        values = root[:, selected]
        values[:, -1] = root[:, :-1] @ design.constant_coefficients
        out[:] = np.einsum("ij,ij->j", values, values), values[:, -1] @ values
    if are_held_out:
        moments[1:] = moments[0] - moments[1:]
    squares, sums, weights = moments[:, 0, :-1], moments[:, 1, :-1], moments[:, 0, -1:]
    variation = squares - sums**2 / np.where(weights > 0, weights, 1)
    return bool((variation[1:] < EXTREME_FRACTION * variation[0]).any())
