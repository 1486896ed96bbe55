"""Parse the arguments that constrain or initialize the lambdas.

`GAM.fit` passes `tie`, `lambdas`, `bounds`, `pool` and `starts`. The results' methods pass
`bounds` and `log_lambdas`. A model has J lambdas, and F free ones after tying and fixing.
"""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from multipen.arguments.labels import find_label_indices
from multipen.arguments.method import is_integer
from multipen.arrays import Floats
from multipen.errors import ArgumentError, format_names
from multipen.formula.expressions.options import as_lambda
from multipen.penalties import AnyPenalty, QuadraticPenalty, SparsePenalty
from multipen.tuning.lambda_map import LambdaMap, build_lambda_map
from multipen.tuning.pooling import Pools
from multipen.tuning.search_bounds import SearchBounds
from multipen.tuning.tune import TuningResult

MAX_STARTS = 10_000


def parse_lambda_map(
    penalties: Sequence[AnyPenalty], tie: Any, lambdas: Any, bounds: Any
) -> LambdaMap:
    """Combine `tie`, `lambdas` and `bounds` with the formula's `id=` and `lam=` options."""
    labels = [penalty.label for penalty in penalties]
    fixed = {
        index: p.fixed_lambda for index, p in enumerate(penalties) if p.fixed_lambda is not None
    }
    for index, value in _convert_labels_to_indices(
        {} if lambdas is None else lambdas, labels, "lambdas"
    ).items():
        value = as_lambda(value, f"lambdas[{labels[index]!r}]")
        if fixed.setdefault(index, value) != value:
            raise ArgumentError(
                f"The formula fixes {labels[index]} at {fixed[index]:g}, and lambdas at {value:g}. "
                "Specify only one of them."
            )
    id_groups: dict[str, list[int]] = {}
    for index, penalty in enumerate(penalties):
        if isinstance(penalty, QuadraticPenalty) and penalty.tie:
            id_groups.setdefault(penalty.tie, []).append(index)
    if isinstance(tie, str) and tie == "all":
        # A lambda that shares an id= with a fixed lambda is fixed too.
        excluded = set(fixed).union(
            *(group for group in id_groups.values() if fixed.keys() & group)
        )
        ties = [[index for index in range(len(labels)) if index not in excluded]]
    elif tie is None or (
        _is_sequence(tie := _convert_iterable(tie)) and all(map(_is_sequence, tie))
    ):
        ties = [
            [index for label in group for index in find_label_indices(label, labels, "tie")]
            for group in tie or []
        ]
    else:
        raise ArgumentError(
            f"tie must be 'all', or lists of labels such as [['s(a)', 's(b)']], not {tie!r}."
        )
    lambda_map = build_lambda_map(labels, [*filter(None, ties), *id_groups.values()], fixed)
    return _apply_bounds(lambda_map, bounds, labels)


def _apply_bounds(lambda_map: LambdaMap, bounds: Any, labels: Sequence[str]) -> LambdaMap:
    """Apply `bounds`: one (lower, upper) pair for all free lambdas, or a pair per label."""
    pairs, is_free = lambda_map.user_bounds.copy(), lambda_map.matrix.any(axis=1)
    if isinstance(bounds, Mapping):
        for index, pair in _convert_labels_to_indices(bounds, labels, "bounds").items():
            pairs[index] = _parse_bound_pair(pair)
    elif bounds is not None:
        pairs[is_free] = _parse_bound_pair(bounds)
    lower, upper = pairs.T
    is_infeasible = ~is_free & (
        (lambda_map.fixed_values < lower) | (lambda_map.fixed_values > upper)
    )
    for index in np.flatnonzero(is_infeasible).tolist():
        raise ArgumentError(
            f"{labels[index]} is fixed at {lambda_map.fixed_values[index]:g}, outside its bounds."
        )
    bounded = replace(lambda_map, user_bounds=pairs)
    for group, (log_lower, log_upper) in zip(bounded.tied_groups, bounded.log_bounds, strict=True):
        if log_lower > log_upper:
            tied_labels = format_names(labels[index] for index in group)
            raise ArgumentError(f"The bounds of the tied lambdas {tied_labels} do not overlap.")
    return bounded


def parse_pool(pool: Any, penalties: Sequence[AnyPenalty], lambda_map: LambdaMap) -> Pools:
    """Assign each free lambda to a pool.

    "auto" pools the corresponding lambdas of the groups of each `groups=` term. True makes one pool
    for the lambdas of norms and one for those of squares, because their units differ.
    """
    pool_keys: list[object] = [None] * len(penalties)
    if not isinstance(pool, bool | np.bool_):
        if not (isinstance(pool, str) and pool == "auto"):
            raise ArgumentError(f"pool must be True, False or 'auto', not {pool!r}.")
        pool_keys = [penalty.pool for penalty in penalties]
    elif pool:
        pool_keys = [isinstance(p, SparsePenalty) and p.induces_sparsity for p in penalties]
    id_by_key: dict[object, int] = {}
    pool_ids = []
    for index, tied_indices in enumerate(lambda_map.tied_groups):
        key, *other_keys = {pool_keys[tied] for tied in tied_indices}
        # A free lambda with no pool, or tied across several pools, gets a singleton pool.
        pool_ids.append(id_by_key.setdefault((index,) if other_keys or key is None else key, index))
    pools = Pools(np.array(pool_ids, np.intp))
    if not isinstance(pool, str) and pool and not pools:
        raise ArgumentError(
            f"pool=True needs at least two free lambdas of one kind. This fit has {len(pool_ids)}."
        )
    return pools


def parse_search_bounds(
    bounds: Any, labels: Sequence[str], tuning: TuningResult
) -> tuple[Floats, Floats]:
    """Return the lower and upper bounds (F,) of the free log lambdas, defaulting to the fit's."""
    log_bounds = _apply_bounds(tuning.lambda_map, bounds, labels).log_bounds.T
    lower, upper = np.where(
        np.isinf(log_bounds), [tuning.bounds.lower, tuning.bounds.upper], log_bounds
    )
    if (lower > upper).any():
        raise ArgumentError(
            f"bounds={bounds!r} lies outside the fit's search bounds. Specify both lower and upper."
        )
    return lower, upper


def parse_starts(
    starts: Any,
    labels: Sequence[str],
    lambda_map: LambdaMap,
    bounds: SearchBounds,
    rng: np.random.Generator,
) -> list[Floats]:
    """Return the free log lambdas (F,) of each start, from a count of random starts or a list."""
    if starts is None:
        return []
    if is_integer(starts) and 0 <= starts <= MAX_STARTS:
        return list(rng.uniform(bounds.lower, bounds.upper, (starts, len(bounds.lower))))
    starts = [starts] if isinstance(starts, Mapping | pd.Series) else starts
    if not _is_sequence(starts):
        raise ArgumentError(
            f"starts must be a count of random starts up to {MAX_STARTS:,}, or a list of starting "
            f"lambdas, not {starts!r}."
        )
    points = []
    for start in starts:
        if isinstance(start, Real):
            start = dict.fromkeys(labels, start)
        elif _is_sequence(start) and len(start) == len(labels):
            start = dict(zip(labels, start, strict=True))
        log_lambdas = lambda_map.to_log_lambdas(bounds.middle)
        for index, value in _convert_labels_to_indices(start, labels, "Each of starts").items():
            log_lambdas[index] = np.log(max(as_lambda(value, "Each of starts"), 1e-300))
        points.append(lambda_map.to_free(log_lambdas).clip(bounds.lower, bounds.upper))
    return points


def parse_log_lambdas(
    values: Any, labels: Sequence[str], lambda_map: LambdaMap
) -> tuple[Floats, Floats]:
    """Return all J log lambdas and their Jacobian in `values`, which has length J or F."""
    if isinstance(values, Mapping | pd.Series):
        by_index = _convert_labels_to_indices(values, labels, "log_lambdas")
        values = [by_index.get(index, np.nan) for index in range(len(labels))]
    log_lambdas = np.atleast_1d(np.asarray(values, dtype=float))
    lambda_count, free_count = lambda_map.matrix.shape
    if log_lambdas.shape not in ((lambda_count,), (free_count,)) or not (log_lambdas < 700).all():
        raise ArgumentError(
            f"log_lambdas must be natural logs of all {lambda_count} lambdas, or the {free_count} "
            f"free ones, each below 700, not {reprlib.repr(log_lambdas.tolist())}."
        )
    if len(log_lambdas) < lambda_count:
        return lambda_map.to_log_lambdas(log_lambdas), lambda_map.matrix
    if (log_lambdas[lambda_map.fixed_values == 0] > -np.inf).any():
        raise ArgumentError(
            "log_lambdas must be -inf for each lambda that was fixed at zero, but is "
            f"{reprlib.repr(log_lambdas.tolist())}."
        )
    return log_lambdas, np.eye(lambda_count)


def _convert_labels_to_indices(
    values: Any, labels: Sequence[str], parameter: str
) -> dict[int, Any]:
    """Convert a mapping keyed by lambda label to one keyed by index into `labels`."""
    if not isinstance(values, Mapping | pd.Series):
        raise ArgumentError(
            f"{parameter} must map labels to values, such as {{'s(x)': 0.1}}, but is "
            f"{reprlib.repr(values)}."
        )
    matches = [(find_label_indices(key, labels, parameter), value) for key, value in values.items()]
    matches.sort(key=lambda match: -len(match[0]))  # A level's label overrides its smooth's label.
    return {index: value for indices, value in matches for index in indices}


def _parse_bound_pair(pair: Any) -> tuple[float, float]:
    """Return (lower, upper). None, a lower 0 and an upper inf become NaN: an automatic bound."""
    if not _is_sequence(pair) or len(pair) != 2:
        raise ArgumentError(f"bounds must be a pair (lower, upper) of lambdas, not {pair!r}.")
    lower = np.nan if pair[0] is None else as_lambda(pair[0], "A lower bound") or np.nan
    upper = np.nan if pair[1] in (None, np.inf) else as_lambda(pair[1], "An upper bound")
    if lower > upper or upper == 0:
        raise ArgumentError(f"bounds must be positive and in increasing order, not {pair!r}.")
    return lower, upper


def _convert_iterable(value: Any) -> Any:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | pd.Index) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )
