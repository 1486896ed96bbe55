"""Lipschitz factors of the fit in lambda (the paper's Lemmas 1 to 3), and its local gradient.

At a minimum, λ_j ∇P_j = X_j'We / n for the training residuals e. So ‖∇P_j‖ ≤ |ℓ_j| |e| / λ_j,
where |ℓ_j|² is the mean squared norm of term j's rows. And ∂θ/∂λ_j = -H⁻¹∇P_j. The ∇P_j lie in
separate blocks, so if H / n has no eigenvalue below m,

    |g(λ)(x) - g(λ')(x)| ≤ ‖x‖ · max_j (|ℓ_j| / λ_min,j) · |e| / m · ‖λ - λ'‖.

|e| is at most the residual of the unpenalized terms alone. The paper's Lemma 1 has
Σ_j |ℓ_j|² ℓ_j(x)² under the root in place of ‖x‖² max_j |ℓ_j|², which this argument does not give.
Its Lemma 3 lacks the norm of the model matrix, and fails where terms are correlated.

Norms depend on the coordinates. Here each term's columns are orthonormal over all the rows, so
nothing depends on units or on how a basis is written.
"""

from dataclasses import dataclass

import numpy as np

from multipen.arrays import Floats, Ints
from multipen.design.blocks import split_into_blocks
from multipen.inference.risk.oracle import RiskAssessment
from multipen.solvers.problem import LeastSquaresProblem
from multipen.tuning.tune import TuningResult


@dataclass(frozen=True)
class LipschitzFactors:
    """Lipschitz factors in the free lambdas, for one or more training sets."""

    rows: Ints
    """The rows assessed, fold after fold. The next three have a value for each."""
    bound: Floats
    published_bound: Floats
    """The bound as published in the paper."""
    gradient_norm: Floats
    """‖∇_λ g(x)‖ at the tuned lambdas."""
    overall: Floats
    """(3,): the same three for the norm over all the rows (Lemma 3), at the worst fold."""
    curvature: float
    """The minimum of m over the folds."""


@dataclass(frozen=True)
class FoldNorms:
    """The norms from which the factors of one training set are computed."""

    rows: Ints
    """The rows assessed."""
    training_count: float
    """The number of training rows."""
    curvature: float
    """The lower bound m on the eigenvalues of H / n."""
    group_mean_squares: Floats
    """(F + 1,): the mean squared norm of each free lambda's columns, then of the other columns."""
    row_norms: Floats
    """(3, rows): ‖x‖², the same weighted by `group_mean_squares`, and ‖∇_λ g(x)‖."""
    design_norm: float
    jacobian_norm: float
    """The spectral norms of X and of ∇_λ g over all the rows, each divided by √n."""
    overlap: float = 1.0
    """√(maximum number of lambdas on one column), since their gradients are not orthogonal."""


def combine_fold_norms(
    problem: LeastSquaresProblem, folds: list[FoldNorms], lower: Floats
) -> LipschitzFactors:
    """Evaluate the lemmas from the norms, for free log lambdas at or above `lower` (F,)."""
    row_factors, overall = [], []
    for fold, norms in enumerate(folds):
        common = (
            _compute_null_residual_norm(problem, fold) / norms.training_count**0.5 / norms.curvature
        )
        bound_factor = (
            norms.overlap * common * (np.sqrt(norms.group_mean_squares[:-1]) / np.exp(lower)).max()
        )
        published_factor = common / np.exp(lower).min()
        squares, weighted, gradient_norms = norms.row_norms
        row_factors.append(
            [bound_factor * np.sqrt(squares), published_factor * np.sqrt(weighted), gradient_norms]
        )
        overall_factor = (
            published_factor
            * (_compute_max_multiplicity(problem, fold) * problem.row_count / norms.training_count)
            ** 0.5
        )
        overall.append(
            [
                norms.overlap * norms.design_norm * overall_factor,
                overall_factor,
                norms.jacobian_norm,
            ]
        )
    bound, published_bound, gradient_norm = np.hstack(row_factors)
    rows = np.concatenate([norms.rows for norms in folds])
    curvature = min(norms.curvature for norms in folds)
    return LipschitzFactors(
        rows, bound, published_bound, gradient_norm, np.max(overall, axis=0), curvature
    )


def compute_lipschitz_factors(
    problem: LeastSquaresProblem, tuning: TuningResult, lower: Floats
) -> LipschitzFactors:
    """Return the factors that hold for all free log lambdas at or above `lower` (F,)."""
    dataset, splits, row_count = problem.dataset, problem.splits, problem.row_count
    assessment, mapping = RiskAssessment.from_problem(problem, tuning), tuning.lambda_map
    membership = (mapping.matrix.T @ problem.penalties > 0).astype(float)  # (F, q)
    basis, group = _orthonormalize_terms(problem, membership)
    root = problem.root[:, :-1]
    design_norm = np.linalg.norm(root @ basis, 2) / row_count**0.5
    # A user-defined penalty may have zero curvature, so it is excluded from the lower bound.
    min_lambdas = mapping.to_lambdas(lower) * [
        j not in problem.convex_penalties for j in range(len(mapping.fixed_values))
    ]
    min_penalty = basis.T * (min_lambdas @ problem.penalties) @ basis
    jacobian = (
        mapping.matrix.T
        @ assessment.selected.jacobian
        / np.exp(tuning.optimum.log_lambdas)[:, None]
    )
    in_group = group[:, None] == np.arange(len(membership) + 1)

    held_out = splits.held_out if splits else [np.arange(row_count)]
    folds = []
    for fold, (gram, rows) in enumerate(zip(assessment.equations.gram, held_out, strict=True)):
        training_count = assessment.equations.row_counts[fold]
        gram = basis.T @ gram @ basis / training_count
        curvature = max(compute_min_eigenvalue(gram + min_penalty), 1e-300)
        mean_squares, row_norms = gram.diagonal() @ in_group, []
        for block in split_into_blocks(rows, dataset.design.width):
            x = problem.coordinates.transform_rows(
                dataset.design.build_block(dataset.variables, block)
            )
            norms = (x @ basis) ** 2 @ in_group
            gradient_norms = np.linalg.norm(x @ jacobian[fold].T, axis=1)
            row_norms.append([norms.sum(axis=1), norms @ mean_squares, gradient_norms])
        jacobian_norm = np.linalg.norm(root @ jacobian[fold].T, 2) / row_count**0.5
        folds.append(
            FoldNorms(
                rows,
                training_count,
                curvature,
                mean_squares,
                np.hstack(row_norms),
                design_norm,
                jacobian_norm,
            )
        )
    return combine_fold_norms(problem, folds, lower)


def _orthonormalize_terms(problem: LeastSquaresProblem, membership: Floats) -> tuple[Floats, Ints]:
    """Return a basis (q, r) that is orthonormal within each free lambda's columns, and its groups.

    Directions in the null space of the rows are omitted: under quadratic penalties the fit has no
    component in them. The last group holds the columns that no free lambda penalizes.
    """
    scale = problem.penalties.sum(axis=0) ** 0.5
    scale[scale == 0] = 1
    is_unpenalized = np.arange(len(scale)) < problem.null_dimension
    bases, groups = [], []
    fixed = [penalty > 0 for penalty in problem.penalties if not (membership @ penalty).any()]
    for j, columns in enumerate([*(membership > 0), is_unpenalized, *fixed]):
        if columns.any():
            _, singular_values, vectors = np.linalg.svd(
                problem.root[:, :-1][:, columns] / scale[columns], full_matrices=False
            )
            is_kept = singular_values > 1e-13 * singular_values[0]
            basis = np.zeros((len(scale), is_kept.sum()))
            basis[columns] = (
                vectors[is_kept].T
                / singular_values[is_kept]
                / scale[columns, None]
                * problem.row_count**0.5
            )
            bases.append(basis)
            groups += [min(j, len(membership))] * is_kept.sum()
    return np.hstack(bases), np.array(groups)


def compute_min_eigenvalue(matrix: Floats) -> float:
    """Return the smallest eigenvalue, from the inverse's largest, which is computed accurately."""
    norms = np.sqrt(matrix.diagonal())
    inverse = np.linalg.inv(matrix / norms / norms[:, None]) / norms / norms[:, None]
    eigenvalues = np.linalg.eigvalsh(inverse)
    return float(1 / np.abs(eigenvalues).max())


def _compute_null_residual_norm(problem: LeastSquaresProblem, fold: int) -> float:
    """Return the residual norm of one training set's response on the unpenalized terms."""
    root = problem.get_training_root(fold) if problem.splits else problem.root
    x, y = root[:, : problem.null_dimension], root[:, -1]
    return float(np.linalg.norm(y - x @ np.linalg.lstsq(x, y, rcond=1e-6)[0]))


def _compute_max_multiplicity(problem: LeastSquaresProblem, fold: int) -> int:
    """Return the largest multiplicity of a row in a training set. A splitter may repeat rows."""
    training = problem.splits and problem.splits.training
    return int(np.bincount(training[fold]).max()) if training else 1
