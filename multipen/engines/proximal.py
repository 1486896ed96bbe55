"""The `Engine` for a Gaussian response with sparse penalties. `GLMProximalEngine` extends it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.design.column_reduction import ColumnReduction
from multipen.engines.engine import REMOVAL_LOG_STEP
from multipen.inference.final_fit import FinalFit, FinalMode
from multipen.inference.proximal_fit import ProximalFit
from multipen.inference.risk import proximal
from multipen.inference.risk.estimate import OracleMethod
from multipen.inference.risk.lipschitz import LipschitzFactors
from multipen.inference.risk.oracle import RiskComponents
from multipen.inference.risk.proximal_lipschitz import compute_sparse_lipschitz_factors
from multipen.solvers.problem import LeastSquaresProblem
from multipen.solvers.proximal.problem import ProximalProblem, build_proximal_problem
from multipen.solvers.proximal.solution import ProximalSolution
from multipen.solvers.splits import Splits
from multipen.tuning.criteria import Criterion
from multipen.tuning.evaluators.proximal import ProximalEvaluator, get_proximal_evaluator
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.pooling import Pools
from multipen.tuning.search_bounds import SearchBounds
from multipen.tuning.sparse_bounds import compute_sparse_bounds
from multipen.tuning.sparse_search import tune_sparse
from multipen.tuning.tune import TuningResult


@dataclass(frozen=True)
class ProximalEngine:
    """Tunes and fits one `ProximalProblem`, under holdout or cross-validation."""

    column_reduction: ColumnReduction
    proximal_problem: ProximalProblem
    criterion: Criterion

    @classmethod
    def from_reduction(
        cls,
        reduction: ColumnReduction,
        splits: Splits | None,
        criterion: Criterion,
        is_active: Bools,
        workers: int,
    ) -> Self:
        """Read the rows into a proximal problem. `splits` is required."""
        assert splits
        return cls(
            reduction,
            build_proximal_problem(reduction.dataset, splits, is_active, workers),
            criterion,
        )

    @property
    def problem(self) -> LeastSquaresProblem:
        """The base: the unpenalised and quadratic terms."""
        return self.proximal_problem.base

    @cached_property
    def data_bounds(self) -> SearchBounds:
        """The search bounds of all J lambdas."""
        return compute_sparse_bounds(self.proximal_problem)

    @cached_property
    def _evaluator(self) -> ProximalEvaluator:
        return ProximalEvaluator.from_problem(self.proximal_problem, self.criterion)

    def tune(
        self,
        lambda_map: LambdaMap,
        bounds: SearchBounds,
        starts: Sequence[Floats] = (),
        pools: Pools | None = None,
    ) -> TuningResult:
        """Minimise the held-out loss."""
        if self.problem.is_exact_fit:  # the loss is only rounding error, so take the simplest model
            bounds, starts, pools = bounds.collapse_to_upper(), (), None
        return tune_sparse(self._evaluator, lambda_map, bounds, starts, pools)

    def build_reml_engine(self) -> None:
        """Return None: REML needs quadratic penalties."""

    def fit_final(self, tuning: TuningResult, final: FinalMode) -> FinalFit:
        """Fit the final model at the tuned lambdas."""
        return self.fit_final_from_folds(get_proximal_evaluator(tuning), tuning.optimum.fits, final)

    def fit_final_from_folds(
        self, evaluator: ProximalEvaluator, fits: ProximalSolution, final: FinalMode
    ) -> FinalFit:
        """Fit the final model, given the fold `fits`."""
        return ProximalFit.from_fold_fits(self.column_reduction, self.proximal_problem, fits, final)

    def compute_path(
        self, tuning: TuningResult, final: FinalMode, grid: Floats
    ) -> tuple[Floats, Floats]:
        """Fit at each row of `grid`, warm-started from the previous row."""
        evaluator, coefficients, losses, fits = get_proximal_evaluator(tuning), [], [], None
        for log_lambdas in grid:
            fits = evaluator.equations.with_start(fits).solve(log_lambdas)
            coefficients.append(self.fit_final_from_folds(evaluator, fits, final).coefficients)
            losses.append(evaluator.convert_score_value(evaluator.compute_score_value(fits)))
        return np.array(coefficients), np.array(losses)

    def compute_loss_increases(self, tuning: TuningResult) -> Floats:
        """Refit without each group. The increase is NaN for one that its lambda cannot remove."""
        evaluator, fits, design = (
            get_proximal_evaluator(tuning),
            tuning.optimum.fits,
            self.proximal_problem.dataset.design,
        )
        baseline, increases = evaluator.convert_score_value(evaluator.compute_score_value(fits)), []
        sparse_index = 0
        for group in design.groups:
            equations = evaluator.equations.with_start(fits, is_searching=True)
            log_lambdas = tuning.log_lambdas
            if design.is_sparse[group.columns[0]]:
                refits = (
                    fits
                    if fits.is_zero[sparse_index]
                    else equations.solve(log_lambdas, sparse_index)
                )
                sparse_index += 1
            else:
                lambda_index = design.lambda_labels.index(group.label)
                if np.count_nonzero(equations.base_penalties[lambda_index]) < len(group.columns):
                    increases.append(np.nan)
                    continue
                log_lambdas[lambda_index] += REMOVAL_LOG_STEP
                refits = equations.solve(log_lambdas)
            increases.append(
                evaluator.convert_score_value(evaluator.compute_score_value(refits)) - baseline
            )
        return np.array(increases)

    def decompose_error(self, tuning: TuningResult, truth: Floats, workers: int) -> RiskComponents:
        """Return the exact error decomposition, given the true means."""
        return proximal.decompose_error(self.proximal_problem, tuning, truth, workers)

    def estimate_decomposition(
        self, tuning: TuningResult, method: OracleMethod, draws: int, rng: np.random.Generator
    ) -> RiskComponents:
        """Return the error decomposition for each of `draws` posterior samples."""
        return proximal.estimate_decomposition(self.proximal_problem, tuning, method, draws, rng)

    def estimate_simulation_seconds(self, tuning: TuningResult) -> float:
        """Predict the simulation time from the problem's sizes."""
        return proximal.estimate_simulation_seconds(self.proximal_problem, tuning)

    def compute_lipschitz_factors(self, tuning: TuningResult, lower: Floats) -> LipschitzFactors:
        """Return the Lipschitz factors for sparse penalties."""
        return compute_sparse_lipschitz_factors(self.proximal_problem, tuning, lower)
