"""Descent from given starting points, for models whose line scans would cost too much."""

from dataclasses import dataclass, field

import numpy as np

from multipen.tuning.newton import MAX_RADIUS, DescentState, iter_descent
from multipen.tuning.objective import Point, TuningObjective
from multipen.tuning.trace import Trace


@dataclass
class LocalSearch:
    """Runs trust-region descents, and records them in one trace."""

    tolerance: float
    """A descent ends when its predicted gain is below this, in units of log likelihood."""
    radius: float = MAX_RADIUS
    trace: Trace = field(default_factory=Trace)

    @property
    def converged(self) -> bool:
        """Whether every search in the trace has ended within its iteration limit."""
        return not self.trace.reached_limit

    def run_descent(
        self, objective: TuningObjective, start: Point, origin: str, cutoff: float = np.inf
    ) -> DescentState:
        """Descend from `start`. Stop early if the predicted minimum score exceeds `cutoff`."""
        run = self.trace.next_run
        for state in iter_descent(objective, start, self.tolerance, self.radius):
            self.trace.record(run, origin, objective.remove_prior(state.point))
            self.trace.reached_limit |= state.reached_limit
            if state.point.score.value - 1.5 * state.predicted_gain > cutoff:
                break
        return state
