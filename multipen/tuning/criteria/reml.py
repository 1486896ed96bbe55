"""REML: the negative restricted log likelihood, with the scale profiled out (Wood 2011).

With M unpenalised coefficients, S the summed penalty n Σ λ_j S_j, and P = deviance + θ'Sθ, a
Gaussian model has

    2 REML = (n - M) (1 + log(2π P / (n - M))) - Σ log w + log |H| - log |S|₊.

In the other families the same form is the Laplace approximation.
"""

from typing import Any, override

from multipen.solvers.derivatives import Derivatives
from multipen.tuning.criteria.criterion import Criterion, Differentiable, FitStatistics


class RestrictedLikelihood(Criterion):
    """The criterion of mgcv's `method="REML"`."""

    @override
    def compute_score[Fits, Value: Differentiable](
        self, statistics: FitStatistics[Fits, Value], fits: Fits
    ) -> Value:
        constant = statistics.problem.coordinates.log_determinant
        occam_factor = statistics.compute_log_determinant_ratio(fits).affine(0.5, constant / 2)
        return statistics.compute_profile_likelihood(fits) + occam_factor

    @override
    def convert_score(self, statistics: FitStatistics[Any, Any], score: Derivatives) -> Derivatives:
        return score


REML = RestrictedLikelihood("reml", "REML", is_likelihood=True)
