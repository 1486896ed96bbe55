"""Constructors of `Splits`, for the `folds` and `validation` arguments of `fit`."""

from collections.abc import Iterable

import numpy as np

from multipen.arrays import Bools, Ints
from multipen.solvers.splits import Splits, group_rows_by_code


def make_labeled_folds(codes: Ints) -> Splits:
    """Return one fold for each distinct value in `codes` (n,)."""
    return Splits([rows for rows in group_rows_by_code(codes) if len(rows)])


def make_random_folds(row_count: int, fold_count: int, rng: np.random.Generator) -> Splits:
    """Assign the rows at random to folds whose sizes differ by at most one."""
    return make_labeled_folds(draw_fold_codes(row_count, fold_count, rng))


def draw_fold_codes(row_count: int, fold_count: int, rng: np.random.Generator) -> Ints:
    """Return a random fold index for each row. The first folds take the remainder of the rows."""
    codes = np.tile(np.arange(fold_count), -(-row_count // fold_count))[:row_count]
    rng.shuffle(codes)
    return codes


def make_holdout(is_validation: Bools) -> Splits:
    """Hold out the rows where `is_validation` is true."""
    return Splits([np.flatnonzero(is_validation)])


def make_random_holdout(row_count: int, held_out_count: int, rng: np.random.Generator) -> Splits:
    """Hold out `held_out_count` rows at random."""
    return make_holdout(rng.permutation(row_count) < held_out_count)


def make_explicit_splits(pairs: Iterable[tuple[Ints, Ints]], row_count: int) -> Splits:
    """Convert (training, held-out) indices. Ordinary folds store no training indices."""
    training, held_out = (list(sets) for sets in zip(*pairs, strict=True))
    is_disjoint = np.bincount(np.concatenate(held_out)).max() == 1
    is_complementary = all(
        (np.bincount(np.concatenate(pair), minlength=row_count) == 1).all()
        for pair in zip(training, held_out, strict=True)
    )
    return Splits(held_out) if is_disjoint and is_complementary else Splits(held_out, training)
