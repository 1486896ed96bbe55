"""One outer fold of the nested cross-validation that compares ways to tie the lambdas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from multipen.arrays import Floats
from multipen.design.dataset import Dataset
from multipen.engines import create_engine
from multipen.engines.shared_lambda import tune_lambdas
from multipen.errors import DataError
from multipen.solvers.splits import Splits
from multipen.threads import configure_threads
from multipen.tuning.criteria import Criterion
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.pooling import Pools

type InnerSplitter = Callable[[int, np.random.Generator], Splits | None]
"""Splits a training set, given its row count. Returns None if the criterion needs no splits."""


@dataclass(frozen=True)
class Candidate:
    """One way to tie and pool the lambdas."""

    lambda_map: LambdaMap
    pools: Pools


def evaluate_outer_fold(
    dataset: Dataset,
    splits: Splits,
    fold: int,
    candidates: Sequence[Candidate],
    criterion: Criterion,
    split_inner: InnerSplitter,
    rng: np.random.Generator,
) -> Floats:
    """Tune and fit each of the C `candidates` on the training rows of `fold`.

    Returns (2, C): the deviance on the held-out rows, and whether the tuning converged. The
    candidates share one inner split.
    """
    training = dataset.select_rows(splits.get_training_indices(fold, dataset.row_count))
    held_out = dataset.select_rows(splits.held_out[fold])
    results = []
    with configure_threads(training.matrix_order) as workers:
        is_active = candidates[0].lambda_map.fixed_values > 0
        engine = create_engine(
            training, split_inner(training.row_count, rng), criterion, is_active, workers
        )
        if engine.problem.null_dimension >= training.row_count:
            raise DataError(
                "The unpenalised terms alone can fit an outer fold exactly: they have "
                f"{engine.problem.null_dimension} coefficients for {training.row_count} training "
                "rows. Use more folds."
            )
        responses = None  # all use the first candidate's family parameter, for a common scale
        for candidate in candidates:
            lambda_map = candidate.lambda_map
            bounds = lambda_map.build_search_bounds(engine.data_bounds)
            tuning = tune_lambdas(engine, dataset.design, lambda_map, bounds, pools=candidate.pools)
            fit = engine.fit_final(tuning, "refit")
            responses = responses or held_out.responses.with_family(fit.family)
            linear = dataset.design.matvec(held_out.variables, held_out.row_count, fit.coefficients)
            results.append([responses.compute_deviance(linear), tuning.converged])
    return np.array(results).T
