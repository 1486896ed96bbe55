"""The `Engine` for a family other than least squares, with sparse penalties."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, override

from multipen.arrays import Bools, Floats
from multipen.design.column_reduction import ColumnReduction
from multipen.engines.proximal import ProximalEngine
from multipen.engines.working_model_risk import WorkingModelRisk
from multipen.families.responses import Responses
from multipen.inference.final_fit import FinalMode
from multipen.inference.glm_fit import GLMFinalFit
from multipen.inference.proximal_fit import ProximalFit
from multipen.solvers.glm.working_model import build_working_dataset
from multipen.solvers.proximal.problem import build_glm_proximal_problem
from multipen.solvers.proximal.solution import ProximalSolution
from multipen.solvers.splits import Splits
from multipen.tuning import family_parameter
from multipen.tuning.criteria import Criterion
from multipen.tuning.evaluators.proximal import ProximalEvaluator, get_proximal_evaluator
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.pooling import Pools
from multipen.tuning.search_bounds import SearchBounds
from multipen.tuning.sparse_search import build_sparse_result
from multipen.tuning.tune import TuningResult

MAX_ALTERNATIONS = 10
"""The iteration limit on alternating between the lambdas and the family's parameter."""


@dataclass(frozen=True)
class GLMProximalEngine(WorkingModelRisk, ProximalEngine):
    """A `ProximalEngine` whose problem has `responses`, so that its loss is a deviance."""

    @classmethod
    @override
    def from_reduction(
        cls,
        reduction: ColumnReduction,
        splits: Splits | None,
        criterion: Criterion,
        is_active: Bools,
        workers: int,
    ) -> Self:
        assert splits
        return cls(
            reduction,
            build_glm_proximal_problem(reduction.dataset, splits, is_active, workers),
            criterion,
        )

    @override
    def tune(
        self,
        lambda_map: LambdaMap,
        bounds: SearchBounds,
        starts: Sequence[Floats] = (),
        pools: Pools | None = None,
    ) -> TuningResult:
        """Minimise the loss. A free family parameter maximises the held-out likelihood."""
        responses, position = self.proximal_problem.responses, 0.0
        assert responses
        if not responses.family.has_free_parameter:
            return super().tune(lambda_map, bounds, starts, pools)
        for _ in range(MAX_ALTERNATIONS):
            engine = self._with_responses(
                responses.with_family(responses.family.with_parameter(position))
            )
            tuning = engine.tune(lambda_map, bounds, starts, pools)
            evaluator = get_proximal_evaluator(tuning)
            assert evaluator.responses
            linear_predictor = evaluator.predict_held_out(tuning.optimum.fits)
            position, gain = family_parameter.estimate_by_likelihood(
                evaluator.responses, linear_predictor, position
            )
            if gain < 0.05:
                return tuning
        return replace(tuning, converged=False)

    @override
    def fit_final_from_folds(
        self, evaluator: ProximalEvaluator, fits: ProximalSolution, final: FinalMode
    ) -> GLMFinalFit:
        responses = self.proximal_problem.responses
        assert responses
        assert evaluator.responses
        responses = responses.with_family(evaluator.responses.family)
        fit = ProximalFit.from_fold_fits(
            self.column_reduction, replace(self.proximal_problem, responses=responses), fits, final
        )
        estimate, mode = (
            fit.proximal_problem.to_design(
                solution.base.mean(axis=0), solution.clipped_theta.mean(axis=0)
            )
            for solution in (fit.fits, fit.posterior)
        )
        return GLMFinalFit(
            self.column_reduction,
            self.problem,
            final,
            responses,
            fit,
            estimate,
            mode,
            fit.converged,
        )

    @override
    def build_working_model(
        self, tuning: TuningResult
    ) -> tuple[ProximalEngine, TuningResult, GLMFinalFit]:
        fit = self.fit_final_from_folds(
            get_proximal_evaluator(tuning), tuning.optimum.fits, "refit"
        )
        dataset = build_working_dataset(
            self.column_reduction.dataset, fit.responses, fit.linear_predictor
        )
        is_active = tuning.lambda_map.fixed_values > 0
        engine = ProximalEngine.from_reduction(
            ColumnReduction.create_identity(dataset),
            self.problem.splits,
            self.criterion,
            is_active,
            self.proximal_problem.workers,
        )
        evaluator = ProximalEvaluator.from_problem(engine.proximal_problem, self.criterion)
        return (
            engine,
            build_sparse_result(
                evaluator, tuning.lambda_map, tuning.bounds, tuning.optimum.log_lambdas
            ),
            fit,
        )

    def _with_responses(self, responses: Responses) -> Self:
        return replace(self, proximal_problem=replace(self.proximal_problem, responses=responses))
