"""Holdout, K-fold and leave-one-out: the deviance over all held-out rows, divided by their count.

A holdout is cross-validation with one fold. The three differ only in which rows each fit omits.
"""

from typing import override

from multipen.families import Family
from multipen.solvers.problem import LeastSquaresProblem
from multipen.solvers.splits import Splits
from multipen.tuning.criteria.criterion import Criterion, Differentiable, FitStatistics


class HeldOutLoss(Criterion):
    """The mean weighted deviance of rows that the fit has not seen."""

    @override
    def compute_score[Fits, Value: Differentiable](
        self, statistics: FitStatistics[Fits, Value], fits: Fits
    ) -> Value:
        deviance = statistics.compute_deviance(fits)
        return deviance.log(statistics.row_count / 2, statistics.deviance_floor)


class CrossValidation(HeldOutLoss):
    """K-fold cross-validation."""

    @override
    def format_label(self, splits: Splits | None) -> str:
        return f"{len(splits.held_out_sizes)}-fold {self.label}" if splits else self.label


class Holdout(HeldOutLoss):
    """One training set and one validation set."""

    @override
    def list_notes(self, family: Family, problem: LeastSquaresProblem) -> list[str]:
        assert problem.splits
        validation_count = problem.splits.held_out_sizes[0]
        return [f"{validation_count} of the {problem.row_count} rows were held out for validation."]


class LeaveOneOut(HeldOutLoss):
    """n fits of n - 1 rows each, computed from one fit."""

    @override
    def list_notes(self, family: Family, problem: LeastSquaresProblem) -> list[str]:
        note = "Leave-one-out is approximate: each row is left out by one Newton step."
        return [] if family.is_least_squares else [note]


CROSS_VALIDATION = CrossValidation("cv", "CV", split_argument="folds")
HOLDOUT = Holdout("holdout", "holdout", split_argument="validation")
LEAVE_ONE_OUT = LeaveOneOut("loo", "leave-one-out", leaves_one_out=True)
