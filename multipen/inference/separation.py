"""Detection of separation in a final GLM fit: terms that predict some responses perfectly."""

from collections.abc import Callable

import numpy as np

from multipen import reducers
from multipen.arrays import Floats, Ints
from multipen.design.blocks import split_into_blocks
from multipen.design.dataset import Dataset
from multipen.families.links import LINKS
from multipen.solvers.problem import LeastSquaresProblem

PREDICTOR_VARIABLE = "(linear)"
"""The variable that holds each row's fitted linear predictor."""
MAX_SMOOTH_RANGE = 100.0
"""A smooth with a larger range than this, on a log scale, has separated some rows."""


def find_separating_terms(
    dataset: Dataset,
    problem: LeastSquaresProblem,
    estimate: Floats,
    is_perfect_fit: Callable[[], bool],
    is_separated: bool,
) -> list[str]:
    """Return the labels of the terms, or the names of the columns, whose coefficients diverge.

    `is_perfect_fit` returns whether the deviance is almost zero. `is_separated` is the result of
    the search. It covers the cauchit link, whose means approach the boundary too slowly to be
    detected by their values.
    """
    design, family = dataset.design, dataset.family
    min_mean = 1e-6 * (min(dataset.responses.mean_response_and_offset[0], 1) or 1)

    def find_interior_rows(partition: Dataset) -> Ints:
        mean = partition.responses.compute_mean(partition.variables[PREDICTOR_VARIABLE])
        return np.flatnonzero((mean >= min_mean) & (family.max_mean - mean >= 1e-6))

    def compute_extremes(partition: Dataset) -> tuple[Floats, Floats]:
        effects = (
            term.columns.matvec(
                partition.variables, partition.all_rows, estimate[design.slices[term.label]]
            )
            for term in design.terms
        )
        low, high = np.transpose(
            [(values.min(), values.max()) for values in (partition.response, *effects)]
        )
        return low, high

    if (
        not is_separated
        and dataset.map_reduce(lambda partition: len(find_interior_rows(partition)))
        == dataset.row_count
    ):
        return []
    response_range, *effect_ranges = np.ptp(
        dataset.map_reduce(compute_extremes, reducers.merge_ranges), axis=0
    )
    term_ranges = list(zip(design.terms, effect_ranges, strict=True))
    if family.is_binomial and response_range and is_perfect_fit():
        return [
            term.label
            for term, effect_range in term_ranges
            if effect_range >= max(effect_ranges) / 3
        ]
    divergent = [
        term.label
        for term, effect_range in term_ranges
        if term.kind == "smooth" and term.penalties and effect_range > MAX_SMOOTH_RANGE
    ]
    if divergent and LINKS[family.link].is_unconstrained:
        return divergent
    return _find_divergent_columns(
        dataset, find_interior_rows, problem, estimate[~design.is_sparse]
    )


def _find_divergent_columns(
    dataset: Dataset,
    find_interior_rows: Callable[[Dataset], Ints],
    problem: LeastSquaresProblem,
    estimate: Floats,
) -> list[str]:
    """Return the unpenalized columns that only rows with a mean on the boundary determine."""
    base, columns = problem.dataset.design, problem.coordinates.unpenalized
    scales = np.linalg.norm(problem.coordinates.whitening, axis=1)

    def compute_gram(partition: Dataset) -> Floats:
        gram = np.zeros((len(columns),) * 2)
        for rows in split_into_blocks(find_interior_rows(partition), base.width):
            x = base.build_block(partition.variables, rows)[:, columns] * scales
            gram += x.T @ x
        return gram

    eigenvalues, eigenvectors = np.linalg.eigh(dataset.map_reduce(compute_gram))
    null_space = eigenvectors[:, eigenvalues <= 1e-12 * eigenvalues.max(initial=0)]
    null_component = np.abs(null_space @ (estimate[columns] / scales @ null_space))
    return [
        base.names[index] for index in columns[null_component > null_component.max(initial=0) / 100]
    ]
