"""Public conversions between multipen's lambdas, mgcv's `sp`, and glmnet's lambda and alpha."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from multipen import GAM, ArgumentError, GAMResults
from multipen.arguments.labels import find_label_index
from multipen.arrays import Floats
from multipen.formula.expressions.options import as_lambda
from r_compat.exchange import Job
from r_compat.runner import DEFAULT_TIMEOUT_SECONDS, RError, run_job
from r_compat.translate import is_mgcv_smooth, translate_model


def lambdas_to_sp(
    fit: GAM | GAMResults,
    lambdas: Any = None,
    *,
    s_scale: Any = None,
    timeout: float | None = DEFAULT_TIMEOUT_SECONDS,
) -> pd.Series:
    """Convert lambdas to the `sp` at which mgcv gives the same fit.

    For a cubic smooth, sp = n λ (range of x)³ S.scale; other smooths have another factor in place
    of the range's cube. For `ridge()`, sp = n λ, with the term's matrix from `model.penalties` in
    `paraPen`.

    Parameters
    ----------
    fit
        A model, or its results.
    lambdas
        A mapping by label, or a list of them all in order. The default is those of the results.
    s_scale
        mgcv's `S.scale` for each penalty of the smooths in order, which for its fit `g` is
        `unlist(lapply(g$smooth, "[[", "S.scale"))`. By default R is run to find it.
    timeout
        The time limit for R in seconds, or None for no limit.

    Returns
    -------
    pandas.Series
        The `sp`, by the lambdas' labels.
    """
    if lambdas is None and isinstance(fit, GAMResults):
        lambdas = fit.lambdas
    values = _parse_labeled_values(_get_model(fit), lambdas, "lambdas")
    return (values * _compute_sp_per_lambda(fit, s_scale, timeout)[values.index]).rename("sp")


def sp_to_lambdas(
    fit: GAM | GAMResults,
    sp: Any,
    *,
    s_scale: Any = None,
    timeout: float | None = DEFAULT_TIMEOUT_SECONDS,
) -> pd.Series:
    """Convert mgcv's `sp` to the lambdas that give the same fit.

    Parameters
    ----------
    fit
        A model, or its results.
    sp
        A mapping by the lambdas' labels, or a list of them all in the order of the terms.
    s_scale, timeout
        As for `lambdas_to_sp`.

    Returns
    -------
    pandas.Series
        The lambdas by label, as `fit(lambdas=...)` takes them.
    """
    kinds = [term.kind for term in _get_model(fit).prepared.dataset.design.terms if term.penalties]
    if kinds != sorted(kinds) and not isinstance(sp, Mapping | pd.Series):
        raise ArgumentError(
            "mgcv lists paraPen terms before smooths, unlike this formula, so the order of sp is "
            "ambiguous. Pass sp as a mapping by label."
        )
    values = _parse_labeled_values(_get_model(fit), sp, "sp")
    return (values / _compute_sp_per_lambda(fit, s_scale, timeout)[values.index]).rename("lambda")


def to_glmnet(fit: GAM | GAMResults, *, l1: float = 0.0, l2: float = 0.0) -> tuple[float, float]:
    """Convert our penalty l1 ‖θ‖₁ + (l2 / 2) ‖θ‖² to glmnet's, without running R.

    glmnet scales its weights to a mean of 1. For a Gaussian response it also divides its ridge
    part by the weighted standard deviation of y less the offset.

    Parameters
    ----------
    fit
        A model or its results, which give the weights and the response.
    l1, l2
        The two multipliers. A lasso term's lambda is `l1`, and a ridge term's is `l2`.

    Returns
    -------
    tuple of float
        glmnet's lambda and alpha.
    """
    mean_weight, response_std = _compute_glmnet_scales(_get_model(fit))
    lasso, ridge = (
        as_lambda(l1, "l1") / mean_weight,
        as_lambda(l2, "l2") * response_std / mean_weight,
    )
    return lasso + ridge, lasso / (lasso + ridge) if lasso else 0.0


def from_glmnet(fit: GAM | GAMResults, lam: float, alpha: float) -> tuple[float, float]:
    """Convert glmnet's penalty to ours, undoing `to_glmnet`.

    Parameters
    ----------
    fit
        A model or its results, which give the weights and the response.
    lam, alpha
        glmnet's lambda and alpha.

    Returns
    -------
    tuple of float
        l1 and l2, of the penalty l1 ‖θ‖₁ + (l2 / 2) ‖θ‖².
    """
    if as_lambda(alpha, "alpha") > 1:
        raise ArgumentError(f"alpha must lie between 0 and 1, not {alpha!r}.")
    mean_weight, response_std = _compute_glmnet_scales(_get_model(fit))
    total = as_lambda(lam, "glmnet's lambda") * mean_weight
    return total * alpha, total * (1 - alpha) / response_std


def _get_model(fit: GAM | GAMResults) -> GAM:
    if not isinstance(fit, GAM | GAMResults):
        raise ArgumentError(f"fit must be a GAM or GAMResults, not {type(fit).__name__}.")
    return fit if isinstance(fit, GAM) else fit.model


def _compute_glmnet_scales(model: GAM) -> tuple[float, float]:
    """Return the mean weight, and the response's standard deviation (1 unless least squares)."""
    dataset = model.prepared.dataset
    if not dataset.family.is_least_squares:
        return float(dataset.row_weights.mean()), 1.0
    target = dataset.response if dataset.offset is None else dataset.response - dataset.offset
    variance = np.average((target - dataset.response_center) ** 2, weights=dataset.weights)
    return float(dataset.row_weights.mean()), float(np.sqrt(variance)) or 1.0


def _parse_labeled_values(model: GAM, values: Any, parameter_name: str) -> pd.Series:
    """Validate a list or mapping of penalty values, and index it by lambda label."""
    labels = model.prepared.dataset.design.lambda_labels
    if not isinstance(values, Mapping | pd.Series):
        if values is None or np.size(values) != len(labels):
            raise ArgumentError(
                f"{parameter_name} must be a mapping by label, or have a value for each of "
                f"{labels}, not {values!r}."
            )
        values = dict(zip(labels, np.ravel(values).tolist(), strict=True))
    checked = {
        labels[find_label_index(k, labels, parameter_name)]: as_lambda(v, parameter_name)
        for k, v in values.items()
    }
    return pd.Series(checked, dtype=float)


def _compute_sp_per_lambda(fit: GAM | GAMResults, s_scale: Any, timeout: float | None) -> pd.Series:
    model = _get_model(fit)
    design = model.prepared.dataset.design
    if design.is_sparse.any():
        raise ArgumentError("mgcv has no sp for a sparse penalty. See to_glmnet.")
    penalty_terms = [term for term in design.terms for _ in term.penalties]
    smooth_indices = [index for index, term in enumerate(penalty_terms) if is_mgcv_smooth(term)]
    units = [
        unit
        for t in design.terms
        if t.smooth_spec and is_mgcv_smooth(t)
        for unit in t.smooth_spec.penalty_units
    ]
    factors: Floats = np.ones(len(penalty_terms))
    if s_scale is not None:
        if np.size(s_scale) != len(smooth_indices) or not (np.ravel(s_scale) > 0).all():
            raise ArgumentError(
                f"s_scale must be {len(smooth_indices)} positive values, one for each smooth's "
                f"penalty, not {s_scale!r}."
            )
        factors[smooth_indices] = np.ravel(s_scale) * units
    elif smooth_indices:
        translation = translate_model(model, factors, for_fitting=False)
        output = run_job(
            Job("mgcv", translation.data, translation.model | {"lambda": factors}), timeout
        )
        if "sp_per_lambda" not in output:
            raise RError(f"mgcv could not set up the model: {output.get_text('fixed.error')}")
        factors = output.get_vector("sp_per_lambda")
    row_count = fit.nobs if isinstance(fit, GAMResults) else model.prepared.dataset.row_count
    return pd.Series(row_count * factors, design.lambda_labels)
