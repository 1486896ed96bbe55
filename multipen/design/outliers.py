"""Robust estimates of each column's location and spread, from a few evenly spaced rows.

Grouped terms and the solvers use them to detect means and variances that outliers dominate.
"""

from collections.abc import Callable

import numpy as np

from multipen.arrays import Floats, Ints, Variables
from multipen.design.dataset import Dataset

OUTLIER_RATIO = 100.0
"""A moment this many times a column's robust spread is dominated by extreme values."""


def estimate_median_and_spread(
    evaluate_rows: Callable[[Variables, Ints], Floats], dataset: Dataset, row_count: int
) -> tuple[Floats, Floats]:
    """Return each column's median and the range of its central 75%, over `row_count` rows.

    The spread is infinite where those values are all equal, and so give no estimate.
    """
    example = dataset.example
    rows = np.linspace(0, example.row_count - 1, min(row_count, example.row_count)).astype(np.intp)
    values, trim_count = np.sort(evaluate_rows(example.variables, rows), axis=0), len(rows) // 8
    spread = values[-1 - trim_count] - values[trim_count]
    return values[len(rows) // 2], np.where(spread > 0, spread, np.inf)
