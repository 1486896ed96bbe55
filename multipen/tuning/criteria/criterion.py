"""The interface of a criterion: a formula in statistics of the fits, and what it supports.

A criterion is independent of the solver. An evaluator (`tuning/evaluators/`) supplies
the statistics for one kind of model, so each formula serves every family and solver.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, Protocol, Self

import numpy as np

from multipen.families import Family
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.problem import LeastSquaresProblem
from multipen.solvers.splits import Splits


class Differentiable(Protocol):
    """The operations that a formula may apply to a statistic. `Derivatives` documents them."""

    @property
    def value(self) -> Any:
        """A number, or an array with one for each point of a line scan."""

    def __add__(self, other: Self) -> Self: ...

    def affine(self, factor: float, constant: float = 0.0) -> Self:
        """Return factor · this + constant."""

    def log(self, factor: float = 1.0, floor: float = 0.0) -> Self:
        """Return factor · log(this + floor)."""

    def chain(self, value: Any, slope: Any, curvature: Any) -> Self:
        """Return h(this), given h, h' and h'' at `self.value`."""


class FitStatistics[Fits, Value: Differentiable](Protocol):
    """Statistics of the `Fits` at one vector of lambdas, as functions of log lambda."""

    @property
    def problem(self) -> LeastSquaresProblem:
        """The reduced rows, for their sizes and constants."""

    @property
    def row_count(self) -> int:
        """The number of rows that the deviance sums over."""

    @property
    def deviance_floor(self) -> float:
        """The deviance that rounding error alone can cause. Add it before taking a logarithm."""

    @property
    def has_scale(self) -> bool:
        """Whether the scale is estimated. Otherwise it is 1."""

    def compute_deviance(self, fits: Fits) -> Value:
        """Return the deviance: on held-out rows if the criterion holds any out, else on all."""

    def compute_edf(self, fits: Fits) -> Value:
        """Return the total effective degrees of freedom of the fit to all rows."""

    def compute_profile_likelihood(self, fits: Fits) -> Value:
        """Return the negative penalised log likelihood, at the scale that REML estimates."""

    def compute_log_determinant_ratio(self, fits: Fits) -> Value:
        """Return log |H| - log |S|₊, for the penalised Hessian H and the total penalty S."""


@dataclass(frozen=True)
class Criterion(ABC):
    """A function of the lambdas, to be minimised.

    The search minimises its *score*, which is on the scale of a negative log likelihood: for a
    loss over n rows, (n / 2) log(loss). Differences of scores do not depend on the units of y,
    so one set of tolerances serves every criterion.
    """

    name: str
    """The value of `criterion=`."""
    label: str
    """The name in the summary."""
    is_likelihood: bool = False
    """Whether it is a likelihood of the lambdas. Otherwise it estimates prediction error."""
    split_argument: Literal["folds", "validation"] | None = None
    """The argument of `fit` that splits the rows. Without one, all penalties must be quadratic."""
    leaves_one_out: bool = False
    """Whether each row is predicted from all the others, which needs the rows in memory."""

    @property
    def holds_out_rows(self) -> bool:
        """Whether the deviance is measured on rows that the fit has not seen."""
        return self.leaves_one_out or self.split_argument is not None

    @abstractmethod
    def compute_score[Fits, Value: Differentiable](
        self, statistics: FitStatistics[Fits, Value], fits: Fits
    ) -> Value:
        """Return the score of `fits`. It is infinite where the criterion is undefined."""

    def convert_score(self, statistics: FitStatistics[Any, Any], score: Derivatives) -> Derivatives:
        """Return the reported value. The default turns (n / 2) log(deviance) into deviance / n."""
        return score.affine(2 / statistics.row_count, -np.log(statistics.row_count)).exp()

    def format_label(self, splits: Splits | None) -> str:
        """Return `label` with any details of the splits."""
        return self.label

    def describe_value(self, family: Family) -> str:
        """Return a noun phrase for the reported value, if it estimates prediction error."""
        return "a mean squared error" if family.is_least_squares else "a mean deviance"

    def list_notes(self, family: Family, problem: LeastSquaresProblem) -> list[str]:
        """Return the sentences that the summary adds about this criterion."""
        return []
