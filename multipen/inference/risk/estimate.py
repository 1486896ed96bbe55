"""The error decomposition of a least-squares fit, estimated against posterior samples.

Each sample substitutes for the unknown true mean. `oracle` defines the components.
"""

from typing import Literal

import numpy as np

from multipen.arrays import Floats
from multipen.inference.risk.oracle import RiskAssessment, RiskComponents
from multipen.inference.risk.posterior_samples import draw_posterior_samples
from multipen.solvers.line_scans import iter_line_scans
from multipen.solvers.problem import LeastSquaresProblem
from multipen.tuning.evaluators.deviance import compute_residuals
from multipen.tuning.tune import TuningResult

OracleMethod = Literal["simulation", "scan"]

DEFAULT_DRAW_COUNT = 80
GRID_POINTS = 30


def estimate_simulation_seconds(problem: LeastSquaresProblem, tuning: TuningResult) -> float:
    """Estimate the run time from the problem size. Timing it would be nondeterministic."""
    equations = problem.folds.training_equations if problem.folds else problem.equations
    free_count = len(tuning.optimum.log_lambdas)
    solve_count = (
        10 + free_count + (2 * GRID_POINTS * free_count if problem.convex_penalties else 0)
    )
    # With a wide factor, a fit costs far less than scoring it on the held-out roots.
    fold_count, column_count = len(equations.row_counts), problem.penalties.shape[1]
    scoring_seconds = (
        fold_count * int(column_count) ** 2 / 5e8 * problem.dataset.design.is_mostly_zeros
    )
    return (
        DEFAULT_DRAW_COUNT
        * solve_count
        * (1.5e-4 + equations.operation_count / 4e10 + scoring_seconds)
    )


def estimate_decomposition(
    problem: LeastSquaresProblem,
    tuning: TuningResult,
    method: OracleMethod,
    draw_count: int,
    rng: np.random.Generator,
) -> RiskComponents:
    """Return each component's value against each of `draw_count` posterior samples."""
    assessment = RiskAssessment.from_problem(problem, tuning)
    x, y = assessment.roots[..., :-1], assessment.roots[..., -1]
    truths = np.moveaxis(
        x @ draw_posterior_samples(problem, draw_count, rng).T, 2, 0
    )  # (draws, K, r)
    errors = truths - (y - compute_residuals(assessment.roots, assessment.selected))
    if method == "scan":
        oracle = _approximate_oracle_errors(assessment, errors)
    else:
        targets = (np.concatenate([x, truth[..., None]], axis=2) for truth in truths)
        oracle = np.stack(
            [
                compute_residuals(target, assessment.find_oracle(target, global_search=False).fits)
                for target in targets
            ]
        )
    noise, oracle, selected = map(assessment.compute_mean_square, (y - truths, oracle, errors))
    return assessment.build_components(noise, oracle, selected, held_out=problem.splits is not None)


def _approximate_oracle_errors(assessment: RiskAssessment, errors: Floats) -> Floats:
    """Approximate the oracle's errors (draws, K, r) without refitting.

    A line scan gives the exact change in the fit as one lambda varies, for any true mean. The
    changes are treated as additive, and the risk is minimized over them by coordinate descent.
    """
    tuning = assessment.tuning
    transform = tuning.objective.transform
    steps = (
        transform.to_log_lambdas(np.linspace(transform.lower, transform.upper, GRID_POINTS))
        - tuning.optimum.log_lambdas
    )
    steps = np.vstack([np.zeros_like(tuning.optimum.log_lambdas), steps]).T
    changes = []
    for _, scans in iter_line_scans(assessment.selected, tuning.lambda_map.matrix.T, steps):
        displacements = scans.displacements @ scans.project(
            assessment.roots[..., :-1]
        )  # (K, L, T, r)
        changes += list(np.moveaxis(displacements, 0, 2).reshape(*displacements.shape[1:3], -1))
    return add_best_changes(errors, changes)


def add_best_changes(errors: Floats, changes: list[Floats]) -> Floats:
    """Minimize each draw's squared errors by adding one row of each of `changes` (T, r).

    The first row of each array is zero. The rows are chosen by three sweeps of coordinate descent.
    """
    flat_errors = errors.reshape(len(errors), -1).copy()
    chosen = np.zeros((len(changes), len(flat_errors)), dtype=np.intp)
    for _ in range(3):
        for change, choice in zip(changes, chosen, strict=True):
            flat_errors -= change[choice]
            choice[:] = (2 * flat_errors @ change.T + (change**2).sum(axis=1)).argmin(axis=1)
            flat_errors += change[choice]
    return flat_errors.reshape(errors.shape)
