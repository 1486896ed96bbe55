"""The built-in functions and constants of a formula, under R's and patsy's names.

`Evaluator` looks names up in these tables. The parameter names of the implementations are the
keywords that a formula can use. The evaluator prefixes each error with the text of the call.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import patsy

from multipen.arrays import Floats
from multipen.data.factor import Factor
from multipen.formula.expressions import transform_fitting
from multipen.formula.expressions.arguments import (
    describe_value,
    read_flag,
    read_integer,
    read_numbers,
)
from multipen.formula.expressions.operators import align_operands, as_numbers, evaluate_ifelse
from multipen.formula.expressions.transforms import Transform


@dataclass(frozen=True)
class StatefulFunction:
    """A function whose state depends on the fitted rows, such as `scale` or `poly`.

    `fit` takes the arguments of the call, and returns the transform to apply to the first one.
    """

    fit: Callable[..., Transform]


def _make_factor(x: Any, levels: Any = None, ordered: Any = None) -> Factor:
    if not isinstance(x, Factor) and (not isinstance(x, np.ndarray) or x.ndim != 1):
        raise ValueError(f"its first argument must be one column, not {describe_value(x)}")
    factor = (
        Factor.from_values(x)
        if levels is None
        else Factor.from_values(x).recode(_read_levels(levels))
    )
    return factor if ordered is None else replace(factor, ordered=read_flag(ordered, "ordered"))


def _read_levels(levels: Any) -> list[Any]:
    is_flat = isinstance(levels, list) and all(isinstance(level, Hashable) for level in levels)
    if not is_flat or len(set(map(str, levels))) < len(levels):
        raise ValueError(
            f"levels must list each level once, as in c('a', 'b'), not {describe_value(levels)}"
        )
    return list(levels)


def _make_factor_with_contrast(x: Any, contrast: Any = None, levels: Any = None) -> Factor:
    is_known = isinstance(contrast, patsy.ContrastMatrix | list | None)
    if not (is_known or hasattr(contrast, "code_without_intercept")):
        raise ValueError(
            f"contrast must be one of {', '.join(CONTRASTS)} without quotes, or a matrix, "
            f"not {describe_value(contrast)}"
        )
    return replace(_make_factor(x, levels), contrast=contrast)


def _compute_log(x: Floats, base: Any = np.e) -> Any:
    (base,) = read_numbers(base, "base", [1])
    if base <= 0 or base == 1:
        raise ValueError(f"base must be positive and not 1, but is {base:g}")
    return np.log(as_numbers(x)) / float(np.log(base))


def _round_values(x: Floats, digits: Any = 0) -> Any:
    return np.round(as_numbers(x), read_integer(digits, "digits", -300, 300))


def _aggregate_values(function: Callable[[Any], Any], /, *values: Any, **options: Any) -> Any:
    """Aggregate all the values into one number, ignoring NaN regardless of `na.rm`."""
    for name in options.keys() - {"na.rm"}:
        raise TypeError(f"it has no option {name!r}")
    if not values or (len(values) > 1 and function not in (np.min, np.max)):
        raise TypeError(f"it takes one argument, but received {len(values)}")
    if not len(joined := np.concatenate([np.ravel(value) for value in values])):
        raise ValueError("it has no values")
    defined = joined[~np.isnan(joined)]
    return function(defined) if len(defined) else np.nan


def _compute_sd(values: Floats) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else np.nan


def _concatenate_constants(*parts: Any) -> list[Any]:
    return make_list(
        item for part in parts for item in (part if isinstance(part, list) else [part])
    )


def make_list(items: Iterable[Any]) -> list[Any]:
    """Return a list of constants. Reject a column: dropping rows would not update it."""
    constants = list(items)
    if any(isinstance(item, np.ndarray | Factor) for item in constants):
        raise ValueError("a list can only hold constants. Join columns with cbind()")
    return constants


def _bind_columns(*columns: Floats) -> Floats:
    lengths = {len(column) for column in columns if np.ndim(column)}
    if len(lengths) != 1:
        raise ValueError("it needs at least one column, and all of the same length")
    return np.column_stack([c if np.ndim(c) else np.full(max(lengths), c) for c in columns])


def _apply_identity(x: Any) -> Any:
    return x


def _reduce_elementwise(function: Callable[[Any, Any], Any], x: Any, /, *others: Any) -> Any:
    return reduce(function, align_operands(x, *others))


def _call_unary(function: Callable[[Any], Any], /, *values: Any, **options: Any) -> Any:
    """Call `function` with exactly one argument: NumPy would treat a second as `out`."""
    if len(values) != 1 or options:
        raise TypeError("it takes one argument, without a name")
    return function(values[0])


CONTRASTS = ("Treatment", "Sum", "Poly", "Helmert", "Diff")
_NUMPY_NAMES = "exp expm1 log2 log10 log1p sqrt abs sign floor sin cos tan sinh cosh tanh"
_UNARY_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in f"{_NUMPY_NAMES} trunc".split()},
    "ceiling": np.ceil,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "as.numeric": np.positive,
    "as.integer": np.trunc,
}

NUMERIC_FUNCTIONS: dict[str, Any] = {
    **{name: partial(_call_unary, function) for name, function in _UNARY_FUNCTIONS.items()},
    **{
        name: partial(_aggregate_values, getattr(np, name))
        for name in ("mean", "median", "min", "max")
    },
    "sd": partial(_aggregate_values, _compute_sd),
    "log": _compute_log,
    "round": _round_values,
    "cbind": _bind_columns,
    "pmin": partial(_reduce_elementwise, np.minimum),
    "pmax": partial(_reduce_elementwise, np.maximum),
    "poly": StatefulFunction(transform_fitting.fit_poly),
    "scale": StatefulFunction(transform_fitting.fit_scale),
    "center": StatefulFunction(transform_fitting.fit_center),
    "standardize": StatefulFunction(transform_fitting.fit_standardize),
    "bs": StatefulFunction(transform_fitting.fit_bs),
    "cr": StatefulFunction(partial(transform_fitting.fit_cubic_spline, False)),
    "cc": StatefulFunction(partial(transform_fitting.fit_cubic_spline, True)),
}
"""Functions of numeric arguments. Booleans are converted to 0 and 1."""

CATEGORICAL_FUNCTIONS: dict[str, Any] = {
    "factor": _make_factor,
    "as.factor": _make_factor,
    "ordered": partial(_make_factor, ordered=True),
    "C": _make_factor_with_contrast,
    "relevel": StatefulFunction(transform_fitting.fit_relevel),
}
"""Functions that read their first argument as labels, regardless of its dtype."""

_OTHER_FUNCTIONS: dict[str, Any] = {
    "I": _apply_identity,
    "c": _concatenate_constants,
    "ifelse": evaluate_ifelse,
    **{name: getattr(patsy, name) for name in CONTRASTS},
}

CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(("TRUE", "True", "T"), True),
    **dict.fromkeys(("FALSE", "False", "F"), False),
    **dict.fromkeys(("NULL", "None"), None),
    "NA": np.nan,
    "Inf": np.inf,
    "pi": np.pi,
}

BUILT_IN_FUNCTIONS = NUMERIC_FUNCTIONS | CATEGORICAL_FUNCTIONS | _OTHER_FUNCTIONS
