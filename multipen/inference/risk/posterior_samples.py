"""Posterior samples from a REML fit to all rows, which replace the truth in risk estimation.

With the lambdas fixed at the REML estimate, the intervals would be too narrow and the tuning cost
too low. So each draw also varies the lambdas, the scale, and the prior variance in directions that
the data do not determine.
"""

from dataclasses import replace

import numpy as np

from multipen.arrays import Floats
from multipen.design.column_reduction import ColumnReduction
from multipen.inference.least_squares_fit import LeastSquaresFit
from multipen.solvers.problem import LeastSquaresProblem
from multipen.tuning.criteria import GCV, REML, Criterion
from multipen.tuning.evaluators.least_squares import LeastSquaresEvaluator
from multipen.tuning.lambda_map import build_lambda_map
from multipen.tuning.search_bounds import compute_data_bounds
from multipen.tuning.tune import TuningResult, minimize_criterion

GRID_POINTS = 40
NULL_SPACE_WEIGHT = 4
"""The prior weight that a term lies exactly in its null space, in grid points."""
PRIOR_VARIANCE_FACTOR = 0.7
"""The mean variance of undetermined directions, relative to the penalty's prior. That prior is
less smooth than most true functions, which would inflate the oracle's risk."""


def draw_posterior_samples(
    problem: LeastSquaresProblem, draw_count: int, rng: np.random.Generator
) -> Floats:
    """Return coefficient vectors (draw_count, q) from the posterior.

    Every lambda is free here. Under the user's ties or bounds the draws would share the bias that
    the decomposition should reveal. A non-quadratic penalty is replaced by its ridge penalty.
    """
    full_problem = replace(problem.drop_splits(), convex_penalties={})
    tuning = _tune_unconstrained(full_problem, REML)
    if _refit_all_rows(full_problem, tuning.log_lambdas).interpolates:
        tuning = _tune_unconstrained(full_problem, GCV)
    # Each draw of the lambdas costs a solve, so a large model shares them among more samples.
    batch_count = min(int(np.clip(2e9 / full_problem.equations.operation_count, 8, 40)), draw_count)
    x, draws = full_problem.root[:, :-1], []
    batch_sizes = np.bincount(np.arange(draw_count) % batch_count)
    for log_lambdas, batch_size in zip(
        _draw_log_lambdas(tuning, batch_count, rng), batch_sizes, strict=True
    ):
        fit = _refit_all_rows(full_problem, tuning.lambda_map.to_log_lambdas(log_lambdas))
        df, fits = max(fit.df_resid, 2), fit.posterior
        # H⁻¹ times noise of variance G + D has the posterior's variance, H⁻¹.
        prior = (
            PRIOR_VARIANCE_FACTOR
            * rng.chisquare(1, (batch_size, 1))
            * fits.penalties[0].sum(axis=0)
        )
        noise = rng.standard_normal((batch_size, len(x))) @ x + rng.normal(0, np.sqrt(prior))
        noise_sd = np.sqrt(fit.deviance / rng.chisquare(df, (batch_size, 1)))
        draws.append(fits.coefficients[0] + noise_sd * fits.solve(noise[None])[0])
    return np.concatenate(draws)


def _refit_all_rows(problem: LeastSquaresProblem, log_lambdas: Floats) -> LeastSquaresFit:
    return LeastSquaresFit.from_log_lambdas(
        ColumnReduction.create_identity(problem.dataset), problem, log_lambdas, "refit"
    )


def _tune_unconstrained(problem: LeastSquaresProblem, criterion: Criterion) -> TuningResult:
    zero_penalties = np.flatnonzero(~problem.penalties.any(axis=1)).tolist()
    mapping = build_lambda_map(
        problem.dataset.design.lambda_labels, [], dict.fromkeys(zero_penalties, 0.0)
    )
    evaluator = LeastSquaresEvaluator.from_problem(criterion, problem)
    return minimize_criterion(
        problem, evaluator, mapping, mapping.build_search_bounds(compute_data_bounds(problem))
    )


def _draw_log_lambdas(tuning: TuningResult, draw_count: int, rng: np.random.Generator) -> Floats:
    """Draw log lambdas (draw_count, F), each from its line scan by the Gumbel-max method.

    The prior is uniform in the search's transformed coordinates.
    """
    transform = tuning.objective.transform
    grid = transform.to_log_lambdas(np.linspace(transform.lower, transform.upper, GRID_POINTS)).T
    scores = tuning.objective.compute_profiles(tuning.optimum, grid)
    scores[:, -1] -= np.log(NULL_SPACE_WEIGHT)
    chosen = (rng.gumbel(size=(draw_count, *grid.shape)) - scores).argmax(axis=2)
    draws: Floats = grid[np.arange(len(grid)), chosen]
    return draws
