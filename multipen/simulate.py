"""`mp.simulate`: data generators for Feng and Simon's simulations, and a study runner."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from multipen.arguments.keywords import validate_keywords
from multipen.arguments.method import is_integer, read_job_count, read_seed
from multipen.errors import ArgumentError
from multipen.model import gam
from multipen.parallel import map_jobs
from multipen.postfit.tying_comparison import split_into_nested_blocks

COVARIATES = [f"x{j}" for j in range(1, 9)]
FORMULA = "y ~ " + " + ".join(f"s({name}, bs='cr', k=15)" for name in COVARIATES)
"""The model of both simulations. Cubic splines on about √200 knots approximate the paper's."""

type DataGenerator = Callable[[np.random.Generator], pd.DataFrame]


def sinusoids(
    frequencies: Sequence[float], seed: Any = 0, n_train: int = 200, n_validation: int = 200
) -> pd.DataFrame:
    """Draw y = Σ_j sin(frequency_j · x_j) + noise, with each x uniform on [-2, 2].

    The noise is Gaussian, and its standard deviation is half the root mean square of `truth`.

    Parameters
    ----------
    frequencies
        One frequency per covariate.
    seed
        An integer or a NumPy generator.
    n_train, n_validation
        The numbers of training and validation rows.

    Returns
    -------
    pandas.DataFrame
        The columns `x1`, `x2`, ..., `y`, `truth`, and `validation`, which is true on the last rows.
    """
    if not all(is_integer(n) and n >= 0 for n in (n_train, n_validation)) or not n_train:
        raise ArgumentError(
            "n_train must be a positive integer and n_validation a non-negative integer, "
            f"not n_train={n_train!r} and n_validation={n_validation!r}."
        )
    if np.ndim(frequencies) != 1:
        raise ArgumentError(
            f"frequencies must be a list with one value per covariate, not {frequencies!r}."
        )
    rng = seed if isinstance(seed, np.random.Generator) else np.random.default_rng(read_seed(seed))
    row_count = n_train + n_validation
    x = rng.uniform(-2, 2, (row_count, len(frequencies)))
    truth = np.sin(x * frequencies).sum(axis=1)
    y = truth + rng.standard_normal(row_count) * np.sqrt(np.mean(truth**2)) / 2
    data = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(x.shape[1])])
    return data.assign(y=y, truth=truth, validation=np.arange(row_count) >= n_train)


def simulation_1(seed: Any = 0, n_train: int = 200, n_validation: int = 200) -> pd.DataFrame:
    """Draw from Simulation 1, whose eight components are all sin(x).

    Parameters
    ----------
    seed, n_train, n_validation
        As for `sinusoids`.

    Returns
    -------
    pandas.DataFrame
        The columns `x1` to `x8`, `y`, `truth` and `validation`.
    """
    return sinusoids([1.0] * 8, seed, n_train, n_validation)


def simulation_2(seed: Any = 0, n_train: int = 200, n_validation: int = 200) -> pd.DataFrame:
    """Draw from Simulation 2, whose j-th component is sin(1.2^(j - 4) x).

    Parameters
    ----------
    seed, n_train, n_validation
        As for `sinusoids`.

    Returns
    -------
    pandas.DataFrame
        The columns `x1` to `x8`, `y`, `truth` and `validation`.
    """
    return sinusoids([1.2 ** (j - 4) for j in range(1, 9)], seed, n_train, n_validation)


@validate_keywords
def run_study(
    generator: DataGenerator,
    replicates: int = 40,
    free: Sequence[int] = (1, 2, 4, 8),
    formula: str = FORMULA,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Measure the tuning cost of a holdout fit as a function of the number of free lambdas.

    Parameters
    ----------
    generator
        A function such as `simulation_1`. It takes a NumPy generator, and returns a frame with the
        columns `truth` and `validation` in addition to those of the formula.
    replicates
        The number of data sets to draw.
    free
        The counts of free lambdas to try. For each, neighbouring lambdas are tied in that many
        blocks.
    formula
        The model to fit.
    seed
        Seeds the data sets.
    n_jobs
        The number of replicates that joblib runs in parallel. It does not affect the results.
    progress
        Whether to show a bar on standard error. The default does so at a terminal or in a
        notebook, after two seconds.

    Returns
    -------
    pandas.DataFrame
        A row for each `replicate` and count of `free_lambdas`, with the entries of the exact
        `GAMResults.error_decomposition`, and `converged`.
    """
    if not callable(generator):
        raise ArgumentError(
            "generator must be a function, such as mp.simulate.simulation_1, "
            f"not {type(generator).__name__}."
        )
    if not is_integer(replicates) or replicates < 1:
        raise ArgumentError(f"replicates must be a positive integer, not {replicates!r}.")
    streams = np.random.default_rng(read_seed(seed)).spawn(replicates)
    tasks = [(generator, stream, np.ravel(free).tolist(), formula) for stream in streams]
    replicate_rows = map_jobs(_run_replicate, tasks, read_job_count(n_jobs), progress, "Replicates")
    return pd.DataFrame(
        [{"replicate": r, **row} for r, rows in enumerate(replicate_rows) for row in rows]
    )


def cost_slope(study: pd.DataFrame, least: int = 1) -> tuple[float, float]:
    """Regress the log tuning cost on the log count of free lambdas, as the paper does.

    Parameters
    ----------
    study
        A frame from `run_study`. A cost of zero has no logarithm, and is excluded.
    least
        The minimum number of free lambdas to include.

    Returns
    -------
    tuple of float
        The slope and its standard error.
    """
    rows = study[(study["free_lambdas"] >= least) & (study["tuning_cost"] > 0)]
    if len(rows) < 3 or rows["free_lambdas"].nunique() < 2:
        raise ArgumentError(
            "study must have at least three positive costs, at two or more values of "
            f"free_lambdas >= {least}, but has {len(rows)} at {rows['free_lambdas'].nunique()}."
        )
    coefficients, covariance = np.polyfit(
        np.log(rows["free_lambdas"]), np.log(rows["tuning_cost"]), 1, cov=True
    )
    return float(coefficients[0]), float(np.sqrt(covariance[0, 0]))


def _run_replicate(
    generator: DataGenerator, rng: np.random.Generator, free: Sequence[int], formula: str
) -> list[dict[str, Any]]:
    """Draw one data set, and return its error decomposition for each count in `free`."""
    model = gam(formula, generator(rng))
    labels, rows = model.prepared.dataset.design.lambda_labels, []
    for free_count in free:
        if not is_integer(free_count) or not 1 <= free_count <= len(labels):
            raise ArgumentError(
                f"Each entry of free must be an integer from 1 to {len(labels)}, "
                f"not {free_count!r}."
            )
        results = model.fit(
            validation="validation",
            final="train",
            tie=split_into_nested_blocks(labels, free_count),
            progress=False,
        )
        errors = results.error_decomposition("truth")["estimate"]
        rows.append({"free_lambdas": free_count, **errors, "converged": results.converged})
    return rows
