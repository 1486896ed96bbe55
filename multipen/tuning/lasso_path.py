"""The line search of `SparseSearch`, which lowers all the sparse lambdas together from θ = 0.

A loss that is flat or rising can fall again, when a column in small units enters, or a difference
of nearly collinear columns. So the search covers the whole range, unless the columns are both
numerous and not collinear.
"""

from functools import cached_property

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.solvers.proximal.solution import ProximalSolution
from multipen.tuning.evaluators.proximal import ProximalEvaluator
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.search_bounds import SearchBounds
from multipen.tuning.trace import Trace, TraceStep

STEP_SIZE, MAX_STEP_SIZE = 0.5, 3.0
"""The default step in log lambda, and the largest step beyond the best score."""
MIN_RISE, SIGNIFICANT_GAIN = 2.0, 10.0
"""The path is past a minimum when the score is `MIN_RISE` above the best, provided that the best
is `SIGNIFICANT_GAIN` below the score at θ = 0."""
SCORE_TOLERANCE, LOSS_TOLERANCE = 0.05, 5e-4
"""A change is negligible if it is within both: of the score, and as a fraction of the loss."""
COLLINEARITY_THRESHOLD = 5.0
"""The `ProximalEvaluator.measure_cancellation` above which the columns count as collinear."""
MAX_FACTORIZED_COLUMNS = 2000
"""Up to this many columns, if the rows outnumber them, they are tested for a near dependence."""
MAX_EVALUATIONS = 400


def compute_entry_gaps(
    fits: ProximalSolution, lambda_map: LambdaMap, log_lambdas: Floats
) -> Floats:
    """Return (F,): the change in each free log lambda at which its first zero column enters."""
    strengths = lambda_map.to_lambdas(log_lambdas) @ fits.layout.penalty_weights
    factor = np.ones(strengths.shape[1])
    for _ in range(4 if (strengths[0] * strengths[1]).any() else 1):  # two norms need iteration
        factor *= fits.compute_kkt_ratios(strengths * factor).clip(1e-8, 1e8)
    can_zero = lambda_map.matrix.T @ fits.layout.can_zero_group > 0
    return np.asarray(np.log(np.where(can_zero, factor, 1e-32).max(axis=1)))


class LassoPath:
    """Lowers the free log lambdas where `is_sparse` by a common *depth*. Others stay at `origin`.

    At depth 0, the first coefficient is about to enter.
    """

    def __init__(
        self,
        evaluator: ProximalEvaluator,
        lambda_map: LambdaMap,
        bounds: SearchBounds,
        is_sparse: Bools,
        origin: Floats,
        trace: Trace,
    ) -> None:
        self._evaluator, self._lambda_map, self._bounds = evaluator, lambda_map, bounds
        self._is_sparse, self._trace, self._run = is_sparse, trace, trace.next_run
        null_fits = evaluator.equations.solve_base_only(lambda_map.to_lambdas(origin))
        self._start = (
            origin + compute_entry_gaps(null_fits, lambda_map, origin)[is_sparse].max() * is_sparse
        )
        self._max_depth = float((self._start - bounds.lower)[is_sparse].max())
        self._scores = {0.0: evaluator.compute_score_value(null_fits)}  # by depth
        self._best_depth, self.best_fits, self._deepest_fits = 0.0, null_fits, null_fits
        self._step_size, self._gain = STEP_SIZE, 0.0  # a step size of zero ends the scan
        self._tolerance = min(SCORE_TOLERANCE, evaluator.row_count / 2 * LOSS_TOLERANCE)

    @property
    def best_log_lambdas(self) -> Floats:
        """(F,): the best point so far."""
        return self._to_log_lambdas(self._best_depth)

    @property
    def best_score(self) -> float:
        """The score of the approximate fits at `best_log_lambdas`."""
        return self._scores[self._best_depth]

    def estimate_lower_bound(self) -> float:
        """Return a score that `find_minimum` is not expected to improve on."""
        gain = self.best_score - self._compute_interval_bounds()[2].min(initial=self.best_score)
        is_smooth = not self._evaluator.equations.is_collinear  # a parabola gains at most a quarter
        return self.best_score - float(gain / 4 if is_smooth else gain) - SIGNIFICANT_GAIN

    def find_minimum(self) -> None:
        """Finish the scan, and refine each local minimum that could be the lowest."""
        self.scan()
        last_depth, last_fits = max(self._scores), self._deepest_fits
        for _ in range(MAX_EVALUATIONS):
            if (depth := self._choose_refinement()) is None:
                return
            is_nearer = abs(depth - last_depth) < abs(depth - self._best_depth)
            last_fits = self._evaluate_depth(depth, last_fits if is_nearer else self.best_fits)
            last_depth = depth
        self._trace.reached_limit = True

    def scan(self, stop_when_slowing: bool = False) -> None:
        """Lower the lambdas in coarse steps, continuing from the last call."""
        equations = self._evaluator.equations
        row_count, column_count = equations.row_counts.min(), self.best_fits.theta.shape[1]
        is_cheap = column_count < row_count / 2
        for _ in range(MAX_EVALUATIONS):
            last_depth, last_fits, last_gain = max(self._scores), self._deepest_fits, self._gain
            if not (self._step_size and last_depth < self._max_depth):
                return
            depth = min(last_depth + self._step_size, self._max_depth)
            fits = self._deepest_fits = self._evaluate_depth(depth, last_fits)
            gain = self._gain = self._scores[last_depth] - self._scores[depth]
            rise = self._scores[depth] - self.best_score
            is_significant = self.best_score < self._scores[0.0] - SIGNIFICANT_GAIN
            is_past_minimum = rise > (MIN_RISE if is_significant else SIGNIFICANT_GAIN)
            is_slowing = is_significant and gain < min(last_gain / 2, SIGNIFICANT_GAIN)
            is_flat = abs(gain) < SCORE_TOLERANCE
            could_stop = is_past_minimum or is_slowing or is_flat
            if could_stop and not equations.is_collinear:
                changes = fits.theta, fits.theta - last_fits.theta
                equations.is_collinear = (
                    max(map(self._evaluator.measure_cancellation, changes)) > COLLINEARITY_THRESHOLD
                )
            needs_full_range = is_cheap or (could_stop and self._has_dependent_column)
            if needs_full_range or equations.is_collinear:
                is_far = rise > SIGNIFICANT_GAIN if equations.is_collinear else is_past_minimum
                self._step_size = (
                    min(2 * self._step_size, MAX_STEP_SIZE) if is_far or is_flat else STEP_SIZE
                )
                # Near interpolation the fits are slow, so stop once the loss has doubled.
                if not needs_full_range and rise > max(
                    self._evaluator.row_count / 2 * np.log(2), SIGNIFICANT_GAIN
                ):
                    self._step_size = 0.0
            elif len(fits.active_columns[0]) < row_count / 10:
                self._step_size = STEP_SIZE
                if is_flat:  # the loss stays flat until another column enters
                    gap = -compute_entry_gaps(fits, self._lambda_map, self._to_log_lambdas(depth))[
                        self._is_sparse
                    ].max()
                    self._step_size += STEP_SIZE * max(gap // STEP_SIZE, 0)
            elif is_past_minimum or max(abs(gain), abs(last_gain)) < self._tolerance / 3:
                self._step_size = 0.0
            else:
                self._step_size = STEP_SIZE / 2 if is_slowing and gain > 0 else STEP_SIZE
                if is_slowing and stop_when_slowing:
                    return
        self._trace.reached_limit = True

    @cached_property
    def _has_dependent_column(self) -> bool:
        """Whether a contrast of columns could enter late, which no fit so far would show."""
        equations = self._evaluator.equations
        limit = min(equations.row_counts[0], MAX_FACTORIZED_COLUMNS)
        return (
            len(equations.layout.group_of_column) < limit
            and equations.row_sets[0].has_dependent_column()
        )

    def _compute_interval_bounds(self) -> tuple[Floats, Floats, Floats]:
        """Return the sorted depths, their scores, and a lower bound within each interval.

        The bound assumes no steeper slope than that of the interval or of its two neighbours.
        """
        depths, scores = np.array(sorted(self._scores.items())).T
        widths = np.diff(depths)
        slopes = np.pad(np.abs(np.diff(scores)) / widths, 1)
        max_slopes = np.maximum.reduce([slopes[:-2], slopes[1:-1], slopes[2:]])
        return depths, scores, (scores[:-1] + scores[1:] - max_slopes * widths) / 2

    def _choose_refinement(self) -> float | None:
        """Return the next depth to evaluate, or None if no interval can contain a lower score."""
        depths, scores, bounds = self._compute_interval_bounds()
        best_index, widths = int(depths.searchsorted(self._best_depth)), np.diff(depths)
        bracket = slice(max(best_index - 1, 0), best_index + 2)
        if len(widths) and max(widths[bracket.start : best_index + 1]) <= STEP_SIZE:
            depth = self._refine_best(depths[bracket] - self._best_depth, scores[bracket])
            if depth not in self._scores:
                return depth
        margin = self._evaluator.row_count / 2 * 10 * LOSS_TOLERANCE  # the bounds are conservative
        is_close = np.minimum(scores[:-1], scores[1:]) < self.best_score + MIN_RISE
        is_wide = widths > np.where(is_close, STEP_SIZE / 3, STEP_SIZE)
        is_open = (bounds < self.best_score - margin) & is_wide
        is_open[bracket.start : best_index + 1] = widths[bracket.start : best_index + 1] > STEP_SIZE
        if not is_open.any():
            return None
        index = np.where(is_open, bounds, np.inf).argmin()
        return float(depths[index] + widths[index] / 2)

    def _refine_best(self, offsets: Floats, scores: Floats) -> float:
        """Return a parabola's minimum, or else bisect a wide interval, as the loss has kinks."""
        step = max(offsets, key=abs) / 2
        if len(offsets) == 3:
            curvature, slope, _ = np.polyfit(offsets, scores, 2)
            if slope**2 > 4 * self._tolerance * curvature > 0:  # the gain is slope² / 4 curvature
                # Rounding to a grid makes the choice insensitive to the approximate fits' errors.
                return float(self._best_depth - round(32 * slope / (2 * curvature)) / 32)
        return float(self._best_depth + step) if abs(step) > STEP_SIZE / 6 else self._best_depth

    def _evaluate_depth(self, depth: float, start: ProximalSolution) -> ProximalSolution:
        log_lambdas = self._to_log_lambdas(depth)
        self._evaluator.equations.start = start
        fits = self._evaluator.equations.solve(self._lambda_map.to_log_lambdas(log_lambdas))
        score = self._scores[depth] = self._evaluator.compute_score_value(fits)
        self._trace.add(
            TraceStep(self._run, "walk", log_lambdas, score, np.full(len(log_lambdas), np.nan))
        )
        if score < self.best_score - 1e-4:
            self._best_depth, self.best_fits = depth, fits
        return fits

    def _to_log_lambdas(self, depth: float) -> Floats:
        return np.asarray(self._start - depth * self._is_sparse).clip(
            self._bounds.lower, self._bounds.upper
        )
