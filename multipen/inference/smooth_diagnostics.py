"""Diagnostics of smooth terms for `postfit`: the basis dimension check and concurvity."""

import numpy as np

from multipen.arrays import Floats
from multipen.inference.identifiability import compute_orthonormal_basis

MAX_ROWS, PERMUTATION_COUNT = 5000, 400


def run_k_index_test(
    covariates: Floats, residuals: Floats, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the k-index and its permutation p-value, which includes the observed order.

    The k-index is the residual variance estimated from differences between neighbors in
    `covariates` (n, d), divided by the mean squared residual. It falls below 1 if the residuals
    contain a pattern that the smooth did not fit.
    """
    rows = rng.permutation(len(covariates))[:MAX_ROWS]  # also breaks ties randomly
    covariates, residuals = covariates[rows], residuals[rows]
    if len(rows) < 5 or not residuals.any():
        return np.nan, np.nan
    if covariates.shape[1] == 1:
        order = np.argsort(covariates[:, 0], kind="stable")
        left, right = order[:-1], order[1:]
    else:
        from scipy.spatial import KDTree  # slow to import

        scaled = covariates / np.ptp(covariates, axis=0).clip(1e-300)
        scaled += rng.uniform(0, 1e-9, scaled.shape)
        left = np.repeat(np.arange(len(rows)), 3)
        right = KDTree(scaled).query(scaled, [2, 3, 4])[1].ravel()

    def compute_k_index(values: Floats) -> float:
        return float(np.mean((values[left] - values[right]) ** 2) / (2 * np.mean(values**2)))

    k_index = compute_k_index(residuals)
    is_as_extreme = [
        compute_k_index(rng.permutation(residuals)) <= k_index for _ in range(PERMUTATION_COUNT)
    ]
    return k_index, (1 + sum(is_as_extreme)) / (1 + PERMUTATION_COUNT)


def compute_concurvity(root: Floats, columns: slice, coefficients: Floats) -> tuple[float, float]:
    """Return the fraction of a term's sum of squares that the other columns of `root` explain.

    The first value is the maximum over the term's span, and the second is for the fitted function.
    """
    other_basis, term_root = (
        compute_orthonormal_basis(np.delete(root, columns, axis=1)),
        root[:, columns],
    )
    fitted = term_root @ coefficients[columns]
    worst_case = (
        np.linalg.svd(other_basis.T @ compute_orthonormal_basis(term_root), compute_uv=False).max(
            initial=0
        )
        ** 2
    )
    sum_of_squares = float(fitted @ fitted)
    return min(float(worst_case), 1), float(
        ((fitted @ other_basis) ** 2).sum()
    ) / sum_of_squares if sum_of_squares else np.nan
