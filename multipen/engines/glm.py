"""The `Engine` for a family other than least squares, with smooth penalties.

The IRLS working model is a least-squares problem, so its optimum is cheap to find. `GLMSearch`
continues from there on the exact criterion. Inference uses the working model at the final fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, override

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.design.column_reduction import ColumnReduction
from multipen.design.dataset import Dataset
from multipen.engines.engine import REMOVAL_LOG_STEP, choose_loss_criterion
from multipen.engines.least_squares import LeastSquaresEngine
from multipen.engines.working_model_risk import WorkingModelRisk
from multipen.errors import DataError
from multipen.families.responses import Responses
from multipen.inference.final_fit import FinalFit, FinalMode
from multipen.inference.glm_fit import GLMFinalFit
from multipen.inference.least_squares_fit import LeastSquaresFit
from multipen.solvers.compression import is_well_conditioned
from multipen.solvers.glm.equations import GLMEquations
from multipen.solvers.glm.evaluation_point import EvaluationPoint
from multipen.solvers.glm.newton import GLMFit
from multipen.solvers.glm.training_set import QuadraticExpansion
from multipen.solvers.glm.working_model import build_initial_working_dataset, build_working_dataset
from multipen.solvers.model_matrix import ModelMatrix
from multipen.solvers.problem import LeastSquaresProblem, build_problem
from multipen.solvers.quadratic import NormalEquations
from multipen.solvers.splits import Splits
from multipen.tuning import family_parameter
from multipen.tuning.criteria import REML, Criterion
from multipen.tuning.evaluators.glm import GLMEvaluator
from multipen.tuning.glm_search import GLMSearch, get_glm_evaluator
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.objective import evaluate_score
from multipen.tuning.pooling import Pools
from multipen.tuning.search_bounds import SearchBounds, compute_data_bounds
from multipen.tuning.separation import SEPARATION_THRESHOLD
from multipen.tuning.tune import TuningResult

NO_FIT_MESSAGE = (
    "No fit was found whose means are valid for the {} family. Add an intercept, increase any "
    "fixed lambdas, or use the log link."
)


@dataclass(frozen=True)
class GLMEngine(WorkingModelRisk):
    """Fits by penalised Newton iterations over the rows."""

    column_reduction: ColumnReduction
    problem: LeastSquaresProblem
    """The initial working model, which supplies the coordinates, penalties and search bounds."""
    model_matrix: ModelMatrix
    criterion: Criterion
    is_active: Bools
    workers: int

    @classmethod
    def from_reduction(
        cls,
        reduction: ColumnReduction,
        splits: Splits | None,
        criterion: Criterion,
        is_active: Bools,
        workers: int,
    ) -> Self:
        """Build the initial working model and the model matrix."""
        dataset = reduction.dataset
        problem = build_problem(build_initial_working_dataset(dataset), splits, is_active, workers)
        model_matrix = ModelMatrix.from_dataset(dataset, problem.coordinates)
        return cls(reduction, problem, model_matrix, criterion, is_active, workers)

    @cached_property
    def data_bounds(self) -> SearchBounds:
        """The search bounds of the initial working model."""
        return compute_data_bounds(self.problem)

    def tune(
        self,
        lambda_map: LambdaMap,
        bounds: SearchBounds,
        starts: Sequence[Floats] = (),
        pools: Pools | None = None,
    ) -> TuningResult:
        """Minimise the criterion. A free family parameter is estimated by REML, if that applies."""
        responses = self.column_reduction.dataset.responses

        def build_search(criterion: Criterion, current: Responses) -> GLMSearch:
            return GLMSearch(
                self._build_evaluator(criterion, current),
                self._build_working_problem,
                lambda_map,
                bounds,
            )

        try:
            if not responses.family.has_free_parameter:
                return build_search(self.criterion, responses).run(starts, pools)
            parameter_criterion = self.criterion if self.problem.convex_penalties else REML
            tuning = family_parameter.tune_with_parameter(
                build_search(
                    parameter_criterion, responses.with_family(responses.family.with_parameter(0))
                ),
                starts,
                pools,
            )
            if parameter_criterion is self.criterion:
                return tuning
            return build_search(self.criterion, get_glm_evaluator(tuning).responses).run(
                starts, pools
            )
        except np.linalg.LinAlgError:
            raise DataError(NO_FIT_MESSAGE.format(responses.family.name)) from None

    def build_reml_engine(self) -> Self | None:
        """Return this engine without splits and under REML, if all penalties are quadratic."""
        problem = self.problem.drop_splits()
        return None if problem.convex_penalties else replace(self, problem=problem, criterion=REML)

    def fit_final(self, tuning: TuningResult, final: FinalMode) -> FinalFit:
        """Fit the final model, and release the cached model matrix."""
        fit = self._build_final_fit(
            get_glm_evaluator(tuning), tuning.log_lambdas, tuning.optimum.fits, final
        )
        self.model_matrix.clear_cache()
        return replace(fit, is_separated=tuning.separation > SEPARATION_THRESHOLD)

    def compute_path(
        self, tuning: TuningResult, final: FinalMode, grid: Floats
    ) -> tuple[Floats, Floats]:
        """Fit at each row of `grid`, warm-started from the previous row."""
        evaluator, coefficients, values = get_glm_evaluator(tuning), [], []
        for log_lambdas in grid:
            fits = evaluator.equations.solve(log_lambdas)
            final_fits = (
                fits if final != "refit" else [self._fit_all_rows(evaluator, log_lambdas, fits)]
            )
            coefficients.append(
                self.column_reduction.expand(self._compute_mean_coefficients(final_fits))
            )
            values.append(evaluator.convert_score_value(evaluator.compute_score(fits).value))
            evaluator = evaluator.with_start(fits)
        return np.array(coefficients), np.array(values)

    def compute_loss_increases(self, tuning: TuningResult) -> Floats:
        """Refit without each group. The increase is NaN for one that its lambda cannot remove."""
        evaluator, design = get_glm_evaluator(tuning), self.problem.dataset.design
        if not self.criterion.holds_out_rows:
            criterion = choose_loss_criterion(self.criterion, self.problem)
            evaluator = self._build_evaluator(criterion, evaluator.responses).with_start(
                tuning.optimum.fits[0].theta
            )

        def compute_loss(removed: int | None) -> float:
            result = evaluate_score(
                evaluator,
                tuning.log_lambdas + REMOVAL_LOG_STEP * (np.arange(len(self.is_active)) == removed),
            )
            return evaluator.convert_score_value(result[0].value) if result else np.nan

        increases, baseline = np.full(len(design.groups), np.nan), compute_loss(None)
        for group_index, lambda_index in self.problem.find_removable_groups().items():
            increases[group_index] = compute_loss(lambda_index) - baseline
        return increases

    @override
    def build_working_model(
        self, tuning: TuningResult
    ) -> tuple[LeastSquaresEngine, TuningResult, GLMFinalFit]:
        fit = self._build_final_fit(
            get_glm_evaluator(tuning), tuning.log_lambdas, tuning.optimum.fits, "refit"
        )
        has_scale = fit.family.has_scale
        engine = LeastSquaresEngine(
            fit.working_fit.column_reduction, fit.problem, self.criterion, has_scale
        )
        return engine, engine.transfer_tuning(tuning), fit

    def _build_evaluator(self, criterion: Criterion, responses: Responses) -> GLMEvaluator:
        return GLMEvaluator.from_problem(criterion, self.problem, self.model_matrix, responses)

    def _build_working_problem(
        self, responses: Responses, expansions: list[QuadraticExpansion], with_splits: bool
    ) -> LeastSquaresProblem:
        """Return the working model at the mean θ of `expansions`.

        If a single expansion already has the Gram matrix, the rows are not read again.
        """
        initial, family = self.problem, responses.family
        point = expansions[0].point
        if len(expansions) > 1:
            point = EvaluationPoint(
                point.training_rows, np.mean([item.theta for item in expansions], axis=0)
            )
        dataset = point.map_partitions(_build_working_partition)
        splits, equations = initial.splits if with_splits else None, expansions[0].equations
        if (
            not initial.splits
            and family.link == family.canonical_link
            and isinstance(equations, NormalEquations)
        ):
            squares = dataset.map_reduce(
                lambda partition: partition.row_weights @ partition.response**2
            )
            gram = np.block([[equations.gram[0], equations.rhs.T], [equations.rhs, squares]])
            if is_well_conditioned(gram, np.zeros(0, bool)):
                return replace(initial, dataset=dataset, root=np.linalg.cholesky(gram).T)
        return build_problem(dataset, splits, self.is_active, self.workers, initial.coordinates)

    def _fit_all_rows(
        self, evaluator: GLMEvaluator, log_lambdas: Floats, fits: list[GLMFit]
    ) -> GLMFit:
        if not self.criterion.holds_out_rows:
            return fits[0]
        equations = GLMEquations.from_problem(
            self.problem, self.model_matrix, evaluator.responses, self.problem.row_count
        )
        try:
            return equations.with_starts(fits[0].theta).solve(log_lambdas)[0]
        except np.linalg.LinAlgError:  # that fold's fit is not valid on its held-out rows
            return equations.solve(log_lambdas)[0]

    def _build_final_fit(
        self,
        evaluator: GLMEvaluator,
        log_lambdas: Floats,
        fits: list[GLMFit],
        final: FinalMode,
    ) -> GLMFinalFit:
        # Inference is centred on the posterior mode, even if the estimate averages the folds.
        mode = fits[0] if final == "train" else self._fit_all_rows(evaluator, log_lambdas, fits)
        fits, responses = [mode] if final == "refit" else fits, evaluator.responses
        problem = self._build_working_problem(responses, [mode.expansion], True)
        reduction = replace(
            self.column_reduction,
            full_dataset=_restore_full_design(self.column_reduction.full_dataset, problem.dataset),
            dataset=problem.dataset,
        )
        scale = None
        if evaluator.criterion.is_likelihood:
            scale = responses.optimize_scale(
                evaluator.compute_penalized_deviance(mode), problem.null_dimension
            )[1]
        fold_edf = None
        if final == "average":
            fold_edf = np.mean([fit.solve_fisher().edf[0] for fit in fits], axis=0)
        return GLMFinalFit(
            self.column_reduction,
            problem,
            final,
            responses,
            working_fit=LeastSquaresFit.from_log_lambdas(reduction, problem, log_lambdas, final),
            estimate=self._compute_mean_coefficients(fits),
            mode=self._compute_mean_coefficients([mode]),
            is_converged=all(fit.converged for fit in (mode, *fits)),
            reml_scale=scale,
            fold_edf=fold_edf,
        )

    def _compute_mean_coefficients(self, fits: list[GLMFit]) -> Floats:
        return self.problem.coordinates.to_design(np.mean([fit.theta for fit in fits], axis=0))


def _build_working_partition(point: EvaluationPoint) -> Dataset:
    dataset = build_working_dataset(
        point.model_matrix.dataset, point.training_rows.responses, point.linear_predictor
    )
    return replace(dataset, fixed_center=0.0)


def _restore_full_design(full: Dataset, working: Dataset) -> Dataset:
    """Return the response and weights of `working`, with the unreduced design of `full`."""
    if full.design is working.design:
        return working
    return replace(working, design=full.design, variables=full.variables)
