"""The `Engine` for a Gaussian response with smooth penalties, and for a GLM's working model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.design.column_reduction import ColumnReduction
from multipen.engines.engine import REMOVAL_LOG_STEP, choose_loss_criterion
from multipen.errors import ArgumentError
from multipen.inference.final_fit import FinalFit, FinalMode
from multipen.inference.least_squares_fit import LeastSquaresFit
from multipen.inference.risk import estimate, lipschitz, oracle
from multipen.solvers.dual import DualEquations
from multipen.solvers.line_scans import iter_line_scans
from multipen.solvers.problem import LeastSquaresProblem, build_problem
from multipen.solvers.splits import Splits
from multipen.tuning.criteria import REML, Criterion
from multipen.tuning.evaluators.dual import DualEvaluator
from multipen.tuning.evaluators.least_squares import LeastSquaresEvaluator
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.objective import TuningObjective
from multipen.tuning.pooling import Pools
from multipen.tuning.search_bounds import SearchBounds, compute_data_bounds
from multipen.tuning.tune import (
    UNDEFINED_CRITERION_MESSAGE,
    TuningResult,
    minimize_criterion,
    should_scan,
)


@dataclass(frozen=True)
class LeastSquaresEngine:
    """Tunes and fits one `LeastSquaresProblem`."""

    column_reduction: ColumnReduction
    problem: LeastSquaresProblem
    criterion: Criterion
    has_scale: bool = True
    """False for the working model of a family whose scale is 1."""

    @classmethod
    def from_reduction(
        cls,
        reduction: ColumnReduction,
        splits: Splits | None,
        criterion: Criterion,
        is_active: Bools,
        workers: int,
    ) -> Self:
        """Compress the rows into a problem."""
        return cls(
            reduction, build_problem(reduction.dataset, splits, is_active, workers), criterion
        )

    @cached_property
    def data_bounds(self) -> SearchBounds:
        """The search bounds of all J lambdas."""
        return compute_data_bounds(self.problem)

    @cached_property
    def _evaluator(self) -> LeastSquaresEvaluator:
        return LeastSquaresEvaluator.from_problem(self.criterion, self.problem, self.has_scale)

    @cached_property
    def _dual_equations(self) -> DualEquations | None:
        return DualEquations.from_problem(self.problem)

    def tune(
        self,
        lambda_map: LambdaMap,
        bounds: SearchBounds,
        starts: Sequence[Floats] = (),
        pools: Pools | None = None,
    ) -> TuningResult:
        """Minimise the criterion, in the dual form if the model is wide and needs no scans."""
        problem = self.problem
        is_local = problem.uses_kernels and not should_scan(problem, bool(pools))
        dual = self._dual_equations if is_local else None
        evaluator = (
            DualEvaluator.from_equations(self.criterion, problem, dual) if dual else self._evaluator
        )
        return minimize_criterion(problem, evaluator, lambda_map, bounds, starts, pools)

    def transfer_tuning(self, tuning: TuningResult) -> TuningResult:
        """Return another problem's `tuning`, with its optimum re-evaluated on this problem."""
        objective = TuningObjective(self._evaluator, tuning.lambda_map, tuning.bounds)
        point = objective.evaluate_position(tuning.optimum.position)
        if point is None:
            raise ArgumentError(UNDEFINED_CRITERION_MESSAGE)
        return replace(tuning, evaluator=self._evaluator, objective=objective, optimum=point)

    def build_reml_engine(self) -> Self | None:
        """Return this engine without splits and under REML, if all penalties are quadratic."""
        problem = self.problem.drop_splits()
        return None if problem.convex_penalties else replace(self, problem=problem, criterion=REML)

    def fit_final(self, tuning: TuningResult, final: FinalMode) -> FinalFit:
        """Fit the final model at the tuned lambdas."""
        return LeastSquaresFit.from_log_lambdas(
            self.column_reduction, self.problem, tuning.log_lambdas, final
        )

    def compute_path(
        self, tuning: TuningResult, final: FinalMode, grid: Floats
    ) -> tuple[Floats, Floats]:
        """Solve directly at each row of `grid`."""
        coefficients = [
            LeastSquaresFit.from_log_lambdas(
                self.column_reduction, self.problem, row, final
            ).coefficients
            for row in grid
        ]
        return np.array(coefficients), np.array(
            [tuning.evaluate_criterion(row).value for row in grid]
        )

    def compute_loss_increases(self, tuning: TuningResult) -> Floats:
        """Remove each group by a line scan. The increase is NaN if its lambda cannot remove it."""
        problem, lambda_by_group = self.problem, self.problem.find_removable_groups()
        criterion = choose_loss_criterion(self.criterion, problem)
        evaluator = (
            self if criterion is self.criterion else replace(self, criterion=criterion)
        )._evaluator
        increases = np.full(len(problem.dataset.design.groups), np.nan)
        fits = evaluator.equations.solve(tuning.log_lambdas)
        directions = np.eye(len(problem.penalties))[list(lambda_by_group.values())]
        steps = np.tile([0, REMOVAL_LOG_STEP], (len(lambda_by_group), 1))
        for indices, lines in iter_line_scans(fits, directions, steps):
            losses = np.vectorize(evaluator.convert_score_value)(
                evaluator.compute_scan_scores(lines)
            )
            increases[np.array(list(lambda_by_group))[indices]] = losses[:, 1] - losses[:, 0]
        return increases

    def decompose_error(
        self, tuning: TuningResult, truth: Floats, workers: int
    ) -> oracle.RiskComponents:
        """Return the exact error decomposition, given the true means."""
        return oracle.decompose_error(self.problem, tuning, truth, workers)

    def estimate_decomposition(
        self,
        tuning: TuningResult,
        method: estimate.OracleMethod,
        draws: int,
        rng: np.random.Generator,
    ) -> oracle.RiskComponents:
        """Return the error decomposition for each of `draws` posterior samples."""
        return estimate.estimate_decomposition(self.problem, tuning, method, draws, rng)

    def estimate_simulation_seconds(self, tuning: TuningResult) -> float:
        """Predict the simulation time from the problem's sizes."""
        return estimate.estimate_simulation_seconds(self.problem, tuning)

    def compute_lipschitz_factors(
        self, tuning: TuningResult, lower: Floats
    ) -> lipschitz.LipschitzFactors:
        """Return the Lipschitz factors for quadratic penalties."""
        return lipschitz.compute_lipschitz_factors(self.problem, tuning, lower)
