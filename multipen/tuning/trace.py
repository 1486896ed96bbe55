"""The history of a search, for `results.trace`: each descent's start and accepted points."""

from dataclasses import dataclass, field

from multipen import progress
from multipen.arrays import Floats
from multipen.tuning.objective import Point


@dataclass(frozen=True, slots=True)
class TraceStep:
    """One point of the trace."""

    run: int
    """The index of its descent."""
    origin: str
    """A label for the start of that descent, such as "middle" or "scan"."""
    log_lambdas: Floats
    """(F,): the free log lambdas."""
    score: float
    gradient: Floats


@dataclass
class Trace:
    """The steps so far. Consecutive searches share one trace, so that their runs stay distinct."""

    steps: list[TraceStep] = field(default_factory=list)
    reached_limit: bool = False
    """Whether any search stopped at its iteration limit, so that the tuning has not converged."""

    @property
    def next_run(self) -> int:
        """The index of the next descent."""
        return self.steps[-1].run + 1 if self.steps else 0

    def add(self, step: TraceStep) -> None:
        """Append `step`, and advance the progress bar."""
        self.steps.append(step)
        progress.record_step()

    def record(self, run: int, origin: str, point: Point) -> None:
        """Append a step for `point`."""
        self.add(TraceStep(run, origin, point.log_lambdas, point.score.value, point.score.gradient))
