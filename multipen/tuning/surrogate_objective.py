"""The objective of `GLMSearch`, with the exact value and gradient of a GLM criterion.

The Hessian and the line scans come from a surrogate: the same criterion on the IRLS working model.
"""

from dataclasses import replace
from typing import Any, Self, override

import numpy as np

from multipen.arrays import Floats
from multipen.tuning.evaluators.evaluator import CriterionEvaluator
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.objective import Point, TuningObjective, compute_difference_hessian
from multipen.tuning.search_bounds import SearchBounds


class SurrogateObjective(TuningObjective):
    """An exact score. Without a `surrogate`, its Hessian comes from differences of the gradient."""

    has_exact_scans = False

    def __init__(
        self,
        evaluator: CriterionEvaluator[Any],
        lambda_map: LambdaMap,
        bounds: SearchBounds,
        surrogate: TuningObjective | None,
    ) -> None:
        super().__init__(evaluator, lambda_map, bounds)
        self._surrogate = surrogate

    def with_evaluator(self, evaluator: CriterionEvaluator[Any]) -> Self:
        """Return the objective of a similar `evaluator`, with the same surrogate."""
        return type(self)(evaluator, self._lambda_map, self.bounds, self._surrogate)

    def drop_surrogate(self) -> Self:
        """Return the same objective with a finite-difference Hessian, and no scans."""
        return type(self)(self._evaluator, self._lambda_map, self.bounds, None)

    @property
    @override
    def can_scan(self) -> bool:
        return self._surrogate is not None and self._surrogate.can_scan

    @override
    def evaluate_position(self, position: Floats) -> Point | None:
        point = super().evaluate_position(position)
        if point is None or not all(fit.converged for fit in point.fits):
            return None
        surrogate, lambda_map = (
            self._surrogate and self._surrogate.evaluate_position(position),
            self._lambda_map,
        )
        if surrogate:
            # The Hessians agree best in position, so correct for the second derivative of the
            # reparameterisation.
            correction = (
                point.score.gradient - surrogate.score.gradient
            ) * self.transform.compute_curvature(point.log_lambdas)
            hessian = surrogate.score.hessian + np.diag(correction)
        else:
            hessian = compute_difference_hessian(
                self._evaluator, lambda_map.to_log_lambdas(point.log_lambdas), lambda_map.matrix
            )
        return replace(point, score=replace(point.score, hessian=np.nan_to_num(hessian)))

    @override
    def compute_profiles(self, point: Point, grid: Floats, only_cheap: bool = False) -> Floats:
        """Return the surrogate's scans, corrected to the exact value and gradient at `point`."""
        surrogate = self._surrogate and self._surrogate.evaluate_position(point.position)
        if not (self._surrogate and surrogate):
            return np.full(grid.shape, np.inf)
        error = point.score - surrogate.score
        steps = (self.transform.to_position(grid.T) - point.position).clip(-1, 1)
        correction = (self.transform.transform_derivatives(error, point.log_lambdas)[0] * steps).T
        return np.asarray(
            self._surrogate.compute_profiles(surrogate, grid, only_cheap) + error.value + correction
        )

    @override
    def find_overlapping_pairs(self, point: Point) -> list[list[int]]:
        return super().find_overlapping_pairs(replace(point, fits=point.fits[0].solution))
