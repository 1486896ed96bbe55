"""Migrate a document of format version 1 to version 2.

Version 1 used the names of Python classes and their fields as tags and keys, and stored patsy's
internal state. The migration rewrites JSON into JSON, so it depends on none of the current classes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from multipen.storage.codec import Encoder, decode
from multipen.storage.schema import parse_keys

_FAMILY_NAMES = parse_keys(
    "Gaussian=gaussian Binomial=binomial Poisson=poisson Gamma=gamma Tweedie=tweedie "
    "InverseGaussian=inverse_gaussian NegativeBinomial=negative_binomial "
    "QuasiBinomial=quasibinomial QuasiPoisson=quasipoisson"
)
_OBJECTS = {
    "Results": (
        "results",
        "blueprint=model spread=pooling_spread aliased=is_aliased withheld=is_withheld "
        "llf=log_likelihood extents=variable_ranges means=column_means kept=cache",
    ),
    "Blueprint": (
        "model",
        "recipe=preprocessor given=row_arguments roles=argument_columns arrays=array_columns",
    ),
    "Recipe": ("preprocessor", "nodes=expressions memory=state bundles=matrix_columns"),
    "Memory": (
        "expression_state",
        "kinds=column_kinds widths=matrix_widths unrepeatable=row_dependent_calls",
    ),
    "Extent": ("variable_range", "least=minimum most=maximum"),
    "Covariance": ("covariance", "plus=added_roots minus=subtracted_roots"),
    "Summary": ("summary", ""),
    "Literal": ("literal", ""),
    "Name": ("name", ""),
    "Call": ("call", ""),
    "Operation": ("operation", ""),
    "Sum": ("sum", ""),
    "Design": ("design", ""),
    "Term": ("term", "spread=standard_deviations shape=smooth"),
    "Group": ("group", ""),
    "Shape": ("smooth", "by_values=uses_point_values units=penalty_units pooled_as=shared_id"),
    "Margin": (
        "margin",
        "penalised=is_penalized centred=is_centered levels=level_counts ends=range",
    ),
    "Traits": ("basis_traits", "least_k=minimum_k"),
    "Coded": ("coded_variable", ""),
    "LinearColumns": ("linear_columns", ""),
    "MixedColumns": ("mixed_columns", ""),
    "GroupedColumns": ("grouped_columns", ""),
    "SmoothColumns": ("smooth_columns", "low=origin"),
    "TensorColumns": ("tensor_columns", ""),
    "ByColumns": ("by_columns", ""),
    "RandomColumns": ("random_columns", "levels=level_counts"),
    "PiecewiseCubic": ("piecewise_cubic", ""),
    "Periodic": ("periodic", ""),
    "BSplines": ("b_splines", ""),
    "Radial": ("radial", "centre=center"),
    "QuadraticPenalty": ("quadratic_penalty", "fixed=fixed_lambda"),
    "ConvexPenalty": ("convex_penalty", "fixed=fixed_lambda is_least_at_zero=is_minimal_at_zero"),
    "SparsePenalty": (
        "sparse_penalty",
        "fixed=fixed_lambda absolute=l1_weight norm=norm_weight square=ridge_weight",
    ),
}
"""For each old tag: the new tag, and the renamed keys as `old=new`."""


def migrate_document(
    document: Mapping[str, Any], arrays: Sequence[NDArray[Any]]
) -> tuple[dict[str, Any], list[NDArray[Any]]]:
    """Return the version 2 document, and `arrays` followed by those that the migration adds."""
    encoder = Encoder(arrays)
    migrated = _migrate_node({"Results": document["entries"]}, encoder) | {
        "rows": _migrate_node(document["rows"], encoder),
        "constants": _migrate_node(document["values"], encoder),
        "functions": document["code"],
    }
    if migrated["rows"]:
        migrated["rows"]["dict"].append(["subset", None])
    return migrated, encoder.arrays


def _migrate_node(node: Any, encoder: Encoder) -> Any:
    if isinstance(node, list):
        return [_migrate_node(item, encoder) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, body),) = node.items()
    if tag in _FAMILY_NAMES:
        return {"family": [_FAMILY_NAMES[tag], {"dict": list(map(list, body.items()))}]}
    if tag == "replay":
        tag, fields = _convert_transform(*decode(body, encoder.arrays))
        return {tag: {key: encoder.encode(value) for key, value in fields.items()}}
    if tag == "objects":  # the second argument was a flag for text, and is now a dtype's name
        body = [body[0], "str" if body[1] else None]
    if tag not in _OBJECTS:
        return {tag: _migrate_node(body, encoder)}
    tag, renamed = _OBJECTS[tag][0], parse_keys(_OBJECTS[tag][1])
    body = {renamed.get(key, key): _migrate_node(item, encoder) for key, item in body.items()}
    added = _compute_new_keys(tag, body, encoder.arrays)
    return {tag: body | {key: encoder.encode(value) for key, value in added.items()}}


def _compute_new_keys(
    tag: str, body: dict[str, Any], arrays: Sequence[NDArray[Any]]
) -> dict[str, Any]:
    """Return the values that version 2 adds to an object, or represents differently."""
    match tag:
        case "results":
            width = len(decode(body["coefficients"], arrays))
            # The default decomposition was the simulation if the file held it.
            cache = body["cache"]["dict"]
            is_simulated = any("(simulation" in key for key, _ in cache)
            cache.append(["decomposition_method", "simulation" if is_simulated else "scan"])
            return {
                "default_covariance": "bayesian",
                "is_biased": np.zeros(width, bool),
                "is_undetermined": np.zeros(width, bool),
                "null_space": np.zeros((width, 0)),
            }
        case "model" if columns := body["array_columns"]:
            return {"array_columns": {"X": None if columns == "X" else columns, "y": ["y"]}}
        case "expression_state":
            return {"fingerprints": {}}
        case "margin":
            knots = decode(body["knots"], arrays)
            return {"has_row_knots": body["basis"] == "tp" and (knots.ndim > 1 or len(knots) > 10)}
        case "smooth_columns":
            return {"is_resampled": False}
    return {}


def _convert_transform(
    name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    """Return the tag and the keys of the transform that a "replay" object described."""
    match name, arguments:
        case "powers", (degree,):
            return "raw_polynomial", {"degree": degree}
        case "poly", (mean, constant, steps):
            centers, norms = np.array(steps).T
            fields = {"mean": mean, "constant": constant, "centers": centers, "norms": norms}
            return "orthogonal_polynomial", fields
        case "scale", (shift, divisor):
            return _make_scaling(shift, divisor)
        case "factor", ():
            return "level_order", {"levels": tuple(keywords["levels"])}
        case "patsy", ("center", state, _, _):
            return _make_scaling(state["_sum"] / state["_count"], 1)
        case "patsy", ("standardize", state, positional, named):
            options = dict(zip(("center", "rescale", "ddof"), positional, strict=False)) | named
            variance = state["current_M2"] / (state["current_n"] - options.get("ddof", 0))
            return _make_scaling(
                state["current_mean"] if options.get("center", True) else 0,
                np.sqrt(variance) if options.get("rescale", True) else 1,
            )
        case "patsy", ("bs", state, positional, named):
            degree, knots = int(state["_degree"]), state["_all_knots"]
            has_intercept = positional[3] if positional[3:] else named.get("include_intercept")
            return "b_spline_basis", {
                "knots": knots[degree : len(knots) - degree],
                "degree": degree,
                "include_intercept": bool(has_intercept),
            }
        case "patsy", ("cr" | "cc" as kind, state, _, _):
            return "cubic_spline_basis", {
                "knots": state["_all_knots"],
                "is_cyclic": kind == "cc",
                "constraints": state["_constraints"],
            }
    raise ValueError(f"it has the unknown transform {name!r}")


def _make_scaling(shift: Any, divisor: Any) -> tuple[str, dict[str, Any]]:
    return "scaling", {
        "shift": np.array(shift, float, ndmin=1),
        "divisor": np.array(divisor, float, ndmin=1),
    }
