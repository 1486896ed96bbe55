"""The function that the searches minimise: a criterion's score over the free log lambdas."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from multipen.arrays import Floats
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.line_scans import find_cheap_lines, iter_line_scans
from multipen.tuning.evaluators.evaluator import CriterionEvaluator
from multipen.tuning.evaluators.least_squares import LeastSquaresEvaluator
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.reparameterization import Reparameterization
from multipen.tuning.search_bounds import SearchBounds


@dataclass(frozen=True, slots=True)
class Point:
    """One evaluation of the objective."""

    position: Floats
    """(F,): the coordinates under the `Reparameterization`."""
    log_lambdas: Floats
    """(F,): the same point, as free log lambdas."""
    score: Derivatives
    """With derivatives in the free log lambdas."""
    fits: Any
    """The solution of the evaluator's equations."""


def find_lowest(points: Iterable[Point | None]) -> Point | None:
    """Return the point with the lowest score, or None if there is no point."""
    return min(filter(None, points), key=lambda point: point.score.value, default=None)


def evaluate_score(
    evaluator: CriterionEvaluator[Any], log_lambdas: Floats
) -> tuple[Derivatives, Any] | None:
    """Return the score and the fits at `log_lambdas` (J,), or None where it is undefined."""
    try:
        fits = evaluator.equations.solve(log_lambdas)
    except np.linalg.LinAlgError:
        return None
    score = evaluator.compute_score(fits)
    return (score, fits) if math.isfinite(score.value) else None


def compute_difference_hessian(
    evaluator: CriterionEvaluator[Any], log_lambdas: Floats, directions: Floats
) -> Floats:
    """Return the score's Hessian along `directions` (J, F), by central gradient differences."""
    rows = np.full((directions.shape[1],) * 2, np.nan)
    for row, step in zip(rows, 1e-3 * directions.T, strict=True):
        up, down = (
            evaluate_score(evaluator, log_lambdas + step),
            evaluate_score(evaluator, log_lambdas - step),
        )
        if up and down:
            row[:] = (up[0].gradient - down[0].gradient) @ directions / 2e-3
    return np.asarray((rows + rows.T) / 2)


class TuningObjective:
    """The score as a function of the free log lambdas, with bounds and an optional normal prior."""

    has_exact_scans = True
    """Whether `compute_profiles` gives the exact score. Otherwise it gives an approximation."""

    def __init__(
        self,
        evaluator: CriterionEvaluator[Any],
        lambda_map: LambdaMap,
        bounds: SearchBounds,
        precision: Floats | None = None,
        prior_center: Floats | float = 0.0,
    ) -> None:
        self._evaluator, self._lambda_map, self._precision = evaluator, lambda_map, precision
        self.bounds, self.transform, self._prior_center = (
            bounds,
            Reparameterization(bounds),
            prior_center,
        )

    def with_prior(self, precision: Floats) -> TuningObjective:
        """Return the score plus (ρ - c)'Q(ρ - c) / 2, for `precision` Q and `prior_center` c."""
        return TuningObjective(
            self._evaluator, self._lambda_map, self.bounds, precision, self._prior_center
        )

    def add_prior(self, point: Point) -> Point:
        """Return `point` with this objective's prior added to its score."""
        return replace(point, score=point.score + self.compute_prior(point.log_lambdas))

    def remove_prior(self, point: Point) -> Point:
        """Return `point` with this objective's prior, if any, subtracted from its score."""
        if self._precision is None:
            return point
        return replace(point, score=point.score - self.compute_prior(point.log_lambdas))

    def compute_prior(self, log_lambdas: Floats) -> Derivatives:
        """Return the prior's contribution to the score at the free `log_lambdas`."""
        assert self._precision is not None
        gradient = self._precision @ (log_lambdas - self._prior_center)
        return Derivatives(
            float(gradient @ (log_lambdas - self._prior_center)) / 2, gradient, self._precision
        )

    def evaluate_position(self, position: Floats) -> Point | None:
        """Evaluate the score at `position`. Return None where it is undefined."""
        log_lambdas = self.transform.to_log_lambdas(position)
        result = evaluate_score(self._evaluator, self._lambda_map.to_log_lambdas(log_lambdas))
        if result is None:
            return None
        score = result[0].reparameterize(self._lambda_map.matrix)
        if self._precision is not None:
            score = score + self.compute_prior(log_lambdas)
        return Point(position, log_lambdas, score, result[1])

    def evaluate_log_lambdas(self, log_lambdas: Floats) -> Point | None:
        """As `evaluate_position`, for free log lambdas."""
        return self.evaluate_position(self.transform.to_position(log_lambdas))

    @property
    def can_scan(self) -> bool:
        """Whether `compute_profiles` is supported."""
        return isinstance(self._evaluator, LeastSquaresEvaluator)

    def compute_profiles(self, point: Point, grid: Floats, only_cheap: bool = False) -> Floats:
        """Return the scores (F, T) as each free log lambda in turn takes its row of `grid`.

        With `only_cheap`, the rows that would cost far more than a fit are infinite.
        """
        scores, steps = np.full(grid.shape, np.inf), grid - point.log_lambdas[:, None]
        directions = self._lambda_map.matrix.T
        scanned = np.flatnonzero(find_cheap_lines(point.fits, directions) | (not only_cheap))
        evaluator = cast(LeastSquaresEvaluator, self._evaluator)
        for indices, lines in iter_line_scans(point.fits, directions[scanned], steps[scanned]):
            scores[scanned[indices]] = evaluator.compute_scan_scores(lines)
        if self._precision is not None:
            prior = self.compute_prior(point.log_lambdas)
            scores += (
                prior.value + steps * (prior.gradient + steps.T * prior.hessian.diagonal() / 2).T
            )
        return scores

    def has_few_rows(self, point: Point) -> bool:
        """Return whether a training set has fewer than two rows per coefficient."""
        return bool(
            self._evaluator.equations.row_counts.min() < 2 * point.fits.coefficients.shape[1]
        )

    def find_overlapping_pairs(self, point: Point) -> list[list[int]]:
        """Return each ordered pair of free lambdas whose penalties share a column."""
        covers = self._lambda_map.matrix.T @ (point.fits.penalties[0] > 0)
        shared = covers @ covers.T
        np.fill_diagonal(shared, 0)
        return np.argwhere(shared).tolist()

    def compute_gradient_norm(self, log_lambdas: Floats, gradient: Floats) -> float:
        """Return the infinity norm of `gradient`, without the components that a bound blocks."""
        is_free = np.where(
            gradient > 0, log_lambdas > self.bounds.lower, log_lambdas < self.bounds.upper
        )
        return float(np.abs(gradient[is_free | np.isnan(gradient)]).max(initial=0))
