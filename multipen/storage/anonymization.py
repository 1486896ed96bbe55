"""Remove the knots and wide covariances that would disclose rows, before `save(data=False)`.

Most smooths of one covariate already use resampled knots (`bases/resampling.py`), so only their
list of knots is replaced. The others, such as `s(x, z)`, are approximated here.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from multipen.arrays import Bools, Floats, Matrix, to_dense
from multipen.bases import BasisFunctions
from multipen.bases.approximation import approximate_functions
from multipen.bases.piecewise import PiecewiseCubic
from multipen.bases.radial import RadialFunctions
from multipen.design.by import ByColumns
from multipen.design.columns import Columns, evaluate_columns
from multipen.design.design import Design
from multipen.design.smooth import SmoothColumns
from multipen.design.tensor import TensorColumns
from multipen.design.term import Term
from multipen.errors import UnsupportedError
from multipen.inference.covariance import Covariance
from multipen.linalg import compute_r_factor

TOLERANCE = 0.007
"""The error allowed at the probe points, in standard errors. The documented bound is 0.01."""
ASSUMED_STANDARD_ERROR = 0.03
"""For a fit with no standard errors: their size, relative to the term's root mean square."""
MAX_CONDITIONING_COLUMNS = 1000


def anonymize_design(design: Design, coefficients: Floats, covariance: Covariance) -> Design:
    """Return `design` with every margin that `has_row_knots` represented on other knots."""
    # Errors add up over the terms of a row. The levels of a factor `by` count once.
    inexact_splines = {
        (spline.keys, term.smooth_spec.by)
        for term in design.terms
        for spline in _list_splines_with_row_knots(term)
        if term.smooth_spec and not spline.is_resampled
    }
    terms = []
    for term in design.terms:
        for spline in _list_splines_with_row_knots(term):
            functions = spline.functions
            if not spline.is_resampled:
                estimates = coefficients[design.slices[term.label]]
                root = _compute_conditional_root(design, covariance, term)
                functions = _approximate_spline(term, spline, estimates, root, len(inexact_splines))
            term = _replace_functions(term, spline, functions)
        terms.append(term)
    return replace(design, terms=tuple(terms))


def find_disclosing_columns(design: Design, row_count: int) -> Bools:
    """Return the coefficients (p,) whose covariance would disclose the rows.

    With as many grouped columns as rows, it gives the span of the rows, from which a partly known
    row can be completed. The constant absorbs those columns' means, so it is included.
    """
    is_grouped = np.array([bool(term.groups) for term in design.terms])[design.term_indices]
    is_disclosing: Bools = (is_grouped | (design.constant_coefficients != 0)) & bool(
        is_grouped.sum() >= row_count
    )
    return is_disclosing


def anonymize_covariance(covariance: Covariance, is_withheld: Bools) -> Covariance:
    """Zero the withheld coefficients, and triangularise any root with a column for each row."""
    selection = sparse.eye_array(len(is_withheld), format="csr")[np.flatnonzero(~is_withheld)]

    def triangularize(root: Matrix) -> Matrix:
        return selection.T @ compute_r_factor(to_dense(selection @ root).T).T

    if is_withheld.any():
        return covariance.map_roots(triangularize)
    return replace(
        covariance, subtracted_roots=tuple(map(triangularize, covariance.subtracted_roots))
    )


def _list_splines_with_row_knots(term: Term) -> list[SmoothColumns]:
    columns = term.columns.columns if isinstance(term.columns, ByColumns) else term.columns
    parts = columns.margins if isinstance(columns, TensorColumns) else (columns,)
    keys = [m.keys for m in term.smooth_spec.margins if m.has_row_knots] if term.smooth_spec else []
    return [part for part in parts if isinstance(part, SmoothColumns) and part.keys in keys]


def _approximate_spline(
    term: Term, spline: SmoothColumns, estimates: Floats, root: Floats, spline_count: int
) -> BasisFunctions:
    """Approximate one margin of `term`, using `TOLERANCE` divided by `spline_count`."""
    assert term.smooth_spec
    bounds = next(
        margin.bounds for margin in term.smooth_spec.margins if margin.keys == spline.keys
    )
    assert bounds is not None
    functions = approximate_functions(
        spline.functions,
        (spline.knots.reshape(len(spline.knots), -1) - spline.origin) / spline.span,
        np.atleast_1d(bounds[1] - bounds[0]) / spline.span,
        partial(_compute_errors, term, spline, estimates, root, TOLERANCE / spline_count),
    )
    if functions is None:
        raise UnsupportedError(
            f"The knots of {term.label} are values of the rows, and other knots do "
            "not reproduce its predictions to 1% of a standard error. Pass data=True to save the "
            "rows, or fit it with knots= or te()."
        )
    return functions


def _compute_errors(
    term: Term,
    spline: SmoothColumns,
    estimates: Floats,
    root: Floats,
    tolerance: float,
    candidate: BasisFunctions,
    points: Floats,
) -> Floats:
    """Return the larger change in the term's value and standard error, divided by its tolerance."""
    variables, rows = _draw_variables(term, len(points)), slice(0, len(points))
    variables |= dict(zip(spline.keys, (spline.origin + spline.span * points).T, strict=True))
    exact = term.evaluate(variables, rows)
    approximate = evaluate_columns(
        _replace_spline(term.columns, replace(spline, functions=candidate)), variables, rows
    )
    errors = np.abs((approximate - exact) @ estimates)
    if root.any():
        standard_errors = np.linalg.norm(exact @ root, axis=1)
        errors = np.maximum(
            errors, abs(np.linalg.norm(approximate @ root, axis=1) - standard_errors)
        )
    else:
        values = exact @ estimates
        standard_errors = ASSUMED_STANDARD_ERROR * np.hypot(values, np.median(abs(values)))
    return np.asarray(errors / (tolerance * standard_errors).clip(1e-300))


def _draw_variables(term: Term, row_count: int) -> dict[str, Any]:
    """Return `row_count` random values of each variable of a smooth, within its fitted range."""
    assert term.smooth_spec
    rng, smooth_spec, variables = np.random.default_rng(0), term.smooth_spec, {}
    if smooth_spec.by is not None:
        variables[smooth_spec.by] = np.full(
            row_count, 1.0 if smooth_spec.level is None else smooth_spec.level
        )
    for margin in smooth_spec.margins:
        for index, key in enumerate(margin.keys):
            if margin.bounds is not None:
                lower, upper = margin.bounds.reshape(2, -1)[:, index]
                variables[key] = rng.uniform(lower, upper, row_count)
            elif level_count := margin.level_counts[index]:
                variables[key] = rng.integers(level_count, size=row_count)
            else:
                variables[key] = np.ones(row_count)
    return variables


def _compute_conditional_root(design: Design, covariance: Covariance, term: Term) -> Floats:
    """Return a root of the term's covariance, given the coefficients of the narrowest other terms.

    Terms that overlap have large variances that cancel in a prediction. Conditioning removes them.
    """
    target = np.arange(design.width)[design.slices[term.label]]
    term_widths = np.bincount(design.term_indices)[design.term_indices]
    narrowest = np.argsort(term_widths, kind="stable")[:MAX_CONDITIONING_COLUMNS]
    columns = np.concatenate([np.setdiff1d(narrowest, target), target])
    selection = sparse.eye_array(design.width, format="csr")[columns]
    matrix = np.nan_to_num(covariance.transform(selection).matrix)
    scales = np.sqrt(matrix.diagonal().clip(1e-300))
    # Without diagonal loading, Cholesky would fail on aliased coefficients, whose variance is 0.
    correlation = matrix / scales / scales[:, None] + 1e-10 * np.eye(len(columns))
    root = (np.linalg.cholesky(correlation) * scales[:, None])[-len(target) :, -len(target) :]
    return np.asarray(root * matrix[-len(target) :].any())


def _replace_spline(columns: Columns, spline: SmoothColumns) -> Columns:
    """Return `columns` with `spline` in place of the spline of the same covariates."""
    if isinstance(columns, ByColumns):
        return replace(columns, columns=_replace_spline(columns.columns, spline))
    if isinstance(columns, TensorColumns):
        return replace(columns, margins=tuple(_replace_spline(m, spline) for m in columns.margins))
    return spline if isinstance(columns, SmoothColumns) and columns.keys == spline.keys else columns


def _replace_functions(term: Term, spline: SmoothColumns, functions: BasisFunctions) -> Term:
    """Return `term` with `functions` as one margin, and their knots in place of the rows'."""
    assert term.smooth_spec
    assert isinstance(functions, RadialFunctions | PiecewiseCubic)
    unit_knots = (
        functions.knots if isinstance(functions, RadialFunctions) else functions.origins[1:-1]
    )
    knots = spline.origin + spline.span * unit_knots.reshape(-1, *spline.knots.shape[1:])
    margins = tuple(
        replace(margin, knots=knots, has_row_knots=False) if margin.keys == spline.keys else margin
        for margin in term.smooth_spec.margins
    )
    spline = replace(spline, knots=knots, functions=functions, is_resampled=True)
    return replace(
        term,
        columns=_replace_spline(term.columns, spline),
        smooth_spec=replace(term.smooth_spec, margins=margins),
    )
