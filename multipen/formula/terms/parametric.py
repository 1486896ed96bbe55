"""Build the unpenalized terms, for `assemble`.

patsy determines their contrasts, order and column names. The terms store these as arrays and
strings, and keep no patsy object.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import patsy
import patsy.builtins

from multipen.arrays import Floats
from multipen.data.factor import Factor
from multipen.design.linear import CodedVariable, LinearColumns
from multipen.design.term import Term
from multipen.errors import DataError, FormulaError
from multipen.formula.expressions.covariates import Covariate
from multipen.formula.expressions.evaluate import EVALUATION_ERRORS
from multipen.formula.limits import check_width
from multipen.formula.parsing.algebra import Interaction
from multipen.formula.parsing.syntax import Node


@dataclass(frozen=True)
class _PlaceholderFactor:
    """Implements patsy's factor protocol with one dummy row: patsy needs only levels or a width."""

    key: str
    row: Any = field(compare=False)
    origin = None

    def name(self) -> str:
        return self.key

    def memorize_passes_needed(self, state: Any, eval_env: Any) -> int:
        return 0

    def eval(self, state: Any, data: Any) -> Any:
        return self.row


def build_parametric_terms(
    interactions: Sequence[Interaction], has_intercept: bool, covariates: Mapping[Node, Covariate]
) -> list[Term]:
    """Return the terms in patsy's order, with uncentered columns in the data's units."""
    for term in interactions:
        label = ":".join(covariates[node].key for node in term)
        check_width(prod(covariates[node].width for node in term), f"The term {label}")
    _check_coding_matches_r(interactions, covariates)
    factors = {
        node: _create_placeholder(covariates[node]) for term in interactions for node in term
    }
    patsy_terms = [patsy.Term([factors[node] for node in term]) for term in interactions]
    patsy_terms = [patsy.INTERCEPT] * has_intercept + patsy_terms
    try:
        (design_info,) = patsy.design_matrix_builders(
            [patsy_terms], lambda: iter([{}]), patsy.EvalEnvironment([])
        )
    except (*EVALUATION_ERRORS, AssertionError, patsy.PatsyError) as error:
        raise FormulaError(f"Cannot code the parametric terms: {error}") from error

    terms, all_names = [], design_info.column_names
    for term, subterms in design_info.term_codings.items():
        products = tuple(
            tuple(_extract_coding(factor, subterm, design_info) for factor in subterm.factors)
            for subterm in subterms
        )
        columns = LinearColumns(products)
        if columns.width:
            names = tuple(all_names[design_info.term_slices[term]])
            terms.append(Term(term.name(), "parametric", names, columns, np.zeros(columns.width)))
    return terms


def find_constant_coefficients(term: Term) -> Floats | None:
    """Return β with Xβ = 1 for the columns X of `term`, or None if its coding implies no such β."""
    assert isinstance(term.columns, LinearColumns)
    product, *other_products = term.columns.products
    beta: Floats = np.ones(1)
    for coding in product:
        if coding.contrast is None or len(coding.contrast) != coding.width:
            return None
        beta = np.outer(np.linalg.solve(coding.contrast, np.ones(coding.width)), beta).ravel()
    return None if other_products else beta


def _check_coding_matches_r(
    interactions: Sequence[Interaction], covariates: Mapping[Node, Covariate]
) -> None:
    """Reject the one kind of formula whose column space is smaller in R than in patsy.

    In `x:z + x:g`, R treats `x:z` as containing the slope of x for g's baseline level, and omits
    that column from `x:g`.
    """
    numeric = {node for node, c in covariates.items() if not isinstance(c.value, Factor)}
    terms = sorted(interactions, key=len)
    for index, term in enumerate(terms):
        for factor in set(term) - numeric if len(term) > 1 else ():
            margin = set(term) - {factor}
            extras = [set(earlier) - margin for earlier in terms[:index] if margin <= set(earlier)]
            if extras and all(extra & numeric for extra in extras):
                term_label = ":".join(covariates[node].key for node in term)
                margin_label = ":".join(covariates[node].key for node in term if node != factor)
                raise FormulaError(
                    f"R would code {term_label} with no effect for the first level of "
                    f"{covariates[factor].key}. Add the term {margin_label}, so that every level "
                    "has one."
                )


def _create_placeholder(covariate: Covariate) -> _PlaceholderFactor:
    value = covariate.value
    if not isinstance(value, Factor):
        return _PlaceholderFactor(covariate.key, np.zeros((1, covariate.width)))
    if len(value.levels) == 1:
        raise DataError(
            f"{covariate.key} has only one level, {value.levels[0]!r}, in the rows used, but a "
            "contrast needs at least two. Remove it from the formula."
        )
    if len(value.levels) == len(value.codes):
        raise DataError(
            f"{covariate.key} has a level for every row, which leaves no residual degrees of "
            "freedom. Remove it, or convert it if it should be a number or a date."
        )
    contrast = patsy.Poly if value.contrast is None and value.ordered else value.contrast
    return _PlaceholderFactor(
        covariate.key, patsy.builtins.C([value.levels[0]], contrast, value.levels)
    )


def _extract_coding(factor: _PlaceholderFactor, subterm: Any, design_info: Any) -> CodedVariable:
    if factor not in subterm.contrast_matrices:
        return CodedVariable(factor.key, design_info.factor_infos[factor].num_columns)
    contrast = np.array(subterm.contrast_matrices[factor].matrix, dtype=float)
    return CodedVariable(factor.key, contrast.shape[1], contrast)
