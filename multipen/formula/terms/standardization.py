"""Compute the shift and scale of a grouped term's columns, for `grouped`.

These are the mean and the standard deviation, unless outliers dominate them. A standard deviation
inflated by one value, such as a missing-value code, would shrink the column's coefficient to zero
even in a fit that holds that row out.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from multipen.arrays import Floats, Ints, Variables, to_dense
from multipen.design.columns import evaluate_columns
from multipen.design.dataset import Dataset
from multipen.design.grouped import GroupedColumns
from multipen.design.outliers import OUTLIER_RATIO, estimate_median_and_spread
from multipen.design.term import Term
from multipen.errors import DataWarning, format_names, warn

SCREENING_ROW_COUNT = 9
SCREENING_RATIO = OUTLIER_RATIO / 5
"""The robust spread is about two standard deviations. The divisor allows for its sampling error."""
MAX_OUTLIER_FRACTION = 0.05
MAX_INFLATION = 1e12
"""Above this ratio of standard deviations, the inliers count as constant up to rounding error."""


def compute_shift_and_scale(
    columns: GroupedColumns,
    dataset: Dataset,
    mean: Floats,
    variance: Floats,
    is_centered: bool,
    is_standardized: bool,
) -> tuple[Floats, Floats]:
    """Return the value to subtract from each column, and the value to divide it by."""
    shift, scale = np.zeros(columns.width), np.ones(columns.width)
    if not (is_centered or is_standardized):
        return shift, scale
    median, spread = estimate_median_and_spread(
        partial(evaluate_columns, columns), dataset, SCREENING_ROW_COUNT
    )
    if is_centered:
        # Subtracting a mean that outliers dominate would lose the precision of the other rows.
        shift = np.where(np.abs(mean - median) > OUTLIER_RATIO * spread, median, mean)
    if is_standardized:
        # A constant column has zero variance. Its magnitude is used, which has the same units.
        scale = np.where(variance > 0, np.sqrt(variance), np.where(mean != 0, np.abs(mean), 1))
        if len(indices := np.flatnonzero(scale > SCREENING_RATIO * spread)):
            scale[indices] = _compute_robust_scale(columns, dataset, indices, scale[indices])
    return shift, scale


def warn_about_outliers(terms: Sequence[Term]) -> None:
    """Name the columns whose scale omits outliers. Such a value can also dominate the tuning."""
    names = [
        term.names[index]
        for term in terms
        if term.standardized and term.standard_deviations is not None and term.scale is not None
        for index in np.flatnonzero(term.standard_deviations > OUTLIER_RATIO * term.scale)
    ]
    if names:
        warn(
            f"A few extreme values inflate the standard deviation of {format_names(names)} over "
            f"{OUTLIER_RATIO:g}-fold, so it is standardised without them. They can still dominate "
            "the fit and the held-out loss. Set codes such as 999999 to NaN.",
            DataWarning,
        )


def _compute_robust_scale(
    columns: GroupedColumns, dataset: Dataset, indices: Ints, std: Floats
) -> Floats:
    """Return the inliers' standard deviation where a few outliers inflate `std`, or else `std`.

    An outlier is more than `OUTLIER_RATIO` robust spreads from its column's median.
    """

    def select_columns(variables: Variables, row_count: int) -> Floats:
        return to_dense(columns.build_matrix(variables, row_count)[:, indices])

    example_count = dataset.example.row_count
    median, spread = estimate_median_and_spread(
        lambda variables, rows: select_columns(variables, example_count)[rows],
        dataset,
        example_count,
    )

    def sum_inlier_moments(partition: Dataset) -> tuple[Ints, Floats, Floats, Floats]:
        deviations = select_columns(partition.variables, partition.row_count) - median
        is_outlier = np.abs(deviations) > OUTLIER_RATIO * spread
        deviations[is_outlier] = 0
        weights = partition.row_weights
        inlier_weight = weights @ ~is_outlier
        return is_outlier.sum(axis=0), inlier_weight, weights @ deviations, weights @ deviations**2

    outlier_count, weight, sums, squares = dataset.map_reduce(sum_inlier_moments)
    inlier_std = np.sqrt(np.maximum(squares / weight - (sums / weight) ** 2, 0))
    has_few_outliers = outlier_count <= max(1, MAX_OUTLIER_FRACTION * dataset.row_count)
    is_inflated = (std > OUTLIER_RATIO * inlier_std) & (std < MAX_INFLATION * inlier_std)
    return np.where(has_few_outliers & is_inflated, inlier_std, std)
