"""The operators inside an expression such as `I(a * b > 1)`, with R's semantics.

`Evaluator` calls `apply_operator` with the evaluated operands. NaN represents R's `NA`.
"""

from collections import Counter
from numbers import Real
from typing import Any

import numpy as np

from multipen.data.factor import Factor
from multipen.formula.expressions.arguments import describe_value

_ARITHMETIC: dict[str, Any] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    **dict.fromkeys(("^", "**"), np.power),
    **dict.fromkeys(("%%", "%"), np.mod),
    **dict.fromkeys(("%/%", "//"), np.floor_divide),
}
_PREFIX: dict[str, Any] = {"-": np.negative, "+": np.positive}
_COMPARISONS: dict[str, Any] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
MAX_RANGE_LENGTH = 1_000_000


def as_numbers(value: Any) -> Any:
    """Convert a value to floats, and Booleans to 0 and 1. Raise `TypeError` for labels."""
    if isinstance(value, Factor):
        raise TypeError(f"it needs numbers, but got labels such as {value.levels[0]!r}")
    try:
        if value is not None:
            return np.asarray(value, dtype=float)
    except TypeError, ValueError:
        pass
    received = "labels" if isinstance(value, np.ndarray) else describe_value(value)
    raise TypeError(f"it needs numbers, but got {received}")


def align_operands(*operands: Any) -> list[Any]:
    """Return arrays that broadcast. A column is repeated across the columns of a matrix."""
    arrays = [np.asarray(operand) for operand in operands]
    if {1, 2} <= {array.ndim for array in arrays}:
        arrays = [array[:, None] if array.ndim == 1 else array for array in arrays]
    try:
        np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        shapes = " and ".join(str(np.shape(operand)) for operand in operands if np.ndim(operand))
        raise ValueError(
            f"its operands have the shapes {shapes}, but each must be one value or one for each row"
        ) from None
    return arrays


def apply_operator(operator: str, *operands: Any) -> Any:
    """Apply a unary or binary operator."""
    if operator in ("!", "&", "|"):
        return _apply_logical_operator(operator, *align_operands(*map(as_numbers, operands)))
    if len(operands) == 1:
        return _PREFIX[operator](as_numbers(operands[0]))
    left, right = operands
    if operator == "%in%":
        choices = right if isinstance(right, list) else [right]
        if isinstance(right, np.ndarray | Factor) or not choices:
            raise TypeError(f"%in% needs constants on its right, not {describe_value(right)}")
        return np.any([_compare_values("==", left, choice) == 1 for choice in choices], axis=0)
    if operator == ":":
        is_range = isinstance(left, Real) and isinstance(right, Real)
        return _list_range(left, right) if is_range else _combine_factors(left, right)
    if operator in _COMPARISONS:
        return _compare_values(operator, left, right)
    return _ARITHMETIC[operator](*align_operands(as_numbers(left), as_numbers(right)))


def evaluate_ifelse(test: Any, yes: Any, no: Any) -> Any:
    """Evaluate R's `ifelse`. The result is undefined where `test` is NaN."""
    for branch in filter(callable, (yes, no)):
        raise TypeError(f"it needs numbers or labels, but got {describe_value(branch)}")
    test, yes, no = align_operands(as_numbers(test), yes, no)
    if {yes.dtype.kind, no.dtype.kind} <= set("bif"):
        return _mask_undefined(np.isnan(test), np.where(test, yes, no))
    return np.where(np.isnan(test), None, np.where(test, yes.astype(object), no.astype(object)))


def _list_range(start: Any, stop: Any) -> Any:
    if not abs(stop - start) <= MAX_RANGE_LENGTH:
        raise ValueError(
            f"a range may hold at most {MAX_RANGE_LENGTH:,} numbers, not {start}:{stop}"
        )
    step = 1 if stop >= start else -1
    return np.arange(start, stop + step / 2, step).tolist()


def _combine_factors(*operands: Any) -> Factor | Any:
    """R's `g:h`: a level such as "a:low" for each pair that occurs, with g varying slowest."""
    for operand in operands:
        if isinstance(operand, np.ndarray) and np.isnan(operand).any() and operand.ndim == 1:
            return operand  # a comparison with undefined rows is Boolean once they are dropped
        if not (isinstance(operand, Factor) or getattr(operand, "dtype", None) == np.dtype(bool)):
            received = "numbers" if isinstance(operand, np.ndarray) else describe_value(operand)
            raise TypeError(
                f"':' needs two factors, or two constants for a range, but got {received}. "
                "Wrap a column of codes in factor(), or multiply with I(a * b)"
            )
    left, right = map(Factor.from_values, operands)
    is_defined = (left.codes >= 0) & (right.codes >= 0)
    codes, level_count = np.full(len(is_defined), -1, dtype=np.intp), len(right.levels)
    pair_codes = (left.codes * level_count + right.codes)[is_defined]
    pairs, codes[is_defined] = np.unique(pair_codes, return_inverse=True)
    levels = tuple(
        f"{left.levels[pair // level_count]}:{right.levels[pair % level_count]}" for pair in pairs
    )
    for level, pair_count in Counter(levels).most_common(1):
        if pair_count > 1:
            raise ValueError(f"two pairs of levels are both {level!r}. Remove ':' from the levels")
    return Factor(codes, levels)


def _apply_logical_operator(operator: str, left: Any, right: Any = 0.0) -> Any:
    """Apply R's three-valued logic: NaN propagates unless the other operand fixes the result."""
    if operator == "!":
        return _mask_undefined(np.isnan(left), left == 0)
    is_determined = (
        (left == 0) | (right == 0) if operator == "&" else (abs(left) > 0) | (abs(right) > 0)
    )
    is_undefined = (np.isnan(left) | np.isnan(right)) & ~is_determined
    return _mask_undefined(is_undefined, ~is_determined if operator == "&" else is_determined)


def _mask_undefined(is_undefined: Any, values: Any) -> Any:
    """Set the undefined rows to NaN. The caller drops them, and evaluates the others again."""
    return np.where(is_undefined, np.nan, values) if is_undefined.any() else values


def _compare_values(operator: str, left: Any, right: Any) -> Any:
    if not isinstance(left, Factor) and not isinstance(right, Factor):
        left, right = align_operands(as_numbers(left), as_numbers(right))
        return _mask_undefined(
            np.isnan(left) | np.isnan(right), _COMPARISONS[operator](left, right)
        )
    if operator not in ("==", "!="):
        raise TypeError(f"labels cannot be compared with {operator!r}; use %in%")
    (left, is_left_missing), (right, is_right_missing) = _as_text(left), _as_text(right)
    result = _COMPARISONS[operator](*align_operands(left, right))
    return _mask_undefined(is_left_missing | is_right_missing, result)


def _as_text(value: Any) -> tuple[Any, Any]:
    """Return the text of each value, and whether it is missing."""
    factor = Factor.from_values(value if isinstance(value, Factor) else np.ravel(value))
    return np.array([*map(str, factor.levels), ""])[factor.codes], factor.codes < 0
