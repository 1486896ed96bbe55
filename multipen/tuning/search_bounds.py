"""The search range of each lambda, derived from the data so that it scales with their units.

A column with sum of squares g and penalty s is shrunk by half at λ = g / (n s), its *half-shrinkage
lambda*. The range runs from far below the smallest of these in a term to far above the largest.
The engines compute it once for each fit.
"""

from dataclasses import dataclass, replace

import numpy as np

from multipen.arrays import Floats
from multipen.solvers.problem import LeastSquaresProblem

EDF_MARGIN = 1e-6
"""At either end of its range, a term is within about this many edf of its limit."""

INTERPOLATION_MARGIN = 1e-4
"""The lower margin for a model that can interpolate, where less leaves only rounding error."""

DEFAULT_NOISE_FRACTION = 1e-4
"""The residual fraction of the deviance, if collinear columns leave the root no row for it."""

MIN_RELATIVE_PENALTY = 1e-12
"""A penalty this small relative to a column's sum of squares is nearly lost in adding the two.
A kernel sums over all of a term's columns, so there the largest column sets the limit."""


@dataclass(frozen=True)
class SearchBounds:
    """Bounds and reference points for the search, as natural logs, with one entry per lambda."""

    lower: Floats
    upper: Floats
    middle: Floats
    """The default start, which keeps about half of the term's edf, or 20 of a large term's."""
    low_knee: Floats
    high_knee: Floats
    """Outside the two knees, the criterion flattens towards its asymptotes."""

    def collapse_to_upper(self) -> SearchBounds:
        """Return bounds that fix every lambda at its upper end, which is the simplest model."""
        return replace(self, lower=self.upper, middle=self.upper)


def compute_data_bounds(problem: LeastSquaresProblem) -> SearchBounds:
    """Return the bounds within which each term runs from unpenalised to its null space."""
    null_dimension, row_count = problem.null_dimension, problem.row_count
    penalties = problem.penalties[:, null_dimension:]
    root = problem.root[null_dimension:, null_dimension:-1]
    column_count = penalties.shape[1]
    squares = (root**2).sum(axis=0)
    is_informative = squares > 1e-20 * (problem.root[:, null_dimension:-1] ** 2).sum(axis=0)
    margin, partial_squares = INTERPOLATION_MARGIN, None
    if row_count - null_dimension > column_count:
        # A column's sum of squares, given the earlier columns, is smaller if terms are correlated.
        pivots = np.pad(root.diagonal() ** 2, (0, max(column_count - len(root), 0)))
        partial_squares = np.where(pivots > 1e-20 * squares, pivots, squares)
        # Many rows and little noise put the optimum further below the half-shrinkage lambdas.
        noise = problem.root[-1, -1] ** 2 / (problem.null_deviance + problem.rounding_deviance)
        noise = noise if len(root) > column_count else DEFAULT_NOISE_FRACTION
        margin = min(EDF_MARGIN, 0.01 / row_count) * noise

    limits = np.zeros((3, len(penalties)))
    for j, penalty in enumerate(penalties):
        mask = is_informative & (penalty > 0)
        if mask.any():
            scale = row_count * penalty[mask]
            half_lambdas = squares[mask] / scale
            if partial_squares is None:
                smallest = _compute_min_eigenvalue(root[:, mask] / scale**0.5)
            else:
                smallest = min(partial_squares[mask] / scale)
            floor = MIN_RELATIVE_PENALTY * (
                half_lambdas.sum() if problem.uses_kernels else half_lambdas.min()
            )
            middle = (
                np.log(half_lambdas).mean()
                if len(half_lambdas) < 50
                else np.log(np.sort(half_lambdas)[-20])
            )
            limits[:, j] = (
                np.log(max(margin * smallest, floor)),
                np.log(half_lambdas.sum() / EDF_MARGIN),
                middle,
            )
    lower, upper, middle = limits
    low_knee = lower - np.log(max(margin, EDF_MARGIN))
    return SearchBounds(
        lower, upper, middle, low_knee, np.maximum(upper + np.log(EDF_MARGIN), low_knee + 1)
    )


def _compute_min_eigenvalue(columns: Floats) -> float:
    """Return the smallest nonzero eigenvalue of the Gram matrix of `columns`."""
    wide = min(columns, columns.T, key=len)
    eigenvalues = np.linalg.eigvalsh(wide @ wide.T)
    if eigenvalues[0] > 1e-8 * eigenvalues[-1]:  # otherwise the Gram matrix has lost its precision
        return float(eigenvalues[0])
    singular_values = np.linalg.svd(columns, compute_uv=False)
    return float(singular_values[singular_values > 1e-12 * singular_values[0]][-1] ** 2)
