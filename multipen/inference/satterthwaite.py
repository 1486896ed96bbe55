"""Denominator degrees of freedom in models with random effects (Satterthwaite 1946).

A contrast between groups has a variance that is estimated from the groups, not from the rows. If
random effect j contributes the fraction f_j of that variance, and its variance is estimated on
n_j = tr(F_j²) degrees of freedom for its block F_j of the edf matrix, then 1/df = Σ f_j² / n_j.
"""

import numpy as np

from multipen.arrays import Floats
from multipen.design.design import Design
from multipen.inference.covariance import Covariance

MAX_LEVELS = 200
"""More degrees of freedom than this move a 5% test's level by less than 0.2%, and are ignored."""
MIN_EFFECT_DF = 1e-16
"""An aliased random effect has zero df, and its fractions of other variances are rounding error."""


def estimate_coefficient_df(
    covariance: Covariance, scale: float, design: Design, penalty: Floats, df: float
) -> Floats:
    """Return (p,): the df of each coefficient in data units. Random effects keep `df`.

    `covariance` is the Bayesian one, and `penalty` (p,) is the diagonal of the summed penalty.
    """
    effects = [
        design.slices[term.label]
        for term in design.terms
        if term.is_random and len(term.names) <= MAX_LEVELS
    ]
    if not effects or covariance.subtracted_roots or not (scale > 0 and df > 0):
        return np.full(design.width, df)
    variances = covariance.map_roots(design.to_data_coefficients).variances.clip(1e-300)
    reciprocal = np.zeros(design.width)
    for columns in effects:
        precisions = np.sqrt(penalty[columns] / scale)
        cross = (
            np.sum([root @ root[columns].T for root in covariance.added_roots], axis=0) * precisions
        )
        fractions = (design.to_data_coefficients(cross) ** 2).sum(axis=1) / variances
        edf_matrix = np.eye(len(precisions)) - precisions[:, None] * cross[columns]
        reciprocal += fractions**2 / max((edf_matrix**2).sum(), MIN_EFFECT_DF)
    is_random = np.array([term.is_random for term in design.terms])[design.term_indices]
    is_affected = ~is_random & (reciprocal > 1 / MAX_LEVELS)
    return np.where(is_affected, np.minimum(df, 1 / reciprocal.clip(1 / MAX_LEVELS, 1)), df)
