"""The check behind `check_glmnet`: compare at multipen's lambdas, sent as penalty factors.

glmnet has no group norm. A fit is optimal under a group norm if and only if it is optimal under the
ridge penalty tangent to each non-zero group's norm, and every zero group satisfies its KKT
condition. R checks both.
"""

import numpy as np

from multipen import GAMResults
from multipen.arrays import Floats
from multipen.design.design import Design
from multipen.families import Binomial, Poisson
from multipen.solvers.proximal.layout import GroupLayout
from r_compat.common import (
    CUSTOM_PENALTY_REASON,
    build_tuning_settings,
    compare_fitted,
    compute_rounding_floor,
    get_response_columns,
    split_matrix_columns,
)
from r_compat.exchange import Job, ScriptOutput
from r_compat.report import ComparisonRow, check_difference, compare_relative, compare_vectors

TOLERANCE = 1e-5


def build_job(results: GAMResults) -> Job | str:
    """Return the inputs of `glmnet.R`, or the reason why the check does not apply."""
    dataset = results.state.dataset
    design, lambdas = dataset.design, results.tuning.lambdas
    if results.final_fit.problem.convex_penalties:
        return CUSTOM_PENALTY_REASON
    has_smooths = any(term.kind == "smooth" for term in design.terms) or design.mixing_matrices
    if (has_smooths and not design.is_sparse.any()) or not lambdas.any():
        return "glmnet fits only grouped penalties and parametric terms; use check_mgcv"
    if results.final != "refit":
        return "glmnet is compared with a fit to all rows; use final='refit'"
    if not design.constant_coefficients.any() or design.terms[0].columns.keys:
        return "without an intercept glmnet standardises differently" + (
            "" if design.is_sparse.any() else "; use check_mgcv"
        )
    if _has_group_norms(design) and np.isfinite(_compute_column_penalties(results)["clip"]).any():
        return "the group norms must be checked at the unclipped coefficients"
    if reason := _find_family_skip_reason(results):
        return reason
    columns = _select_columns(results)
    settings = build_tuning_settings(results) | {
        k: v[columns] for k, v in _compute_column_penalties(results).items()
    }
    settings["judge"] = not _find_loss_skip_reason(results)
    x = design.build_block(dataset.variables, dataset.all_rows)[:, columns]
    return Job("glmnet", get_response_columns(dataset) | split_matrix_columns("x", x), settings)


def compare_results(
    results: GAMResults, output: ScriptOutput
) -> tuple[list[ComparisonRow], list[str]]:
    """Compare the fit with the output of `glmnet.R`, and return the report's rows and notes."""
    if "fixed.error" in output:
        return [
            ComparisonRow("the fit", note=f"glmnet stopped: {output.get_text('fixed.error')}")
        ], []
    dataset, columns = results.state.dataset, _select_columns(results)
    column_std = dataset.design.build_block(dataset.variables, dataset.all_rows)[:, columns].std(
        axis=0
    )
    ours = results.final_fit.coefficients[columns] * column_std
    r_values = output.get_vector("fixed.coefficients") * column_std
    unit = max(float(np.sqrt(np.mean(r_values**2))), float(results.model.endog.std()) / 100)
    fitted = output.get_vector("fixed.fitted")
    rows = [compare_fitted("fitted values at our lambdas", results, fitted, TOLERANCE)]
    quantity = "standardised coefficients at our lambdas"
    if output.get_scalar("fixed.unique"):
        rows.append(compare_vectors(quantity, ours, r_values, unit, 10 * TOLERANCE))
    else:
        rows.append(
            ComparisonRow(quantity, note="the coefficients of collinear columns are not unique")
        )
    notes = [
        f"glmnet used penalty factors, alpha = {output.get_scalar('fixed.alpha'):.6g}, "
        f"lambda = {output.get_scalar('fixed.lambda'):.6g}."
    ]
    if output.get_scalar("fixed.augmented"):
        notes.append(
            "The terms differ in alpha, so their ridge parts went to glmnet as extra rows."
        )
    if any(term.kind == "smooth" for term in dataset.design.terms):
        notes.append("R used our bases for the smooths.")
    if _has_group_norms(dataset.design):
        excess = output.get_scalar("fixed.excess")
        rows.append(
            check_difference("KKT violation of the zero groups", 0, excess, excess, 10 * TOLERANCE)
        )
        notes.append(
            "Each non-zero group's norm went to glmnet as the ridge penalty tangent to it."
        )
    if results.splits:
        rows.append(_compare_loss(results, output))
    return rows, notes


def _compare_loss(results: GAMResults, output: ScriptOutput) -> ComparisonRow:
    quantity, ours = "loss at our lambdas", results.criterion_value
    if reason := _find_loss_skip_reason(results):
        return ComparisonRow(quantity, ours, note=reason)
    if "folds.error" in output:
        return ComparisonRow(
            quantity, ours, note=f"glmnet stopped: {output.get_text('folds.error')}"
        )
    if not output.get_scalar("folds.unique"):
        return ComparisonRow(
            quantity, ours, note="a fold has collinear columns, so its fit is not unique"
        )
    return compare_relative(
        quantity,
        ours,
        output.get_scalar("folds.loss"),
        TOLERANCE,
        compute_rounding_floor(results) ** 2,
    )


def _find_family_skip_reason(results: GAMResults) -> str:
    if results.family.is_least_squares:
        return ""
    if results.family not in (Binomial(), Poisson()):
        return "glmnet is compared under the Gaussian, binomial and Poisson families' default links"
    penalties = _compute_column_penalties(results)
    l1, l2 = penalties["absolute_lambda"], penalties["square_lambda"]
    is_penalized = (l1 + l2 > 0) & (penalties["zero_group"] == 0)
    has_unstandardized_enet = ((l1 * l2)[penalties["standardized"] == 0] > 0).any()
    if has_unstandardized_enet or (
        is_penalized.any() and np.ptp(l1[is_penalized] / (l1 + l2)[is_penalized]) > 1e-12
    ):
        return "glmnet has one alpha, and terms can have different alphas only in least squares"
    return ""


def _find_loss_skip_reason(results: GAMResults) -> str:
    if not results.splits:
        return "no rows were held out"
    if _has_group_norms(results.state.dataset.design):
        return "glmnet has no group lasso to fit the folds with"
    if results.final_fit.problem.has_undetermined:
        return "a training set has unidentifiable coefficients, which glmnet resolves differently"
    return ""


def _has_group_norms(design: Design) -> bool:
    return bool(design.is_sparse.any() and GroupLayout.from_design(design).penalty_weights[1].any())


def _compute_column_penalties(results: GAMResults) -> dict[str, Floats]:
    """Return each column's multipliers of |θ|, θ² / 2 and its group's ‖θ‖.

    For a standardized term, R standardizes the columns itself and receives only the lambdas.
    """
    design, lambdas = results.state.dataset.design, results.tuning.lambdas
    standardized = np.array([term.standardized for term in design.terms])[design.term_indices]
    diagonals = np.where(standardized, design.penalty_diagonals > 0, design.penalty_diagonals)
    l1, group_weight, zero_group = np.zeros((3, design.width))
    l2, clip = lambdas @ diagonals, np.full(design.width, np.inf)
    if design.is_sparse.any():
        layout = GroupLayout.from_design(design)
        columns, theta = (
            layout.columns,
            results.final_fit.coefficients[layout.columns] * layout.scale,
        )
        l1[columns], group_weight[columns], l2[columns] = (lambdas @ layout.penalty_weights)[
            :, layout.group_of_column
        ]
        group_norms = np.sqrt(np.bincount(layout.group_of_column, theta**2))[layout.group_of_column]
        l2[columns] += group_weight[columns] / np.where(group_norms > 0, group_norms, np.inf)
        zero_group[columns] = (layout.group_of_column + 1) * (
            (group_norms == 0) & (group_weight[columns] > 0)
        )
        clip[columns] = layout.clip
    return {
        "absolute_lambda": l1,
        "norm_lambda": group_weight,
        "square_lambda": l2,
        "zero_group": zero_group,
        "clip": clip,
        "standardized": standardized.astype(float),
    }


def _select_columns(results: GAMResults) -> list[int]:
    """Return the column indices sent to glmnet: all but the intercept and aliased columns."""
    return np.delete(np.arange(len(results.params)), [0, *results.final_fit.aliased]).tolist()
