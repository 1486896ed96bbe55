"""Approximate a spline on other knots, as coarsely as the caller's error measure allows.

The new knots come from a binary partition of the range, whose cells are bisected where the error
is too large. If that needs too many cells, as it does in many dimensions, they are supplemented by
the points of a regular grid that are nearest to the original knots.
`storage/anonymization.py` uses this to keep values of the data out of a saved file.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import qr, solve_triangular

from multipen.arrays import Floats, Ints
from multipen.bases.basis import BasisFunctions, evaluate_functions
from multipen.bases.radial import RadialFunctions
from multipen.bases.resampling import compute_outer_pieces, interpolate_spline

MAX_CELLS = 1500
"""The maximum number of cells in the partition, in excess of the number of original knots."""
MAX_REFINEMENTS = 30
PADDING = 0.1
"""The partition extends past the range by this fraction, so that its knots surround the rows."""
OUTER_PROBE_COUNT = 200


def approximate_functions(
    functions: BasisFunctions,
    knots: Floats,
    extent: Floats,
    compute_errors: Callable[[BasisFunctions, Floats], Floats],
) -> BasisFunctions | None:
    """Return an approximation whose errors are at most 1, or None if rounding prevents that.

    `knots` (r, d) lie in the box from 0 to `extent` (d,). `compute_errors(candidate, points)`
    returns a scaled error for each of the points (n, d).
    """
    rng, cells = np.random.default_rng(0), np.array([[-PADDING * extent, (1 + PADDING) * extent]])
    while len(cells) < 2 * functions.size and 2 * len(cells) <= MAX_CELLS:
        cells = _bisect_cells(cells, np.arange(len(cells)))
    grid_step = np.inf
    for _ in range(MAX_REFINEMENTS):
        rounded = (knots // grid_step + 0.5) * grid_step if grid_step < np.inf else knots[:0]
        new_knots = np.unique(np.concatenate([cells.mean(axis=1), rounded]), axis=0)
        if isinstance(functions, RadialFunctions):
            points = np.concatenate([_draw_probes(knots, cells, rng), new_knots])
            candidate: BasisFunctions = _fit_radial(functions, new_knots, points)
        else:
            breakpoints = np.union1d(new_knots.clip(0, 1), [0, 1])
            candidate = interpolate_spline(
                functions, breakpoints, compute_outer_pieces(functions, degree=1)
            )
        probes = np.concatenate([_draw_probes(knots, cells, rng), rounded])
        errors = np.nan_to_num(compute_errors(candidate, probes), nan=np.inf)
        if errors.max() <= 1:
            return candidate
        refined = _refine_cells(cells, probes, errors)
        if grid_step == np.inf and len(refined) <= MAX_CELLS + len(knots):
            cells = refined
        else:  # the error is about proportional to the step
            grid_step = min(grid_step, np.ptp(cells, axis=1).min())
            grid_step /= np.clip(errors.max() / 3, 2, 300)
            if grid_step < 1e-9:
                break
    return None


def _refine_cells(cells: Floats, probes: Floats, errors: Floats) -> Floats:
    """Bisect the cells whose error is near the limit of 1, and bisect again those far above it."""
    from scipy.spatial import KDTree  # slow to import

    for threshold in (0.6, 3):
        nearest = KDTree(cells.mean(axis=1)).query(probes[errors > threshold])[1]
        cells = _bisect_cells(cells, np.unique(nearest))
    return cells


def _bisect_cells(cells: Floats, indices: Ints) -> Floats:
    """Bisect the longest side of some `cells` (count, 2, d), each given by two opposite corners."""
    lower, upper, rows = cells[indices], cells[indices], np.arange(len(indices))
    axes = np.argmax(lower[:, 1] - lower[:, 0], axis=1)
    lower[rows, 1, axes] = upper[rows, 0, axes] = lower.mean(axis=1)[rows, axes]
    return np.concatenate([np.delete(cells, indices, axis=0), lower, upper])


def _draw_probes(knots: Floats, cells: Floats, rng: np.random.Generator) -> Floats:
    """Return the knots, two random points in each cell, and random points around the cells."""
    dimension, lower, upper = knots.shape[1], cells[:, 0].min(axis=0), cells[:, 1].max(axis=0)
    inner = rng.uniform(cells[:, 0], cells[:, 1], (2, len(cells), dimension))
    radii = np.geomspace(0.3, 3, OUTER_PROBE_COUNT)[:, None]
    outer = (lower + upper) / 2 + (upper - lower) * radii * rng.normal(size=(len(radii), dimension))
    return np.concatenate([knots, inner.reshape(-1, dimension), outer])


def _fit_radial(functions: RadialFunctions, knots: Floats, points: Floats) -> RadialFunctions:
    """Return the thin plate splines on `knots` that are nearest to `functions` at `points`."""
    result = replace(functions, knots=knots)
    monomials = result.evaluate_monomials(points)
    rows = np.hstack(
        [result.evaluate_radial(points), monomials, evaluate_functions(functions, points)]
    )
    rows /= np.linalg.norm(monomials, axis=1, keepdims=True)
    # The radial coefficients must be orthogonal to the monomials, or the tails grow too fast.
    # Heavily weighted first rows impose that.
    constraints = np.pad(
        1e6 * result.evaluate_monomials(knots).T, [(0, 0), (0, rows.shape[1] - len(knots))]
    )
    upper = qr(np.vstack([constraints, rows]), mode="raw", check_finite=False)[1][: -functions.size]
    coefficients = solve_triangular(upper[:, : len(upper)], upper[:, len(upper) :])
    return replace(result, coefficients=coefficients)
