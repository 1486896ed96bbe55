"""Compress sets of rows into roots of their Gram matrices. `build_problem` is the main caller.

Least squares depends on the rows only through [X y]'W[X y]. So any set of rows can be replaced by
a *root*: at most p + 1 pseudo-rows with the same Gram matrix. No later cost depends on n.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.linalg import lapack

from multipen import reducers
from multipen.arrays import Bools, Floats, RowIndexer
from multipen.design.blocks import ROWS_PER_TASK, split_indices, split_into_blocks
from multipen.design.dataset import Dataset
from multipen.design.indicators import IndicatorForm
from multipen.linalg import compute_r_factor, extract_upper_triangle
from multipen.solvers.extreme_values import has_extreme_values
from multipen.threads import map_threads

MIN_RECIPROCAL_CONDITION = 1e-9
"""A Gram matrix that is worse conditioned than this gives fewer than seven significant digits."""
RANDOM_EFFECT_RIDGE = 1e-6
"""The condition check's substitute for a random effect's penalty, relative to the Gram diagonal."""

type RowSelector = Callable[[Dataset], Sequence[RowIndexer]]
"""A function that selects sets of rows from one partition of a dataset."""


def select_all_rows(partition: Dataset) -> list[RowIndexer]:
    """Select all rows of `partition` as one set."""
    return [partition.all_rows]


def make_row_selector(rows: RowIndexer) -> RowSelector:
    """Return a selector of the single set `rows`, for an in-memory dataset."""
    return lambda _: [rows]


def compress_rows(
    dataset: Dataset, select_rows: RowSelector, worker_count: int, all_active: bool = True
) -> tuple[list[Floats], Floats]:
    """Return a root of √w [X y] for each selected set of rows, and a root of all the sets together.

    Summing Gram matrices is fastest, but squares the condition number. If columns are nearly
    collinear, fit y almost exactly or have extreme values in one set, the rows are read again with
    the slower, stable QR factorization. A random effect is always collinear with the constant,
    which is harmless if `all_active`, meaning that no lambda is fixed at zero.
    """
    design = dataset.design
    accumulate = partial(_accumulate_summaries, dataset, select_rows, worker_count)
    if dataset.row_count > design.width:
        if design.is_mostly_zeros:
            form = IndicatorForm.from_design(design)
            grams = accumulate(partial(_compute_indicator_gram, form), np.add)
            grams = [_expand_indicator_gram(form, gram) for gram in grams]
        else:
            grams = accumulate(_compute_gram, np.add)
        is_random = np.array(
            [all_active and t.is_random and bool(t.penalties) for t in design.terms], bool
        )
        if is_well_conditioned(total := reduce(np.add, grams), is_random[design.term_indices]):
            roots = [factorize_gram(gram) for gram in grams]
            if len(roots) == 1:
                return roots, roots[0]
            full_root = factorize_gram(total)
            if not has_extreme_values(design, full_root, roots, are_held_out=True):
                return roots, full_root
    roots = accumulate(_compute_qr_root, _merge_roots)
    return roots, compute_r_factor(np.concatenate(roots)) if roots[1:] else roots[0]


def _accumulate_summaries(
    dataset: Dataset,
    select_rows: RowSelector,
    worker_count: int,
    summarize: Callable[[Dataset, RowIndexer], Floats],
    merge: reducers.Reducer,
) -> list[Floats]:
    """Apply `summarize` to chunks of each set's rows, and `merge` the results in a fixed order."""
    center, merge_optional = dataset.response_center, reducers.make_optional(merge)
    worker_count = worker_count if dataset.is_in_memory and dataset.row_count > ROWS_PER_TASK else 1

    def summarize_partition(partition: Dataset) -> list[Any]:
        row_sets = select_rows(partition)
        tasks = [
            (i, chunk)
            for i, rows in enumerate(row_sets)
            for chunk in split_indices(rows, ROWS_PER_TASK)
        ]
        summarize_chunk = partial(summarize, replace(partition, fixed_center=center))
        summaries = map_threads(summarize_chunk, [chunk for _, chunk in tasks], worker_count)
        totals = [None] * len(row_sets)
        for (i, _), summary in zip(tasks, summaries, strict=True):
            totals[i] = merge_optional(totals[i], summary)
        return totals

    return dataset.map_reduce(summarize_partition, reducers.make_elementwise(merge_optional))


def _merge_roots(first: Floats, second: Floats) -> Floats:
    return compute_r_factor(np.vstack([first, second]))


def _compute_qr_root(dataset: Dataset, rows: RowIndexer) -> Floats:
    """Return the R factor of √w [X y] over `rows`."""
    row_blocks = split_into_blocks(rows, dataset.design.width)
    return reduce(
        _merge_roots,
        (compute_r_factor(dataset.build_weighted_block(block)) for block in row_blocks),
    )


def _compute_gram(dataset: Dataset, rows: RowIndexer) -> Floats:
    """Return [X y]'W[X y] over `rows`."""
    row_blocks = split_into_blocks(rows, dataset.design.width)
    return reduce(np.add, (x.T @ x for x in map(dataset.build_weighted_block, row_blocks)))


def _compute_indicator_gram(form: IndicatorForm, dataset: Dataset, rows: RowIndexer) -> Floats:
    """Return the weighted Gram matrix of Z over `rows`, with y after Z's dense columns."""
    z = form.build_rows(dataset.variables, rows, extra_columns=1)
    z.dense[:, -1] = dataset.compute_target(rows)
    return z.compute_gram(dataset.row_weights[rows])


def _expand_indicator_gram(form: IndicatorForm, gram: Floats) -> Floats:
    """Convert the Gram matrix of Z and y to that of [X y], where X = Z T and T is `form`'s map."""
    y_index = len(form.dense_columns)
    for _ in range(2):  # once for each side
        gram = np.vstack([form.matrix.T @ np.delete(gram, y_index, axis=0), gram[y_index]]).T
    return gram


def _scale_to_unit_diagonal(gram: Floats) -> tuple[Floats, Floats]:
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1
    return gram / norms / norms[:, None], norms


def is_well_conditioned(gram: Floats, is_random: Bools) -> bool:
    """Return whether `gram` is accurate enough to replace its rows.

    `is_random` marks the columns of penalized random effects.
    """
    scaled, _ = _scale_to_unit_diagonal(gram)
    random_columns = np.flatnonzero(is_random)
    scaled[random_columns, random_columns] += RANDOM_EFFECT_RIDGE
    factor, failed = lapack.dpotrf(scaled)
    return not failed and bool(lapack.dpocon(factor, 1.0)[0] > MIN_RECIPROCAL_CONDITION)


def factorize_gram(gram: Floats) -> Floats:
    """Return R with R'R = `gram`, by pivoted Cholesky, since a fold may be rank deficient."""
    scaled, norms = _scale_to_unit_diagonal(gram)
    factor, pivots, rank, _ = lapack.dpstrf(scaled)
    root: Floats = extract_upper_triangle(factor[:rank])[:, np.argsort(pivots)] * norms
    return root
