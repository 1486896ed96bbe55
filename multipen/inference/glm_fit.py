"""The final fit of a generalized linear model: any family or link other than least squares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.design.dataset import Dataset
from multipen.families import Family
from multipen.families.responses import Responses
from multipen.inference.covariance import Covariance
from multipen.inference.final_fit import FinalFit
from multipen.inference.separation import PREDICTOR_VARIABLE, find_separating_terms


@dataclass(frozen=True)
class GLMFinalFit(FinalFit):
    """A final GLM fit. Its edf and covariance are those of the IRLS working model."""

    responses: Responses
    """All the rows, under the family with its parameter estimated."""
    working_fit: FinalFit
    estimate: Floats
    mode: Floats
    """In the reduced design: the model's `estimate`, and the `mode` given all training rows."""
    is_converged: bool
    reml_scale: float | None = None
    """The scale that maximizes REML, if that was the criterion."""
    fold_edf: Floats | None = None
    """For an average, the fold fits' mean edf in the solver's coordinates."""
    is_separated: bool = False
    """Whether the search found that the penalized terms separate the responses."""

    @property
    @override
    def family(self) -> Family:
        return self.responses.family

    @cached_property
    @override
    def coefficients(self) -> Floats:
        return self.column_reduction.expand(self.estimate)

    @property
    @override
    def converged(self) -> bool:
        return self.is_converged

    @property
    @override
    def is_withheld(self) -> Bools:
        return self.working_fit.is_withheld

    @property
    @override
    def interpolates(self) -> bool:
        return self.family.has_scale and super().interpolates

    @property
    def linear_predictor(self) -> Floats:
        """The linear predictors of the training rows, without the offset."""
        return self._fitted_dataset.variables[PREDICTOR_VARIABLE]

    @cached_property
    @override
    def deviance(self) -> float:
        deviance = self._fitted_dataset.map_reduce(
            lambda partition: partition.responses.compute_deviance(
                partition.variables[PREDICTOR_VARIABLE]
            )
        )
        return max(deviance, 0)

    @cached_property
    @override
    def null_deviance(self) -> float:
        """The deviance of the best constant predictor, by Fisher scoring with step halving."""
        responses = self._fitted_dataset.responses

        def evaluate_constant(constant: float) -> tuple[float, float, float]:
            def sum_terms(partition_responses: Responses) -> tuple[float, float, float]:
                terms = partition_responses.differentiate_deviance(
                    np.full(partition_responses.row_count, constant)
                )
                return terms.deviance.sum(), terms.gradient.sum(), terms.fisher_weights.sum()

            return responses.map_reduce(sum_terms)

        has_constant = self.spans_constant
        constant = responses.null_predictor if has_constant else 0.0
        deviance, gradient, information = evaluate_constant(constant)
        for _ in range(100 * has_constant):
            steps = -gradient / information / 2.0 ** np.arange(30)
            if abs(steps[0] * gradient) <= 1e-13 * deviance:
                break
            trials = ((constant + step, evaluate_constant(constant + step)) for step in steps)
            if not (accepted := next((trial for trial in trials if trial[1][0] < deviance), None)):
                break
            constant, (deviance, gradient, information) = accepted
        # The deviance of an exact fit is rounding error, and so is any other of that size.
        is_rounding_error = self.problem.is_exact_fit and deviance <= 100 * self.deviance
        return 0.0 if is_rounding_error else max(float(deviance), 0)

    @cached_property
    @override
    def scale(self) -> float:
        """Pearson's estimate with Fletcher's (2012) correction, if the family has a scale."""
        if not self.family.has_scale or self.interpolates:
            return np.nan if self.family.has_scale else 1.0
        if (
            self.reml_scale and self.column_reduction.full_dataset.family.has_free_parameter
        ):  # estimated with the power
            return self.reml_scale
        skew, pearson = self._fitted_dataset.map_reduce(_compute_pearson_sums)
        return pearson / self.df_resid / (1 + max(skew / self.row_count, -0.9))

    @cached_property
    @override
    def log_likelihood(self) -> float:
        if self.interpolates or not self.family.has_likelihood:
            return np.nan
        scale = self.reml_scale or self.scale + 1e-300
        return self._fitted_dataset.responses.compute_log_likelihood(self.deviance, scale)

    @cached_property
    def separating_terms(self) -> list[str]:
        """The columns or terms whose coefficients diverge because the responses are separated."""
        if not self.family.has_boundary:
            return []
        return find_separating_terms(
            self._fitted_dataset,
            self.problem,
            self.estimate,
            lambda: self._is_perfect_fit,
            self.is_separated,
        )

    @property
    @override
    def inverse_hessian(self) -> Covariance:
        return self.working_fit.inverse_hessian

    @property
    def _is_perfect_fit(self) -> bool:
        return self.deviance < self.null_deviance / 100

    @cached_property
    def _fitted_dataset(self) -> Dataset:
        """The training rows with the fitted family, and their linear predictors as a variable."""
        family, estimate = self.family, self.estimate

        def add_predictor(partition: Dataset) -> Dataset:
            predictor = partition.design.matvec(partition.variables, partition.row_count, estimate)
            return replace(
                partition,
                family=family,
                variables={**partition.variables, PREDICTOR_VARIABLE: predictor},
            )

        return self.dataset.map_partitions(add_predictor)

    @property
    @override
    def _coefficients(self) -> Floats:
        return self.estimate

    @property
    @override
    def _mode(self) -> Floats:
        return self.mode

    @property
    @override
    def _edf(self) -> Floats:
        if self.fold_edf is not None:
            return self._map_edf_to_columns(self.fold_edf)
        return self.working_fit.edf[self.column_reduction.source_columns]


def _compute_pearson_sums(partition: Dataset) -> tuple[float, float]:
    """Return the sum for Fletcher's correction, Σ V'(μ) (y - μ) / V(μ), and Pearson's statistic."""
    mean = partition.responses.compute_mean(partition.variables[PREDICTOR_VARIABLE])
    variance, variance_derivative, _ = partition.family.compute_variance(mean)
    residuals = partition.response - mean
    skew = float((variance_derivative * residuals / variance).sum())
    return skew, float(partition.row_weights @ (residuals**2 / variance))
