"""The tail probability of a weighted sum of chi-square variables, for the tests of terms."""

import numpy as np
from scipy import special

from multipen.arrays import Floats


def compute_tail_probability(statistic: float, weights: Floats, df: float = np.inf) -> float:
    """Return P(Σ w_i χ²₁ > statistic · χ²_df / df), with small relative error in the far tail.

    The moment generating function is inverted along a ray from its saddlepoint, which is found by
    bisection. Of three rays, the one with the least oscillatory integrand is used.
    """
    if not (statistic > 0 and weights.max(initial=0) > 0):
        return 1.0 if statistic >= 0 else np.nan
    statistic, weights = statistic / weights.max(), weights / weights.max()

    effective_df = weights.sum() ** 2 / (weights @ weights)
    # The variance of the denominator dominates here, so matching two moments is accurate.
    if effective_df > max(30, df / 2):
        return float(special.fdtrc(effective_df, df, statistic / weights.sum()))

    def compute_log_integrand(t: Floats) -> Floats:
        log_numerator = -np.log(1 - 2 * np.multiply.outer(t, weights)).sum(axis=-1) / 2 - np.log(t)
        return np.asarray(
            log_numerator
            - (t * statistic if df == np.inf else df / 2 * np.log1p(2 * t * statistic / df))
        )

    low, high = 0.0, 0.5
    for _ in range(50):
        saddlepoint = (low + high) / 2
        slope = (weights / (1 - 2 * saddlepoint * weights)).sum() - 1 / saddlepoint
        if slope < statistic / (1 + 2 * saddlepoint * statistic / df):
            low = saddlepoint
        else:
            high = saddlepoint
    width = (2 * ((weights / (1 - 2 * saddlepoint * weights)) ** 2).sum() + saddlepoint**-2) ** -0.5
    best_terms = np.full(1, np.inf)
    for degrees in (60, 90, 120):
        steps = width * np.exp(np.arange(-22, 30, 0.08) + 1j * np.radians(degrees))
        with np.errstate(all="ignore"):
            terms = (np.exp(compute_log_integrand(saddlepoint + steps)) * steps).imag * 0.08 / np.pi
        best_terms = terms if np.abs(terms).sum() < np.abs(best_terms).sum() else best_terms
        if np.abs(best_terms).sum() < 1.5 * best_terms.sum() < np.inf:
            break
    return float(np.clip(best_terms.sum(), 0, 1))
