"""The error decomposition of a model with sparse terms, at its held-out rows."""

from dataclasses import replace

import numpy as np

from multipen.arrays import Floats
from multipen.inference.proximal_fit import refit_all_rows
from multipen.inference.risk.estimate import DEFAULT_DRAW_COUNT, OracleMethod, add_best_changes
from multipen.inference.risk.gibbs_samples import draw_gibbs_samples
from multipen.inference.risk.oracle import RiskComponents, assemble_components, compute_true_noise
from multipen.solvers.proximal.problem import ProximalProblem, build_proximal_problem
from multipen.tuning.evaluators.proximal import ProximalEvaluator, get_proximal_evaluator
from multipen.tuning.sparse_search import SparseSearch
from multipen.tuning.tune import TuningResult

SHARED_STEPS = (0.15, 0.3, 0.5, 0.8, 1.2, 2.0, -0.15, -0.3, -0.5, -0.8)
INDIVIDUAL_STEPS = np.linspace(-0.6, 0.6, 9)
"""The scan's steps in log lambda: for all sparse penalties jointly, and for each lambda alone."""


def decompose_error(
    problem: ProximalProblem, tuning: TuningResult, truth: Floats, worker_count: int
) -> RiskComponents:
    """Return the exact decomposition, given the true mean `truth` of each row."""
    dataset, base, evaluator = problem.dataset, problem.base, get_proximal_evaluator(tuning)
    assert base.splits
    noiseless = build_proximal_problem(
        replace(dataset, response=truth, fixed_center=dataset.response_center),
        base.splits,
        tuning.lambda_map.fixed_values > 0,
        worker_count,
        base.coordinates,
    )
    risk_evaluator = replace(
        ProximalEvaluator.from_problem(noiseless), equations=evaluator.equations
    )
    search = SparseSearch(risk_evaluator, tuning.lambda_map, tuning.bounds)
    log_lambdas, _ = search.run([tuning.optimum.log_lambdas], None)
    oracle = evaluator.equations.with_start(search.equations.start).solve(
        tuning.lambda_map.to_log_lambdas(log_lambdas)
    )
    oracle_risk, selected_risk = (
        _compute_mean_square(
            evaluator, risk_evaluator.targets - risk_evaluator.predict_held_out(fits)
        )
        for fits in (oracle, tuning.optimum.fits)
    )
    loss = tuning.optimal_value
    return assemble_components(compute_true_noise(base, truth), oracle_risk, selected_risk, loss)


def estimate_simulation_seconds(problem: ProximalProblem, tuning: TuningResult) -> float:
    """Estimate the run time of the simulation method from the problem size."""
    fits, row_count = tuning.optimum.fits, len(problem.training_rows[0].response)
    active_count = np.count_nonzero(fits.theta[0]) + fits.base.shape[1]
    solve_seconds = 4e-4 + row_count * (
        fits.theta.shape[1] / 2e9 + active_count / 2e8 + active_count**2 / 4e10
    )
    return float(
        DEFAULT_DRAW_COUNT
        * (4 + min(len(tuning.optimum.log_lambdas), 8))
        * len(fits.theta)
        * solve_seconds
    )


def estimate_decomposition(
    problem: ProximalProblem,
    tuning: TuningResult,
    method: OracleMethod,
    draw_count: int,
    rng: np.random.Generator,
) -> RiskComponents:
    """Return each component's value against each of `draw_count` posterior samples."""
    evaluator, fits = get_proximal_evaluator(tuning), tuning.optimum.fits
    loss = tuning.optimal_value
    base, theta = draw_gibbs_samples(refit_all_rows(problem, fits), 0.7 * loss, draw_count, rng)
    active = np.flatnonzero(theta.any(axis=0))
    truths = np.hstack(
        [row_set.predict(base, active, theta[:, active]) for row_set in evaluator.row_sets]
    )
    errors = truths - evaluator.predict_held_out(fits)
    if method == "scan":
        oracle = add_best_changes(errors, _scan_error_changes(tuning))
    else:
        oracle = np.stack(
            [_compute_oracle_errors(replace(evaluator, targets=truth), tuning) for truth in truths]
        )
    squares = (
        _compute_mean_square(evaluator, values)
        for values in (evaluator.targets - truths, oracle, errors)
    )
    noise, oracle_risk, selected_risk = squares
    return assemble_components(noise, oracle_risk, selected_risk, loss)


def _compute_oracle_errors(risk_evaluator: ProximalEvaluator, tuning: TuningResult) -> Floats:
    """Minimize the risk locally from the tuned lambdas. It is smoother than a validation loss."""
    search, fits = (
        SparseSearch(risk_evaluator, tuning.lambda_map, tuning.bounds),
        tuning.optimum.fits,
    )
    start = search.objective.evaluate_log_lambdas(
        search.lower_inactive_lambdas(tuning.optimum.log_lambdas, fits)
    )
    best = search.descend_and_reactivate(start, "given").fits if start else fits
    return risk_evaluator.targets - risk_evaluator.predict_held_out(best)


def _scan_error_changes(tuning: TuningResult) -> list[Floats]:
    """Return the changes in the errors: by refits for joint steps, linearized for single ones."""
    evaluator = get_proximal_evaluator(tuning)
    fits = tuning.optimum.fits
    mapping = tuning.lambda_map
    log_lambdas = tuning.optimum.log_lambdas
    fitted, bounds = evaluator.predict_held_out(fits), tuning.bounds
    is_sparse_lambda = mapping.matrix.T @ ~fits.layout.is_base > 0
    shared_changes, shifted_fits = [0 * fitted], fits
    for step in SHARED_STEPS if is_sparse_lambda.any() else ():
        equations = evaluator.equations.with_start(
            fits if abs(step) < 0.2 else shifted_fits, is_searching=True
        )
        shifted_fits = equations.solve(
            mapping.to_log_lambdas(
                (log_lambdas + step * is_sparse_lambda).clip(bounds.lower, bounds.upper)
            )
        )
        shared_changes.append(fitted - evaluator.predict_held_out(shifted_fits))
    if len(log_lambdas) == is_sparse_lambda.sum() == 1:
        return [np.array(shared_changes)]
    steps = np.append(0, INDIVIDUAL_STEPS)[:, None].clip(
        bounds.lower - log_lambdas, bounds.upper - log_lambdas
    )
    jacobian = mapping.matrix.T @ evaluator.compute_prediction_jacobian(fits)
    return [np.array(shared_changes), *(np.expm1(steps.T)[..., None] * -jacobian[:, None])]


def _compute_mean_square(evaluator: ProximalEvaluator, errors: Floats) -> Floats:
    return np.asarray((errors**2).sum(axis=-1) / evaluator.row_count)
