"""Data-dependent errors and warnings, which `GAM.fit` checks for before and after tuning."""

from functools import partial
from math import prod

import numpy as np

from multipen.arrays import Bools, Ints
from multipen.design.dataset import Dataset
from multipen.design.design import Design
from multipen.errors import (
    AliasingWarning,
    ConvergenceWarning,
    DataError,
    DataWarning,
    SeparationWarning,
    format_names,
    warn,
)
from multipen.formula.limits import check_width
from multipen.inference.final_fit import FinalFit, FinalMode
from multipen.inference.glm_fit import GLMFinalFit
from multipen.solvers.problem import LeastSquaresProblem
from multipen.tuning.lambda_map import LambdaMap
from multipen.tuning.tune import TuningResult


def check_unpenalized_width(design: Design, is_active: Bools) -> None:
    """Reject lambdas of zero (false in `is_active`) that leave too many columns unpenalised."""
    penalties = zip(design.penalty_columns, is_active, strict=True)
    inactive_widths = (len(columns) for columns, is_positive in penalties if not is_positive)
    if not design.is_sparse.any():
        check_width(sum(inactive_widths), "The part with lambdas of zero")


def check_random_effects(dataset: Dataset, lambda_map: LambdaMap) -> None:
    """Reject a random intercept whose variance is confounded with the family's estimated scale."""
    design = dataset.design
    if not dataset.family.has_scale:
        return
    for term in design.terms:
        if not (term.is_random and term.penalties and term.smooth_spec):
            continue
        keys, variables = term.columns.keys, dataset.example.variables
        # A random slope's variance differs between rows, so it is not confounded with the scale.
        if any(variables[key].dtype.kind == "f" for key in keys):
            continue
        level_counts = [int(variables[key].max()) + 1 for key in keys]
        # A lambda that is fixed, or tied to another term's, is not estimated from this term.
        index = design.lambda_labels.index(term.penalties[0].label)
        ties = [tie for tie in lambda_map.tied_groups if index in tie]
        tied_terms = {
            design.term_indices[design.penalty_columns[j][0]] for tie in ties for j in tie
        }
        tied_keys = {design.terms[j].columns.keys for j in tied_terms}
        if prod(level_counts) < dataset.row_count or tied_keys != {keys}:
            continue
        if dataset.map_reduce(partial(_count_cell_rows, keys, level_counts)).max() == 1:
            raise DataError(
                f"{term.label}: each level of {':'.join(keys)} has one row, so under the "
                f"{dataset.family.name} family its variance cannot be separated from the residual "
                "variance. Remove the term, or fix its lambda with lam=."
            )


def _count_cell_rows(keys: tuple[str, ...], level_counts: list[int], partition: Dataset) -> Ints:
    """Count the rows in each combination of the levels of the factors `keys`."""
    cells = np.ravel_multi_index([partition.variables[key] for key in keys], level_counts)
    return np.bincount(cells, minlength=prod(level_counts))


def check_problem(problem: LeastSquaresProblem, design: Design, final: FinalMode) -> None:
    """Reject a model with no residual degrees of freedom, and warn of unidentifiable columns."""
    row_count = problem.row_count
    if final == "train" and problem.folds:
        row_count = int(problem.folds.training_equations.row_counts[0])
    if problem.null_dimension >= row_count:
        raise DataError(
            f"The unpenalised terms alone can fit the {row_count} rows exactly. "
            "Use fewer terms, or move some into ridge()."
        )
    if problem.penalties.shape[1] == 0 and not design.is_sparse.any():
        raise DataError("Every column of the model is zero. Add an intercept or another term.")
    if len(aliased := problem.coordinates.aliased):
        names = format_names(problem.dataset.design.names[index] for index in aliased)
        warn(
            f"These columns are aliased with earlier ones, and get a coefficient of zero: {names}. "
            "The fitted values are not affected.",
            AliasingWarning,
        )
    if final == "train" and problem.coordinates.training_null_space.size:
        warn(
            "The training rows leave some coefficients undetermined, as when a level occurs only "
            "in the validation rows. The holdout loss gives them the mean effect of their term. "
            "Their standard errors, and predictions that depend on them, are NaN.",
            AliasingWarning,
        )


def check_fit(tuning: TuningResult, fit: FinalFit) -> None:
    """Warn of too few held-out rows, separation, non-convergence and interpolation."""
    splits, free_count = fit.problem.splits, len(tuning.optimum.log_lambdas)
    if splits and (held_out_count := sum(splits.held_out_sizes)) <= free_count and not tuning.pools:
        warn(
            f"Only {held_out_count} rows are held out to tune {free_count} lambdas, which can fit "
            "them exactly. Hold out more rows, or use cross-validation.",
            DataWarning,
        )
    is_sparse = fit.column_reduction.full_dataset.design.is_sparse.any()
    if isinstance(fit, GLMFinalFit) and fit.separating_terms:
        warn(
            f"Separation: {format_names(fit.separating_terms)} can predict some responses "
            "perfectly. Their coefficients have no finite estimate, and stop at large values where "
            "a Wald test has no power. Put such a column in ridge(), merge rare levels, or "
            "lower k.",
            SeparationWarning,
        )
    elif not fit.converged or (is_sparse and not tuning.converged):
        warn(
            "The lambda search, or the fit at the selected lambdas, did not converge. Larger "
            "lambdas or fewer collinear columns may help.",
            ConvergenceWarning,
        )
    elif not tuning.converged:
        warn(
            f"Tuning stopped short of an optimum, with a gradient of {tuning.gradient_norm:.2g}. "
            "See results.trace. Narrower bounds= or fewer coefficients may help.",
            ConvergenceWarning,
        )
    if fit.problem.uses_kernels and not (is_sparse or fit.interpolates or fit.problem.is_exact_fit):
        _check_lower_bounds(tuning, fit.problem.dataset.design.lambda_labels)
    if fit.interpolates:
        warn(
            "The fit interpolates the rows, so the noise cannot be estimated: the scale, standard "
            "errors and AIC are NaN."
            + ("" if is_sparse else " criterion='gcv' does not interpolate."),
            DataWarning,
        )


def _check_lower_bounds(tuning: TuningResult, labels: list[str]) -> None:
    """Warn of a lambda at a default lower bound, below which the criterion would still decrease."""
    optimum, lambda_map = tuning.optimum, tuning.lambda_map
    is_at_bound = (optimum.log_lambdas <= tuning.bounds.lower) & np.isinf(
        lambda_map.log_bounds[:, 0]
    )
    indices = np.flatnonzero(
        lambda_map.matrix @ (is_at_bound & (optimum.score.gradient > 1))
    ).tolist()
    if indices:
        warn(
            f"The lambda of {format_names(labels[index] for index in indices)} stopped at the "
            "minimum value that rounding error allows. Transform a very skewed covariate.",
            ConvergenceWarning,
        )
