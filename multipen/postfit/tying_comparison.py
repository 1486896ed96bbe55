"""`GAM.compare_tyings`: choose how to tie the lambdas, by nested cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from multipen.arguments.lambdas import parse_lambda_map, parse_pool
from multipen.arguments.method import read_job_count, read_seed
from multipen.arguments.splits import read_folds, read_inner_split
from multipen.engines.nested_cv import Candidate, evaluate_outer_fold
from multipen.errors import ArgumentError, ConvergenceWarning, warn
from multipen.parallel import map_jobs
from multipen.postfit.fit_state import ModelData
from multipen.reporting import plots


@dataclass(frozen=True, repr=False)
class TyingComparison:
    """The nested-CV error of each way of tying the lambdas, from `GAM.compare_tyings`."""

    table: pd.DataFrame
    """A row for each candidate.

    The columns are `free_lambdas`, `pooled`, `error`, `difference`, `std_error` and `converged`.
    `difference` is the error minus the minimum error, and `std_error` is its standard error.
    """
    recommendation: str
    """The candidate with the fewest lambdas among those within one standard error of the best."""
    options: dict[str, Any]
    """The recommended candidate's arguments, for `model.fit(**options)`."""

    def __len__(self) -> int:
        """Return the number of candidates."""
        return len(self.table)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.options.items())
        return (
            f"{self.table.to_string(float_format='{:.4g}'.format)}\n\n"
            f"Recommended: {self.recommendation}, the fewest lambdas within one standard error of "
            f"the best.\nfit({arguments})"
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw each candidate's difference from the best, with its standard error.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on. The default is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plots.plot_tying_comparison(self.table, self.recommendation, ax)


def compare_tyings(
    model: ModelData,
    tyings: Any,
    criterion: str,
    folds: Any,
    inner: Any,
    seed: int,
    n_jobs: int | None,
    progress: bool | None,
) -> TyingComparison:
    """Tune each candidate on each outer fold's training rows, and score it on the held-out rows."""
    dataset = model.prepared.dataset
    design, rng = dataset.design, np.random.default_rng(read_seed(seed))
    inner_criterion, inner_split, inner_options = read_inner_split(criterion, inner, design)
    options = _read_candidates(
        tyings, [p.label for p in design.penalties if p.fixed_lambda is None]
    )
    if any(len(term.groups) > 1 for term in design.terms):  # pool="auto" would pool every candidate
        options = {name: {"pool": False} | arguments for name, arguments in options.items()}
    candidates = []
    for arguments in options.values():
        lambda_map = parse_lambda_map(design.penalties, arguments.get("tie"), None, None)
        pools = parse_pool(arguments.get("pool", "auto"), design.penalties, lambda_map)
        candidates.append(Candidate(lambda_map, pools))
    splits = read_folds(folds, model.inputs.table, model.prepared, rng)
    if len(splits.held_out) < 2:
        raise ArgumentError(
            f"folds must give at least two splits for a standard error, not {len(splits.held_out)}."
        )
    tasks = [
        (dataset, splits, fold, candidates, inner_criterion, inner_split, fold_rng)
        for fold, fold_rng in enumerate(rng.spawn(len(splits.held_out)))
    ]
    results = np.array(
        map_jobs(evaluate_outer_fold, tasks, read_job_count(n_jobs), progress, "Outer folds")
    )
    deviances, converged = results[:, 0], results[:, 1].all(axis=0)
    if not converged.all():
        warn(
            "Tuning did not converge in every fold. See the table's converged column.",
            ConvergenceWarning,
        )

    sizes = np.array([len(rows) for rows in splits.held_out])
    errors = deviances.sum(axis=0) / sizes.sum()
    differences = errors - errors.min()
    # A ratio estimator's standard error, with folds as the units, since their rows share a fit.
    residuals = deviances - deviances[:, [errors.argmin()]] - np.outer(sizes, differences)
    columns = {
        "free_lambdas": [candidate.lambda_map.matrix.shape[1] for candidate in candidates],
        "pooled": [bool(candidate.pools) for candidate in candidates],
        "error": errors,
        "difference": differences,
        "std_error": residuals.std(axis=0, ddof=1) * len(sizes) ** 0.5 / sizes.sum(),
        "converged": converged,
    }
    table = pd.DataFrame(columns, list(options))
    eligible = table[table["difference"] <= table["std_error"] + 1e-12 * errors]
    ranked = eligible.sort_values(
        ["free_lambdas", "pooled", "error"], ascending=[True, False, True]
    )
    best = str(ranked.index[0])
    return TyingComparison(
        table, best, {"criterion": inner_criterion.name, **inner_options, **options[best]}
    )


def split_into_nested_blocks(labels: Sequence[str], block_count: int) -> list[list[str]]:
    """Split `labels` into contiguous blocks. Doubling `block_count` subdivides the same blocks."""
    block_indices = np.arange(len(labels)) * block_count // len(labels)
    return [
        [labels[index] for index in np.flatnonzero(block_indices == block).tolist()]
        for block in range(block_count)
    ]


def _read_candidates(tyings: Any, labels: list[str]) -> dict[str, dict[str, Any]]:
    """Return each candidate's arguments for `fit`, by name. `labels` are the free lambdas'."""
    if len(labels) < 2:
        raise ArgumentError(
            f"compare_tyings() needs at least two lambdas that are not fixed, not {len(labels)}."
        )
    if tyings is None:
        block_counts = [2**power for power in range(1, (len(labels) - 1).bit_length())]
        blocks = {
            f"{count} blocks": split_into_nested_blocks(labels, count) for count in block_counts
        }
        tyings = {"one lambda": "all", **blocks, "all free": None, "pooled": "pooled"}
    if isinstance(tyings, list | tuple):
        tyings = {"all free" if tie is None else str(tie): tie for tie in tyings}
    if not isinstance(tyings, Mapping) or not tyings:
        raise ArgumentError(
            "tyings must be a list of values for tie=, or a mapping from names to them, with at "
            f"least one entry, not {tyings!r}."
        )
    return {
        str(name): {"pool": True} if isinstance(tie, str) and tie == "pooled" else {"tie": tie}
        for name, tie in tyings.items()
    }
