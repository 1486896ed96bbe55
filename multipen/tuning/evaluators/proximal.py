"""The held-out loss of fits with sparse penalties, which `SparseSearch` minimises.

The loss has a kink wherever a coefficient enters or leaves. Its gradient is exact between kinks.
Its Hessian is the Gauss-Newton approximation, which describes the loss across many kinks better
than the exact Hessian does.
"""

from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np

from multipen.arrays import Floats
from multipen.families.responses import Responses
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.problem import LeastSquaresProblem
from multipen.solvers.proximal.equations import ProximalEquations
from multipen.solvers.proximal.problem import ProximalProblem
from multipen.solvers.proximal.row_sets import RowSet
from multipen.solvers.proximal.solution import ProximalSolution
from multipen.threads import map_threads
from multipen.tuning.criteria import CROSS_VALIDATION, Criterion
from multipen.tuning.evaluators.evaluator import CriterionEvaluator

MAX_SAMPLED_ROWS = 100
"""How many rows of each held-out set `measure_cancellation` reads."""


class GaussNewtonDerivatives(Derivatives):
    """Derivatives whose logarithm keeps a positive semi-definite Hessian."""

    @override
    def log(self, factor: float = 1.0, floor: float = 0.0) -> Derivatives:
        hessian = factor / (self.value + floor) * self.hessian
        return replace(super().log(factor, floor), hessian=hessian)


@dataclass(frozen=True)
class ProximalEvaluator(CriterionEvaluator[ProximalSolution]):
    """Scores each of the K fits on its held-out rows."""

    criterion: Criterion
    problem: LeastSquaresProblem
    equations: ProximalEquations
    row_sets: list[RowSet]
    """The held-out rows of each fold."""
    targets: Floats
    """The values to predict, concatenated over `row_sets`."""
    row_count: int
    deviance_floor: float
    responses: Responses | None = None
    """The held-out responses, if the loss is a deviance other than squared error."""
    has_scale = True

    @classmethod
    def from_problem(
        cls, problem: ProximalProblem, criterion: Criterion = CROSS_VALIDATION
    ) -> Self:
        """Return the evaluator for the folds of `problem`."""
        base, row_sets = problem.base, problem.held_out_rows
        assert base.folds
        targets = np.concatenate([row_set.response[row_set.indices] for row_set in row_sets])
        responses = problem.responses and problem.responses.select_rows(
            np.concatenate([row_set.indices for row_set in row_sets])
        )
        row_count, floor = base.folds.held_out_count, base.rounding_deviance
        return cls(
            criterion,
            base,
            problem.training_equations,
            row_sets,
            targets,
            row_count,
            floor,
            responses,
        )

    @override
    def with_start(self, fits: ProximalSolution | None, is_searching: bool = False) -> Self:
        return replace(self, equations=self.equations.with_start(fits, is_searching))

    @property
    def score_inflation(self) -> float:
        """The approximate ratio of an irrelevant lambda's gain in this score to its likelihood's.

        Kinks add local minima to exploit. K-fold doubles it, as each row both trains and validates.
        """
        return 3.0 if len(self.row_sets) > 1 else 1.5

    def predict_held_out(self, fits: ProximalSolution) -> Floats:
        """Return the linear predictor at the held-out rows."""
        return self._predict_folds(fits, with_jacobian=False).ravel()

    def compute_prediction_jacobian(self, fits: ProximalSolution) -> Floats:
        """Return the derivatives of `predict_held_out` in log lambda, (J, rows)."""
        return self._predict_folds(fits, with_jacobian=True)[1:]

    def compute_score_value(self, fits: ProximalSolution) -> float:
        """Return the score without its derivatives."""
        deviance = self._compute_loss(self.predict_held_out(fits))[0]
        return float(self.row_count / 2 * np.log(deviance + self.deviance_floor))

    @override
    def compute_deviance(self, fits: ProximalSolution) -> Derivatives:
        stacked = self._predict_folds(fits, with_jacobian=True)
        (loss, gradient, weights), jacobian = self._compute_loss(stacked[0]), stacked[1:]
        return GaussNewtonDerivatives(
            loss, 2 * jacobian @ gradient, 2 * jacobian * weights @ jacobian.T
        )

    def measure_cancellation(self, theta: Floats) -> float:
        """Return Σ_j ‖x_j θ_j‖² / ‖Xθ‖² on held-out rows, for coefficients θ (K, p).

        It is about 1 for independent columns, and large if θ is a contrast of collinear ones.
        """
        separate = combined = 0.0
        for row_set, coefficients in zip(self.row_sets, theta, strict=True):
            active, rows = coefficients.nonzero()[0], row_set.indices
            rows = rows[:: 1 + len(rows) // MAX_SAMPLED_ROWS]
            values = row_set.columns.take(active, rows, np.ones(len(rows)))
            separate += coefficients[active] ** 2 @ np.einsum("ij,ij->i", values, values)
            combined += np.sum((coefficients[active] @ values) ** 2)
        return float(separate / combined) if combined else 1.0

    def _compute_loss(self, linear_predictor: Floats) -> tuple[float, Floats, Floats | float]:
        """Return the deviance, and each row's gradient and Fisher weight for half of it."""
        if self.responses:
            terms = self.responses.differentiate_deviance(linear_predictor)
            return max(float(terms.deviance.sum()), 0), terms.gradient, terms.fisher_weights
        errors = linear_predictor - self.targets
        return float(errors @ errors), errors, 1.0

    def _predict_folds(self, fits: ProximalSolution, with_jacobian: bool) -> Floats:
        """Return the held-out linear predictor (1, rows), or with its Jacobian (1 + J, rows)."""

        def predict_fold(fold: int) -> Floats:
            active = fits.active_columns[fold]
            base, theta = fits.base[fold, None], fits.clipped_theta[fold, None][:, active]
            if with_jacobian:
                base, theta = map(
                    np.concatenate, zip((base, theta), fits.compute_jacobian(fold), strict=True)
                )
            return self.row_sets[fold].predict(base, active, theta)

        workers = fits.workers if with_jacobian else 1
        return np.concatenate(
            [*map_threads(predict_fold, range(len(self.row_sets)), workers)], axis=1
        )


def get_proximal_evaluator(tuning: Any) -> ProximalEvaluator:
    """Return the evaluator of a result from `tune_sparse`, with its type narrowed."""
    assert isinstance(tuning.evaluator, ProximalEvaluator)
    return tuning.evaluator
