"""The exact error decomposition of a least-squares fit, given the true mean.

The oracle lambdas minimize a holdout criterion whose response is the true mean, so the ordinary
search finds them.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from multipen.arrays import Floats
from multipen.solvers.problem import LeastSquaresProblem, build_problem
from multipen.solvers.solution import Equations, Solution
from multipen.tuning.criteria import HOLDOUT
from multipen.tuning.evaluators.deviance import compute_residuals
from multipen.tuning.evaluators.least_squares import LeastSquaresEvaluator
from multipen.tuning.global_search import GlobalSearch
from multipen.tuning.objective import Point, TuningObjective
from multipen.tuning.tune import TuningResult

RiskComponents = dict[str, Floats]
"""The decomposition's components by name, each with one value per true mean or posterior sample."""


@dataclass(frozen=True)
class RiskAssessment:
    """The fits whose risk is measured, and the rows on which it is measured.

    For holdout and CV these are the fold fits and their held-out rows. Otherwise they are the
    single fit and its training rows.
    """

    tuning: TuningResult
    equations: Equations
    roots: Floats
    """(K, r, q + 1): roots of [X y] at those rows."""
    row_count: int
    selected: Solution
    """The fits at the tuned lambdas."""

    @classmethod
    def from_problem(cls, problem: LeastSquaresProblem, tuning: TuningResult) -> Self:
        """Solve the assessed equations of `problem` at the tuned lambdas."""
        equations, roots, row_count = _get_assessment_data(problem)
        return cls(tuning, equations, roots, row_count, equations.solve(tuning.log_lambdas))

    def compute_mean_square(self, errors: Floats) -> Floats:
        """Return |h|² for errors (..., K, r) at the roots."""
        total: Floats = (errors**2).sum(axis=(-1, -2))
        return total / self.row_count

    def find_oracle(self, targets: Floats, global_search: bool) -> Point:
        """Minimize the risk against `targets`, roots of [X truth], keeping the ties and bounds."""
        floor = 1e-30 * float((self.roots[..., -1] ** 2).sum()) + 1e-200
        evaluator = LeastSquaresEvaluator(
            HOLDOUT, self.tuning.evaluator.problem, self.equations, targets, self.row_count, floor
        )
        search = GlobalSearch(
            TuningObjective(evaluator, self.tuning.lambda_map, self.tuning.bounds)
        )
        start = self.tuning.optimum.log_lambdas
        optimum = search.run([start]) if global_search else search.run_from(start)
        assert optimum is not None  # the start, at the tuned lambdas, has a valid fit
        return optimum

    def build_components(
        self, noise: Floats, oracle: Floats, selected: Floats, held_out: bool
    ) -> RiskComponents:
        """Return the components of the decomposition, given its three mean squares."""
        loss = (
            float(self.compute_mean_square(compute_residuals(self.roots, self.selected)))
            if held_out
            else None
        )
        return assemble_components(noise, oracle, selected, loss)


def assemble_components(
    noise: Floats, oracle: Floats, selected: Floats, loss: float | None
) -> RiskComponents:
    """Return the decomposition, given its three mean squares and any held-out loss."""
    # The search starts at the selected lambdas, so a smaller difference is rounding error.
    oracle = np.where(oracle < selected * (1 - 1e-12), oracle, selected)
    components = {
        "noise": noise,
        "oracle_risk": oracle,
        "tuning_cost": selected - oracle,
        "selected_risk": selected,
    }
    if loss is not None:
        components |= {
            "optimism": noise + selected - loss,
            "validation_loss": np.full_like(noise, loss),
        }
    return components


def compute_true_noise(problem: LeastSquaresProblem, truth: Floats) -> Floats:
    """Return |y - truth|² at the rows assessed."""
    dataset = problem.dataset
    rows = np.concatenate(problem.splits.held_out) if problem.splits else dataset.all_rows
    return np.asarray(np.mean((dataset.row_weights * (dataset.response - truth) ** 2)[rows]))


def decompose_error(
    problem: LeastSquaresProblem, tuning: TuningResult, truth: Floats, worker_count: int
) -> RiskComponents:
    """Return the exact decomposition, given the true mean `truth` of each row."""
    dataset, assessment = problem.dataset, RiskAssessment.from_problem(problem, tuning)
    noiseless = build_problem(
        replace(dataset, response=truth, fixed_center=dataset.response_center),
        problem.splits,
        tuning.lambda_map.fixed_values > 0,
        worker_count,
        problem.coordinates,
    )
    equations, targets, _ = _get_assessment_data(noiseless)
    oracle = assessment.find_oracle(targets, global_search=True)
    errors = compute_residuals(targets, oracle.fits)
    components = assessment.build_components(
        compute_true_noise(problem, truth),
        assessment.compute_mean_square(errors),
        assessment.compute_mean_square(compute_residuals(targets, assessment.selected)),
        problem.splits is not None,
    )
    if not problem.convex_penalties:
        # The fit is linear in y, so it is a fit to the truth plus a fit to the noise.
        bias = compute_residuals(
            targets, equations.solve(tuning.lambda_map.to_log_lambdas(oracle.log_lambdas))
        )
        components["oracle_squared_bias"] = assessment.compute_mean_square(bias)
        components["oracle_variance"] = assessment.compute_mean_square(errors - bias)
        components["oracle_cross_term"] = np.asarray(
            2 * np.vdot(bias, errors - bias) / assessment.row_count
        )
    return components


def _get_assessment_data(problem: LeastSquaresProblem) -> tuple[Equations, Floats, int]:
    """Return the equations, the roots of the assessed rows, and the number of those rows."""
    if problem.folds:
        return (
            problem.folds.training_equations,
            problem.folds.held_out_roots,
            problem.folds.held_out_count,
        )
    return problem.equations, problem.root[None], problem.row_count
