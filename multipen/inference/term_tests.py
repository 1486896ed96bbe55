"""Tests that a smooth term is zero. Each returns its reference df, statistic and p-value."""

import numpy as np

from multipen.arrays import Bools, Floats, Ints
from multipen.inference.chisquare import compute_tail_probability
from multipen.inference.posterior import SmoothingPosterior
from multipen.inference.score_test import compute_score_pvalue, decompose_kernel
from multipen.linalg import compute_r_factor


def run_wald_type_test(
    fit: SmoothingPosterior, columns: Ints, scale: float, df: float
) -> tuple[float, float, float]:
    """Test a term that has unpenalized functions (Wood 2013, Biometrika 100, 221).

    It is a Wald test of the term's fitted values, by a pseudo-inverse of their covariance whose
    rank is the reference df. A fractional rank blends the last two eigenvectors, whose relative
    sign is arbitrary, so the p-values of both signs are averaged.
    """
    root = compute_r_factor(fit.root[:, columns])
    eigenvalues, eigenvectors = np.linalg.eigh(
        root @ fit.inverse_hessian[np.ix_(columns, columns)] @ root.T
    )
    is_kept = eigenvalues > 1e-14 * eigenvalues[-1]
    z = (
        root
        @ fit.coefficients[columns]
        @ eigenvectors[:, is_kept]
        / np.sqrt(scale * eigenvalues[is_kept])
    )[::-1]
    rank = float(np.clip(fit.reference_df[columns].sum(), 1, len(z)))
    integer_rank, fraction = int(rank), rank % 1
    if fraction == 0:
        statistic = float(z[:integer_rank] @ z[:integer_rank])
        return rank, statistic, compute_tail_probability(statistic, np.ones(integer_rank), df)
    diagonal_sum = float(z[:integer_rank] @ z[:integer_rank] + fraction * z[integer_rank] ** 2)
    cross_term = abs(
        float(np.sqrt(2 * fraction * (1 - fraction)) * z[integer_rank - 1] * z[integer_rank])
    )
    larger_weight = (1 + fraction + np.sqrt(1 - fraction**2)) / 2
    weights = np.append(np.ones(integer_rank - 1), [larger_weight, 1 + fraction - larger_weight])
    pvalue_sum = compute_tail_probability(
        diagonal_sum + cross_term, weights, df
    ) + compute_tail_probability(max(diagonal_sum - cross_term, 0), weights, df)
    return rank, diagonal_sum, pvalue_sum / 2


def run_variance_component_test(
    fit: SmoothingPosterior, columns: Ints, is_random: Bools, scale: float, df: float
) -> tuple[float, float, float]:
    """Test a term whose every function is penalized (Wood 2013, Biometrika 100, 1005).

    The statistic is θ'V⁻¹θ on the term's columns. Under the null its distribution follows from the
    estimate's covariance, with the columns of the other random effects, `is_random` (p,), varying.
    """
    others = np.setdiff1d(np.flatnonzero(is_random), columns)
    frequentist_root = fit.frequentist_root[columns]
    random_effect_root = (
        frequentist_root @ fit.root[:, others] / np.sqrt(fit.penalties.sum(axis=0)[others])
    )
    vectors = np.column_stack([fit.coefficients[columns], frequentist_root, random_effect_root])
    if len(others):
        whitened = _compute_adjusted_precision_root(fit, columns, others) @ vectors
    else:
        block = fit.inverse_hessian[np.ix_(columns, columns)]
        std_errors = np.sqrt(block.diagonal())
        lower = np.linalg.cholesky(block / std_errors / std_errors[:, None]) * std_errors[:, None]
        whitened = np.linalg.solve(lower, vectors)
    weights = np.linalg.eigvalsh(whitened[:, 1:] @ whitened[:, 1:].T).clip(0)
    statistic = float(whitened[:, 0] @ whitened[:, 0]) / scale
    rank = float((weights > 3e-13 * weights[-1]).sum())
    return rank, statistic, compute_tail_probability(statistic, weights, df)


def compute_lambda_free_pvalue(
    fit: SmoothingPosterior, columns: Ints, scale: float, df: float
) -> float:
    """Test a wholly penalized term by its scores, with the other terms integrated out.

    With several lambdas, `run_variance_component_test` weights the directions in which the
    response happens to vary, and rejects too often. On the term's block, the scores are V⁻¹θ and
    their variance is V⁻¹F, for the edf matrix F. Neither depends on the term's lambdas.
    """
    block = fit.inverse_hessian[np.ix_(columns, columns)]
    std_errors = np.sqrt(block.diagonal())[:, None]
    edf_matrix = fit.frequentist_root[columns] @ fit.root[:, columns]
    targets = np.column_stack([fit.coefficients[columns], edf_matrix])
    solved = np.linalg.solve(block / std_errors / std_errors.T, targets / std_errors) / std_errors
    norms = np.linalg.norm(fit.root[:, columns], axis=0).clip(1e-150)
    variances, vectors = np.linalg.eigh(solved[:, 1:] / norms / norms[:, None])
    roots, vectors = np.sqrt(variances[variances > 1e-8]), vectors[:, variances > 1e-8]
    directions, eigenvalues = decompose_kernel(
        (vectors * roots).T * norms, fit.penalties[:, columns]
    )
    scores = directions.T @ (vectors.T @ (solved[:, 0] / norms) / roots)
    return compute_score_pvalue(scores**2 / scale, eigenvalues, df)


def _compute_adjusted_precision_root(
    fit: SmoothingPosterior, columns: Ints, others: Ints
) -> Floats:
    """Return a root of V⁻¹ on `columns`, where V = (R'MR + S)⁻¹ without the `others`.

    M = I + R_o S_o⁻¹ R_o' is the covariance that those random effects give the response. The
    marginal model has M⁻¹ there. Either gives a valid test, and this one reproduces mgcv's values.
    """
    penalty = fit.penalties.sum(axis=0)
    remaining = np.setdiff1d(np.flatnonzero(fit.is_kept), np.concatenate([columns, others]))
    order = np.concatenate([remaining, columns])
    root, effects = fit.root[:, order], fit.root[:, others] / np.sqrt(penalty[others])
    stacked = np.vstack([effects.T @ root, root, np.diag(np.sqrt(penalty[order]))])
    return compute_r_factor(stacked)[len(remaining) :, len(remaining) :]
