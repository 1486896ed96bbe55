"""What the search calls: a criterion, bound to the equations whose fits it scores."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from multipen.solvers.derivatives import Derivatives
from multipen.solvers.problem import LeastSquaresProblem
from multipen.tuning.criteria import Criterion


class CriterionEvaluator[Fits](ABC):
    """A `FitStatistics` with derivatives. That protocol documents the members.

    An evaluator for held-out rows needs only `compute_deviance`.
    """

    criterion: Criterion
    equations: Any
    """The training sets. `equations.solve(log_lambdas)` returns the `Fits`."""
    problem: LeastSquaresProblem
    row_count: int
    deviance_floor: float
    has_scale: bool

    def compute_score(self, fits: Fits) -> Derivatives:
        """Return the criterion's score, with its derivatives in log lambda."""
        return self.criterion.compute_score(self, fits)

    def convert_score(self, score: Derivatives) -> Derivatives:
        """Return the criterion as it is reported, with its derivatives."""
        return self.criterion.convert_score(self, score)

    def convert_score_value(self, score_value: float) -> float:
        """As `convert_score`, without derivatives."""
        score = Derivatives(score_value, np.zeros(0), np.zeros((0, 0)))
        return float(self.convert_score(score).value)

    def with_start(self, fits: Fits) -> Self:
        """Return the same evaluator, whose iterative solver starts from `fits`."""
        return self

    @abstractmethod
    def compute_deviance(self, fits: Fits) -> Derivatives:
        """Return the deviance that the criterion measures."""

    def compute_edf(self, fits: Fits) -> Derivatives:
        """Return the total effective degrees of freedom."""
        raise NotImplementedError

    def compute_profile_likelihood(self, fits: Fits) -> Derivatives:
        """Return the negative penalised log likelihood."""
        raise NotImplementedError

    def compute_log_determinant_ratio(self, fits: Fits) -> Derivatives:
        """Return log |H| - log |S|₊."""
        raise NotImplementedError
