"""Parse and validate the options of `s()`, `te()` and `ti()` calls.

`assemble` calls `parse_smooth_calls`, and passes the result to `smooth_terms`, which constructs
the bases from the data.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from numbers import Real
from typing import Any

import numpy as np

from multipen.bases import BASES, Orders
from multipen.data.factor import Factor
from multipen.design.smooth_spec import RANDOM_EFFECT_BASIS, Margin
from multipen.errors import DataError, FormulaError, MultipenError, UnsupportedError, format_names
from multipen.formula.expressions.covariates import Covariate, as_vector
from multipen.formula.expressions.evaluate import ExpressionState
from multipen.formula.expressions.options import read_options
from multipen.formula.limits import MAX_K
from multipen.formula.parsing.syntax import Node, format_node
from multipen.formula.terms.expanded_formula import PenalizedCall

MAX_ORDER = 10

_TENSOR_OPTIONS = {"k": None, "bs": "cr", "m": None, "fx": 0, "id": None, "d": None, "np": True}
_DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "s": {"k": None, "bs": "tp", "m": None, "fx": False, "id": None},
    "te": _TENSOR_OPTIONS,
    "ti": _TENSOR_OPTIONS | {"mc": None},
}


@dataclass(frozen=True)
class SmoothCall:
    """One parsed call. Its margins have no knots yet, and their k is 0 unless the call has `k=`."""

    label: str
    is_named: bool
    """Whether `label` comes from `name=`."""
    function: str
    covariates: tuple[Covariate, ...]
    margins: tuple[Margin, ...]
    uses_point_values: bool
    """mgcv's `np` option."""
    by: Covariate | None
    id: str | None
    lam: Any

    @property
    def keys(self) -> tuple[str, ...]:
        """The keys of the covariates, excluding `by`."""
        return tuple(covariate.key for covariate in self.covariates)

    @property
    def by_levels(self) -> Sequence[int | None]:
        """The level code of `by` for each term to build, or [None] if `by` is not a factor.

        The first level of an ordered factor has no term.
        """
        by = self.by and self.by.value
        return range(by.ordered, len(by.levels)) if isinstance(by, Factor) else [None]

    @property
    def estimated_width(self) -> int:
        """The approximate number of coefficients: a lower bound unless k is reduced later."""
        widths = [
            self._estimate_margin_width(margin) - margin.is_centered for margin in self.margins
        ]
        return (prod(widths) - (self.function != "ti")) * len(self.by_levels)

    def get_default_k(self, margin: Margin) -> int | None:
        """Return the k of `margin` if the call has no `k=`. None means one per distinct value."""
        assert margin.traits
        if self.function == "s":
            return margin.traits.default_k
        return max(int(5 ** len(margin.keys)), margin.traits.least_k)

    def _estimate_margin_width(self, margin: Margin) -> int:
        if margin.traits is None:
            return prod(level_count or 1 for level_count in margin.level_counts)
        k = margin.k or self.get_default_k(margin)
        if k is None:
            return min(len(np.unique(as_vector(self.covariates[0].value, self.label))), MAX_K)
        return k - margin.traits.is_cyclic


@contextmanager
def prefix_errors(term_label: str) -> Iterator[None]:
    """Prefix `term_label` to the message of any `MultipenError` raised in the block."""
    try:
        yield
    except MultipenError as error:
        raise type(error)(f"{term_label}: {error}") from None


def parse_smooth_calls(
    terms: Sequence[PenalizedCall], covariates: Mapping[Node, Covariate], state: ExpressionState
) -> list[SmoothCall]:
    """Parse each call. Calls that share an `id=` inherit the basis options of the first one."""
    smooths: list[SmoothCall] = []
    first_by_id: dict[str, tuple[PenalizedCall, dict[str, Any]]] = {}
    for term in terms:
        call = term.call
        options = read_options(call, state, _DEFAULT_OPTIONS[call.function], ("xt", "pc"), ("by",))
        with prefix_errors(format_node(call)):
            if (smooth_id := _parse_id(options["id"])) is not None:
                reference = first_by_id.setdefault(smooth_id, (term, options))
                options = _inherit_options(term, options, *reference)
            smooths.append(
                _parse_call(term, options, [covariates[node] for (node,) in term.interactions])
            )
    return smooths


def _parse_id(value: Any) -> str | None:
    if isinstance(value, bool) or not isinstance(value, str | Real | None):
        raise FormulaError(f"id= must be a number or a quoted string, not {value!r}.")
    return None if _is_unset(value) else value if isinstance(value, str) else f"{value:g}"


def _inherit_options(
    term: PenalizedCall,
    options: dict[str, Any],
    reference_term: PenalizedCall,
    reference_options: dict[str, Any],
) -> dict[str, Any]:
    """Return `options` with the basis options of the first call that has the same `id=`."""
    call, reference = term.call, reference_term.call
    if call.function != reference.function or len(call.arguments) != len(reference.arguments):
        raise FormulaError(
            f"it shares an id= with {format_node(reference)}, so it must have the same form: the "
            "same function and number of covariates."
        )
    shared = {
        key: reference_options[key] for key in _DEFAULT_OPTIONS[call.function].keys() - {"id"}
    }
    for key, _ in call.keywords:
        if key in shared and repr(options[key]) != repr(shared[key]):
            raise FormulaError(
                f"it shares an id= with {format_node(reference)}, which sets {key}= for both. "
                f"Specify {key}={options[key]!r} in that term."
            )
    return options | shared


def _parse_call(
    term: PenalizedCall, options: dict[str, Any], variables: list[Covariate]
) -> SmoothCall:
    """Parse one call. `variables` holds its covariates, followed by `by` if it has one."""
    call, dimension = term.call, len(term.call.arguments)
    covariates, by = variables[:dimension], variables[dimension] if variables[dimension:] else None
    if len({covariate.key for covariate in covariates}) < dimension:
        raise FormulaError("a covariate is repeated. List each once.")
    for covariate in variables:
        if not isinstance(covariate.value, Factor) and covariate.width > 1:
            raise UnsupportedError(
                f"{covariate.key} has {covariate.width} columns. Smooths of a matrix, mgcv's "
                "linear functional terms, are not supported."
            )
    if call.function == "s":
        margins = [
            _parse_margin(
                covariates, options["bs"], options["k"], options["m"], options["fx"], False
            )
        ]
    else:
        margins = _parse_tensor_margins(covariates, options)
    smooth_id = _parse_id(options["id"])
    if smooth_id is not None and any(margin.basis == RANDOM_EFFECT_BASIS for margin in margins):
        raise UnsupportedError("id= is not supported for random effects. Use fit(tie=...).")
    if options["lam"] is not None and not any(margin.is_penalized for margin in margins):
        raise FormulaError("lam= cannot be used with fx=TRUE, because the term has no penalty.")
    arguments = ",".join(
        format_node(node, unspaced_operators=("^", ":", "/")) for node in call.arguments
    )
    label, is_named = options["name"] or f"{call.function}({arguments})", bool(options["name"])
    uses_point_values = options.get("np", False)
    smooth = SmoothCall(
        label,
        is_named,
        call.function,
        (*covariates,),
        (*margins,),
        uses_point_values,
        by,
        smooth_id,
        options["lam"],
    )
    if not smooth.by_levels:
        raise DataError(
            "by= is an ordered factor with one level, and the first level has no smooth. "
            "It needs at least two levels."
        )
    return smooth


def _parse_tensor_margins(covariates: list[Covariate], options: dict[str, Any]) -> list[Margin]:
    """Split `covariates` into margins according to `d=`, and broadcast the options over them."""
    dimensions = [1] * len(covariates) if _is_unset(options["d"]) else _to_list(options["d"])
    if not all(_is_integer_between(d, 1, len(covariates)) for d in dimensions) or (
        sum(dimensions) != len(covariates)
    ):
        raise FormulaError(
            "d= must be whole numbers that add up to the number of covariates, "
            f"{len(covariates)}, not {options['d']!r}."
        )
    per_margin = {}
    for key in ("bs", "k", "m", "fx", "mc"):
        values = _to_list(options.get(key, False))
        if len(values) not in (1, len(dimensions)):
            raise FormulaError(
                f"{key}= must have one value, or one for each of {len(dimensions)} margins, but "
                f"has {len(values)}."
            )
        per_margin[key] = values * (len(dimensions) // len(values))
    margins = []
    for j, stop in enumerate(accumulate(map(int, dimensions))):
        margin_covariates, basis = covariates[stop - int(dimensions[j]) : stop], per_margin["bs"][j]
        if len(margin_covariates) > 1 and basis in ("cr", "ps"):
            basis = "tp"  # As in mgcv, so that d= works with the default basis.
        fx, mc = per_margin["fx"][j], True if per_margin["mc"][j] is None else per_margin["mc"][j]
        if fx not in (0, 1) or mc not in (0, 1):
            raise FormulaError(f"fx= and mc= must be TRUE or FALSE, but are {fx!r} and {mc!r}.")
        # A scalar k or m applies only to the spline margins, if there are any.
        is_exempt = basis == RANDOM_EFFECT_BASIS and per_margin["bs"] != [
            RANDOM_EFFECT_BASIS
        ] * len(dimensions)
        k, m = (
            None if is_exempt and not isinstance(options[key], list) else per_margin[key][j]
            for key in ("k", "m")
        )
        margin = _parse_margin(margin_covariates, basis, k, m, bool(fx), bool(mc))
        if margin.traits and margin.traits.default_k is None:
            raise UnsupportedError(f"bs={basis!r} is not supported as a margin. Use bs='cr'.")
        margins.append(margin)
    return margins


def _parse_margin(
    covariates: list[Covariate], basis: Any, k: Any, m: Any, fx: bool, is_centered: bool
) -> Margin:
    """Validate mgcv's options `bs`, `k`, `m` and `fx` for one margin."""
    if not isinstance(basis, str) or basis not in (*BASES, RANDOM_EFFECT_BASIS):
        supported = format_names([*BASES, RANDOM_EFFECT_BASIS])
        raise UnsupportedError(f"bs={basis!r} is not supported. The bases are {supported}.")
    margin = Margin(tuple(covariate.key for covariate in covariates), basis, not fx, False)
    has_k = not (_is_unset(k) or (isinstance(k, Real) and k == -1))
    if basis == RANDOM_EFFECT_BASIS:
        level_counts = tuple(c.width * isinstance(c.value, Factor) for c in covariates)
        if has_k and k != prod(level_count or 1 for level_count in level_counts):
            raise FormulaError(
                f"k={k!r}, but a random effect has a column for each level. Drop k=, or use NA."
            )
        if not _is_unset(m):
            raise FormulaError(f"m={m!r}, but a random effect has no order. Drop m=, or use NA.")
        return replace(margin, level_counts=level_counts)
    for covariate in covariates:
        as_vector(covariate.value, f"the covariate {covariate.key}")
    traits = BASES[basis].describe(_parse_orders(m), len(covariates))
    if has_k and not _is_integer_between(k, traits.least_k, MAX_K):
        raise FormulaError(
            f"k must be a whole number from {traits.least_k} to the limit of {MAX_K:,}, not {k!r}."
        )
    if has_k and traits.default_k is None:
        raise FormulaError(f"bs={basis!r} has a knot at every distinct value, so it takes no k.")
    return replace(
        margin,
        traits=traits,
        k=int(k) if has_k else 0,
        is_centered=is_centered and traits.has_constant,
    )


def _parse_orders(m: Any) -> Orders:
    orders = [] if m is None else _to_list(m)
    if not all(_is_unset(order) or _is_integer_between(order, 0, MAX_ORDER) for order in orders):
        raise FormulaError(f"m= must be whole numbers from 0 to {MAX_ORDER}, not {m!r}.")
    return tuple(None if _is_unset(order) else int(order) for order in orders)


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def _is_integer_between(value: Any, minimum: int, maximum: int) -> bool:
    return isinstance(value, Real) and minimum <= float(value) <= maximum and float(value) % 1 == 0
