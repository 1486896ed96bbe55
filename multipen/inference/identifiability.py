"""Comparisons of column spans, for the term tests, concurvity and nested-model tests."""

from itertools import combinations

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.design.design import Design
from multipen.inference.posterior import SmoothingPosterior

SPAN_TOLERANCE = 1e-6
"""A column is in a span if its residual has less than this fraction of its norm."""
MAX_KERNEL_COSINE = 0.999


def normalize_columns(columns: Floats) -> Floats:
    """Scale each column to unit norm. A column of zeros stays zero."""
    return np.asarray(columns / np.linalg.norm(columns, axis=0).clip(1e-150))


def compute_orthonormal_basis(columns: Floats, tolerance: float = 1e-10) -> Floats:
    """Return an orthonormal basis of the span of `columns`."""
    vectors, singular_values, _ = np.linalg.svd(normalize_columns(columns), False)
    return np.asarray(vectors[:, singular_values > tolerance])


def project_out(basis: Floats, columns: Floats) -> Floats:
    """Return the residuals of `columns` from an orthonormal `basis`."""
    return columns - basis @ (basis.T @ columns)


def is_in_span(basis: Floats, columns: Floats) -> Bools:
    """Return whether each of `columns` is in the span of an orthonormal `basis`."""
    residuals = project_out(basis, normalize_columns(columns))
    return np.asarray(np.linalg.norm(residuals, axis=0) < SPAN_TOLERANCE)


def find_aliased_smooths(fit: SmoothingPosterior, design: Design) -> set[str]:
    """Return the labels of the smooths that the data cannot distinguish from other terms.

    Either the unpenalized columns of other terms span the smooth, or another smooth gives the
    response the same prior covariance X S⁻¹ X', up to a factor.
    """
    penalty, is_kept = fit.penalties.sum(axis=0), fit.is_kept > 0
    is_unpenalized = is_kept & (penalty == 0)
    basis = compute_orthonormal_basis(fit.root[:, is_unpenalized])
    is_testable = (penalty > 0) & ~is_in_span(basis, fit.root)
    aliased, kernel_roots = set(), {}
    for index, term in enumerate(design.terms):
        if term.kind != "smooth":
            continue
        in_term = design.term_indices == index
        if (columns := in_term & is_testable).any():
            root = project_out(basis, fit.root[:, columns]) / np.sqrt(penalty[columns])
            kernel_roots[term.label] = root / np.linalg.norm(root.T @ root) ** 0.5
        elif not (in_term & is_unpenalized).any():
            aliased.add(term.label)
    for (label, root), (other_label, other_root) in combinations(kernel_roots.items(), 2):
        if ((root.T @ other_root) ** 2).sum() > MAX_KERNEL_COSINE:
            aliased |= {label, other_label}
    return aliased
