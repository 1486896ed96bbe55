"""The search for the lowest of several local minima. `minimize_criterion` uses it by default.

A held-out loss over eight lambdas often has several. From each minimum that is nearly the best, a
*scan* gives the exact score along every lambda's whole range. Each other local minimum of a scan
is a *candidate*, from which a descent starts. Some better minima differ in several lambdas, so no
scan shows them: if a scan has competing candidates, the search also starts from the upper and the
lower bounds. With few rows, a close fit with a small scale estimate can be such a minimum, and a
descent without scans seeks it.

Overlapping penalties can substitute for one another: a tensor product may be smooth in x and rough
in z, or the reverse. No scan leads from one to the other, so each such pair gets its own descents.
"""

from collections.abc import Sequence

import numpy as np

from multipen.arrays import Floats
from multipen.tuning.newton import iter_descent
from multipen.tuning.objective import Point, TuningObjective, find_lowest
from multipen.tuning.trace import Trace

# Distances are between positions. Margins and tolerances are in units of log likelihood.
GRID_SPACING = 0.3
MIN_DISTANCE = 0.5
"""Positions that are closer than this in every coordinate count as the same minimum."""
CANDIDATE_MARGIN = 4.0
"""A candidate up to this far above the best gets a descent, as the other lambdas may adapt."""
SCAN_MARGIN = 2.0
"""A minimum up to this far above the best is scanned as well."""
COARSE_TOLERANCE = 2e-3
FINE_TOLERANCE = 1e-14
MAX_SPECULATIVE_DESCENTS = 16
"""The limit on descents from candidates that are not known to be below the best score."""
PAIR_SHIFT = 3.0
"""How far the log lambdas of an overlapping pair start from the middle, in opposite directions."""
MAX_PAIRS = 24
MAX_SCANS = 100
"""The iteration limit on the minima that one call of `_scan_minima` scans, per free lambda."""


class GlobalSearch:
    """Finds the lowest point of an objective, and records every descent in `trace`."""

    def __init__(self, objective: TuningObjective, trace: Trace | None = None) -> None:
        self.trace = trace or Trace()
        self._objective = objective
        self._minima: list[Point] = []  # in increasing order of score
        self._unscanned: list[Point] = []
        self._visited: list[Floats] = []
        self._speculation_budget, self._is_multimodal = MAX_SPECULATIVE_DESCENTS, False
        transform = objective.transform
        size = int(min((transform.upper - transform.lower).max(initial=0) / GRID_SPACING, 200)) + 5
        self._grid_positions = np.linspace(transform.lower, transform.upper, size)  # (T, F)
        self._grid_log_lambdas = transform.to_log_lambdas(self._grid_positions).T

    def run(self, starts: Sequence[Floats], polish: bool = True) -> Point | None:
        """Search, also from `starts` in log lambda. Return None if the score is never defined.

        With `polish`, the best minima are refined to `FINE_TOLERANCE`.
        """
        objective, transform = self._objective, self._objective.transform
        if (transform.lower == transform.upper).all():
            point = objective.evaluate_position(transform.upper)
            return point and self._refine_minimum(point)
        self._search_from(transform.to_position(objective.bounds.middle), "middle")
        if not self._minima:
            self._search_from(transform.upper, "smooth corner")
        if self._is_multimodal and len(transform.lower) > 1:
            self._search_from(transform.upper, "smooth corner")
            self._search_from(transform.lower, "rough corner")
        is_eligible = len(transform.lower) > 1 and objective.has_exact_scans
        if is_eligible and self._minima and objective.has_few_rows(self._minima[0]):
            self._run_descent(
                objective.evaluate_log_lambdas(objective.bounds.middle), "middle", can_prune=False
            )
            self._scan_minima()
        self._search_overlapping_pairs()
        for start in starts:
            self._run_descent(objective.evaluate_log_lambdas(start), "given", can_prune=False)
            self._scan_minima()
        best = [p for p in self._minima if p.score.value < self._best_score + 25 * COARSE_TOLERANCE]
        return find_lowest(self._refine_minimum(p) if polish else p for p in best)

    def run_from(self, start: Floats) -> Point | None:
        """Search only from `start` and its scans, to `COARSE_TOLERANCE`."""
        self._speculation_budget = 0
        self._search_from(self._objective.transform.to_position(start), "given")
        return self._minima[0] if self._minima else None

    @property
    def _best_score(self) -> float:
        return self._minima[0].score.value if self._minima else np.inf

    def _search_from(self, position: Floats, origin: str) -> None:
        point = self._objective.evaluate_position(position)
        if point is not None and len(position):
            point = self._try_joint_step(point, self._scan_point(point)[0]) or point
        self._run_descent(point, origin)
        self._scan_minima()

    def _search_overlapping_pairs(self) -> None:
        """Descend from the middle, and from either side of each pair of overlapping penalties."""
        objective = self._objective
        pairs = objective.find_overlapping_pairs(self._minima[0]) if self._minima else []
        if not pairs:
            return
        middle = objective.bounds.middle
        self._run_descent(objective.evaluate_log_lambdas(middle), "middle")
        for i, j in pairs[:MAX_PAIRS]:
            log_lambdas = self._minima[0].log_lambdas.copy()
            log_lambdas[[i, j]] = middle[i] + PAIR_SHIFT, middle[j] - PAIR_SHIFT
            self._run_descent(objective.evaluate_log_lambdas(log_lambdas), "trade")
        self._scan_minima()

    def _try_joint_step(self, point: Point, scores: Floats) -> Point | None:
        """Move all lambdas at once to the minima of their scans. Return None unless it is lower."""
        best = self._grid_positions[scores.argmin(axis=1), np.arange(len(scores))]
        trial = self._objective.evaluate_position(
            np.where(scores.min(axis=1) < point.score.value, best, point.position)
        )
        return trial if trial and trial.score.value < point.score.value else None

    def _scan_point(self, point: Point) -> tuple[Floats, Floats]:
        """Return the scores (F, T) on the grid, and a copy that is finite only at candidates."""
        scores = self._objective.compute_profiles(point, self._grid_log_lambdas, only_cheap=True)
        candidates, is_rising = scores.copy(), scores[:, 1:] > scores[:, :-1]
        candidates[:, 1:][is_rising] = candidates[:, :-1][~is_rising] = np.inf
        best = candidates.min(axis=1, keepdims=True)
        self._is_multimodal |= bool(((candidates < best + CANDIDATE_MARGIN).sum(axis=1) > 1).any())
        return scores, candidates

    def _scan_minima(self) -> None:
        """Scan each new minimum that is near the best score, lowest first."""
        for _ in range(MAX_SCANS * (len(self._grid_log_lambdas) + 1)):
            if not self._unscanned:
                return
            point = min(self._unscanned, key=lambda minimum: minimum.score.value)
            self._unscanned = [other for other in self._unscanned if other is not point]
            if point.score.value <= self._best_score + (
                SCAN_MARGIN if self._speculation_budget > 0 else 0
            ):
                self._try_candidates(point)
        self.trace.reached_limit |= bool(self._unscanned)

    def _try_candidates(self, point: Point) -> None:
        """Descend from the candidates around `point`, lowest first, until one gives a new best."""
        scores, candidates = self._scan_point(point)
        candidates[np.abs(self._grid_positions - point.position).T < MIN_DISTANCE] = np.inf
        improvable_count = (candidates.min(axis=1) < point.score.value).sum()
        if improvable_count > 1 and self._run_descent(self._try_joint_step(point, scores), "scan"):
            return
        indices = np.nonzero(candidates < self._best_score + CANDIDATE_MARGIN)
        for score, j, t in sorted(zip(candidates[indices].tolist(), *indices, strict=True)):
            position = point.position.copy()
            position[j] = self._grid_positions[t, j]
            if score > self._best_score - COARSE_TOLERANCE or not self._objective.has_exact_scans:
                if self._speculation_budget <= 0 or _is_near(position, self._visited):
                    continue
                self._speculation_budget -= 1
            self._visited.append(position)
            if self._run_descent(self._objective.evaluate_position(position), "scan"):
                return

    def _run_descent(self, start: Point | None, origin: str, can_prune: bool = True) -> bool:
        """Descend to `COARSE_TOLERANCE`, and return whether the minimum is a new best.

        The descent is abandoned if it approaches a known minimum or, with `can_prune`, a poor one.
        """
        if start is None:
            return False
        best, run = self._best_score, self.trace.next_run
        for state in iter_descent(self._objective, start, COARSE_TOLERANCE):
            point, score = state.point, state.point.score.value
            self.trace.record(run, origin, point)
            if (
                can_prune
                and state.is_interior
                and score - 3 * state.predicted_gain > best + SCAN_MARGIN
            ):
                return False
            known = [
                p.position
                for p in self._minima
                if p.score.value < score - state.predicted_gain + COARSE_TOLERANCE
            ]
            if _is_near(state.predicted_position, known):
                return False
        self._visited.append(point.position)
        self._minima = sorted([*self._minima, point], key=lambda minimum: minimum.score.value)
        self._unscanned += [point] if len(point.log_lambdas) else []
        return score < best - COARSE_TOLERANCE

    def _refine_minimum(self, point: Point) -> Point:
        run = self.trace.next_run
        for state in iter_descent(self._objective, point, FINE_TOLERANCE):
            self.trace.record(run, "polish", state.point)
        return state.point


def _is_near(position: Floats, others: Sequence[Floats]) -> bool:
    return bool(others) and bool(
        np.abs(position - others).max(axis=1, initial=0).min() < MIN_DISTANCE
    )
