"""`GAMResults.predict` and `.get_prediction`, with the intervals of a prediction.

`prediction_rows` computes the linear predictor and its variance for rows in memory. For a Dask
frame, these functions call themselves on each partition.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from multipen.arguments.keywords import validate_keywords
from multipen.arrays import Bools, Floats
from multipen.errors import ArgumentError, suppress_warnings
from multipen.families import Family
from multipen.families.links import LINKS
from multipen.inference.intervals import check_alpha, compute_t_multiplier
from multipen.postfit import dask_results
from multipen.postfit.fit_state import FitState
from multipen.postfit.prediction_rows import PredictionRows

_MEAN_ATTRIBUTES = ("model_spec", "coefficients", "family", "null_space", "lambdas", "nobs")
_VARIANCE_ATTRIBUTES = (*_MEAN_ATTRIBUTES, "is_withheld", "scale", "edf")
"""The attributes of a `FitState` that Dask's workers need, for means and for their variances."""
ANGLE_COUNT = 32
"""The grid size of `_compute_mixture_interval`. The grid shortens an interval by at most 0.5%."""


@dataclass(frozen=True, repr=False)
class Prediction:
    """Predictions with their uncertainty, from `GAMResults.get_prediction`.

    For a Dask frame there are only `predicted_mean`, `predicted_linear`, their standard errors and
    the two methods. Each gives a lazy Dask collection.
    """

    # Quoted, because `inspect.signature` evaluates it and Series is not subscriptable.
    predicted_linear: pd.Series
    """The linear predictor of each row, with its offset."""
    var_linear: Floats
    """The variance of each linear predictor."""
    family: Family
    """The fit's family."""
    scale: float
    """The fit's dispersion."""
    weights: Floats
    """The weights of the new observations; NaN where they are unknown."""
    df: float
    """The degrees of freedom of the t multiplier; infinite if the scale is known."""
    _new_level_variances: Sequence[tuple[Floats, int]] = ()
    """The part of `var_linear` from each random effect with a new level, and its df."""

    @cached_property
    def predicted_mean(self) -> pd.Series:
        """The mean of each row."""
        return _compute_mean(self.family, self.predicted_linear)

    @cached_property
    def var_pred_mean(self) -> Floats:
        """The variance of each mean, by the delta method."""
        return (
            self.var_linear
            * LINKS[self.family.link].differentiate_inverse(self._linear, self._mean)[0] ** 2
        )

    @property
    def var_resid(self) -> Floats:
        """The variance of a new observation about its mean."""
        with np.errstate(divide="ignore"):
            return self.scale * self.family.compute_variance(self._mean)[0] / self.weights

    @property
    def se_mean(self) -> pd.Series:
        """The standard error of each mean."""
        return pd.Series(np.sqrt(self.var_pred_mean), self.predicted_mean.index)

    @property
    def se_linear(self) -> pd.Series:
        """The standard error of each linear predictor."""
        return pd.Series(np.sqrt(self.var_linear), self.predicted_mean.index)

    @validate_keywords
    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> pd.DataFrame:
        """Return an interval for each row, on the scale of the response.

        Parameters
        ----------
        obs
            Whether the interval is for a new observation. Otherwise it is for the mean, and is
            made on the scale of the link.
        alpha
            The intervals cover 1 - alpha.

        Returns
        -------
        pandas.DataFrame
            The columns `lower` and `upper`.
        """
        family = self.family
        check_alpha(alpha)
        if obs and not family.is_least_squares:
            arguments = self._mean, self.var_pred_mean, self.scale, self.weights
            with np.errstate(all="ignore"):
                limits = np.array(
                    [family.compute_quantile(p, *arguments) for p in (alpha / 2, 1 - alpha / 2)]
                )
                if (rows := self._has_new_level).any():
                    limits[:, rows] = self._compute_mixture_interval(alpha, rows)
        else:
            variance = self.var_linear + self.var_resid if obs else self.var_linear
            half_width = self._compute_half_width(alpha, variance)
            limits = np.array([self._linear - half_width, self._linear + half_width])
            if not family.is_least_squares:
                limits = np.sort(self._invert_link(limits), axis=0)
        return pd.DataFrame({"lower": limits[0], "upper": limits[1]}, self.predicted_linear.index)

    @validate_keywords
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the means, their standard errors and both kinds of interval.

        Parameters
        ----------
        alpha
            The intervals cover 1 - alpha.

        Returns
        -------
        pandas.DataFrame
            statsmodels' columns: `mean`, `mean_se`, `mean_ci_lower`, `mean_ci_upper`,
            `obs_ci_lower` and `obs_ci_upper`.
        """
        columns = {"mean": self._mean, "mean_se": self.se_mean.to_numpy()}
        for prefix, obs in (("mean", False), ("obs", True)):
            for side, values in self.conf_int(obs, alpha).items():
                columns[f"{prefix}_ci_{side}"] = values.to_numpy()
        return pd.DataFrame(columns, self.predicted_mean.index)

    @cached_property
    def _has_new_level(self) -> Bools:
        variances = (variance for variance, _ in self._new_level_variances)
        return sum(variances, np.zeros(len(self.var_linear))) > 0

    def _compute_half_width(self, alpha: float, variance: Floats) -> Floats:
        """Return t √`variance`. With a new level, t has Satterthwaite's degrees of freedom."""
        multiplier = np.full(len(variance), compute_t_multiplier(alpha, self.df))
        if (rows := self._has_new_level).any():
            with np.errstate(invalid="ignore"):
                components = [
                    (component[rows] / variance[rows], df)
                    for component, df in self._new_level_variances
                ]
            remainder = 1 - sum(fraction for fraction, _ in components)
            inverse_df = (
                sum(fraction**2 / df for fraction, df in components) + remainder**2 / self.df
            )
            multiplier[rows] = special.stdtrit(1 / np.maximum(inverse_df, 1e-15), 1 - alpha / 2)
        return np.asarray(multiplier * np.sqrt(variance))

    def _compute_mixture_interval(self, alpha: float, rows: Bools) -> Floats:
        """Return (2, rows): an observation's interval, where the linear predictor varies widely.

        The response is a function of two standard normals, one for the linear predictor and one
        for the noise. The limits are its extremes on the circle of radius z(1 - alpha / 2), as in
        the first-order reliability method. The delta method would miss the skew that the link adds.
        """
        linear, half_width = (
            self._linear[rows],
            self._compute_half_width(alpha, self.var_linear)[rows],
        )
        radius, quantiles = compute_t_multiplier(alpha, np.inf), []
        for angle in np.linspace(0, 2 * np.pi, ANGLE_COUNT, endpoint=False):
            mean = self._invert_link(linear + np.sin(angle) * half_width).clip(1e-100, 1e100)
            probability = float(special.ndtr(np.cos(angle) * radius))
            quantiles.append(
                self.family.compute_quantile(
                    probability, mean, 0 * mean, self.scale, self.weights[rows]
                )
            )
        return np.array([np.fmin.reduce(quantiles), np.fmax.reduce(quantiles)])

    def _invert_link(self, linear: Floats) -> Floats:
        """Return the means, clipped to the family's range."""
        link = LINKS[self.family.link]
        with np.errstate(over="ignore"):
            return link.invert(linear if link.is_unconstrained else linear.clip(0)).clip(
                0, self.family.max_mean
            )

    @property
    def _linear(self) -> Floats:
        return np.asarray(self.predicted_linear, float)

    @property
    def _mean(self) -> Floats:
        return np.asarray(self.predicted_mean, float)


@dataclass(frozen=True)
class LazyPrediction:
    """The counterpart of `Prediction` for a Dask frame. Each member is a lazy Dask collection."""

    _map_partitions: Callable[[Callable[[pd.DataFrame], Any]], Any]
    _predict: Callable[[pd.DataFrame], Prediction]

    @property
    def predicted_mean(self) -> Any:
        """The mean of each row."""
        return self._map_predictions(lambda prediction: prediction.predicted_mean)

    @property
    def predicted_linear(self) -> Any:
        """The linear predictor of each row, with its offset."""
        return self._map_predictions(lambda prediction: prediction.predicted_linear)

    @property
    def se_mean(self) -> Any:
        """The standard error of each mean."""
        return self._map_predictions(lambda prediction: prediction.se_mean)

    @property
    def se_linear(self) -> Any:
        """The standard error of each linear predictor."""
        return self._map_predictions(lambda prediction: prediction.se_linear)

    @validate_keywords
    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Any:
        """Apply `Prediction.conf_int` to each partition."""
        return self._map_predictions(lambda prediction: prediction.conf_int(obs, alpha))

    @validate_keywords
    def summary_frame(self, alpha: float = 0.05) -> Any:
        """Apply `Prediction.summary_frame` to each partition."""
        return self._map_predictions(lambda prediction: prediction.summary_frame(alpha))

    def _map_predictions(self, extract: Callable[[Prediction], Any]) -> Any:
        predict_partition = self._predict  # a closure over `self` would serialise the whole frame
        return self._map_partitions(lambda frame: extract(predict_partition(frame)))


def predict(state: FitState, new: Any, which: str, exclude: Any, offset: Any, exposure: Any) -> Any:
    """Return the means, the linear predictors, or each term's contribution to the latter."""
    if which not in ("mean", "linear", "terms"):
        raise ArgumentError(f"which must be 'mean', 'linear' or 'terms', not {which!r}.")
    if which == "terms" and not (offset is None and exposure is None):
        raise ArgumentError(
            "which='terms' excludes the offset, so offset= and exposure= must be None."
        )
    if (frame := dask_results.get_dask_frame(state, new)) is not None:
        row_arguments = {"offset": offset, "exposure": exposure}
        predict_partition = partial(
            predict,
            state.select_attributes(*_MEAN_ATTRIBUTES),
            which=which,
            exclude=exclude,
            **row_arguments,
        )
        return dask_results.predict_partitions(state, frame, predict_partition, **row_arguments)
    rows = PredictionRows.from_arguments(
        state, new, exclude, offset, exposure, with_offset=which != "terms"
    )
    if which == "terms":
        return rows.predict_terms()
    linear = rows.predict_linear()
    return linear if which == "linear" else _compute_mean(state.family, linear)


def predict_training_linear(state: FitState) -> pd.Series:
    """Return the linear predictor at the rows used, for residual diagnostics.

    Validation rows that are not estimable get NaN without a warning, and the callers drop them.
    """
    with suppress_warnings():
        return cast(pd.Series, predict(state, None, "linear", None, None, None))


def get_prediction(
    state: FitState,
    new: Any,
    exclude: Any,
    offset: Any,
    exposure: Any,
    weights: Any,
    kind: str | None,
) -> Prediction:
    """Return the linear predictors, with their variances under one `kind` of covariance."""
    if (frame := dask_results.get_dask_frame(state, new)) is not None:
        row_arguments = {"offset": offset, "exposure": exposure, "weights": weights}
        worker_state = state.select_attributes(*_VARIANCE_ATTRIBUTES)
        worker_state.covariance = state.get_covariance(kind)  # the workers read it as "bayesian"
        predict_partition = partial(
            get_prediction, worker_state, exclude=exclude, kind="bayesian", **row_arguments
        )
        map_partitions = partial(
            dask_results.predict_partitions, worker_state, frame, **row_arguments
        )
        return cast(Prediction, LazyPrediction(map_partitions, predict_partition))
    rows = PredictionRows.from_arguments(state, new, exclude, offset, exposure, with_offset=True)
    variance, row_weights = (
        rows.compute_variance(state.get_covariance(kind)),
        rows.read_weights(weights),
    )
    new_levels = rows.list_new_level_variances()
    return Prediction(
        rows.predict_linear(),
        variance,
        state.family,
        state.scale,
        row_weights,
        state.df,
        new_levels,
    )


def _compute_mean(family: Family, linear: pd.Series) -> pd.Series:
    with np.errstate(over="ignore"):
        return pd.Series(LINKS[family.link].invert(np.asarray(linear, float)), linear.index)
