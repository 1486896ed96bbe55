"""Estimate the state of each stateful formula function from the fitted rows.

`Evaluator` calls these functions with finite values, through the tables in `functions`. Each
returns one of the `transforms`. The parameters are those of R's `poly`, `scale` and `relevel`, and
of patsy's `center`, `standardize`, `bs`, `cr` and `cc`.
"""

from typing import Any

import numpy as np

from multipen.arrays import Floats
from multipen.data.factor import Factor
from multipen.design.constant_columns import find_constant_columns
from multipen.errors import format_names
from multipen.formula.expressions.arguments import (
    describe_value,
    read_flag,
    read_integer,
    read_numbers,
)
from multipen.formula.expressions.transforms import (
    BSplineBasis,
    CubicSplineBasis,
    LevelOrder,
    OrthogonalPolynomial,
    RawPolynomial,
    Scaling,
)
from multipen.formula.limits import MAX_K

MAX_POLYNOMIAL_DEGREE = 99
MAX_SPLINE_DEGREE = 20


def fit_poly(
    x: Floats, /, degree: Any = 1, raw: Any = False
) -> RawPolynomial | OrthogonalPolynomial:
    """Return polynomials that are orthonormal over the rows, or the `raw` powers."""
    x, degree = _as_vector(x), read_integer(degree, "degree", 1, MAX_POLYNOMIAL_DEGREE)
    if read_flag(raw, "raw"):
        return RawPolynomial(degree)
    _reject_constant(x)
    if degree >= (distinct_count := len(np.unique(x))):
        raise ValueError(f"degree={degree} must be below the {distinct_count} distinct values")
    mean, constant, centers, norms = float(x.mean()), len(x) ** -0.5, [], [0.0]
    previous, current = np.zeros(len(x)), np.full(len(x), constant)
    for _ in range(degree):
        centers.append(float((x - mean) @ current**2))
        unnormalized = (x - mean - centers[-1]) * current - norms[-1] * previous
        norms.append(float(np.linalg.norm(unnormalized)))
        previous, current = current, unnormalized / norms[-1]
    return OrthogonalPolynomial(mean, constant, np.array(centers), np.array(norms[1:]))


def fit_scale(x: Floats, /, center: Any = True, scale: Any = True) -> Scaling:
    """Return R's scaling. Each option is a flag, or the numbers to use."""
    lengths = {1, x.size // len(x)}
    shift = x.mean(axis=0) if center is True else read_numbers(center, "center", lengths)
    if scale is True:
        if center is True or (x == shift).all(axis=0).any():
            _reject_constant(x)
        divisor = np.sqrt(((x - shift) ** 2).sum(axis=0) / max(len(x) - 1, 1))
    elif scale is False:  # centering a constant must give zeros, not its rounding errors
        divisor = np.where(find_constant_columns(x) & (center is True), np.inf, 1.0)
    elif not (divisor := read_numbers(scale, "scale", lengths)).all():
        raise ValueError("scale must not be 0. For no scaling, write scale=FALSE")
    return Scaling(np.atleast_1d(shift), np.atleast_1d(divisor))


def fit_center(x: Floats, /) -> Scaling:
    """Return the transform that subtracts the mean."""
    return fit_scale(x, scale=False)


def fit_standardize(
    x: Floats, /, center: Any = True, rescale: Any = True, ddof: Any = 0
) -> Scaling:
    """Return patsy's scaling, whose divisor is the standard deviation even without `center`."""
    center, ddof = read_flag(center, "center"), read_integer(ddof, "ddof", 0, len(x) - 1)
    if not read_flag(rescale, "rescale"):
        return fit_scale(x, center, False)
    _reject_constant(x)
    return Scaling(np.atleast_1d(x.mean(axis=0) * center), np.atleast_1d(x.std(axis=0, ddof=ddof)))


def fit_bs(
    x: Floats,
    /,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    include_intercept: Any = False,
    lower_bound: Any = None,
    upper_bound: Any = None,
) -> BSplineBasis:
    """Return B-splines. The default interior knots are quantiles of the rows."""
    x, degree = _as_vector(x), read_integer(degree, "degree", 0, MAX_SPLINE_DEGREE)
    has_intercept = read_flag(include_intercept, "include_intercept")
    bounds, base_df = _read_bounds(x, lower_bound, upper_bound), degree + has_intercept
    if df is None and knots is None:
        df = base_df
    x = x[(x >= bounds[0]) & (x <= bounds[1])]
    return BSplineBasis(_compute_knots(x, df, base_df, knots, bounds), degree, has_intercept)


def fit_cubic_spline(
    is_cyclic: bool,
    x: Floats,
    /,
    df: Any = None,
    knots: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
    constraints: Any = None,
) -> CubicSplineBasis:
    """Return cubic splines. The default interior knots are quantiles of the distinct values."""
    x = _as_vector(x)
    bounds = _read_bounds(x, lower_bound, upper_bound)
    is_centered = isinstance(constraints, str) and constraints == "center"
    rows = [] if constraints is None or is_centered else _read_constraints(constraints)
    if df is None and knots is None:
        raise ValueError("it needs df= or knots=, as in df=5")
    if knots is not None:
        knots = np.unique(read_numbers(knots, "knots")).tolist()
    distinct = np.unique(x[(x >= bounds[0]) & (x <= bounds[1])])
    all_knots = _compute_knots(distinct, df, 2 - is_cyclic - is_centered - len(rows), knots, bounds)
    if len(all_knots) < 3:
        raise ValueError("it needs an interior knot. Raise df, or give knots=")
    if not np.diff(all_knots).all():
        raise ValueError(
            f"the knots must differ from each other and from the bounds {bounds[0]:g} and "
            f"{bounds[1]:g}, but they are {describe_value(all_knots[1:-1].tolist())}"
        )
    basis, width = CubicSplineBasis(all_knots, is_cyclic, None), len(all_knots) - is_cyclic
    if is_centered:
        rows = [basis(x).mean(axis=0)]
    if any(len(row) != width for row in rows):
        raise ValueError(f"each row of constraints must have {width} numbers")
    return CubicSplineBasis(all_knots, is_cyclic, np.array(rows)) if rows else basis


def fit_relevel(x: Any, /, ref: Any) -> LevelOrder:
    """Return the levels with `ref` first. As in R, a numeric `ref` is a 1-based index."""
    levels = list(Factor.from_values(x).levels)
    valid_refs = list(map(str, levels)) if isinstance(ref, str) else range(1, len(levels) + 1)
    if not isinstance(ref, str | int | float) or ref not in valid_refs:
        raise ValueError(
            f"ref must be a level in quotes, or a position from 1 to {len(levels)}, not "
            f"{describe_value(ref)}. The levels are {format_names(levels)}"
        )
    reference = levels.pop(valid_refs.index(ref))  # type: ignore[arg-type]
    return LevelOrder((reference, *levels))


def _as_vector(x: Floats) -> Floats:
    if x.size != len(x):
        raise ValueError(f"its first argument must be one column, but has {x.shape[1]}")
    return x.reshape(-1)


def _reject_constant(x: Floats) -> None:
    for index in np.flatnonzero(find_constant_columns(x)):
        subject = "its argument" if x.size == len(x) else f"column {index} of its argument"
        raise ValueError(
            f"{subject} is constant ({x[0].flat[index]:g}) in the rows used. Remove it"
        )


def _read_bounds(x: Floats, lower_bound: Any, upper_bound: Any) -> tuple[float, float]:
    if lower_bound is None and upper_bound is None:
        _reject_constant(x)
    lower = x.min() if lower_bound is None else read_numbers(lower_bound, "lower_bound", [1])[0]
    upper = x.max() if upper_bound is None else read_numbers(upper_bound, "upper_bound", [1])[0]
    if lower >= upper:
        raise ValueError(f"lower_bound ({lower:g}) must be below upper_bound ({upper:g})")
    return float(lower), float(upper)


def _compute_knots(
    x: Floats, df: Any, base_df: int, knots: Any, bounds: tuple[float, float]
) -> Floats:
    """Return the boundary and interior knots. `base_df` is the df without interior knots."""
    interior = None if knots is None else np.sort(read_numbers(knots, "knots"))
    if interior is not None and df is None:
        df = base_df + len(interior)
    knot_count = read_integer(df, "df", max(base_df, 1), MAX_K) - base_df
    if interior is None:
        if not len(x):
            raise ValueError(f"no value lies between the bounds {bounds[0]:g} and {bounds[1]:g}")
        interior = np.percentile(x, 100 * np.linspace(0, 1, knot_count + 2)[1:-1])
    elif len(interior) != knot_count:
        raise ValueError(f"df={df} needs {knot_count} knots, but knots has {len(interior)}")
    for knot in interior[(interior < bounds[0]) | (interior > bounds[1])]:
        raise ValueError(f"knots must lie from {bounds[0]:g} to {bounds[1]:g}, but one is {knot:g}")
    return np.concatenate([bounds[:1], interior, bounds[1:]])


def _read_constraints(constraints: Any) -> list[Floats]:
    if not isinstance(constraints, list) or not constraints:
        raise ValueError(
            f"constraints must be 'center' or rows of numbers, not {describe_value(constraints)}"
        )
    rows = constraints if isinstance(constraints[0], list) else [constraints]
    return [read_numbers(row, "constraints") for row in rows]
