"""Build the terms of a formula's smooths from the data, for `assemble`.

All smooths are built together, because those with the same `id=` share a basis, and those with
common covariates need identifiability constraints.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from multipen import reducers
from multipen.arrays import Floats
from multipen.data.factor import Factor
from multipen.design.by import ByColumns
from multipen.design.dataset import Dataset
from multipen.design.nesting import constrain_nested_smooth
from multipen.design.random_effects import RandomEffectColumns
from multipen.design.smooth import PenalizedColumns, build_smooth, get_covariates
from multipen.design.smooth_spec import RANDOM_EFFECT_BASIS, Margin, SmoothSpec
from multipen.design.tensor import build_tensor_product
from multipen.design.term import Term
from multipen.errors import ArgumentError, DataError, DataWarning, format_suggestion, warn
from multipen.formula.expressions.options import read_fixed_lambdas
from multipen.formula.terms.margins import resolve_margin
from multipen.formula.terms.smooth_calls import SmoothCall, prefix_errors
from multipen.penalties import QuadraticPenalty


@dataclass(frozen=True)
class _SmoothBasis:
    """The columns and penalties of one call, shared by the terms of all its `by` levels."""

    smoother: PenalizedColumns
    spec: SmoothSpec


def check_knots(smooths: Sequence[SmoothCall], knots: Mapping[str, Floats]) -> None:
    """Raise if a key of `knots` is not a covariate of any spline margin."""
    keys = {
        k: None
        for s in smooths
        for m in s.margins
        if m.basis != RANDOM_EFFECT_BASIS
        for k in m.keys
    }
    for key in knots.keys() - keys.keys():
        raise ArgumentError(
            f"knots: no smooth has the covariate {key!r}. {format_suggestion(key, keys)}"
        )


def build_smooth_terms(
    smooths: Sequence[SmoothCall],
    dataset: Dataset,
    knots: Mapping[str, Floats],
    select: bool,
    worker_count: int,
) -> list[list[Term]]:
    """Return a list of terms for each smooth: one per level of a factor `by`, or else one."""

    def build_linked_basis(smooth: SmoothCall) -> _SmoothBasis:
        linked = [s for s in smooths if s.id == smooth.id] if smooth.id is not None else [smooth]
        with prefix_errors(smooth.label):
            return _build_basis(smooth, linked, dataset, knots, select)

    bases = dataset.run_jobs(build_linked_basis, smooths, worker_count)
    for smooth, basis in zip(smooths, bases, strict=True):
        _warn_if_k_reduced(smooth, basis.spec.margins)
    _constrain_nested_smooths(bases, dataset)
    return [
        [_build_term(smooth, basis, level) for level in smooth.by_levels]
        for smooth, basis in zip(smooths, bases, strict=True)
    ]


def _build_basis(
    smooth: SmoothCall,
    linked: Sequence[SmoothCall],
    dataset: Dataset,
    knots: Mapping[str, Floats],
    select: bool,
) -> _SmoothBasis:
    """Build the basis of `smooth` from the covariates of all the calls `linked` to it by `id=`."""
    is_centered = not _has_varying_by(smooth, dataset)
    is_pooled = any(other.keys != smooth.keys for other in linked)
    if is_pooled:
        dataset, knots = _pool_covariates(smooth, linked, dataset, knots)
    margins = tuple(
        resolve_margin(margin, smooth.get_default_k(margin), dataset, knots)
        if margin.traits
        else margin
        for margin in smooth.margins
    )
    is_centered &= smooth.function != "ti" and all(margin.has_constant for margin in margins)
    by = smooth.by.key if smooth.by else None
    spec = SmoothSpec(smooth.function, margins, smooth.uses_point_values, (), by)
    if spec.is_random:
        columns = RandomEffectColumns(smooth.keys, margins[0].level_counts)
        penalty_count = int(margins[0].is_penalized)
        smoother = PenalizedColumns(
            columns, np.ones((penalty_count, columns.width)), (1.0,) * penalty_count
        )
    elif smooth.function == "s":
        smoother = build_smooth(margins[0], dataset, is_centered, select)
    else:
        smoother = build_tensor_product(margins, dataset, smooth.uses_point_values, is_centered)
    is_null_space = ~smoother.diagonals.any(axis=0)
    if select and is_null_space.any() and any(margin.is_penalized for margin in margins):
        diagonals = np.vstack([smoother.diagonals, np.where(is_null_space, 1.0, 0.0)])
        smoother = PenalizedColumns(smoother.columns, diagonals, (*smoother.penalty_units, 1.0))
    return _SmoothBasis(
        smoother,
        replace(
            spec, penalty_units=smoother.penalty_units, shared_id=smooth.id if is_pooled else None
        ),
    )


def _has_varying_by(smooth: SmoothCall, dataset: Dataset) -> bool:
    """Return whether `by` is numeric and not constant, so that the smooth needs no centering."""
    if smooth.by is None or isinstance(smooth.by.value, Factor):
        return False
    keys = (smooth.by.key,)
    minimum, maximum = dataset.map_reduce(
        lambda partition: _compute_range(get_covariates(keys, partition.variables)),
        reducers.merge_ranges,
    )
    return bool(maximum > minimum)


def _compute_range(values: Floats) -> tuple[float, float]:
    return values.min(), values.max()


def _pool_covariates(
    smooth: SmoothCall, linked: Sequence[SmoothCall], dataset: Dataset, knots: Mapping[str, Floats]
) -> tuple[Dataset, dict[str, Floats]]:
    """Return the stacked covariates and the common knots of `linked`, under `smooth`'s keys."""
    linked_keys = {}
    shared_knots: dict[str, Floats] = {}
    for target, *keys in zip(smooth.keys, *(other.keys for other in linked), strict=True):
        linked_keys[target] = keys
        for key in filter(knots.__contains__, keys):
            if not np.array_equal(shared_knots.setdefault(target, knots[key]), knots[key]):
                raise ArgumentError(
                    f"smooths with the same id= share their knots, but knots[{key!r}] differs "
                    "from those of a linked covariate. Give them once."
                )

    def stack_covariates(partition: Dataset) -> Dataset:
        values = {
            target: np.concatenate([get_covariates((key,), partition.variables) for key in keys])
            for target, keys in linked_keys.items()
        }
        response = np.zeros(partition.row_count * linked_count)
        return Dataset(partition.design, values, response, None, None)

    linked_count = len(linked)
    return dataset.map_partitions(stack_covariates, dataset.row_count * linked_count), shared_knots


def _warn_if_k_reduced(smooth: SmoothCall, margins: Sequence[Margin]) -> None:
    for requested, margin in zip(smooth.margins, margins, strict=True):
        if (
            requested.traits
            and not requested.k
            and margin.k < (smooth.get_default_k(requested) or 0)
        ):
            suffix = f" for {', '.join(margin.keys)}" if len(margins) > 1 else ""
            warn(
                f"{smooth.label}: k is lowered to {margin.k}{suffix}, the count of distinct "
                "values.",
                DataWarning,
            )


def _constrain_nested_smooths(bases: list[_SmoothBasis], dataset: Dataset) -> None:
    """Make each smooth identifiable from its predecessors with a common covariate and equal `by`.

    Smooths are ordered by number of covariates, then by formula order. `bases` is updated in place.
    """
    indices_by_key: dict[tuple[str, str | None], list[int]] = {}
    for index in sorted(range(len(bases)), key=lambda index: len(bases[index].spec.keys)):
        basis = bases[index]
        if basis.spec.is_random:
            continue
        index_lists = [
            indices_by_key.setdefault((key, basis.spec.by), []) for key in basis.spec.keys
        ]
        if predecessors := [bases[other].smoother for other in sorted(set().union(*index_lists))]:
            constrained = constrain_nested_smooth(basis.smoother, predecessors, dataset)
            bases[index] = _SmoothBasis(
                constrained, replace(basis.spec, is_nested=constrained is not basis.smoother)
            )
        for indices in index_lists:
            indices.append(index)


def _build_term(smooth: SmoothCall, basis: _SmoothBasis, level: int | None) -> Term:
    """Return the term for one `level` of `by`, with mgcv's labels and coefficient names."""
    label, by, diagonals = smooth.label, smooth.by, basis.smoother.diagonals
    columns = basis.smoother.columns
    if not columns.width:
        raise DataError(f"{label}: the other smooths span all of its basis functions. Remove it.")
    if by and isinstance(by.value, Factor) and level is not None:
        label += f":{by.key}{by.value.levels[level]}"
    elif by and not smooth.is_named:
        label += f":{by.key}"
    if by and level is None and isinstance(columns, RandomEffectColumns):
        columns = RandomEffectColumns((*columns.keys, by.key), (*columns.level_counts, 0))
    elif by:
        columns = ByColumns(columns, by.key, level)

    if smooth.lam is not None and not len(diagonals):
        raise DataError(
            f"{label}: the covariate has two distinct values, so the term is linear and takes no "
            "lam=."
        )
    fixed = read_fixed_lambdas(smooth.lam, len(diagonals), label)
    penalties = tuple(
        QuadraticPenalty(
            f"{label}{j + 1}" if len(diagonals) > 1 else label,
            diagonal,
            fixed[j],
            tie=None if smooth.id is None else f"{smooth.id}.{j}",
        )
        for j, diagonal in enumerate(diagonals)
    )
    names = tuple(f"{label}.{i + 1}" for i in range(columns.width))
    spec = replace(basis.spec, level=level)
    return Term(label, "smooth", names, columns, np.zeros(len(names)), penalties, smooth_spec=spec)
