"""Build the grouped terms, for `assemble`: `ridge()`, `penalized()`, and those in `sparse`.

A grouped term penalizes the coefficients of a set of columns, which `groups=` may partition.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from multipen.arrays import Floats
from multipen.data.factor import Factor
from multipen.design.dataset import Dataset
from multipen.design.grouped import GroupedColumns
from multipen.design.linear import CodedVariable, MixedColumns
from multipen.design.term import Term
from multipen.errors import FormulaError, format_names
from multipen.formula.expressions.covariates import Covariate
from multipen.formula.expressions.evaluate import ExpressionState
from multipen.formula.expressions.options import as_lambda, read_fixed_lambdas, read_options
from multipen.formula.limits import check_width
from multipen.formula.parsing.syntax import Node, format_node, list_variable_names
from multipen.formula.terms.expanded_formula import PenalizedCall
from multipen.formula.terms.groups import parse_groups
from multipen.formula.terms.sparse import SPARSE_PENALTY_WEIGHTS, build_sparse_penalties
from multipen.formula.terms.standardization import compute_shift_and_scale
from multipen.penalties import ConvexPenalty, QuadraticPenalty

_GROUP_OPTIONS = {"groups": None, "shared": False}
_DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "ridge": _GROUP_OPTIONS | {"S": None},
    "penalized": {"penalty": None},
    **{function: _GROUP_OPTIONS | {"w": None} for function in SPARSE_PENALTY_WEIGHTS},
    **{function: _GROUP_OPTIONS | {"w": None, "clip": None} for function in ("lasso", "enet")},
}


def build_grouped_term(
    penalized: PenalizedCall,
    covariates: Mapping[Node, Covariate],
    dataset: Dataset,
    get_response_std: Callable[[], float],
    state: ExpressionState,
    is_centered: bool,
) -> Term:
    """Build one term. Its columns keep the data's units, and the penalty standardizes them.

    A factor has an indicator for every level, so that the fit does not depend on a baseline level.
    `get_response_std` costs a pass over the rows, so it is called only when needed.
    """
    function = penalized.call.function
    options = read_options(
        penalized.call, state, {"standardize": True} | _DEFAULT_OPTIONS[function]
    )
    label = options["name"] or f"{function}({format_node(penalized.call.arguments[0])})"
    interactions = [[covariates[node] for node in term] for term in penalized.interactions]
    columns, names, aliases = _encode_interactions(interactions, label)
    groups = parse_groups(options.get("groups"), label, names, aliases)

    mean, variance = dataset.compute_moments(
        lambda partition: columns.compute_moments(partition.variables, partition.row_weights)
    )
    shift, scale = compute_shift_and_scale(
        columns, dataset, mean, variance, is_centered, options["standardize"]
    )
    term = Term(
        label,
        "ridge",
        names,
        columns.with_shift(shift),
        shift,
        standardized=options["standardize"],
        groups=groups,
        standard_deviations=np.sqrt(variance),
        scale=scale,
    )
    if function in SPARSE_PENALTY_WEIGHTS:
        clip = options.get("clip")
        return replace(
            term,
            kind="sparse",
            penalties=build_sparse_penalties(function, label, groups, options, get_response_std()),
            clip=np.inf if clip in (None, np.inf) else as_lambda(clip, f"{label}: clip="),
        )
    (fixed_lambda,) = read_fixed_lambdas(options["lam"], 1, label)
    if function == "penalized" or options["S"] is not None:
        check_width(len(names), f"The term {label}")
    if function == "penalized":
        magnitude = get_response_std() / len(names) ** 0.5
        penalty = ConvexPenalty.from_function(
            label, options["penalty"], len(names), magnitude, fixed_lambda
        )
        return _reparameterize_term(term, np.eye(len(names)), penalty)
    if options["S"] is not None:
        if options["groups"] is not None:
            raise FormulaError(f"{label}: S= applies to the whole term, so it cannot take groups=.")
        rotation, eigenvalues = _diagonalize_penalty(options["S"], names, label)
        return _reparameterize_term(
            term, rotation, QuadraticPenalty(label, eigenvalues, fixed_lambda)
        )
    if options["shared"]:  # With one lambda, a ridge penalty does not depend on the groups.
        groups = parse_groups(None, label, names, {})
    penalties = tuple(
        QuadraticPenalty(group.label, scale[group.columns] ** 2, fixed_lambda, (index,), label)
        for index, group in enumerate(groups)
    )
    return replace(term, groups=groups, penalties=penalties)


def _reparameterize_term(term: Term, rotation: Floats, penalty: QuadraticPenalty) -> Term:
    """Standardize and rotate the columns of `term`, and apply `penalty` in that basis."""
    assert isinstance(term.columns, GroupedColumns)
    assert term.scale is not None
    columns = MixedColumns(term.columns, rotation / term.scale[:, None])
    shift = term.shift @ columns.matrix
    return replace(term, columns=columns, shift=shift, penalties=(penalty,), standardized=False)


def _encode_interactions(
    interactions: list[list[Covariate]], label: str
) -> tuple[GroupedColumns, tuple[str, ...], dict[int, Sequence[str]]]:
    """Return the columns, their names, and the aliases that `groups=` accepts, by column index."""
    if not interactions:
        raise FormulaError(f"{label} has no columns.")
    products, aliases = [], dict[int, Sequence[str]]()
    names: list[str] = []
    for covariates in interactions:
        if len(covariates) > 1 or isinstance(covariates[0].value, Factor):
            check_width(prod(c.width for c in covariates), f"A factor or interaction in {label}")
        codings, name_lists = zip(*map(_encode_covariate, covariates), strict=True)
        new_names = name_lists[0]
        if len(covariates) > 1:
            new_names = [":".join(reversed(parts)) for parts in product(*reversed(name_lists))]
        if covariates[0].columns is None:
            referenced = list_variable_names(*(c.node for c in covariates))
            new_aliases = [
                ":".join(c.key for c in covariates),
                *referenced * (len(referenced) == 1),
            ]
            aliases |= dict.fromkeys(range(len(names), len(names) + len(new_names)), new_aliases)
        products.append(codings)
        names += new_names
    return GroupedColumns(tuple(products)), tuple(names), aliases


def _diagonalize_penalty(option: Any, names: tuple[str, ...], label: str) -> tuple[Floats, Floats]:
    """Validate `S=`, and return V and the diagonal of V'SV. A DataFrame is aligned by label."""
    try:
        if isinstance(option, pd.DataFrame) and not isinstance(option.columns, pd.RangeIndex):
            option = option.loc[list(names), list(names)]
        matrix = np.atleast_2d(np.asarray(option, dtype=float))
    except KeyError, TypeError, ValueError:
        matrix = np.zeros(0)
    if matrix.shape != (len(names),) * 2 or not np.isfinite(matrix).all():
        raise FormulaError(
            f"{label}: S must be a finite {len(names)} x {len(names)} matrix, for the columns "
            f"{format_names(names)}."
        )
    # Scale to a unit diagonal, so that the rank tolerance does not depend on the columns' units.
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    matrix = matrix / scale / scale[:, None]
    values, vectors = np.linalg.eigh(matrix)
    if np.abs(matrix - matrix.T).max() > 1e-8 or values[0] < -1e-8 or values[-1] <= 0:
        raise FormulaError(f"{label}: S must be symmetric, positive semi-definite and not zero.")
    tolerance = max(1e-14 * len(names) ** 0.5 * values[-1], -2 * values[0])
    return vectors / scale[:, None], np.where(values > tolerance, values, 0)


def _encode_covariate(covariate: Covariate) -> tuple[CodedVariable, Sequence[str]]:
    """Return a covariate's coding and its column names."""
    key, value, width = covariate.key, covariate.value, covariate.width
    if covariate.columns:
        return CodedVariable(key, width), covariate.columns
    if not isinstance(value, Factor):
        return CodedVariable(key, width), [key] if width == 1 else [
            f"{key}[{i}]" for i in range(width)
        ]
    if value.contrast is not None:
        raise FormulaError(
            f"{key}: inside a grouped term every level has a column. Drop the contrast."
        )
    if value.levels[0] is False and value.levels[-1] is True:
        return CodedVariable(key, 1, np.array([[0.0], [1.0]])), [
            key
        ]  # A Boolean is one 0/1 column.
    return CodedVariable(key, width, np.eye(width)), [f"{key}[{level}]" for level in value.levels]
