"""The change of basis from design coefficients to solver coordinates, set by `build_problem`.

The unpenalized columns come first. They are orthonormalized over all rows, and aliased ones are
dropped, so a raw polynomial or a near-duplicate cannot make the normal equations ill conditioned.
The penalized columns follow unchanged, so their penalties stay diagonal.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from multipen.arrays import Bools, Floats, Ints
from multipen.design.dataset import Dataset
from multipen.design.design import Design
from multipen.design.outliers import OUTLIER_RATIO, estimate_median_and_spread
from multipen.linalg import compute_r_factor, invert_upper_triangular
from multipen.solvers.extreme_values import EXTREME_FRACTION

ALIAS_TOLERANCE = 1e-12
"""A column is aliased if its residual on the preceding columns is this small, relative to the
magnitudes that cancel in it. R's 1e-7 would drop `x:g` where x is near 1e8."""


@dataclass(frozen=True)
class Coordinates:
    """A linear map between the design's p coefficients and the solver's q.

    `unpenalized`, `penalized` and `aliased` partition the design's column indices.
    """

    unpenalized: Ints
    penalized: Ints
    aliased: Ints
    whitening: Floats
    """(u, u): the unpenalized columns times this matrix are orthonormal."""
    unwhitening: Floats
    """(u, u): the inverse of `whitening`, which is a root of the unpenalized columns."""
    term_variation: Floats
    """(u, u): the quadratic form Σ_terms ‖the term's centered contribution over all rows‖²."""
    log_determinant: float
    """The log determinant of the Gram matrix of the unpenalized columns."""
    magnitudes: Floats
    """(p,): the norm of each unpenalized or aliased column before its shift; zero if penalized."""
    null_space: Floats
    """(p, r): for each aliased column, coefficients whose linear predictor is zero in every row."""
    axis_scales: Floats
    """(u,): each axis's minimum norm over the training sets if that is extremely small, else 1."""
    training_null_space: Floats
    """(p, s): for a holdout, further coefficients whose predictor is zero in the training rows."""

    def compute_rounding_error(self, directions: Floats, row_count: int) -> Floats:
        """Return the norm (r,) below which the predictor of each of `directions` (u, r) is zero."""
        cancelled = self.magnitudes[self.unpenalized] @ np.abs(self.whitening @ directions)
        return np.asarray(min(2e-15 * row_count**0.5, ALIAS_TOLERANCE) * cancelled)

    def align_axes(self, training_roots: Iterable[Floats], row_count: int) -> Self:
        """Rotate so that each direction with a tiny norm in some training set is an axis.

        Cholesky factorization is invariant to the scale of an axis, so that set's fit stays
        accurate. `training_roots` are in design coordinates.
        """
        u = len(self.unpenalized)
        candidates: list[tuple[int, float, Floats]] = []
        for root in training_roots:
            upper = compute_r_factor(root[:, self.unpenalized] @ self.whitening)
            _, norms, directions = np.linalg.svd(upper, full_matrices=False)
            is_small = (norms**2 < EXTREME_FRACTION) & (
                norms > self.compute_rounding_error(directions.T, row_count)
            )
            candidates += zip(repeat(int(is_small.sum())), norms[is_small], directions[is_small])
        axes, scales = np.zeros((u, 0)), np.ones(u)
        # A set that lacks one extreme row isolates its direction, while a set that lacks several
        # mixes theirs. So the sets with the fewest small directions go first.
        for _, norm, direction in sorted(candidates, key=lambda candidate: candidate[:2]):
            residual = direction - axes @ (direction @ axes)
            if (length := np.linalg.norm(residual)) > 0.1:  # training sets may share a direction
                scales[axes.shape[1]] = norm
                axes = np.column_stack([axes, residual / length])
        if not axes.size:
            return self
        rotation = np.linalg.qr(axes, mode="complete")[0]
        return replace(
            self,
            whitening=self.whitening @ rotation,
            unwhitening=rotation.T @ self.unwhitening,
            term_variation=rotation.T @ self.term_variation @ rotation,
            axis_scales=scales,
        )

    def transform_rows(self, block: Floats) -> Floats:
        """Map rows of X from (n, p) to column-major (n, q). Extra columns, such as y, are kept."""
        u, q = len(self.unpenalized), len(self.unpenalized) + len(self.penalized)
        out = np.empty((block.shape[1] - len(self.aliased), len(block)))
        np.matmul(self.whitening.T, block.T[self.unpenalized], out=out[:u])
        np.take(block.T, self.penalized, axis=0, out=out[u:q], mode="clip")  # "clip" is unbuffered
        out[q:] = block.T[q + len(self.aliased) :]
        return out.T

    def transform_penalties(self, diagonals: Floats) -> Floats:
        """Map penalty diagonals from (J, p) to (J, q)."""
        zeros = np.zeros((len(diagonals), len(self.unpenalized)))
        return np.concatenate([zeros, diagonals[:, self.penalized]], axis=1)

    def to_design(self, coefficients: Floats) -> Floats:
        """Map coefficients from (q, ...) to (p, ...). Aliased coefficients are zero."""
        u = len(self.unpenalized)
        out = np.zeros((len(coefficients) + len(self.aliased), *coefficients.shape[1:]))
        out[self.unpenalized] = self.whitening @ coefficients[:u]
        out[self.penalized] = coefficients[u:]
        return out

    def compute_mean_effect_constraint(self, undetermined: Floats) -> Floats:
        """Return C (u, r) such that C'θ = 0 fixes the `undetermined` directions (u, r).

        The constraint selects the solution with minimum `term_variation`. A level that is absent
        from the training rows then gets the mean effect of the others, under any contrast coding.
        """
        return self.term_variation @ undetermined


def choose_coordinates(design: Design, root: Floats, is_penalized: Bools) -> Coordinates:
    """Choose solver coordinates from a `root` of [X y] over all rows."""
    candidates = np.flatnonzero(~is_penalized)
    constant = root[:, :-1] @ design.constant_coefficients
    unshifted = root[:, candidates] + constant[:, None] * design.shift[candidates]
    magnitudes = np.zeros(design.width)
    magnitudes[candidates] = np.linalg.norm(unshifted, axis=0)
    is_independent, upper = _find_independent_columns(root[:, candidates], magnitudes[candidates])
    unpenalized, aliased = candidates[is_independent], candidates[~is_independent]
    whitening = invert_upper_triangular(upper)

    variation = upper.T @ upper
    if constant.any():
        sums = constant @ root[:, unpenalized]
        variation -= np.outer(sums, sums) / (constant @ constant)
    term_indices = design.term_indices[unpenalized]
    variation *= term_indices[:, None] == term_indices
    return Coordinates(
        unpenalized,
        np.flatnonzero(is_penalized),
        aliased,
        whitening,
        upper,
        whitening.T @ variation @ whitening,
        2 * float(np.log(upper.diagonal()).sum()),
        magnitudes,
        _compute_null_space(root, unpenalized, aliased),
        np.ones(len(unpenalized)),
        np.zeros((design.width, 0)),
    )


def compute_robust_root(dataset: Dataset, coordinates: Coordinates) -> Floats:
    """Return a root (u, u) of the unpenalized columns, without the contribution of extreme values.

    It is in solver coordinates, so it is the identity if there are no extreme values.
    """
    if (coordinates.axis_scales < 1).any():
        return np.diag(coordinates.axis_scales)
    spreads = estimate_median_and_spread(dataset.design.build_block, dataset, row_count=65)[1]
    deviations = np.linalg.norm(coordinates.unwhitening, axis=0) / dataset.total_weight**0.5
    ratios = spreads[coordinates.unpenalized] / deviations
    if (is_outlier_free := OUTLIER_RATIO * ratios > 1).all():
        return np.eye(len(ratios))
    return coordinates.unwhitening * np.where(is_outlier_free, 1, ratios) @ coordinates.whitening


def _compute_null_space(root: Floats, independent: Ints, aliased: Ints) -> Floats:
    """Return (p, r): each aliased column minus its regression on the `independent` columns."""
    null_space, rank = np.zeros((root.shape[1] - 1, len(aliased))), len(independent)
    null_space[aliased, np.arange(len(aliased))] = 1
    if len(aliased) and rank:
        upper = compute_r_factor(root[:, np.concatenate([independent, aliased])])[:rank]
        null_space[independent] = -solve_triangular(upper[:, :rank], upper[:, rank:])
    return null_space


def _find_independent_columns(columns: Floats, magnitudes: Floats) -> tuple[Bools, Floats]:
    """Return a mask of the columns that are independent of earlier ones, and their R factor."""
    upper = compute_r_factor(columns)
    height, width = upper.shape
    thresholds = ALIAS_TOLERANCE * magnitudes
    is_invertible = height == width and (upper.diagonal() > thresholds).all()
    # A column's cancelled magnitude, divided by its residual norm, is a sum down its column of R⁻¹.
    if is_invertible and (thresholds @ np.abs(invert_upper_triangular(upper)) < 1).all():
        return np.ones(width, dtype=bool), upper
    is_kept = np.zeros(width, dtype=bool)
    basis, inverse = np.zeros((width, height)), np.zeros((width, width))
    kept_magnitudes = np.zeros(width)
    rank = 0
    for j, column in enumerate(upper.T):
        current_basis = basis[:rank]
        projection = current_basis @ column
        residual = column - projection @ current_basis
        residual -= (current_basis @ residual) @ current_basis  # Gram-Schmidt reorthogonalization
        length = np.sqrt(residual @ residual)
        coefficients = inverse[:rank, :rank] @ projection
        cancelled = magnitudes[j] + np.abs(coefficients) @ kept_magnitudes[:rank]
        if length > ALIAS_TOLERANCE * cancelled:
            is_kept[j], basis[rank], kept_magnitudes[rank] = True, residual / length, magnitudes[j]
            inverse[:rank, rank], inverse[rank, rank] = -coefficients / length, 1 / length
            rank += 1
    return is_kept, compute_r_factor(upper[:, is_kept])[:rank]
