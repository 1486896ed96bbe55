"""Build every term of a formula and combine them into a `Design`. Called by `formula.prepare`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import numpy as np

from multipen.arrays import Floats
from multipen.design.blocks import ROWS_PER_TASK
from multipen.design.constant_columns import compute_response_variance
from multipen.design.dataset import Dataset
from multipen.design.design import Design
from multipen.design.linear import LinearColumns
from multipen.design.term import Term
from multipen.errors import FormulaError
from multipen.formula.expressions.covariates import Covariate
from multipen.formula.expressions.evaluate import ExpressionState
from multipen.formula.limits import check_model_size, check_width
from multipen.formula.parsing.syntax import Node
from multipen.formula.terms.expanded_formula import SMOOTH_FUNCTIONS, ExpandedFormula, PenalizedCall
from multipen.formula.terms.grouped import build_grouped_term
from multipen.formula.terms.parametric import build_parametric_terms, find_constant_coefficients
from multipen.formula.terms.smooth_calls import parse_smooth_calls
from multipen.formula.terms.smooth_terms import build_smooth_terms, check_knots
from multipen.formula.terms.standardization import warn_about_outliers
from multipen.threads import configure_threads


def assemble_design(
    expanded: ExpandedFormula,
    covariates: Mapping[Node, Covariate],
    dataset: Dataset,
    knots: Mapping[str, Floats],
    state: ExpressionState,
    select: bool,
) -> Design:
    """Return the design: the parametric terms, then the penalized terms in formula order.

    If the first term spans the constant, the other parametric and grouped terms are centered.
    """
    smooth_calls = [term for term in expanded.penalized if term.call.function in SMOOTH_FUNCTIONS]
    grouped_calls = [
        term for term in expanded.penalized if term.call.function not in SMOOTH_FUNCTIONS
    ]
    smooths = parse_smooth_calls(smooth_calls, covariates, state)
    check_knots(smooths, knots)
    parametric = build_parametric_terms(expanded.parametric, expanded.has_intercept, covariates)
    width = sum(len(term.names) for term in parametric)
    check_width(width + sum(smooth.estimated_width for smooth in smooths), "The model")
    constant = find_constant_coefficients(parametric[0]) if parametric else None

    get_response_std = cache(partial(_compute_response_std, dataset))

    def build_grouped_terms(term: PenalizedCall) -> list[Term]:
        is_centered = constant is not None
        return [build_grouped_term(term, covariates, dataset, get_response_std, state, is_centered)]

    with configure_threads() as worker_count:
        if constant is not None:
            parametric[1:] = dataset.run_jobs(partial(_center_term, dataset), parametric[1:])
        worker_count = worker_count if dataset.row_count > ROWS_PER_TASK else 1
        term_lists = build_smooth_terms(smooths, dataset, knots, select, worker_count)
        term_lists += dataset.run_jobs(build_grouped_terms, grouped_calls, worker_count)
    calls = (term.call for term in smooth_calls + grouped_calls)
    terms_by_call = dict(zip(calls, term_lists, strict=True))
    penalized = [term for entry in expanded.penalized for term in terms_by_call[entry.call]]

    warn_about_outliers(penalized)
    terms = _disambiguate_names(parametric + penalized)
    constant_coefficients = np.zeros(sum(len(term.names) for term in terms))
    check_model_size(terms, dataset.row_count)
    if constant is not None:
        constant_coefficients[: len(constant)] = constant
    return Design(tuple(terms), constant_coefficients)


def _center_term(dataset: Dataset, term: Term) -> Term:
    columns = term.columns
    assert isinstance(columns, LinearColumns)
    (mean,) = dataset.compute_moments(
        lambda partition: (columns.compute_mean(partition.variables, partition.row_weights),)
    )
    return replace(term, columns=columns.with_shift(mean), shift=mean)


def _compute_response_std(dataset: Dataset) -> float:
    """Return the standard deviation of y - offset, or 1 if it is 0 or the loss is not quadratic."""
    return (
        (compute_response_variance(dataset) ** 0.5 or 1.0)
        if dataset.family.is_least_squares
        else 1.0
    )


def _disambiguate_names(terms: list[Term]) -> list[Term]:
    """Reject duplicate labels. Prefix a penalized term's duplicate column names with its label."""
    if not terms:
        raise FormulaError("The formula has no terms, and no intercept.")
    # Terms and lambdas are separate namespaces: te(x,z):g11 can be both the term of level 11 and
    # the first lambda of level 1.
    labels = (dict.fromkeys([t.label, *(group.label for group in t.groups)]) for t in terms)
    for namespace in (chain.from_iterable(labels), (p.label for t in terms for p in t.penalties)):
        for label, occurrences in Counter(namespace).most_common(1):
            if occurrences > 1:
                raise FormulaError(
                    f"Two terms are labelled {label}. Remove one, or give it a name=."
                )
    name_counts = Counter(chain.from_iterable(term.names for term in terms))
    if name_counts.total() == len(name_counts):
        return terms

    def prefix_duplicates(term: Term) -> Term:
        names = (f"{term.label}.{name}" if name_counts[name] > 1 else name for name in term.names)
        return replace(term, names=tuple(names))

    return [term if term.kind == "parametric" else prefix_duplicates(term) for term in terms]
