"""The error decomposition and Lipschitz factors of a GLM, approximated on its working model.

Near the fit, a weighted squared error in the linear predictor is the deviance between two means.
Both GLM engines inherit these methods.
"""

from abc import ABC, abstractmethod

import numpy as np

from multipen.arrays import Floats
from multipen.engines.engine import Engine
from multipen.errors import DataError
from multipen.inference.glm_fit import GLMFinalFit
from multipen.inference.risk.estimate import OracleMethod
from multipen.inference.risk.lipschitz import LipschitzFactors
from multipen.inference.risk.oracle import RiskComponents, assemble_components
from multipen.tuning.tune import TuningResult


class WorkingModelRisk(ABC):
    """The methods of `Engine` that a GLM engine delegates to a least-squares one."""

    @abstractmethod
    def build_working_model(self, tuning: TuningResult) -> tuple[Engine, TuningResult, GLMFinalFit]:
        """Return the refit's working engine, its result at the same lambdas, and the refit."""

    def decompose_error(self, tuning: TuningResult, truth: Floats, workers: int) -> RiskComponents:
        """Decompose the working model's error, with the deviance at `truth` as the noise."""
        engine, working_tuning, fit = self.build_working_model(tuning)
        responses, splits = fit.responses, fit.problem.splits
        family = responses.family
        is_valid = (truth > 0) & (truth < family.max_mean)
        if not is_valid.all():
            raise DataError(
                f"truth must be a mean that the {family.name} family allows, in the open interval "
                f"(0, {family.max_mean:g}), but it contains {truth[~is_valid][0]:g}."
            )
        linear_predictor = responses.compute_predictor(truth)
        risks = engine.decompose_error(working_tuning, linear_predictor, workers)
        rows = np.concatenate(splits.held_out) if splits else slice(None)
        noise = responses.differentiate_deviance(linear_predictor).deviance[rows].mean()
        loss = tuning.optimal_value if splits else None
        return assemble_components(
            np.asarray(noise), risks["oracle_risk"], risks["selected_risk"], loss
        )

    def estimate_decomposition(
        self, tuning: TuningResult, method: OracleMethod, draws: int, rng: np.random.Generator
    ) -> RiskComponents:
        """Estimate on the working model, and shift its noise to the scale of the deviance."""
        engine, working_tuning, fit = self.build_working_model(tuning)
        risks = engine.estimate_decomposition(working_tuning, method, draws, rng)
        loss, shift = None, (fit.deviance - fit.working_fit.deviance) / fit.row_count
        if fit.problem.splits:
            loss = tuning.optimal_value
            shift = loss - float(risks["validation_loss"][0])
        return assemble_components(
            (risks["noise"] + shift).clip(0), risks["oracle_risk"], risks["selected_risk"], loss
        )

    def estimate_simulation_seconds(self, tuning: TuningResult) -> float:
        """Return the working engine's predicted simulation time."""
        engine, working_tuning, _ = self.build_working_model(tuning)
        return engine.estimate_simulation_seconds(working_tuning)

    def compute_lipschitz_factors(self, tuning: TuningResult, lower: Floats) -> LipschitzFactors:
        """Return the working model's Lipschitz factors."""
        engine, working_tuning, _ = self.build_working_model(tuning)
        return engine.compute_lipschitz_factors(working_tuning, lower)
