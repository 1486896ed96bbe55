"""Which coefficients the shrinkage of other terms may bias, so that they get no test or interval.

The Bayesian covariance allows for that bias on average over coefficient vectors that point in a
random direction. A confounder's do not: shrinking it biases the columns correlated with it.
"""

import numpy as np
from scipy import special

from multipen.arrays import Bools, Floats
from multipen.design.design import Design
from multipen.inference.intervals import compute_t_multiplier
from multipen.inference.posterior import SmoothingPosterior
from multipen.linalg import compute_r_factor, invert_upper_triangular

MAX_BIAS = 0.4
"""In standard errors. It raises the level of a 5% test to 6.9%."""
RESIDUAL_PENALTY = 1e-9
"""Relative to a column's sum of squares. It keeps the variances finite if columns are collinear."""
TEST_LEVEL = 0.05
MIN_ESTIMATE_CHANGE = 0.5
"""In standard errors, between a fit and its reference with unpenalized smooths."""
ASSOCIATION_LEVEL = 1e-3
"""The level of the test that a parametric column is independent of the smooths."""
MAX_VARIANCE_INFLATION = 1e6
"""A coefficient whose variance grows by more than this in the reference is aliased there."""
MIN_REFERENCE_DF = 5
MAX_REFERENCE_COLUMNS = 2000
"""The reference is a dense O(p³) fit, which would dominate the cost of a wider model."""


def get_ridge_mask(design: Design) -> Bools:
    """Return (p,): whether each column belongs to a `ridge()` or `penalized()` term."""
    return np.array([term.kind == "ridge" for term in design.terms], bool)[design.term_indices]


def find_biased_coefficients(
    fit: SmoothingPosterior, response: Floats, design: Design, scale: float
) -> Bools:
    """Return (p,): whether the bias of each coefficient, in data units, may exceed `MAX_BIAS`.

    The reference is the fit without the penalties of the m ridge columns, with variances V0 where
    this fit has V. The squared bias is taken as the larger of the observed (θ - θ0)² and
    m (V0 - V), its maximum over ridge coefficients of the size that the prior expects.
    `response` (r,) has the same rows as `fit.root`.
    """
    is_ridge = get_ridge_mask(design)
    reference, reference_variances = _fit_reference(fit, response, design, is_ridge)
    variances = _compute_variances(fit, design)
    observed = (design.to_data_coefficients(fit.coefficients) - reference) ** 2
    worst_case = scale * is_ridge.sum() * (reference_variances - variances)
    return np.asarray(np.maximum(observed, worst_case) > MAX_BIAS**2 * scale * variances)


def should_check_confounding(design: Design) -> bool:
    """Return whether `find_confounded_coefficients` applies to a model with this `design`."""
    return bool(
        design.width <= MAX_REFERENCE_COLUMNS
        and _get_parametric_mask(design).any()
        and _get_smooth_mask(design).any()
    )


def find_confounded_coefficients(
    fit: SmoothingPosterior,
    response: Floats,
    design: Design,
    scale: float,
    df: float,
    row_count: int,
) -> Bools:
    """Return (p,): the parametric coefficients that are significant only because of smoothing.

    The reference is the fit with unpenalized smooths. A coefficient is marked if it is significant
    at `TEST_LEVEL`, on `df` degrees of freedom, in `fit` but not in the reference, the estimates
    differ by over `MIN_ESTIMATE_CHANGE`, and the smooths predict its column. Without the last
    condition, borderline effects of independent covariates would be marked by chance.
    """
    is_kept, is_penalized = fit.is_kept > 0, fit.penalties.any(axis=0)
    is_relaxed = _get_smooth_mask(design) & is_penalized & is_kept
    reference_df = row_count - (is_relaxed | is_kept & ~is_penalized).sum()
    if not (is_relaxed.any() and reference_df >= MIN_REFERENCE_DF and scale > 0 and df > 0):
        return np.zeros(design.width, bool)
    estimates, variances = (
        design.to_data_coefficients(fit.coefficients),
        _compute_variances(fit, design),
    )
    threshold = scale * compute_t_multiplier(TEST_LEVEL, df) ** 2
    is_marked: Bools = _get_parametric_mask(design) & (estimates**2 > threshold * variances)
    if not is_marked.any():
        return is_marked
    reference, reference_variances = _fit_reference(fit, response, design, is_relaxed)
    is_marked &= reference**2 <= threshold * reference_variances
    is_marked &= (estimates - reference) ** 2 > MIN_ESTIMATE_CHANGE**2 * scale * variances
    is_marked &= reference_variances < MAX_VARIANCE_INFLATION * variances
    if not is_marked.any():
        return is_marked
    # Dropping the relaxed columns multiplies a variance by 1 - R², for the partial R² of its column
    # on them. If the column is independent of them, that factor has a beta distribution.
    _, reduced_variances = _fit_reference(fit, response, design, is_relaxed, drop=True)
    min_ratio = special.betaincinv((reference_df + 1) / 2, is_relaxed.sum() / 2, ASSOCIATION_LEVEL)
    return np.asarray(is_marked & (reduced_variances < min_ratio * reference_variances))


def _fit_reference(
    fit: SmoothingPosterior, response: Floats, design: Design, is_relaxed: Bools, drop: bool = False
) -> tuple[Floats, Floats]:
    """Refit with the columns `is_relaxed` (p,) unpenalized or, if `drop`, left out.

    Returns the coefficients and their variances at unit scale, in data units.
    """
    residual_penalty = RESIDUAL_PENALTY * (fit.root**2).sum(axis=0)
    penalty = np.where(is_relaxed, residual_penalty, fit.penalties.sum(axis=0))
    is_kept = (fit.is_kept > 0) & ((residual_penalty > 0) | (penalty > 0)) & ~(is_relaxed & drop)
    stacked = np.vstack([fit.root[:, is_kept], np.diag(np.sqrt(penalty[is_kept]))])
    inverse_root = np.zeros((design.width, is_kept.sum()))
    inverse_root[is_kept] = invert_upper_triangular(compute_r_factor(stacked))
    coefficients = inverse_root @ ((fit.root @ inverse_root).T @ response)
    return design.to_data_coefficients(coefficients), (
        design.to_data_coefficients(inverse_root) ** 2
    ).sum(axis=1)


def _compute_variances(fit: SmoothingPosterior, design: Design) -> Floats:
    """Return the posterior variances at unit scale, in data units."""
    half_transformed = design.to_data_coefficients(fit.inverse_hessian).T
    return np.asarray(design.to_data_coefficients(half_transformed).diagonal())


def _get_smooth_mask(design: Design) -> Bools:
    """Return (p,): whether each column belongs to a smooth other than a random effect."""
    is_smooth = [term.kind == "smooth" and not term.is_random for term in design.terms]
    return np.array(is_smooth, bool)[design.term_indices]


def _get_parametric_mask(design: Design) -> Bools:
    """Return (p,): whether each column is parametric and not part of the constant."""
    is_parametric = [term.kind != "smooth" and not term.penalties for term in design.terms]
    return np.asarray(
        np.array(is_parametric, bool)[design.term_indices] & (design.constant_coefficients == 0)
    )
