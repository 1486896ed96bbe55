"""Half-widths of simultaneous confidence bands, in standard errors, for term effects."""

import numpy as np

from multipen.arrays import Floats
from multipen.inference.intervals import compute_t_multiplier

DRAW_COUNT = 10_000
BLOCK_CELLS = 2_000_000


def simulate_band_multiplier(
    rows: Floats, covariance: Floats, alpha: float, df: float, rng: np.random.Generator
) -> float:
    """Return the 1 - alpha quantile of max_i |x_i'e| / se_i, over draws e ~ N(0, covariance).

    This is the band of Ruppert, Wand and Carroll (2003), with the scale estimated on `df` degrees
    of freedom. It is never narrower than the pointwise interval.
    """
    std_errors = np.sqrt(covariance.diagonal()).clip(1e-300)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / std_errors / std_errors[:, None])
    loadings = rows * std_errors @ (eigenvectors * np.sqrt(eigenvalues.clip(0)))
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True).clip(1e-300)
    draws = rng.standard_normal((DRAW_COUNT, len(eigenvalues)))
    blocks = np.array_split(draws, min(DRAW_COUNT * len(rows) // BLOCK_CELLS + 1, DRAW_COUNT))
    maxima = np.concatenate([np.abs(block @ loadings.T).max(axis=1) for block in blocks])
    if df < np.inf:
        maxima /= np.sqrt(rng.chisquare(df, DRAW_COUNT) / df)
    return max(float(np.quantile(maxima, 1 - alpha)), compute_t_multiplier(alpha, df))


def compute_sidak_multiplier(estimate_count: int, alpha: float, df: float) -> float:
    """Return Šidák's multiplier: exact for independent estimates, and otherwise conservative."""
    return compute_t_multiplier(float(-np.expm1(np.log1p(-alpha) / max(estimate_count, 1))), df)
