"""Helpers shared by the mgcv, nlm and glmnet checks, to export a fit and compare it with R's."""

from typing import Any

import numpy as np

from multipen import GAMResults
from multipen.arrays import Floats
from multipen.design.dataset import Dataset
from r_compat.report import ComparisonRow, compare_vectors

CUSTOM_PENALTY_REASON = "R cannot run a penalty that is written in Python"


def get_response_columns(dataset: Dataset) -> dict[str, Any]:
    """Return the data columns that every job has."""
    offset = np.zeros(dataset.row_count) if dataset.offset is None else dataset.offset
    return {"y": dataset.response, "prior_weight": dataset.row_weights, "total_offset": offset}


def split_matrix_columns(name: str, matrix: Floats) -> dict[str, Floats]:
    """Return a matrix as the data columns `name.1`, `name.2` and so on."""
    return {f"{name}.{j}": column for j, column in enumerate(matrix.T, 1)}


def build_tuning_settings(results: GAMResults) -> dict[str, Any]:
    """Return the criterion, lambdas, ties and splits. Row indices are 1-based, as in R."""
    matrix, splits = results.tuning.lambda_map.matrix, results.splits
    settings: dict[str, Any] = {
        "criterion": results.criterion,
        "final": results.final,
        "lambda": results.tuning.lambdas,
        "tie": matrix @ np.arange(1, matrix.shape[1] + 1),  # 0 means fixed
        "folds": len(splits.held_out) if splits else 0,
    }
    family = results.family
    if not family.is_least_squares:
        parameters = [getattr(family, name) for name in ("theta", "power") if hasattr(family, name)]
        settings |= {"family": family.name, "link": family.link}
        settings |= {
            "family_parameter": parameters,
            "family_is_free": results.model.family.has_free_parameter,
        }
    if splits:
        for name, index_sets in (
            ("held_out", splits.held_out),
            ("training", splits.training or []),
        ):
            settings |= {
                f"{name}.{fold}": indices + 1 for fold, indices in enumerate(index_sets, 1)
            }
    return settings


def find_nonquadratic_reason(results: GAMResults) -> str:
    """Return why mgcv and the nlm script cannot fit the model's penalties, or "" if they can."""
    if results.state.dataset.design.is_sparse.any():
        return "only glmnet fits sparse penalties; use check_glmnet"
    return CUSTOM_PENALTY_REASON if results.final_fit.problem.convex_penalties else ""


def compute_rounding_floor(results: GAMResults) -> float:
    """Return the magnitude below which a residual is rounding error in the response."""
    return 1e-9 * float(np.abs(results.state.dataset.response).max()) or 1e-9


def compare_fitted(
    quantity: str, results: GAMResults, r: Floats, tolerance: float
) -> ComparisonRow:
    """Compare fitted values, in units of their standard deviation excluding the offset."""
    columns = get_response_columns(results.state.dataset)
    ours = np.asarray(results.fittedvalues, dtype=float)
    offset = columns["total_offset"] * results.family.is_least_squares
    # The standard deviation of a nearly constant fit is too small to serve as the unit.
    unit = max(
        np.std(ours - offset), np.std(columns["y"] - offset) / 20, compute_rounding_floor(results)
    )
    return compare_vectors(quantity, ours, r, float(unit), tolerance)
