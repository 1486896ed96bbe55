"""`GAMResults.summary`: collect the header, the tables and the notes, formatted as text."""

from copy import deepcopy

import numpy as np
import pandas as pd

from multipen.postfit.coefficients import CoefficientInference, get_smooth_tests
from multipen.postfit.decomposition import estimate_decomposition
from multipen.postfit.fit_state import FitState
from multipen.postfit.groups import get_group_table
from multipen.postfit.lambdas import get_bounds, get_lambda_table
from multipen.postfit.notes import is_tested_at_refit
from multipen.reporting.cells import format_pvalue
from multipen.reporting.summary import Summary

LAMBDA_TABLE_TITLE, GROUP_TABLE_TITLE, ERROR_TABLE_TITLE = (
    "Penalised terms",
    "Groups",
    "Error decomposition",
)
"""Titles of tables, which are also keys in the summaries of saved files."""

_FINAL_LABELS = {"refit": "all rows", "average": "mean of fold fits", "train": "training rows"}


def get_summary(state: FitState, alpha: float) -> Summary:
    """Return a copy of the cached summary, whose intervals cover 1 - alpha."""
    return deepcopy(state.get_or_compute(f"summary({alpha})", lambda: _build_summary(state, alpha)))


def _build_summary(state: FitState, alpha: float) -> Summary:
    parametric = CoefficientInference(state).parametric_table(alpha)
    tables = {
        "Parametric terms": _format_parametric_table(state, parametric, alpha),
        "Smooth terms": _format_smooth_table(state),
        LAMBDA_TABLE_TITLE: _format_lambda_table(state, alpha),
    }
    design = state.dataset.design
    if design.is_sparse.any() or any(len(term.groups) > 1 for term in design.terms):
        tables[GROUP_TABLE_TITLE] = _format_group_table(state)
    notes = _list_notes(state, parametric.attrs.get("notes", []))
    if len(state.run.tuning.optimum.log_lambdas) and not state.run.final_fit.problem.is_exact_fit:
        errors = estimate_decomposition(state)
        columns = zip(("estimate", "[0.05", "0.95]"), errors.items(), strict=True)
        tables[ERROR_TABLE_TITLE] = pd.DataFrame(
            {title: _format_column(values, "{:.4g}") for title, (_, values) in columns}
        )
        row_kind = "held-out" if state.splits else "fitted"
        notes.append(
            f"The error decomposition is an estimate at the {row_kind} rows, by the "
            f"{errors.attrs['method']} method. The tuning cost is what the best lambdas would save."
            + (
                ""
                if state.family.is_least_squares
                else " It is in deviance, from the working model."
            )
        )
    return Summary(
        "Generalised additive model",
        state.model_spec.formula,
        _format_header(state),
        {title: table for title, table in tables.items() if len(table)},
        notes,
    )


def _format_header(state: FitState) -> dict[str, str]:
    lambda_count, free_count = state.run.tuning.lambda_map.matrix.shape
    criterion = state.run.tuning.evaluator.criterion
    label = "Criterion value"
    if not criterion.is_likelihood:
        label = "Loss (optimistic)" if free_count else "Loss"
    return {
        "Family": str(state.family),
        "No. observations": str(state.nobs),
        "Dropped as missing": str(state.run.model.prepared.missing_count),
        "Total edf": _format_statistic(state.edf_total, "{:z.2f}"),
        "Scale": _format_statistic(state.scale, "{:.5g}"),
        "Deviance explained": _format_statistic(state.deviance_explained, "{:z.1%}"),
        "Criterion": criterion.format_label(state.splits),
        label: _format_statistic(state.criterion_value, "{:.6g}"),
        "Lambdas": f"{lambda_count} ({free_count} free)",
        "Converged": "yes" if state.converged else "NO",
        "Final fit": _FINAL_LABELS[state.final],
        "AIC": _format_statistic(state.aic, "{:.2f}"),
    } | (
        {}
        if state.pooling_spread is None
        else {"Pooled spread (log lambda)": f"{state.pooling_spread:.2f}"}
    )


def _format_parametric_table(state: FitState, table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    statistic_name = "t" if state.family.has_scale else "z"
    columns = {
        "coef": _format_column(table["coef"], "{:z.4g}"),
        "std err": _format_column(table["std_error"], "{:.4g}"),
        statistic_name: _format_column(table["statistic"], "{:z.2f}"),
        f"P>|{statistic_name}|": table["pvalue"].map(format_pvalue).astype(object),
        f"[{alpha / 2:g}": _format_column(table["lower"], "{:z.4g}"),
        f"{1 - alpha / 2:g}]": _format_column(table["upper"], "{:z.4g}"),
    }
    return pd.DataFrame(columns)


def _format_smooth_table(state: FitState) -> pd.DataFrame:
    table = get_smooth_tests(state).dropna(subset="ref_df")
    statistic_name = "F" if state.family.has_scale else "chi-square"
    columns = {
        "edf": _format_column(table["edf"], "{:z.2f}"),
        "ref. df": _format_column(table["ref_df"], "{:.2f}"),
        statistic_name: _format_column(table["statistic"], "{:.2f}"),
        "p-value": table["pvalue"].map(format_pvalue).astype(object),
    }
    formatted = pd.DataFrame(columns)
    return formatted.assign(fit="REML refit") if is_tested_at_refit(state) else formatted


def _format_lambda_table(state: FitState, alpha: float) -> pd.DataFrame:
    table, design = get_lambda_table(state, alpha), state.dataset.design
    lower = get_bounds(state)["lower"]
    ties = [tie for tie in state.run.tuning.lambda_map.tied_groups if len(tie) > 1]
    statuses = [[flag for flag in ("fixed", "pooled") if row[flag]] for _, row in table.iterrows()]
    for number, tie in enumerate(ties, 1):
        for index in tie:
            statuses[index].append(f"tied {number}" if len(ties) > 1 else "tied")
    for index in np.flatnonzero(table["at_bound"]).tolist():
        statuses[index].append(
            "lower bound" if table["lambda"].iloc[index] <= lower.iloc[index] else "upper bound"
        )
    columns = {
        "lambda": _format_column(table["lambda"], "{:.2e}"),
        f"[{alpha / 2:g}": _format_column(table["lower"], "{:.1e}"),
        f"{1 - alpha / 2:g}]": _format_column(table["upper"], "{:.1e}"),
        "edf": _format_column(table["edf"].abs(), "{:.2f}"),
        "size": [str(len(indices)) for indices in design.penalty_columns],
    }
    if any(statuses):
        columns["status"] = [", ".join(flags) for flags in statuses]
    return pd.DataFrame(columns)


def _format_group_table(state: FitState) -> pd.DataFrame:
    formats = {
        "lambda": ("lambda", "{:.2e}"),
        "lambda_2": ("second lambda", "{:.2e}"),
        "size": ("size", "{:d}"),
        "nonzeros": ("non-zeros", "{:d}"),
        "edf": ("edf", "{:z.2f}"),
        "loss_rise": ("loss rise without", "{:z.3g}"),
    }
    columns = {}
    for name, values in get_group_table(state).items():
        title, template = formats[str(name)]
        columns[title] = _format_column(values, template)
    return pd.DataFrame(columns)


def _list_notes(state: FitState, parametric_notes: list[str]) -> list[str]:
    prepared, tuning, fit = state.run.model.prepared, state.run.tuning, state.run.final_fit
    design, (lambda_count, free_count) = prepared.dataset.design, tuning.lambda_map.matrix.shape
    criterion, notes = tuning.evaluator.criterion, []
    if not state.converged:
        notes.append("Tuning did not converge, so the lambdas may not be optimal.")
    if prepared.event_description:
        notes.append(f"The model is for the chance of: {prepared.event_description}.")
    if not criterion.is_likelihood and free_count:
        loss = criterion.describe_value(state.family)
        notes.append(
            f"The loss is {loss}, and is optimistic: lambda was tuned to minimise it. "
            "Expect more on new data. The intervals for lambda only show how flat the loss is."
        )
    notes += criterion.list_notes(state.family, fit.problem)
    if fit.interpolates:
        notes.append("The fit interpolates the rows, so the noise cannot be estimated.")
    if fit.problem.has_undetermined:
        notes.append(
            "Some training rows leave a coefficient undetermined, as an absent level does. "
            "Those held-out rows get the mean effect of its term."
        )
    if prepared.zero_weight_count:
        notes.append(f"Rows left out for zero weight: {prepared.zero_weight_count}.")
    if len(fit.aliased):
        names = ", ".join(design.names[index] for index in fit.aliased)
        notes.append(f"Aliased, and set to zero: {names}.")
    for term in design.terms:
        if term.kind == "smooth" and not term.penalties:
            notes.append(f"The term {term.label} is unpenalised, with {len(term.names)} df.")
    notes += get_smooth_tests(state).attrs.get("notes", [])
    notes += parametric_notes
    if (state.compute_coefficient_df() < state.df).any():
        notes.append(
            "Contrasts between the groups of a random effect are tested by t on Satterthwaite's "
            "degrees of freedom."
        )
    if state.default_covariance_kind == "unconditional":
        notes.append(
            "Standard errors allow for the uncertainty in the lambdas. AIC treats them as known."
        )
    elif lambda_count and free_count and not state.is_withheld.all():
        suffix = "" if criterion.is_likelihood else " and AIC"
        notes.append(f"Standard errors{suffix} treat the lambdas as known.")
    return list(dict.fromkeys(notes))


def _format_statistic(value: float, template: str) -> str:
    return "undefined" if np.isnan(value) else template.format(value)


def _format_column(values: pd.Series, template: str) -> pd.Series:
    cells = ["" if np.isnan(value) else template.format(value) for value in values]
    return pd.Series(cells, values.index, object)
