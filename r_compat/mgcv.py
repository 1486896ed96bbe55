"""The check behind `check_mgcv`: compare at multipen's lambdas, then at those that mgcv tunes."""

from dataclasses import dataclass, replace

import numpy as np

from multipen import GAMResults
from multipen.arrays import Floats
from multipen.penalties import QuadraticPenalty
from r_compat.common import (
    build_tuning_settings,
    compare_fitted,
    compute_rounding_floor,
    find_nonquadratic_reason,
    split_matrix_columns,
)
from r_compat.exchange import Job, ScriptOutput
from r_compat.report import (
    AGREES,
    BETTER,
    DIFFERS,
    ComparisonRow,
    check_difference,
    compare_absolute,
    compare_relative,
    compare_vectors,
    mark_if_lower,
)
from r_compat.translate import Translation, is_mgcv_smooth, translate_model


@dataclass(frozen=True)
class Stage:
    """One stage of the comparison: its key prefix in R's output, title and tolerances."""

    key: str
    title: str
    fitted_tol: float
    edf_tol: float
    se_tol: float


FIXED = Stage("fixed", "at our lambdas", fitted_tol=1e-5, edf_tol=1e-4, se_tol=1e-4)
TUNED = Stage("tuned", "after mgcv tunes", fitted_tol=1e-3, edf_tol=0.02, se_tol=0.01)
REML_TOLERANCE, LOSS_TOLERANCE, LOG_LAMBDA_TOLERANCE = 1e-4, 1e-6, 0.05

_OVERLAP_NOTE = "two terms share an unpenalised column, which mgcv counts twice"
_UNIDENTIFIED_NOTE = (
    "a training set has unidentifiable coefficients, which mgcv resolves differently"
)


def build_job(results: GAMResults) -> Job | str:
    """Return the inputs of `mgcv.R`, or the reason why the check does not apply."""
    if reason := find_nonquadratic_reason(results):
        return reason
    translation = translate_model(results.model, results.tuning.lambdas)
    settings = build_tuning_settings(results)
    dataset, mapping = results.state.dataset, results.tuning.lambda_map
    settings["tune"] = settings["tie"].any() and not _find_tuning_skip_reason(results)
    settings["least"], settings["most"] = mapping.shared_bounds.T
    # REML's coding constant comes from the columns themselves, not from the solver under test.
    block = dataset.design.build_block(dataset.variables, dataset.all_rows)
    unpenalized = np.setdiff1d(
        np.flatnonzero(results.tuning.lambdas @ dataset.design.penalty_diagonals == 0),
        results.final_fit.aliased,
    )
    root = np.linalg.qr(block[:, unpenalized] * np.sqrt(dataset.row_weights)[:, None]).R
    settings["null_log_determinant"] = 2 * np.log(np.abs(root.diagonal())).sum()
    parametric = dataset.design.to_data_columns(block)[:, : _count_parametric_columns(results)]
    return Job(
        "mgcv",
        translation.data | split_matrix_columns("coded", parametric),
        translation.model | settings,
    )


def _count_parametric_columns(results: GAMResults) -> int:
    """Count the leading coefficients to compare: 0 if any is aliased, as R drops others."""
    terms = results.state.dataset.design.terms
    return (
        0
        if len(results.final_fit.aliased)
        else sum(len(t.names) for t in terms if t.kind == "parametric")
    )


def compare_results(
    results: GAMResults, output: ScriptOutput
) -> tuple[list[ComparisonRow], list[str]]:
    """Compare the fit with the output of `mgcv.R`, and return the report's rows and notes."""
    notes = [f"R fitted {output.get_text('formula')}"] if "formula" in output else []
    if "fixed.error" in output:
        return [
            ComparisonRow("the fit", note=f"mgcv stopped: {output.get_text('fixed.error')}")
        ], notes
    translation = translate_model(results.model, results.tuning.lambdas)
    rows = _compare_fit(FIXED, results, translation, output)
    rows += _compare_coefficients(results, output)
    rows.append(_compare_criterion(FIXED, results, output))
    if results.tuning.lambda_map.matrix.size:
        rows += _compare_tuning(results, translation, output)
    if abs(output.get_scalar("coding_constant")) > REML_TOLERANCE and results.criterion == "reml":
        notes.append(
            "REML depends on how the unpenalised columns are coded, by a constant. mgcv's values "
            f"are shown plus {output.get_scalar('coding_constant'):.6g}, which puts them on our "
            "coding."
        )
    if "recoded" in output:
        notes.append(
            "The parametric columns are collinear, or nearly, so R first made them orthonormal."
        )
    diagonals = [
        p.diagonal[p.diagonal > 0]
        for term in filter(is_mgcv_smooth, translation.terms)
        for p in term.penalties
        if isinstance(p, QuadraticPenalty)
    ]
    if any(diagonal.max() > 1e10 * diagonal.min() for diagonal in diagonals):
        range_note = "a penalty spans over ten orders of magnitude, where mgcv is inexact"
        rows = [row.with_note(range_note) if row.verdict == DIFFERS else row for row in rows]
    return rows, notes


def _compare_coefficients(results: GAMResults, output: ScriptOutput) -> list[ComparisonRow]:
    column_count, title = _count_parametric_columns(results), FIXED.title
    if not column_count or (
        results.final != "refit" and results.final_fit.problem.has_undetermined
    ):
        return []
    ours = results.params.to_numpy()[:column_count]
    se: Floats = np.sqrt(results.cov_params("bayesian").to_numpy(float).diagonal())[:column_count]
    se[results.state.is_aliased[:column_count]] = np.nan
    r_values, r_se = output.get_vector("fixed.params"), output.get_vector("fixed.bse")
    units = np.abs(r_values) + np.nan_to_num(se) + compute_rounding_floor(results)
    rows = [
        compare_vectors(f"parametric coefficients {title}", ours, r_values, units, FIXED.se_tol)
    ]
    if not _find_se_skip_reason(results):
        rows.append(compare_vectors(f"their standard errors {title}", se, r_se, r_se, FIXED.se_tol))
    return rows


def _find_se_skip_reason(results: GAMResults) -> str:
    if results.final_fit.interpolates or results.final_fit.problem.is_exact_fit:
        return "the fit leaves no residuals to estimate the noise from"
    return "mgcv has none for an average of fits" if results.final == "average" else ""


def _compare_fit(
    stage: Stage, results: GAMResults, translation: Translation, output: ScriptOutput
) -> list[ComparisonRow]:
    design, key, title = results.state.dataset.design, stage.key, stage.title
    if results.final != "refit" and results.final_fit.problem.has_undetermined:
        return [ComparisonRow(f"the fit {title}", note=_UNIDENTIFIED_NOTE)]
    rows = [
        compare_fitted(
            f"fitted values {title}", results, output.get_vector(f"{key}.fitted"), stage.fitted_tol
        )
    ]
    # If a smooth's linear component is aliased with a parametric column, multipen drops the former
    # and R drops the latter.
    aliased_counts = np.bincount(
        design.term_indices[results.final_fit.aliased], minlength=len(design.terms)
    )
    edf = results.edf + aliased_counts
    for term, r_edf in zip(translation.terms, output.get_vector(f"{key}.edf"), strict=True):
        row = compare_absolute(
            f"edf of {term.label} {title}", edf[term.label], r_edf, stage.edf_tol
        )
        if "terms_overlap" in output:
            row = ComparisonRow(row.quantity, results.edf[term.label], r_edf, note=_OVERLAP_NOTE)
        rows.append(row.with_note(translation.term_notes.get(term.label, "")))
    rows.append(
        compare_absolute(
            f"total edf {title}",
            results.edf_total,
            output.get_scalar(f"{key}.edf_total"),
            stage.edf_tol,
        )
    )

    reason = _find_se_skip_reason(results)
    if results.final_fit.interpolates or results.final_fit.problem.is_exact_fit:
        return [*rows, ComparisonRow(f"scale and standard errors {title}", note=reason)]
    rows.append(
        compare_relative(
            f"scale {title}", results.scale, output.get_scalar(f"{key}.scale"), stage.se_tol
        )
    )
    quantity = f"standard errors {title}"
    if reason:
        return [*rows, ComparisonRow(quantity, note=reason)]
    ours = np.asarray(results.get_prediction(kind="bayesian").se_linear, float)
    r_values = output.get_vector(f"{key}.se")
    return [
        *rows,
        compare_vectors(quantity, ours, r_values, np.sqrt(np.mean(r_values**2)), stage.se_tol),
    ]


def _compare_criterion(stage: Stage, results: GAMResults, output: ScriptOutput) -> ComparisonRow:
    quantity, ours = f"criterion {stage.title}", results.criterion_value
    r_value = output.get_scalar(f"{stage.key}.criterion")
    if reason := _find_criterion_skip_reason(results):
        return ComparisonRow(quantity, ours, note=reason)
    if np.isnan(r_value):
        return ComparisonRow(
            quantity, ours, note="R's formula for it is undefined here, as at a leverage of 1"
        )
    if results.criterion != "reml":
        return compare_relative(quantity, ours, r_value, LOSS_TOLERANCE)
    if "terms_overlap" in output:
        return ComparisonRow(quantity, ours, note=_OVERLAP_NOTE)
    dataset = results.state.dataset
    counts = np.array([dataset.row_weights, dataset.row_weights * dataset.response])
    has_integer_counts = np.allclose(counts, counts.round()) and (
        dataset.trials is None or (dataset.trials == counts[0]).all()
    )
    if (
        results.family.name == "binomial"
        and not has_integer_counts
        and (dataset.response % 1).max() > 0
    ):
        return ComparisonRow(
            quantity,
            ours,
            note="R treats the weights as integer trial counts, which shifts a constant",
        )
    return compare_absolute(quantity, ours, r_value, REML_TOLERANCE)


def _compare_tuning(
    results: GAMResults, translation: Translation, output: ScriptOutput
) -> list[ComparisonRow]:
    reason = _find_tuning_skip_reason(results)
    if "tuned.error" in output:
        reason = f"mgcv did not tune: {output.get_text('tuned.error')}"
    if "terms_overlap" in output and results.criterion == "reml":
        reason = _OVERLAP_NOTE
    if reason:
        return [ComparisonRow("mgcv's own tuning", note=reason)]

    is_free = results.tuning.lambda_map.matrix.sum(axis=1) > 0
    r_lambdas = output.get_vector("tuned.lambda")
    rows = _compare_fit(TUNED, results, translation, output)
    optimum = _compare_criterion(TUNED, results, output)
    edf_agrees = {
        term.label: abs(row.ours - row.r) <= TUNED.edf_tol
        for term, row in zip(translation.terms, rows[1:], strict=False)
    }
    term_labels = [term.label for term in translation.terms for _ in term.penalties]
    for index, (label, ours) in enumerate(results.lambdas.items()):
        quantity = f"lambda of {label} {TUNED.title}"
        if is_free[index]:
            row = check_difference(
                quantity,
                ours,
                r_lambdas[index],
                np.log(ours / r_lambdas[index]),
                LOG_LAMBDA_TOLERANCE,
            )
            if row.verdict == DIFFERS and edf_agrees[term_labels[index]]:
                row = replace(
                    row, verdict=AGREES, note="the fit is insensitive to this lambda: the edf agree"
                )
            rows.append(row)

    if results.model.family.has_free_parameter and results.criterion == "reml":
        (parameter,) = build_tuning_settings(results)["family_parameter"]
        r_parameter = output.get_scalar("tuned.parameter")
        # For large theta, the likelihood depends only on 1 / theta.
        difference = (parameter - r_parameter) / max(parameter, parameter * r_parameter)
        rows.append(
            check_difference(
                f"family's parameter {TUNED.title}", parameter, r_parameter, difference, 0.01
            )
        )

    # R evaluates both optima, so a bug in multipen's criterion cannot be reported as a better fit.
    if (
        output.get_scalar("fixed.criterion") < output.get_scalar("tuned.criterion")
        and optimum.difference < 0
    ):
        rows = [replace(row, verdict=BETTER) if row.verdict == DIFFERS else row for row in rows]
        optimum = mark_if_lower(optimum)
    return [*rows, optimum]


def _find_criterion_skip_reason(results: GAMResults) -> str:
    problem = results.final_fit.problem
    if problem.is_exact_fit:
        return "the unpenalised terms fit y exactly, so the criterion is only rounding error"
    if results.criterion == "gcv" and problem.can_interpolate:
        return "our GCV differs by design when the model could interpolate"
    if results.criterion == "loo" and not results.family.is_least_squares:
        return "mgcv approximates leave-one-out differently"
    return _UNIDENTIFIED_NOTE if problem.has_undetermined else ""


def _find_tuning_skip_reason(results: GAMResults) -> str:
    if results.spread is not None:
        return "mgcv does not pool lambdas"
    if results.splits:
        return "mgcv does not have this criterion; check_nlm checks the optimum"
    return _find_criterion_skip_reason(results)
