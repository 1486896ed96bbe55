"""`GAMResults` tables for grouped terms: groups, coefficients and the regularisation path."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from multipen.design.design import Design
from multipen.errors import ArgumentError
from multipen.postfit.coefficients import CoefficientInference
from multipen.postfit.fit_state import FitState
from multipen.postfit.lambdas import count_nonzeros, sum_edf
from multipen.reporting import plots
from multipen.threads import configure_threads

SPARSE_MULTIPLIERS = 2.0 ** (np.arange(20, -11, -1) / 4)
RIDGE_MULTIPLIERS = 10.0 ** (np.arange(18, -13, -1) / 6)


@dataclass(frozen=True, repr=False)
class Path:
    """The fits with all grouped terms' lambdas scaled by one multiplier, from `GAMResults.path`."""

    coefficients: pd.DataFrame
    """A row for each multiplier, in the data's units. Columns that stay at zero are left out."""
    # Quoted, because `inspect.signature` evaluates it and Series is not subscriptable.
    criterion: pd.Series
    """The criterion at each multiplier."""
    columns: pd.DataFrame
    """The `group` and the `spread` (standard deviation) of each column of `coefficients`."""

    def __repr__(self) -> str:
        nonzeros = (self.coefficients.abs() > 0).sum(axis=1)
        return pd.DataFrame({"criterion": self.criterion, "nonzeros": nonzeros}).to_string()

    def plot(self) -> Any:
        """Draw the coefficients above the criterion, and return the figure."""
        standardized = self.coefficients * self.columns["spread"]
        return plots.plot_coefficient_paths(standardized, self.columns["group"], self.criterion)


def get_group_table(state: FitState) -> pd.DataFrame:
    """Return the cached table with a row for each group."""
    return state.get_table("group_table", lambda: _build_group_table(state))


def _build_group_table(state: FitState) -> pd.DataFrame:
    design, tuning, fit = _get_grouped_design(state), state.run.tuning, state.run.final_fit
    lambdas: dict[str, list[float]] = {group.label: [] for group in design.groups}
    term_penalties = [(term, penalty) for term in design.terms for penalty in term.penalties]
    for (term, penalty), value in zip(term_penalties, tuning.lambdas.tolist(), strict=True):
        for index in penalty.groups or range(len(term.groups)):
            lambdas[term.groups[index].label].append(value)
    table = pd.DataFrame([dict(enumerate(values)) for values in lambdas.values()], list(lambdas))
    return table.set_axis(["lambda", "lambda_2"][: table.shape[1]], axis=1).assign(
        size=[group.size for group in design.groups],
        nonzeros=[count_nonzeros(fit, group.columns) for group in design.groups],
        edf=[sum_edf(fit, group.columns) for group in design.groups],
        loss_rise=state.run.engine.compute_loss_increases(tuning),
    )


def build_coefficient_table(state: FitState) -> pd.DataFrame:
    """Return a row for each column of the grouped terms."""
    columns, params = _build_column_table(state), CoefficientInference(state).params
    values = params.to_numpy()[columns.index]
    table = {"group": columns["group"], "coef": values, "standardized": values * columns["spread"]}
    return pd.DataFrame(table).set_axis(params.index[columns.index])


def compute_path(state: FitState, multipliers: Any) -> Path:
    """Refit with the grouped terms' lambdas scaled by each multiplier, in decreasing order."""
    design, columns = _get_grouped_design(state), _build_column_table(state)
    if multipliers is None:
        multipliers = SPARSE_MULTIPLIERS if design.is_sparse.any() else RIDGE_MULTIPLIERS
    factors = pd.to_numeric(pd.Series(np.ravel(multipliers)), errors="coerce").to_numpy(float)
    if not (len(factors) and ((factors > 0) & (factors < np.inf)).all()):
        raise ArgumentError(f"multipliers must be positive numbers, not {multipliers!r}.")
    index = pd.Index(np.unique(factors)[::-1], name="multiplier")
    is_scaled = [bool(term.groups) for term in design.terms for _ in term.penalties]
    log_lambdas = state.run.tuning.log_lambdas + np.outer(np.log(index), is_scaled)
    with configure_threads(state.dataset.matrix_order):
        coefficients, values = state.run.engine.compute_path(
            state.run.tuning, state.final, log_lambdas
        )
    coefficients = design.to_data_coefficients(coefficients.T)[columns.index]
    is_active = (np.abs(coefficients) > 0).any(axis=1)
    columns = columns.set_axis(pd.Index(design.names)[columns.index])[is_active]
    return Path(
        pd.DataFrame(coefficients[is_active].T, index, columns.index),
        pd.Series(values, index, name=state.criterion),
        columns,
    )


def _get_grouped_design(state: FitState) -> Design:
    """Return the design, which must have a grouped term."""
    design = state.design
    if not design.groups:
        raise ArgumentError("This model has no grouped term, such as ridge() or lasso().")
    return design


def _build_column_table(state: FitState) -> pd.DataFrame:
    """Return each grouped column's group and standard deviation, indexed by design column."""
    design = _get_grouped_design(state)
    codes = np.repeat(np.arange(len(design.groups)), [group.size for group in design.groups])
    deviations = np.concatenate(
        [
            t.standard_deviations[g.columns]
            for t in design.terms
            for g in t.groups
            if t.standard_deviations is not None
        ]
    )
    indices = np.concatenate([group.columns for group in design.groups])
    groups = pd.Categorical.from_codes(codes, pd.Index([group.label for group in design.groups]))
    return pd.DataFrame({"group": groups, "spread": deviations}, indices)
