"""Lemma 2: the bounds of `lipschitz`, in the span of the tuned fits' non-zero columns.

They hold for the lambdas that keep that active set. Each column is scaled to a unit mean square.
"""

import numpy as np

from multipen.arrays import Floats
from multipen.inference.risk.lipschitz import (
    FoldNorms,
    LipschitzFactors,
    combine_fold_norms,
    compute_min_eigenvalue,
)
from multipen.solvers.proximal.problem import ProximalProblem, read_row_set
from multipen.tuning.tune import TuningResult


def compute_sparse_lipschitz_factors(
    problem: ProximalProblem, tuning: TuningResult, lower: Floats
) -> LipschitzFactors:
    """Return the factors that hold for all free log lambdas at or above `lower` (F,)."""
    base, layout, mapping, fits = (
        problem.base,
        problem.layout,
        tuning.lambda_map,
        tuning.optimum.fits,
    )
    splits, row_count, equations = base.splits, base.row_count, problem.training_equations
    assert splits
    row_set = read_row_set(problem.dataset, base, layout)
    root_weights, min_lambdas = np.sqrt(base.dataset.row_weights), mapping.to_lambdas(lower)
    folds = []
    for fold, held_out in enumerate(splits.held_out):
        active, training_count = np.flatnonzero(fits.theta[fold]), equations.row_counts[fold]
        x = np.vstack(
            [row_set.base, row_set.columns.take(active, row_set.indices, np.ones(row_count))]
        )
        jacobian = (
            mapping.matrix.T
            @ np.hstack(fits.compute_jacobian(fold))
            @ x
            / np.exp(tuning.optimum.log_lambdas)[:, None]
        )
        column_scales = np.sqrt((x**2).mean(axis=1))
        x /= column_scales[:, None]
        weights = layout.penalty_weights[:, :, layout.group_of_column[active]]
        membership = (
            mapping.matrix.T @ np.hstack([equations.base_penalties, weights.sum(axis=0)]) > 0
        )
        min_penalty = (
            min_lambdas @ np.hstack([equations.base_penalties, weights[2]]) / column_scales**2
        )

        training = x[:, splits.get_training_indices(fold, row_count)]
        gram = training @ training.T / training_count
        curvature = max(
            compute_min_eigenvalue(gram + np.diag(min_penalty)) if len(x) else 1, 1e-300
        )
        groups = np.vstack([membership, ~membership.any(axis=0)])
        mean_squares, norms = (
            groups @ gram.diagonal(),
            groups @ (x[:, held_out] / root_weights[held_out]) ** 2,
        )
        gradient_norms = np.linalg.norm(jacobian[:, held_out], axis=0) / root_weights[held_out]
        row_norms = np.array([norms.sum(axis=0), mean_squares @ norms, gradient_norms])
        design_norm = np.linalg.svd(x, compute_uv=False).max(initial=0) / row_count**0.5
        jacobian_norm = np.linalg.norm(jacobian, 2) / row_count**0.5
        overlap = membership.sum(axis=0).max(initial=1) ** 0.5
        folds.append(
            FoldNorms(
                held_out,
                training_count,
                curvature,
                mean_squares,
                row_norms,
                design_norm,
                jacobian_norm,
                overlap,
            )
        )
    return combine_fold_norms(base, folds, lower)
