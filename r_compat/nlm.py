"""The check against the paper's procedure: R computes the held-out loss and `nlm` minimizes it."""

import numpy as np

from multipen import GAMResults
from r_compat.common import (
    build_tuning_settings,
    compute_rounding_floor,
    find_nonquadratic_reason,
    get_response_columns,
    split_matrix_columns,
)
from r_compat.exchange import Job, ScriptOutput
from r_compat.report import ComparisonRow, compare_relative, mark_if_lower

LOSS_TOLERANCE, OPTIMUM_TOLERANCE = 1e-7, 1e-6


def build_job(results: GAMResults) -> Job | str:
    """Return the inputs of `nlm.R`, or the reason why the check does not apply."""
    if not results.splits:
        return (
            f"the paper's procedure is for holdout and CV, not {results.criterion}; use check_mgcv"
        )
    if reason := find_nonquadratic_reason(results):
        return reason
    if not results.family.is_least_squares:
        return "the paper's procedure is for least squares; use check_mgcv"
    dataset, bounds = results.state.dataset, results.tuning.bounds
    design = dataset.design
    columns = np.delete(np.arange(design.width), results.final_fit.aliased)
    data = get_response_columns(dataset) | split_matrix_columns(
        "x", design.build_block(dataset.variables, dataset.all_rows)[:, columns]
    )
    settings = build_tuning_settings(results) | {
        "penalties": design.penalty_diagonals[:, columns],
        "term": design.term_indices[columns],
        "has_constant": design.constant_coefficients.any(),
        "log10_lower": bounds.lower / np.log(10),
        "log10_upper": bounds.upper / np.log(10),
    }
    return Job("nlm", data, settings)


def compare_results(
    results: GAMResults, output: ScriptOutput
) -> tuple[list[ComparisonRow], list[str]]:
    """Compare the fit with the output of `nlm.R`, and return the report's rows and notes."""
    ours = results.criterion_value
    floor = compute_rounding_floor(results) ** 2 * results.state.dataset.row_weights.mean()
    if "fixed.error" in output:
        return [
            ComparisonRow(
                "loss at our lambdas", ours, note=f"R stopped: {output.get_text('fixed.error')}"
            )
        ], []
    rows = [
        compare_relative(
            "loss at our lambdas", ours, output.get_scalar("fixed.loss"), LOSS_TOLERANCE, floor
        )
    ]
    notes = ["R used our model matrix and penalties. check_mgcv checks those."]
    if results.spread is not None:
        return [
            *rows,
            ComparisonRow("optimum", ours, note="pooled lambdas do not minimise the loss"),
        ], notes
    starts = {"paper": "the paper's three starts", "ours": "our lambdas"}
    for key, start in starts.items() if results.tuning.lambda_map.matrix.size else ():
        quantity = f"optimum, nlm from {start}"
        if f"{key}.error" in output:
            rows.append(
                ComparisonRow(
                    quantity, ours, note=f"nlm stopped: {output.get_text(f'{key}.error')}"
                )
            )
            continue
        rows.append(
            mark_if_lower(
                compare_relative(
                    quantity, ours, output.get_scalar(f"{key}.loss"), OPTIMUM_TOLERANCE, floor
                )
            )
        )
        optimum = zip(results.lambdas.index, output.get_vector(f"{key}.lambda"), strict=True)
        if abs(rows[-1].difference) > OPTIMUM_TOLERANCE:
            notes.append(
                f"From {start}, nlm ended at {', '.join(f'{k} = {v:.3g}' for k, v in optimum)}."
            )
    return rows, notes
