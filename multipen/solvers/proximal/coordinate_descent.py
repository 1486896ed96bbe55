"""Coordinate descent for ½ Σ w (y - Xθ)² + Σ a_i |θ_i| + Σ s_i θ_i² / 2 + Σ_g c_g ‖θ_g‖.

`FoldSolver` calls these numba kernels. The state is θ and the weighted residual r = w (y - Xθ). A
column's *correlation* is x'r, and its *curvature* is x'Wx. Descent runs on a working set: the
non-zero columns and those closest to becoming non-zero. One pass over all columns then checks the
KKT optimality conditions, and columns that violate them join the set. Anderson extrapolation
accelerates the iteration every few sweeps.

Every kernel that reads a `ColumnStore`, including the Gibbs sampler's, must be in this file for
numba's cache to stay valid (see `kernels.py`).
"""

from typing import Any, NamedTuple

import numpy as np

from multipen.arrays import Bools, Floats, Ints
from multipen.kernels import compile_inline_kernel, compile_kernel

MIN_WORKING_SET_RATIO = 0.9
"""A zero column can join the working set once its KKT ratio reaches this value."""
ANDERSON_DEPTH = 5
"""The number of differences between sweeps that each Anderson extrapolation uses."""


class ColumnStore(NamedTuple):
    """P columns of n rows: those of `base` (d, n), then the others, in dense or CSC format."""

    base: Any
    entries: Any
    row_indices: Ints
    column_starts: Ints
    """The CSC index pointer. Empty if `entries` is dense."""


class ColumnPenalties(NamedTuple):
    """The multipliers of |θ|, ‖θ_g‖ and θ² / 2 for each of P columns, and each group's start."""

    l1: Floats
    group_l2: Floats
    ridge: Floats
    group_starts: Ints


@compile_inline_kernel
def _dot_column(store: ColumnStore, column: int, vector: Any) -> float:
    """Return x'v, accumulated in the precision of `vector`."""
    total, n, index = vector[0] - vector[0], np.uint64(len(vector)), column - len(store.base)
    if index < 0:
        for i in range(n):
            total += store.base[np.uint64(column), i] * vector[i]
    elif len(store.column_starts):
        for k in range(
            np.uint64(store.column_starts[index]), np.uint64(store.column_starts[index + 1])
        ):
            total += store.entries[k] * vector[np.uint64(store.row_indices[k])]
    else:
        offset = np.uint64(index) * n
        for i in range(n):
            total += store.entries[offset + i] * vector[i]
    return np.float64(total)


@compile_inline_kernel
def _add_column(
    store: ColumnStore, column: int, multiplier: float, weights: Any, vector: Any
) -> None:
    """Add `multiplier` · w x to `vector`."""
    factor = vector.dtype.type(multiplier)
    n = np.uint64(len(vector))
    index = column - len(store.base)
    if multiplier == 0:
        return
    if index < 0:
        for i in range(n):
            vector[i] += factor * weights[i] * store.base[np.uint64(column), i]
    elif len(store.column_starts):
        for k in range(
            np.uint64(store.column_starts[index]), np.uint64(store.column_starts[index + 1])
        ):
            row = np.uint64(store.row_indices[k])
            vector[row] += factor * weights[row] * store.entries[k]
    else:
        offset = np.uint64(index) * n
        for i in range(n):
            vector[i] += factor * weights[i] * store.entries[offset + i]


@compile_inline_kernel
def subtract_fit(store: ColumnStore, theta: Floats, weights: Any, residual: Any) -> None:
    """Subtract w Xθ from `residual`."""
    for j in range(len(theta)):
        _add_column(store, j, -theta[j], weights, residual)


@compile_inline_kernel
def fill_correlations(store: ColumnStore, residual: Any, out: Floats, columns: Ints) -> None:
    """Write the correlations of `columns` into `out`."""
    for k, j in enumerate(columns):
        out[k] = _dot_column(store, j, residual)


@compile_kernel
def compute_curvature(store: ColumnStore, column: int, weights: Any, scratch: Any) -> float:
    """Return x'Wx. `scratch` (n,) must be zero on entry, and is zero on return."""
    _add_column(store, column, 1.0, weights, scratch)
    curvature, index = _dot_column(store, column, scratch), column - len(store.base)
    if index >= 0 and len(store.column_starts):
        for k in range(store.column_starts[index], store.column_starts[index + 1]):
            scratch[store.row_indices[k]] = 0
    else:
        scratch.fill(0)
    return curvature


@compile_inline_kernel
def compute_kkt_ratio(correlations: Floats, start: int, stop: int, l1: float, l2: float) -> float:
    """Return the KKT ratio of the group `start:stop`, whose penalty is `l1` ‖θ‖₁ + `l2` ‖θ‖₂.

    The ratio exceeds 1 if and only if θ = 0 violates the group's optimality conditions.
    """
    largest = excess = 0.0
    for i in range(start, stop):
        magnitude = abs(correlations[i])
        largest = magnitude if magnitude > largest else largest
        excess += (magnitude - l1) ** 2 if magnitude > l1 else 0.0
    if l2 == 0:
        return largest / (l1 + 1e-300)
    return float((excess**0.5 + (largest if largest < l1 else l1)) / (l1 + l2))


@compile_kernel
def fill_kkt_ratios(correlations: Floats, starts: Ints, strengths: Floats, out: Floats) -> None:
    """Write each group's maximum KKT ratio over the K rows of `correlations` into `out` (zeros)."""
    for row in correlations:
        for g in range(len(out)):
            ratio = compute_kkt_ratio(
                row, starts[g], starts[g + 1], strengths[0, g], strengths[1, g]
            )
            out[g] = ratio if ratio > out[g] else out[g]


@compile_kernel
def expand_working_set(
    correlations: Floats,
    theta: Floats,
    penalties: ColumnPenalties,
    tolerance: float,
    is_working: Bools,
) -> bool:
    """Mark the non-zero columns in `is_working`, and the other columns of highest KKT ratio.

    The number of others is limited to about 30 more than the number of non-zeros. Returns whether
    a column outside the working set violated the optimality conditions by more than `tolerance`.
    """
    ratios, capacity, max_ratio = np.zeros(len(correlations)), 30, 0.0
    for g in range(len(penalties.group_starts) - 1):
        start, stop = penalties.group_starts[g], penalties.group_starts[g + 1]
        l1, l2 = penalties.l1[start], penalties.group_l2[start]
        cap = compute_kkt_ratio(correlations, start, stop, l1, l2) if l2 > 0 else np.inf
        for i in range(start, stop):
            if theta[i] != 0 or l1 + l2 == 0:
                is_working[i], capacity, cap = True, capacity + 1, np.inf
        for i in range(start, stop):
            column_ratio = 0.0 if is_working[i] else abs(correlations[i]) / (l1 + 1e-300)
            ratios[i] = column_ratio if column_ratio < cap else cap
            max_ratio = ratios[i] if ratios[i] > max_ratio else max_ratio
    threshold = MIN_WORKING_SET_RATIO
    while threshold * 1.05 < max_ratio and threshold < 1e6:
        candidate_count = 0
        for ratio in ratios:
            candidate_count += 1 if ratio >= threshold else 0
        if candidate_count <= capacity:
            break
        threshold *= 1.05
    for i in range(len(correlations)):
        is_working[i] |= ratios[i] >= threshold
    return max_ratio > 1 + tolerance


@compile_kernel
def run_coordinate_descent(
    store: ColumnStore,
    penalties: ColumnPenalties,
    weights: Any,
    residual: Any,
    theta: Floats,
    curvature: Floats,
    columns: Ints,
    block_starts: Ints,
    tolerance: float,
    rounding_error: float,
    max_cycles: int,
) -> bool:
    """Update `theta` and `residual` on `columns`, and return whether θ is then optimal on them.

    `block_starts` indexes `columns`. A block is a group with an L2 penalty, or else one column.
    The optimality conditions must hold to within `tolerance` times a column's penalty, plus
    `rounding_error` times its norm. Negative entries of `curvature` are computed and stored. A
    cycle is one sweep over `columns`, `ANDERSON_DEPTH` over the non-zeros, and one extrapolation.
    """
    history, step = np.empty((ANDERSON_DEPTH + 1, len(columns))), np.empty(len(columns))
    scratch, ones, buffer = np.zeros_like(residual), np.ones_like(residual), np.empty(len(columns))
    for j in columns:
        if curvature[j] < 0:
            curvature[j] = compute_curvature(store, j, weights, scratch) + 1e-300
    for _ in range(max_cycles):
        for sweep in range(ANDERSON_DEPTH + 1):
            is_optimal = True
            for block in range(len(block_starts) - 1):
                start, stop = block_starts[block], block_starts[block + 1]
                l1, l2 = penalties.l1[columns[start]], penalties.group_l2[columns[start]]
                group_ridge = 0.0
                if stop > start + 1:
                    if sweep == 0:
                        group, largest = columns[start:stop], 0.0
                        for j in group:
                            largest = curvature[j] if curvature[j] > largest else largest
                        arguments = store, penalties, weights, residual, theta, group
                        error = _try_rescale_dense_group(*arguments, ones, scratch)
                        if error < 0:
                            error = _rescale_group(*arguments, largest, buffer, step)
                        is_optimal &= error <= tolerance * (l1 + l2) + rounding_error * largest**0.5
                    for k in range(start, stop):  # `group_ridge` first accumulates ‖θ‖²
                        group_ridge += theta[columns[k]] ** 2
                    if group_ridge == 0:
                        continue
                    # Majorize l2 ‖θ‖ by its tangent quadratic, which is a ridge of l2 / ‖θ‖.
                    group_ridge, l2 = l2 / group_ridge**0.5, l2 / (stop - start) ** 0.5
                for k in range(start, stop):
                    j = columns[k]
                    if sweep == 0 or theta[j] != 0:
                        diagonal = curvature[j] + penalties.ridge[j] + group_ridge
                        rhs = _dot_column(store, j, residual) + curvature[j] * theta[j]
                        new = _soft_threshold(rhs, l1 if group_ridge else l1 + l2) / diagonal
                        max_error = tolerance * (l1 + l2) + rounding_error * curvature[j] ** 0.5
                        is_dropped = new == 0 != theta[j] and abs(rhs) < 0.9 * l1
                        is_optimal &= abs(new - theta[j]) * diagonal <= max_error and not is_dropped
                        _add_column(store, j, theta[j] - new, weights, residual)
                        theta[j] = new
            if is_optimal and sweep == 0:
                return True
            if is_optimal:
                break
            for k in range(len(columns)):
                history[sweep, k] = theta[columns[k]]
        if not is_optimal and _compute_anderson_step(history, step):
            try_step(store, penalties, weights, residual, theta, columns, block_starts, step)
    return False


@compile_kernel
def _soft_threshold(value: float, threshold: float) -> float:
    if abs(value) <= threshold * (1 + 1e-12):  # keeps a duplicate of a non-zero column at zero
        return 0.0
    return value - threshold if value > 0 else value + threshold


@compile_inline_kernel
def _try_rescale_dense_group(
    store: ColumnStore,
    penalties: ColumnPenalties,
    weights: Any,
    residual: Any,
    theta: Floats,
    group: Ints,
    ones: Any,
    fitted: Any,
) -> float:
    """Run the common case of `_rescale_group` in one pass over the columns, instead of five.

    Returns -1, with θ unchanged, unless the columns are dense and the optimal multiple of the
    group's non-zero coefficients is positive. `fitted` (n,) is scratch space.
    """
    squared_norm = l1_norm = 0.0
    for j in group:
        squared_norm, l1_norm = squared_norm + theta[j] ** 2, l1_norm + abs(theta[j])
    if squared_norm == 0 or len(store.column_starts):
        return -1.0
    for i in range(len(fitted)):
        fitted[i] = 0
    for j in group:
        _add_column(store, j, theta[j], ones, fitted)
    correlation = curvature = 0.0
    for i in range(len(fitted)):
        correlation += fitted[i] * residual[i]
        curvature += fitted[i] * fitted[i] * weights[i]
    first_column = group[0]
    net_slope = (
        correlation
        + curvature
        - penalties.l1[first_column] * l1_norm
        - penalties.group_l2[first_column] * squared_norm**0.5
    )
    curvature += penalties.ridge[first_column] * squared_norm
    if not (net_slope > 0 and curvature > 0):
        return -1.0
    relative_change = residual.dtype.type(net_slope / curvature - 1)
    for i in range(len(fitted)):
        residual[i] -= relative_change * weights[i] * fitted[i]
    for j in group:
        theta[j] += relative_change * theta[j]
    return float(abs(net_slope - curvature) / squared_norm**0.5)


@compile_kernel
def _rescale_group(
    store: ColumnStore,
    penalties: ColumnPenalties,
    weights: Any,
    residual: Any,
    theta: Floats,
    group: Ints,
    max_curvature: float,
    correlations: Floats,
    direction: Floats,
) -> float:
    """Set a group to zero if that is optimal, or else minimize exactly along a ray from zero.

    Returns the violation of the optimality conditions along the ray before the update.
    `max_curvature` is the maximum over the group. `correlations` and `direction` are scratch space.
    """
    l1, l2 = penalties.l1[group[0]], penalties.group_l2[group[0]]
    excess = slope = squared_norm = curvature = 0.0
    for j in group:
        _add_column(store, j, theta[j], weights, residual)
    for i, j in enumerate(group):
        correlations[i], direction[i] = _dot_column(store, j, residual), theta[j]
        excess += _soft_threshold(correlations[i], l1) ** 2
        slope += correlations[i] * theta[j] - l1 * abs(theta[j])
        squared_norm += theta[j] ** 2
        theta[j] = 0.0
    if excess <= l2**2 * (1 + 1e-12):
        return np.inf if squared_norm else 0.0
    length = squared_norm**0.5
    if slope <= l2 * length:  # θ is not a descent direction from zero, so use steepest descent
        step_size = 1 / max_curvature
        for i in range(len(group)):
            direction[i] = _soft_threshold(correlations[i], l1) * step_size
        slope, squared_norm, length = excess * step_size, excess * step_size**2, 0.0
    for i, j in enumerate(group):
        _add_column(store, j, -direction[i], weights, residual)
    for i, j in enumerate(group):
        curvature += direction[i] * (correlations[i] - _dot_column(store, j, residual))
    curvature += penalties.ridge[group[0]] * squared_norm
    net_slope = slope - l2 * squared_norm**0.5
    scale = net_slope / curvature if curvature > 0 else 1.0
    for i, j in enumerate(group):
        theta[j] = scale * direction[i]
        _add_column(store, j, direction[i] - theta[j], weights, residual)
    return float(abs(net_slope - (curvature if length else 0.0)) / squared_norm**0.5)


@compile_kernel
def _compute_anderson_step(history: Floats, step: Floats) -> bool:
    """Write into `step` the change from the last iterate in `history` to the extrapolated point.

    That point is the affine combination of the iterates whose combined differences have minimum
    norm. Returns false if the system for its weights is singular.
    """
    system = np.ones((ANDERSON_DEPTH, ANDERSON_DEPTH + 1))
    for a in range(ANDERSON_DEPTH):
        for b in range(ANDERSON_DEPTH):
            total = 0.0
            for i in range(len(step)):
                total += (history[a + 1, i] - history[a, i]) * (history[b + 1, i] - history[b, i])
            system[a, b] = total * (1 + 1e-10 * (a == b))
    for a in range(ANDERSON_DEPTH):  # Gauss-Jordan elimination
        if not system[a, a] > 0:
            return False
        for b in range(ANDERSON_DEPTH):
            ratio = system[b, a] / system[a, a] * (a != b)
            for c in range(ANDERSON_DEPTH + 1):
                system[b, c] -= ratio * system[a, c]
    total = 0.0
    for a in range(ANDERSON_DEPTH):
        total += system[a, ANDERSON_DEPTH] / system[a, a]
    step.fill(0.0)
    for a in range(ANDERSON_DEPTH):
        weight = system[a, ANDERSON_DEPTH] / system[a, a] / (total + 1e-300)
        for i in range(len(step)):
            step[i] += weight * (history[a + 1, i] - history[ANDERSON_DEPTH, i])
    return True


@compile_kernel
def try_step(
    store: ColumnStore,
    penalties: ColumnPenalties,
    weights: Any,
    residual: Any,
    theta: Floats,
    columns: Ints,
    block_starts: Ints,
    step: Floats,
) -> bool:
    """Apply `step` to `columns` if it decreases the objective, and return whether it did.

    A lasso coefficient or a group that would cross zero is set to zero. `step` is overwritten.
    """
    fitted_step, ones, objective_change = np.zeros_like(residual), np.ones_like(residual), 0.0
    for block in range(len(block_starts) - 1):
        start, stop = block_starts[block], block_starts[block + 1]
        inner_product = squared_norm = squared_norm_change = 0.0
        for k in range(start, stop):
            inner_product += (theta[columns[k]] + step[k]) * theta[columns[k]]
        for k in range(start, stop):
            j = columns[k]
            old, new = theta[j], theta[j] + step[k]
            if (penalties.l1[j] > 0 and new * old <= 0) or (
                penalties.group_l2[j] > 0 >= inner_product
            ):
                new = 0.0
            step[k] = new - old
            _add_column(store, j, step[k], ones, fitted_step)
            squared_norm, squared_norm_change = (
                squared_norm + old**2,
                squared_norm_change + step[k] * (new + old),
            )
            objective_change += penalties.l1[j] * (abs(new) - abs(old))
            objective_change += penalties.ridge[j] * step[k] * (new + old) / 2
        if squared_norm_change != 0:  # this form of ‖new‖ - ‖old‖ avoids cancellation
            objective_change += (
                penalties.group_l2[columns[start]]
                * squared_norm_change
                / (abs(squared_norm + squared_norm_change) ** 0.5 + squared_norm**0.5)
            )
    for i in range(len(fitted_step)):
        objective_change += np.float64(fitted_step[i]) * (
            weights[i] * fitted_step[i] / 2 - residual[i]
        )
    if not objective_change < 0:
        return False
    for i in range(len(fitted_step)):
        residual[i] -= weights[i] * fitted_step[i]
    for k in range(len(columns)):
        theta[columns[k]] += step[k]
    return True


@compile_kernel
def run_gibbs_sweep(
    store: ColumnStore,
    weights: Any,
    residual: Any,
    theta: Floats,
    curvature: Floats,
    group_of_column: Ints,
    probabilities: Floats,
    variance_ratios: Floats,
    normal: Floats,
    uniform: Floats,
    scale: float,
    class_counts: Floats,
) -> None:
    """Draw each coefficient given the others, under a prior that is a mixture of C normals.

    `variance_ratios` (C,) are the classes' prior variances, divided by a coefficient's sampling
    variance `scale` / x'Wx. `probabilities` (B, C) are their prior probabilities in each group, and
    `class_counts` (B, C) accumulates the classes drawn. `normal` (P,) holds N(0, `scale`) draws,
    and `uniform` (P,) holds draws on [0, 1).
    """
    d, cumulative = len(store.base), np.empty(len(variance_ratios))
    shrinkage, normalizers = variance_ratios / (1 + variance_ratios), (1 + variance_ratios) ** -0.5
    for j in range(len(theta)):
        rhs = _dot_column(store, j, residual) + curvature[j] * theta[j]
        new = rhs + normal[j] if j < d else 0.0  # the diagonalized base has an identity Hessian
        if j >= d and curvature[j] > 0:
            evidence, total = rhs**2 / (2 * curvature[j] * scale), 0.0
            for c in range(len(cumulative)):
                prior = probabilities[group_of_column[j] - d, c] + 1e-30
                total += prior * normalizers[c] * np.exp(evidence * (shrinkage[c] - shrinkage[-1]))
                cumulative[c] = total
            c = 0
            while c < len(cumulative) - 1 and cumulative[c] < uniform[j] * total:
                c += 1
            class_counts[group_of_column[j] - d, c] += 1
            new = (
                shrinkage[c] * rhs / curvature[j] + normal[j] * (shrinkage[c] / curvature[j]) ** 0.5
            )
        _add_column(store, j, theta[j] - new, weights, residual)
        theta[j] = new
