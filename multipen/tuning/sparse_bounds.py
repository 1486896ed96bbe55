"""The search range of each lambda in a model with sparse terms, for `ProximalEngine`.

The lambdas of the base (the unpenalised and quadratic terms) come from `compute_data_bounds`.
"""

import numpy as np

from multipen.solvers.proximal.problem import ProximalProblem
from multipen.tuning.search_bounds import SearchBounds, compute_data_bounds

MAX_DEPTH = 21.0
"""The range of a sparse log lambda. On collinear columns the optimum can be 18 below the top."""


def compute_sparse_bounds(problem: ProximalProblem) -> SearchBounds:
    """Return the bounds. At the upper bound a group is zero, by the Cauchy-Schwarz inequality."""
    layout, base = problem.layout, problem.base
    assert base.folds
    weight = float(base.dataset.row_weights.mean()) if problem.responses else 1.0
    squares, covers = (
        weight * problem.all_rows.columns.squared_norms,
        layout.penalty_weights.any(axis=0),
    )
    log_sums = np.add.reduceat(
        np.log(squares, out=0 * squares, where=squares > 0), layout.group_starts[:-1]
    )
    counts = np.add.reduceat(1.0 * (squares > 0), layout.group_starts[:-1])
    largest = np.where(covers, np.maximum.reduceat(squares, layout.group_starts[:-1]), 0).max(
        axis=1
    )
    largest[largest == 0] = base.row_count
    # The log ratio of the largest column norm to the geometric mean extends the range downwards.
    gap = (covers @ counts * np.log(largest) - covers @ log_sums) / (2 * (covers @ counts)).clip(1)
    deviance = base.null_deviance * (16 if problem.responses else 1) + 1e6 * base.rounding_deviance
    upper = np.log(2 * np.sqrt(largest * deviance) / base.folds.training_equations.row_counts.min())
    half_shrinkage = np.log(largest / base.row_count)
    depth = 18.0 if problem.dataset.design.width < base.row_count else 12.0
    # The rows are the fields of `SearchBounds`: lower, upper, middle, low_knee and high_knee.
    limits = np.where(
        layout.can_zero_group.any(axis=1),
        upper + np.array([-MAX_DEPTH, 0, 0, 4 - depth, 2])[:, None],
        half_shrinkage + np.array([-depth, 14, -3, -4, 6])[:, None],
    )
    limits[[0, 2, 3]] -= gap * np.where(layout.can_zero_group.any(axis=1), 1, 2)
    bounds = compute_data_bounds(base)
    limits[:, layout.is_base] = (
        bounds.lower,
        bounds.upper,
        bounds.middle,
        bounds.low_knee,
        bounds.high_knee,
    )
    return SearchBounds(*limits)
