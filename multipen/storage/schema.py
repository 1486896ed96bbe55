"""The objects of the saved format: each one's tag and keys, and the class that it is read into.

Tags and keys belong to the format, and change only with `archive.VERSION`. Classes and attributes
belong to the code, and may be renamed freely: only this table then changes.
"""

from dataclasses import dataclass
from typing import Any

from multipen.bases import Traits
from multipen.bases.cc import PeriodicFunctions
from multipen.bases.piecewise import PiecewiseCubic
from multipen.bases.ps import BSplines
from multipen.bases.radial import RadialFunctions
from multipen.design.by import ByColumns
from multipen.design.design import Design
from multipen.design.grouped import GroupedColumns
from multipen.design.linear import CodedVariable, LinearColumns, MixedColumns
from multipen.design.random_effects import RandomEffectColumns
from multipen.design.smooth import SmoothColumns
from multipen.design.smooth_spec import Margin, SmoothSpec
from multipen.design.tensor import TensorColumns
from multipen.design.term import Group, Term
from multipen.formula.expressions import transforms
from multipen.formula.expressions.evaluate import ExpressionState
from multipen.formula.expressions.fingerprint import Fingerprint
from multipen.formula.grids import VariableRange
from multipen.formula.model_spec import ModelSpec
from multipen.formula.parsing import syntax
from multipen.formula.preprocessor import Preprocessor
from multipen.inference.covariance import Covariance
from multipen.penalties import ConvexPenalty, QuadraticPenalty, SparsePenalty
from multipen.reporting.summary import Summary


def parse_keys(keys: str) -> dict[str, str]:
    """Return the attribute for each key, from entries such as `key` and `key=attribute`."""
    return {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in keys.split()}


@dataclass(frozen=True)
class ObjectSchema:
    """How instances of `cls` are saved. `keys` is in the notation of `parse_keys`."""

    tag: str
    cls: type[Any]
    keys: str


RESULT_KEYS = parse_keys(
    "model=model_spec family criterion final seed warnings versions lambdas criterion_value "
    "converged pooling_spread coefficients covariance "
    "default_covariance=default_covariance_kind edf is_aliased is_withheld is_biased "
    "is_undetermined null_space nobs edf_corrected deviance null_deviance scale "
    "log_likelihood=llf variable_ranges column_means cache"
)
"""The keys of the document's `results`, and the attributes of `FitState` that they fill."""

OBJECT_SCHEMAS = (
    ObjectSchema(
        "model",
        ModelSpec,
        "formula family design preprocessor row_arguments argument_columns array_columns",
    ),
    ObjectSchema(
        "preprocessor", Preprocessor, "expressions levels offsets state matrix_columns open_keys"
    ),
    ObjectSchema(
        "expression_state",
        ExpressionState,
        "scope column_names column_kinds matrix_widths transforms summaries "
        "row_dependent_calls=row_dependent_user_calls fingerprints",
    ),
    ObjectSchema("fingerprint", Fingerprint, "inputs outputs accepts_missing"),
    ObjectSchema("variable_range", VariableRange, "column minimum median maximum"),
    ObjectSchema("covariance", Covariance, "added_roots subtracted_roots"),
    ObjectSchema("summary", Summary, "title formula header tables notes"),
    # Expressions
    ObjectSchema("literal", syntax.Literal, "value spelling"),
    ObjectSchema("name", syntax.Name, "name spelling"),
    ObjectSchema("call", syntax.Call, "function arguments keywords"),
    ObjectSchema("operation", syntax.Operation, "operator operands"),
    ObjectSchema("sum", syntax.Sum, "signs operands"),
    # Stateful transforms
    ObjectSchema("raw_polynomial", transforms.RawPolynomial, "degree"),
    ObjectSchema(
        "orthogonal_polynomial", transforms.OrthogonalPolynomial, "mean constant centers norms"
    ),
    ObjectSchema("scaling", transforms.Scaling, "shift divisor"),
    ObjectSchema("b_spline_basis", transforms.BSplineBasis, "knots degree include_intercept"),
    ObjectSchema("cubic_spline_basis", transforms.CubicSplineBasis, "knots is_cyclic constraints"),
    ObjectSchema("level_order", transforms.LevelOrder, "levels"),
    # Terms
    ObjectSchema("design", Design, "terms constant=constant_coefficients"),
    ObjectSchema(
        "term",
        Term,
        "label kind names columns shift penalties standardized groups standard_deviations scale "
        "clip smooth=smooth_spec",
    ),
    ObjectSchema("group", Group, "label columns size"),
    ObjectSchema(
        "smooth",
        SmoothSpec,
        "function margins uses_point_values penalty_units by level shared_id is_nested",
    ),
    ObjectSchema(
        "margin",
        Margin,
        "keys basis is_penalized is_centered traits k knots is_thinned level_counts "
        "range=bounds has_row_knots",
    ),
    ObjectSchema(
        "basis_traits",
        Traits,
        "orders minimum_k=least_k default_k unit_power is_cardinal is_cyclic needs_k_values "
        "has_constant",
    ),
    # Columns
    ObjectSchema("coded_variable", CodedVariable, "key width contrast"),
    ObjectSchema("linear_columns", LinearColumns, "products shift"),
    ObjectSchema("mixed_columns", MixedColumns, "columns matrix"),
    ObjectSchema("grouped_columns", GroupedColumns, "products shift"),
    ObjectSchema("smooth_columns", SmoothColumns, "keys origin span knots functions is_resampled"),
    ObjectSchema("tensor_columns", TensorColumns, "margins matrix"),
    ObjectSchema("by_columns", ByColumns, "columns key level"),
    ObjectSchema("random_columns", RandomEffectColumns, "keys level_counts"),
    # Basis functions
    ObjectSchema("piecewise_cubic", PiecewiseCubic, "origins coefficients cells"),
    ObjectSchema("periodic", PeriodicFunctions, "functions start period"),
    ObjectSchema("b_splines", BSplines, "knots coefficients degree"),
    ObjectSchema(
        "radial", RadialFunctions, "knots order unit=covariate_scale center exponents coefficients"
    ),
    # Penalties
    ObjectSchema(
        "quadratic_penalty", QuadraticPenalty, "label groups fixed_lambda pool diagonal tie"
    ),
    ObjectSchema(
        "convex_penalty",
        ConvexPenalty,
        "label groups fixed_lambda pool diagonal tie function is_minimal_at_zero",
    ),
    ObjectSchema(
        "sparse_penalty",
        SparsePenalty,
        "label groups fixed_lambda pool l1_weight norm_weight ridge_weight",
    ),
)
