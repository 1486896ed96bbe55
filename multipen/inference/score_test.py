"""A score test of penalized columns that does not depend on their lambdas.

The squared scores along the columns' directions are weighted as by a smoother with 1, 2, 4, ...
degrees of freedom. Each weighting has an exact tail probability, and the Cauchy combination joins
those (Liu and Xie 2020, JASA 115, 393).
"""

import math

import numpy as np

from multipen.arrays import Floats
from multipen.inference.chisquare import compute_tail_probability
from multipen.inference.identifiability import SPAN_TOLERANCE


def compute_score_pvalue(squared_scores: Floats, eigenvalues: Floats, df: float) -> float:
    """Return the p-value of standardized `squared_scores`; NaN if there are none.

    The trailing scores match `eigenvalues`, from `decompose_kernel`. The others are unpenalized.
    """
    weightings = _list_weightings(len(squared_scores) - len(eigenvalues), eigenvalues)
    pvalues = [
        compute_tail_probability(float(weights @ squared_scores), weights, df)
        for weights in weightings
    ]
    return _combine_pvalues(np.array(pvalues)) if pvalues else np.nan


def decompose_kernel(columns: Floats, penalties: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvectors and eigenvalues of X S⁻¹ X', with the penalties on one scale."""
    squares, penalty = (columns**2).sum(axis=0), np.zeros(columns.shape[1])
    for diagonal in penalties[penalties.any(axis=1)]:
        penalty += diagonal * (squares[diagonal > 0] / diagonal[diagonal > 0]).max()
    vectors, singular_values, _ = np.linalg.svd(columns / np.sqrt(penalty), False)
    is_kept = singular_values > SPAN_TOLERANCE * singular_values.max(initial=0)
    return vectors[:, is_kept], singular_values[is_kept] ** 2


def _list_weightings(fixed_count: int, eigenvalues: Floats) -> list[Floats]:
    """Return smoothers' eigenvalues: 1 for unpenalized directions, and below 1 for the others."""
    ones = np.ones(fixed_count)
    thresholds = eigenvalues[2 ** np.arange(len(eigenvalues).bit_length()) - 1]
    shrunk = [eigenvalues / (eigenvalues + threshold) for threshold in thresholds]
    if fixed_count:
        shrunk.append(np.zeros(len(eigenvalues)))
    return [np.concatenate([ones, weights]) for weights in shrunk]


def _combine_pvalues(pvalues: Floats) -> float:
    """Return the Cauchy combination, which keeps its level approximately under any dependence."""
    return math.atan2(1, np.mean(1 / np.tan(np.pi * pvalues.clip(1e-300, 1 - 1e-9)))) / math.pi
