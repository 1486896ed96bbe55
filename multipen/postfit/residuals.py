"""The fitted values and the residuals of the rows used, for `GAMResults`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from multipen.arrays import Floats
from multipen.design.dataset import Dataset
from multipen.families import Family
from multipen.families.responses import Responses
from multipen.inference.estimability import find_violations
from multipen.postfit import dask_results
from multipen.postfit.fit_state import FitState


@dataclass(frozen=True)
class Residuals:
    """The fitted values and residuals of one fit, whose rows are in memory or in a Dask frame."""

    state: FitState

    def get_series(self, name: str) -> pd.Series:
        """Return the property `name` of `FittedRows`, labelled. For a Dask frame it is lazy."""
        state = self.state
        if not state.is_partitioned:
            return pd.Series(getattr(self._rows, name), state.run.model.row_labels, copy=True)
        arguments = state.family, state.coefficients, self._null_space
        values: pd.Series = dask_results.map_training_partitions(
            state, lambda dataset: getattr(FittedRows(dataset, *arguments), name)
        )
        return values

    @cached_property
    def _rows(self) -> FittedRows:
        fit = self.state.run.final_fit
        return FittedRows(self.state.dataset, fit.family, fit.coefficients, self._null_space)

    @property
    def _null_space(self) -> Floats | None:
        return self.state.null_space if self.state.is_undetermined.any() else None


@dataclass(frozen=True)
class FittedRows:
    """The fitted values and residuals of one in-memory `Dataset`, as arrays."""

    dataset: Dataset
    family: Family
    coefficients: Floats
    null_space: Floats | None = None
    """`FitState.null_space`, if some of the rows may not be estimable."""

    @property
    def fittedvalues(self) -> Floats:
        """The mean μ of each row."""
        return self._responses.compute_mean(self._linear)

    @property
    def resid_response(self) -> Floats:
        """y - μ."""
        return self.dataset.response - self.fittedvalues

    @property
    def resid_pearson(self) -> Floats:
        """(y - μ) √(w / V(μ))."""
        variance = self.family.compute_variance(self.fittedvalues)[0].clip(1e-300)
        return np.asarray(self.resid_response * (self.dataset.row_weights / variance) ** 0.5)

    @property
    def resid_deviance(self) -> Floats:
        """The square root of each row's deviance, with the sign of y - μ."""
        magnitudes = np.sqrt(self._responses.differentiate_deviance(self._linear).deviance.clip(0))
        return np.asarray(np.copysign(magnitudes, self.resid_response))

    @property
    def resid_anscombe(self) -> Floats:
        """At unit scale: √w ∫ V(t)^(-1/3) dt / V(μ)^(1/6), with the integral from μ to y."""
        family, mean = self.family, self.fittedvalues
        integrals = family.apply_anscombe_transform(
            self.dataset.response
        ) - family.apply_anscombe_transform(mean)
        variance = family.compute_variance(mean)[0].clip(1e-300)
        return np.asarray(integrals * np.sqrt(self.dataset.row_weights / np.cbrt(variance)))

    @property
    def resid_working(self) -> Floats:
        """(y - μ) dη/dμ, the residual of the IRLS working model."""
        derivatives = self._responses.differentiate_deviance(self._linear)
        return -derivatives.gradient / derivatives.fisher_weights

    @cached_property
    def _linear(self) -> Floats:
        """The linear predictor without the offset; NaN where it is not estimable."""
        dataset = self.dataset
        design, variables = dataset.design, dataset.variables
        linear = design.matvec(variables, dataset.row_count, self.coefficients)
        if self.null_space is not None:
            violations = find_violations(design, self.null_space, variables, dataset.row_count, ())
            linear[violations.nonzero()[0]] = np.nan
        return linear

    @property
    def _responses(self) -> Responses:
        return self.dataset.responses.with_family(self.family)
