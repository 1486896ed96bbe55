"""Generalised cross-validation: n · deviance / (n - edf)².

If the scale is known to be 1, it is replaced by UBRE: deviance / n + 2 edf / n - 1.

With as many coefficients as rows, both parts of GCV vanish as the fit interpolates, and their ratio
is often lowest there. So for such models alone, edf past half-way from the unpenalised count to n
costs extra: with h that half-way distance and e the excess, n - edf becomes n - edf - e³ / h².
"""

from typing import Any, override

import numpy as np

from multipen.families import Family
from multipen.solvers.derivatives import Derivatives
from multipen.solvers.problem import LeastSquaresProblem
from multipen.tuning.criteria.criterion import Criterion, Differentiable, FitStatistics


class GeneralizedCrossValidation(Criterion):
    """The criterion of mgcv's `method="GCV.Cp"`."""

    @override
    def compute_score[Fits, Value: Differentiable](
        self, statistics: FitStatistics[Fits, Value], fits: Fits
    ) -> Value:
        """Return (n / 2) log(GCV / n), or for UBRE, deviance / 2 + edf."""
        deviance, edf = statistics.compute_deviance(fits), statistics.compute_edf(fits)
        if not statistics.has_scale:
            return deviance.affine(0.5) + edf
        complexity = edf.chain(*_compute_complexity(statistics.problem, edf.value))
        return deviance.log(statistics.row_count / 2, statistics.deviance_floor) + complexity

    @override
    def convert_score(self, statistics: FitStatistics[Any, Any], score: Derivatives) -> Derivatives:
        if not statistics.has_scale:
            return score.affine(2 / statistics.row_count, -1)
        return score.affine(2 / statistics.row_count, np.log(statistics.row_count)).exp()

    @override
    def describe_value(self, family: Family) -> str:
        return super().describe_value(family) if family.has_scale else "UBRE"

    @override
    def list_notes(self, family: Family, problem: LeastSquaresProblem) -> list[str]:
        note = "The model could interpolate the rows, so GCV charges extra for high edf."
        return [note] if problem.can_interpolate and family.has_scale else []


def _compute_complexity(problem: LeastSquaresProblem, edf: Any) -> tuple[Any, Any, Any]:
    """Return -n log(residual df) and two derivatives in `edf`, which is a number or an array."""
    row_count, half_range = problem.row_count, (problem.row_count - problem.null_dimension) / 2
    excess = np.maximum(edf - (row_count - half_range), 0) / half_range * problem.can_interpolate
    residual_df = row_count - edf - half_range * excess**3
    divisor = np.maximum(residual_df, 1e-100)
    slope, curvature = (1 + 3 * excess**2) / divisor, 6 * excess / half_range / divisor
    value = np.where(residual_df > 0, -row_count * np.log(divisor), np.inf)[()]
    return value, row_count * slope, row_count * (curvature + slope**2)


GCV = GeneralizedCrossValidation("gcv", "GCV")
