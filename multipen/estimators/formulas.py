"""Formula construction for the scikit-learn estimators: the default terms and the response."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from multipen.arrays import Floats
from multipen.data.columns import infer_column_kind, is_date_text, is_integer_text
from multipen.errors import DataWarning, FormulaError, warn
from multipen.formula.expressions.functions import BUILT_IN_FUNCTIONS, CONSTANTS
from multipen.formula.parsing.parser import Formula, parse_formula
from multipen.formula.parsing.syntax import Call, Name, iter_nodes
from multipen.formula.terms.expanded_formula import SPECIAL_FUNCTIONS
from multipen.model import GAM

MIN_K, MAX_K = 4, 10
MAX_SMOOTH_COEFFICIENTS = 300
"""The maximum total coefficient count of the default model's smooths, which bounds fit time."""

MIN_RIDGE_PENALTY, MIN_ROUGHNESS_PENALTY = 1e-2, 1e-5
"""The default classifier's lower bounds on n λ, which separable classes would drive to zero.

The ridge bound is a prior standard deviation of 10 in the log odds, for a standardized column. The
roughness bound permits three cycles of amplitude about 3 over a smooth's range.
"""

_LHS_PATTERN = re.compile(r"""(?:`[^`]*`|"[^"]*"|'[^']*'|[^~`"'])*~""")


def build_default_terms(
    frame: pd.DataFrame, row_count: int, penalize_linear: bool
) -> tuple[str, bool]:
    """Return the default right-hand side, and whether it has at least `row_count` coefficients.

    `row_count` includes the copies that frequency weights represent. With `penalize_linear`, each
    smooth's linear component moves to the ridge term, since an unpenalized linear function can
    separate two classes.
    """
    value_counts, level_counts = _count_distinct_values(frame)
    smooth_names = [name for name, value_count in value_counts.items() if value_count > 2]
    k = min(MAX_K, 1 + min(row_count // 2, MAX_SMOOTH_COEFFICIENTS) // max(len(smooth_names), 1))
    can_smooth = k >= MIN_K and len(smooth_names) + 1 < len(frame)
    basis_sizes = {name: min(k, value_counts[name]) for name in smooth_names if can_smooth}
    order = ", m=c(2, 0)" if penalize_linear else ""
    terms = [
        f"s({name}{order})" if size == MAX_K else f"s({name}, k={size}{order})"
        for name, size in basis_sizes.items()
    ]
    terms += [f"s({name}, bs='re')" for name in level_counts]
    if linear_names := [
        name for name in value_counts if penalize_linear or name not in basis_sizes
    ]:
        terms.append(f"ridge({' + '.join(linear_names)}, name='linear')")
    column_count = (
        1
        + len(value_counts)
        + sum(size - 2 for size in basis_sizes.values())
        + sum(level_counts.values())
    )
    return " + ".join(terms) or "1", column_count >= row_count


def compute_classifier_bounds(model: GAM) -> dict[str, tuple[float, None]]:
    """Return the default classifier's `bounds`: a lower bound for each lambda."""
    dataset = model.prepared.dataset
    return {
        label: (
            (MIN_RIDGE_PENALTY if label == "linear" else MIN_ROUGHNESS_PENALTY) / dataset.row_count,
            None,
        )
        for label in dataset.design.lambda_labels
    }


def add_response(formula: Any, frame: pd.DataFrame, y: Floats) -> tuple[str, pd.DataFrame]:
    """Add y to the frame and the formula, under a name that conflicts with no column of X."""
    if not isinstance(formula, str):
        raise FormulaError(f'formula must be a string, such as "s(x0) + x1", not {formula!r}.')
    name, lhs_match = "y", _LHS_PATTERN.match(formula)
    if lhs_match and lhs_match[0].strip() != "~":
        response = parse_formula(formula).response
        if not isinstance(response, Name):
            raise FormulaError(
                "The left-hand side of formula must be a plain name for y, not "
                f"{lhs_match[0][:-1].strip()!r}. To transform y, use a family's link or "
                "TransformedTargetRegressor."
            )
        name = response.name
        if name in frame.columns and np.array_equal(frame[name], y):
            return formula, frame
    while name in frame.columns:
        name += "_"
    terms = formula[lhs_match.end() :] if lhs_match else formula
    data = pd.concat([frame, pd.Series(y, frame.index, name=name)], axis=1)
    return f"{_quote_name(name)} ~ {terms.strip()}", data


def find_undefined_names(formula: Formula, defined: Collection[str]) -> list[str]:
    """Return the variables and functions that are neither `defined` nor built in."""
    nodes = [node for node in iter_nodes(formula.terms) if isinstance(node, Name | Call)]
    names = [node.name if isinstance(node, Name) else node.function for node in nodes]
    known = {*defined, *BUILT_IN_FUNCTIONS, *CONSTANTS, *SPECIAL_FUNCTIONS, "."}
    return [name for name in names if name not in known]


def _count_distinct_values(frame: pd.DataFrame) -> tuple[dict[str, int], dict[str, int]]:
    """Return the distinct-value counts of the numeric columns and of the factors.

    The keys are quoted for a formula. Constant columns and row identifiers are omitted.
    """
    value_counts: dict[str, int] = {}
    level_counts: dict[str, int] = {}
    for name, column in frame.items():
        is_factor = infer_column_kind(column) == "labels" or is_integer_text(column)
        if is_factor and is_date_text(column):
            warn(
                f"The column {name!r} holds dates as text, which the default model does not "
                "smooth. Convert it with pd.to_datetime, or to a categorical if these are labels.",
                DataWarning,
            )
        distinct_count = len(column.unique())
        is_identifier = is_factor and distinct_count == len(column)
        if distinct_count > 1 and not is_identifier:
            (level_counts if is_factor else value_counts)[_quote_name(str(name))] = distinct_count
    return value_counts, level_counts


def _quote_name(name: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", name):
        return name
    return f"`{name}`" if re.fullmatch(r"[^`]+", name) else f"Q({name!r})"
