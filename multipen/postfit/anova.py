"""`multipen.anova`: the analysis of deviance of nested fits."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from multipen.errors import ArgumentError
from multipen.inference.nested import ModelPair
from multipen.postfit.fit_state import FitState
from multipen.postfit.notes import attach_notes, warn_with_notes
from multipen.threads import configure_threads


def compare_nested_fits(fits: Sequence[FitState]) -> pd.DataFrame:
    """Test each fit against the previous one. With penalties, the p-value is a score test's."""
    columns = {
        "df_resid": [_compute_reference_df(fit, fits[0]) for fit in fits],
        "deviance": [fit.deviance for fit in fits],
    }
    table = pd.DataFrame(columns, [fit.model_spec.formula for fit in fits])
    df, deviance_drop = -table["df_resid"].diff(), -table["deviance"].diff()
    largest_index = int(table["df_resid"].argmin())
    statistic = (deviance_drop * np.sign(df) / fits[largest_index].scale).where(
        deviance_drop * df > 0
    )
    if fits[0].family.has_scale:
        statistic /= df.abs()
        pvalue = special.fdtrc(df.abs(), table["df_resid"].iloc[largest_index], statistic)
    else:
        pvalue = special.chdtrc(df.abs(), statistic)
    notes = []
    for index, (first, second) in enumerate(pairwise(fits), 1):
        names = f"{first.model_spec.formula!r} and {second.model_spec.formula!r}"
        with configure_threads(first.dataset.matrix_order + second.dataset.matrix_order):
            pair = _find_nested_pair(first, second)
            if pair and (pair.null_penalty.any() or pair.penalties.any()):
                pvalue.iloc[index] = pair.compute_pvalue(first.family.has_scale)
        if pair is None:
            statistic.iloc[index] = pvalue.iloc[index] = np.nan
            notes.append(
                f"{names} get no p-value, because they are not nested: neither model's columns "
                "span the other's columns and offset. Compare their aic."
            )
        elif np.isnan(pvalue.iloc[index]):
            notes.append(
                f"{names} get no p-value, because they span the same functions or leave no "
                "residual variance."
            )
    warn_with_notes(notes)
    return attach_notes(
        table.assign(df=df, drop=deviance_drop, statistic=statistic, pvalue=pvalue), notes
    )


def _find_nested_pair(first: FitState, second: FitState) -> ModelPair | None:
    """Return the pair with the smaller model as its null, or None if neither nests the other."""
    offsets = (
        np.zeros(fit.nobs) if fit.dataset.offset is None else fit.dataset.offset
        for fit in (first, second)
    )
    first_offset, second_offset = offsets
    is_equal = np.isclose(first_offset, second_offset, rtol=1e-12, atol=0)
    difference = np.where(is_equal, 0, first_offset - second_offset)
    for null, alternative in sorted([(first, second), (second, first)], key=_get_null_width):
        refit = null.run.inference.reml_refit
        working_dataset = refit.working_fit.column_reduction.full_dataset
        pair = ModelPair.from_datasets(
            working_dataset,
            refit.tuning.lambdas,
            alternative.dataset,
            alternative.lambdas,
            difference,
        )
        if pair.is_nested:
            return pair
    return None


def _get_null_width(fits: tuple[FitState, FitState]) -> int:
    return fits[0].design.width


def _compute_reference_df(fit: FitState, first_fit: FitState) -> float:
    """Return the residual df for the test. Raise if `fit` is not comparable to `first_fit`."""
    dataset, inference = fit.dataset, fit.run.inference
    dataset.require_rows("anova()")
    if inference.quadratic_expansion is None or fit.final != "refit":
        raise ArgumentError(
            "anova() needs fits with quadratic penalties, at most 6,000 coefficients and "
            f"final='refit', unlike {fit.model_spec.formula!r} with final={fit.final!r}."
        )
    if not (
        np.array_equal(dataset.response, first_fit.dataset.response)
        and np.array_equal(dataset.row_weights, first_fit.dataset.row_weights)
    ):
        raise ArgumentError(
            "The models must have the same response, weights and rows, but "
            f"{first_fit.model_spec.formula!r} and {fit.model_spec.formula!r} differ. Drop the "
            "rows that have a missing value in either model."
        )
    if fit.family != first_fit.family:
        raise ArgumentError(
            f"The models must have one family, not {first_fit.family} and {fit.family}. Fix an "
            "estimated parameter by giving the smaller model family=larger.family."
        )
    tuning_df = inference.corrected_edf - fit.edf.sum()
    return float(dataset.row_count - (inference.quadratic_expansion.reference_df.sum() + tuning_df))
