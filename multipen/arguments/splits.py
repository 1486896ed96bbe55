"""Validate the `folds` and `validation` arguments of `GAM.fit`, and convert them to `Splits`."""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from multipen.arguments.method import is_integer, resolve_criterion
from multipen.arrays import Bools, Ints
from multipen.data.factor import Factor
from multipen.data.table import Table
from multipen.design.column_reduction import get_reduced_width
from multipen.design.design import Design
from multipen.engines.nested_cv import InnerSplitter
from multipen.errors import ArgumentError, DataError, UnsupportedError
from multipen.formula.limits import MAX_COEFFICIENTS
from multipen.formula.prepare import PreparedModel
from multipen.solvers.splits import Splits
from multipen.tuning import splits
from multipen.tuning.criteria import Criterion

DEFAULT_FOLDS = 10
DEFAULT_VALIDATION = 0.25
MAX_FOLD_CELLS = 400_000_000
"""Each fold keeps about five p x p matrices."""


def is_frame(value: Any) -> bool:
    """Whether `validation` is a second data frame."""
    has_fields = bool(getattr(getattr(value, "dtype", None), "names", None))
    return isinstance(value, Mapping) or has_fields or hasattr(type(value), "columns")


def read_folds(
    folds: Any, table: Table, prepared: PreparedModel, rng: np.random.Generator
) -> Splits:
    """Read a number of folds, a label for each row, a column's name, or a scikit-learn splitter."""
    if isinstance(folds, Splits):
        return folds
    if fold_count := read_fold_count(folds, prepared):
        return splits.make_random_folds(prepared.dataset.row_count, fold_count, rng)
    if hasattr(folds, "get_n_splits"):
        return _read_splitter(folds, table, prepared)
    factor = Factor.from_values(
        read_fold_labels(folds, table, prepared.used_mask)
    ).drop_unused_levels()
    check_fold_count(len(factor.levels), prepared)
    return splits.make_labeled_folds(factor.codes)


def read_fold_count(folds: Any, prepared: PreparedModel) -> int | None:
    """Return the number of folds, or None if `folds` is not a number."""
    row_count, folds = prepared.dataset.row_count, DEFAULT_FOLDS if folds is None else folds
    if not isinstance(folds, Real):
        return None
    if not is_integer(folds) or not 2 <= float(folds) <= row_count:
        raise ArgumentError(
            f"folds must be a whole number from 2 to the {row_count} rows used, not {folds!r}."
        )
    _check_fold_memory(int(float(folds)), prepared)
    return int(float(folds))


def read_fold_labels(folds: Any, table: Table, used: Bools) -> pd.Series:
    """Read a label for each row, and return those of the rows used."""
    labels = table.read_row_argument(folds, "folds")[used]
    if labels.isna().any():
        raise DataError(f"folds is missing for {labels.isna().sum()} rows. Give each row a label.")
    return labels


def check_fold_count(label_count: int, prepared: PreparedModel) -> None:
    """Refuse too few distinct labels, or too many."""
    if label_count < 2:
        raise ArgumentError(
            f"folds must have at least two labels among the rows used, not {label_count}."
        )
    _check_fold_memory(label_count, prepared)


def read_validation(
    validation: Any, table: Table, prepared: PreparedModel, rng: np.random.Generator
) -> Splits:
    """Read a fraction, or a Boolean mask as values or as a column's name."""
    row_count = prepared.dataset.row_count
    if fraction := read_fraction(validation):
        holdout = splits.make_random_holdout(row_count, round(fraction * row_count), rng)
    else:
        holdout = splits.make_holdout(
            table.read_mask(validation, "validation", prepared.used_mask)[prepared.used_mask]
        )
    check_validation_count(holdout.held_out_sizes[0], row_count)
    return holdout


def read_fraction(validation: Any) -> float | None:
    """Return the fraction to hold out, or None if `validation` is not a number."""
    validation = DEFAULT_VALIDATION if validation is None else validation
    if not isinstance(validation, Real):
        return None
    if not 0 < float(validation) < 1:
        raise ArgumentError(f"validation must be a fraction in (0, 1), not {validation!r}.")
    return float(validation)


def check_validation_count(held_out: int, row_count: int) -> None:
    """Refuse a holdout with no training rows or no validation rows."""
    if not 0 < held_out < row_count:
        raise ArgumentError(
            f"validation holds out {held_out} of the {row_count} rows used. "
            "It must hold out at least one, and not all."
        )


def read_inner_split(
    criterion: Any, inner: Any, design: Design
) -> tuple[Criterion, InnerSplitter, dict[str, Any]]:
    """Read nested CV's inner criterion, and its number of folds or held_out-out fraction.

    Return the criterion, a function that splits the rows, and the equivalent arguments of `fit`.
    """
    is_fraction = isinstance(inner, float) and 0 < inner < 1
    if not (inner is None or is_fraction or (is_integer(inner) and inner >= 2)):
        raise ArgumentError(
            f"inner must be a count of folds or a fraction to hold out, not {inner!r}."
        )
    options = {} if inner is None else {"validation" if is_fraction else "folds": inner}
    chosen, _ = resolve_criterion(
        criterion, options.get("folds"), options.get("validation"), "refit", design
    )
    return chosen, partial(_split_inner_rows, chosen, inner), options


def _split_inner_rows(
    criterion: Criterion, inner: Any, row_count: int, rng: np.random.Generator
) -> Splits | None:
    if criterion.split_argument == "folds":
        if (inner or DEFAULT_FOLDS) > row_count:
            raise ArgumentError(
                f"An outer fold has {row_count} training rows, too few for "
                f"inner={inner or DEFAULT_FOLDS} folds."
            )
        return splits.make_random_folds(row_count, inner or DEFAULT_FOLDS, rng)
    if criterion.split_argument == "validation":
        held_out = round((inner or DEFAULT_VALIDATION) * row_count)
        return splits.make_random_holdout(row_count, min(max(held_out, 1), row_count - 1), rng)
    return None


def _read_splitter(splitter: Any, table: Table, prepared: PreparedModel) -> Splits:
    """Split the rows used. The indices of a `PredefinedSplit` refer to the user's whole frame."""
    used, row_count = prepared.used_mask, prepared.dataset.row_count
    is_predefined = hasattr(splitter, "test_fold")
    if is_predefined and len(splitter.test_fold) != len(table):
        raise ArgumentError(f"folds must predefine a fold for each of the {len(table)} rows.")
    rows = pd.DataFrame(index=table.frame.index[used])
    try:
        _check_fold_memory(splitter.get_n_splits(rows, prepared.dataset.response), prepared)
        pairs = list(splitter.split(rows, prepared.dataset.response))
    except UnsupportedError:
        raise
    except (ValueError, TypeError) as error:
        raise ArgumentError(
            f"folds: the splitter failed: {error} For groups, pass their column's name."
        ) from error
    if is_predefined:
        pairs = [
            (_map_to_used_rows(used, training), _map_to_used_rows(used, held_out))
            for training, held_out in pairs
        ]
    pairs = [
        (np.asarray(training), np.asarray(held_out))
        for training, held_out in pairs
        if len(held_out)
    ]
    if not pairs or not all(len(training) for training, _ in pairs):
        raise ArgumentError("folds: the splitter must give both training and held_out-out rows.")
    return splits.make_explicit_splits(pairs, row_count)


def _map_to_used_rows(used: Bools, indices: Ints) -> Ints:
    return (np.cumsum(used) - 1)[indices[used[indices]]]


def _check_fold_memory(fold_count: int, prepared: PreparedModel) -> None:
    dataset = prepared.dataset
    dense_terms = [term for term in dataset.design.terms if term.kind != "sparse"]
    width = sum(get_reduced_width(term, dataset.row_count) for term in dense_terms)
    cells = width * (width if width <= MAX_COEFFICIENTS else dataset.row_count // 2)
    max_fold_count = MAX_FOLD_CELLS // max(cells, 100**2, 5 * int(dataset.design.is_sparse.sum()))
    if fold_count > max_fold_count:
        raise UnsupportedError(
            f"{fold_count:,} folds are too many for a model of this size: the limit is "
            f"{max_fold_count:,}. Use fewer, or criterion='loo' to leave out one row at a time."
        )
