"""The IRLS working model: the least-squares approximation to the deviance near one fit.

The GLM search runs the least-squares tuning on this model. This module also has the starting
coefficients and identifiability constraints that the Newton and proximal solvers share.
"""

from dataclasses import replace

import numpy as np

from multipen import reducers
from multipen.arrays import Floats
from multipen.design.dataset import Dataset
from multipen.families import Gaussian
from multipen.families.responses import Responses
from multipen.solvers.problem import LeastSquaresProblem

SEPARATION_RIDGE = 1e-9
"""A ridge on the unpenalized columns, relative to their initial information. It gives separated
data a finite optimum, at |η| near 20, and changes no other fit by more than rounding error."""


def build_working_dataset(
    dataset: Dataset, responses: Responses, linear_predictor: Floats
) -> Dataset:
    """Return `dataset` with the Fisher weights and working response at `linear_predictor`."""
    terms = responses.differentiate_deviance(linear_predictor)
    weights = terms.fisher_weights
    if responses.family.has_boundary:
        # A held-out row with an extreme value can have a mean far above every response.
        is_log = responses.family.link == "log" and not responses.family.is_binomial
        limit = 1e3 * (responses.weights * responses.response).max(initial=1) if is_log else np.inf
        weights = weights.clip(1e-12 * np.minimum(weights, limit).mean(), limit)
    response = linear_predictor - terms.gradient / np.maximum(weights, terms.fisher_weights)
    return replace(
        dataset, response=response, weights=weights, offset=None, family=Gaussian(), trials=None
    )


def build_initial_working_dataset(dataset: Dataset) -> Dataset:
    """Return the working dataset at initial means between each response and the overall mean."""
    mean_response = dataset.responses.mean_response_and_offset[0]

    def linearize_partition(partition: Dataset) -> Dataset:
        responses = partition.responses
        means = responses.family.compute_initial_mean(responses.response, mean_response)
        return build_working_dataset(partition, responses, responses.compute_predictor(means))

    return dataset.map_partitions(linearize_partition)


def compute_null_coefficients(problem: LeastSquaresProblem, responses: Responses) -> Floats:
    """Return the coefficients (q,) of a constant fit, which is valid under nearly every link."""
    return problem.constant_coefficients * responses.null_predictor


def build_constraint_rows(
    problem: LeastSquaresProblem, dataset: Dataset, fold: int | None
) -> Floats:
    """Return pseudo-rows (r, q) with zero responses that make one training set's fit unique.

    They hold the `SEPARATION_RIDGE`, then the fold's identifiability constraints. `fold` is None
    for the fit to all rows.
    """
    u, q = problem.null_dimension, problem.penalties.shape[1]
    ridge = np.zeros((u * dataset.family.has_boundary, q))
    if len(ridge):
        ridge[:, :u] = SEPARATION_RIDGE**0.5 * problem.robust_root
    splits, constant = None if fold is None else problem.splits, problem.constant_coefficients

    def find_response_range(partition: Dataset) -> tuple[float, float]:
        y = partition.response
        if splits:
            y = y[
                splits.select_partition(partition).get_training_indices(
                    fold or 0, partition.row_count
                )
            ]
        return y.min(initial=np.inf), y.max(initial=-np.inf)

    if (
        len(ridge)
        and constant.any()
        and np.ptp(dataset.map_reduce(find_response_range, reducers.merge_ranges)) > 0
    ):
        # The constant is left unpenalized, so that the fit does not depend on the response's units.
        direction = ridge @ constant
        ridge -= np.outer(direction, direction @ ridge) / (direction @ direction)
    if fold is None or splits is None:
        return np.asarray(ridge)
    root = problem.get_training_root(fold)[:, :u]
    constraints = problem.build_constraints((root.T @ root)[None])[0]
    return np.concatenate([ridge, *(rows[:, :-1] for rows in constraints.values())])
