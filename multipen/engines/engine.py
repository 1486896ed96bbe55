"""The `Engine` protocol: the operations that a model and its results need from any solver."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from multipen.arrays import Floats
from multipen.inference.final_fit import FinalFit, FinalMode
from multipen.inference.risk.estimate import OracleMethod
from multipen.inference.risk.lipschitz import LipschitzFactors
from multipen.inference.risk.oracle import RiskComponents
from multipen.solvers.problem import LeastSquaresProblem
from multipen.tuning.criteria import GCV, LEAVE_ONE_OUT, Criterion
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.pooling import Pools
from multipen.tuning.search_bounds import SearchBounds
from multipen.tuning.tune import TuningResult

REMOVAL_LOG_STEP = 40.0
"""Adding this to a ridge group's log lambda removes the group from the fit."""


def choose_loss_criterion(criterion: Criterion, problem: LeastSquaresProblem) -> Criterion:
    """Return the criterion for `compute_loss_increases`: one that holds rows out, if possible."""
    if criterion.holds_out_rows:
        return criterion
    return LEAVE_ONE_OUT if problem.dataset.is_in_memory else GCV


class Engine(Protocol):
    """A dataset that has been reduced for a solver, with its splits and its criterion."""

    @property
    def problem(self) -> LeastSquaresProblem:
        """The least-squares problem of the unpenalised and quadratic terms."""

    @property
    def data_bounds(self) -> SearchBounds:
        """The search range of each of the J lambdas, derived from the data."""

    def tune(
        self,
        lambda_map: LambdaMap,
        bounds: SearchBounds,
        starts: Sequence[Floats] = (),
        pools: Pools | None = None,
    ) -> TuningResult:
        """Minimise the criterion within the `bounds` of the free log lambdas."""

    def build_reml_engine(self) -> Engine | None:
        """Return an engine for all the rows under REML, or None if a penalty is not quadratic."""

    def fit_final(self, tuning: TuningResult, final: FinalMode) -> FinalFit:
        """Fit the final model at the tuned lambdas, on the rows that `final` selects."""

    def compute_path(
        self, tuning: TuningResult, final: FinalMode, grid: Floats
    ) -> tuple[Floats, Floats]:
        """Return the final coefficients (T, p) and the criterion (T,) at log lambdas (T, J)."""

    def compute_loss_increases(self, tuning: TuningResult) -> Floats:
        """Return the increase in the held-out loss when each of the design's groups is removed."""

    def decompose_error(self, tuning: TuningResult, truth: Floats, workers: int) -> RiskComponents:
        """Return the exact error decomposition, given the true mean of each row."""

    def estimate_decomposition(
        self, tuning: TuningResult, method: OracleMethod, draws: int, rng: np.random.Generator
    ) -> RiskComponents:
        """Return the error decomposition for each of `draws` posterior samples of the truth."""

    def estimate_simulation_seconds(self, tuning: TuningResult) -> float:
        """Predict the simulation time of `estimate_decomposition`.

        It depends only on the problem's sizes, because a measured time would not be reproducible.
        """

    def compute_lipschitz_factors(self, tuning: TuningResult, lower: Floats) -> LipschitzFactors:
        """Return the Lipschitz factors over all free log lambdas at or above `lower`."""
