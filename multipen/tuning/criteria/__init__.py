"""The criteria that choose the lambdas. `CRITERIA` maps each value of `criterion=` to one."""

from multipen.tuning.criteria.criterion import Criterion, Differentiable, FitStatistics
from multipen.tuning.criteria.gcv import GCV
from multipen.tuning.criteria.held_out import CROSS_VALIDATION, HOLDOUT, LEAVE_ONE_OUT
from multipen.tuning.criteria.reml import REML

CRITERIA: dict[str, Criterion] = {
    criterion.name: criterion for criterion in (REML, GCV, LEAVE_ONE_OUT, CROSS_VALIDATION, HOLDOUT)
}

__all__ = [
    "CRITERIA",
    "CROSS_VALIDATION",
    "GCV",
    "HOLDOUT",
    "LEAVE_ONE_OUT",
    "REML",
    "Criterion",
    "Differentiable",
    "FitStatistics",
]
