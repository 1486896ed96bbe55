"""Select the contents of a saved file, and restore them. `saving` and `loading` call this."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from multipen.design.term import Term
from multipen.formula.model_spec import ModelSpec
from multipen.formula.parsing.syntax import Call, Node, iter_nodes, list_variable_names
from multipen.inference.covariance import Covariance
from multipen.penalties import ConvexPenalty
from multipen.postfit.fit_state import FitRun, FitState
from multipen.storage import archive, scope, version_1
from multipen.storage.anonymization import (
    anonymize_covariance,
    anonymize_design,
    find_disclosing_columns,
)
from multipen.storage.codec import Encoder, decode
from multipen.storage.schema import RESULT_KEYS

MIGRATIONS = {1: version_1.migrate_document}
"""By format version, the function that converts its document and arrays to the next version."""


@dataclass(frozen=True)
class FileContents:
    """A decoded file."""

    entries: dict[str, Any]
    """The attributes of a `FitState`."""
    rows: dict[str, Any] | None
    """The arguments of `gam` and of `fit` that repeat the fit, if the rows were saved."""
    scope: dict[str, Any]
    """The constants and functions that the formula names."""


def write_contents(path: Any, state: FitState, include_rows: bool) -> None:
    """Save `state` with its cached tables, and with its rows if `include_rows`."""
    spec, preprocessor = state.model_spec, state.model_spec.preprocessor
    if not include_rows:
        design = anonymize_design(spec.design, state.coefficients, state.covariance)
        spec = replace(spec, design=design)
    names = _list_referenced_names(*preprocessor.expressions.values(), *preprocessor.offsets)
    full_scope = state.run.model.inputs.scope if include_rows else preprocessor.state.scope
    constants, function_names = scope.split_scope(full_scope, full_scope if include_rows else names)
    entries: dict[str, Any] = {name: getattr(state, name) for name in RESULT_KEYS.values()} | {
        "model_spec": _strip_model_spec(spec, names),
        "cache": dict(sorted(state.cache.items())),
    }
    if not include_rows:
        entries["is_withheld"] = is_withheld = state.is_withheld | find_disclosing_columns(
            spec.design, state.nobs
        )
        entries["covariance"] = anonymize_covariance(state.covariance, is_withheld)
        for key, value in entries["cache"].items():
            if isinstance(value, Covariance):
                entries["cache"][key] = anonymize_covariance(value, is_withheld)
    encoder = Encoder()
    document = {
        "results": {key: encoder.encode(entries[name]) for key, name in RESULT_KEYS.items()},
        "rows": encoder.encode(_collect_rows(state.run) if include_rows else None),
        "constants": encoder.encode(constants),
        "functions": {name: scope.get_numpy_name(full_scope[name]) for name in function_names},
    }
    archive.write_archive(path, document, encoder.arrays)


def read_contents(path: Any, functions: Any) -> FileContents:
    """Read a file of any released version, and bind the user's `functions` to its formula."""
    document, arrays = archive.read_archive(path)
    with archive.report_corruption(path):
        for version in range(document["version"], archive.VERSION):
            document, arrays = MIGRATIONS[version](document, arrays)
        results = document["results"]
        entries = {name: decode(results[key], arrays) for key, name in RESULT_KEYS.items()}
        spec, numpy_names = entries["model_spec"], dict(document["functions"])
        _check_sizes(spec, entries["coefficients"])
        rows, constants = (decode(document[key], arrays) for key in ("rows", "constants"))
    expression_state = spec.preprocessor.state
    expression_state.scope = full_scope = constants | scope.resolve_functions(
        numpy_names, functions
    )
    expression_state.verify_functions()
    return FileContents(entries, rows, full_scope)


def _list_referenced_names(*nodes: Node) -> list[str]:
    calls = [
        inner.function for node in nodes for inner in iter_nodes(node) if isinstance(inner, Call)
    ]
    return list(dict.fromkeys([*list_variable_names(*nodes), *calls]))


def _strip_model_spec(spec: ModelSpec, names: list[str]) -> ModelSpec:
    """Remove the user's code, and the names of columns that the model does not read."""

    def strip_penalty_functions(term: Term) -> Term:
        penalties = (
            replace(penalty, function=None) if isinstance(penalty, ConvexPenalty) else penalty  # type: ignore[arg-type]
            for penalty in term.penalties
        )
        return replace(term, penalties=tuple(penalties))

    preprocessor, design = spec.preprocessor, spec.design
    columns = preprocessor.state.column_names.intersection(names)
    return replace(
        spec,
        design=replace(design, terms=tuple(map(strip_penalty_functions, design.terms))),
        preprocessor=replace(
            preprocessor, state=replace(preprocessor.state, scope={}, column_names=columns)
        ),
    )


def _collect_rows(run: FitRun) -> dict[str, Any]:
    """Return the columns that the model reads, and the arguments that repeat the fit."""
    inputs, prepared, lambda_map = run.model.inputs, run.model.prepared, run.tuning.lambda_map
    # A function such as a lag also reads the rows that were dropped.
    is_saved = prepared.used_mask | prepared.preprocessor.state.reads_unused_rows
    table, labels = inputs.table.select_rows(is_saved), prepared.dataset.design.lambda_labels
    row_arguments = {argument: getattr(inputs, argument) for argument in inputs.row_arguments}
    names = {
        *prepared.column_names,
        *list_variable_names(inputs.formula.terms),
        *map(inputs.argument_columns.get, row_arguments),
    }
    bounds = np.exp(lambda_map.log_bounds).tolist()
    splits = run.final_fit.problem.splits
    frame = table.frame[[label for name, label in table.column_labels.items() if name in names]]
    frame.attrs = {}  # the user's metadata is not part of the model
    fixed_indices = np.flatnonzero(~lambda_map.matrix.any(axis=1))
    return {
        "frame": frame,
        "matrices": {name: matrix for name, matrix in table.matrices.items() if name in names},
        "numbers": {
            argument: inputs.argument_columns.get(argument, values[is_saved])
            for argument, values in row_arguments.items()
        },
        "subset": prepared.used_mask[is_saved],
        "knots": inputs.knots,
        "select": inputs.select,
        "held_out": splits and list(splits.held_out),
        "training": splits and splits.training and list(splits.training),
        "fit": {
            "tie": [[labels[index] for index in group] for group in lambda_map.tied_groups],
            "pool": run.pool,
            "lambdas": {labels[index]: lambda_map.fixed_values[index] for index in fixed_indices},
            "bounds": {
                labels[group[0]]: pair
                for group, pair in zip(lambda_map.tied_groups, bounds, strict=True)
            },
            "starts": [lambda_map.to_lambdas(start) for start in run.starts],
        },
    }


def _check_sizes(spec: ModelSpec, coefficients: Any) -> None:
    """Check the sizes that the compiled kernels assume."""
    design = spec.design
    widths_match = all(term.columns.width == len(term.names) for term in design.terms)
    if not (widths_match and coefficients.shape == (design.width,) == (len(design.names),)):
        raise ValueError("its sizes do not agree")
