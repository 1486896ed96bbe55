"""`GAMResults.check`: residuals, tests of the basis dimension k, concurvity and convergence."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from multipen.arguments.method import read_seed
from multipen.arrays import Floats
from multipen.design.design import Design
from multipen.inference.smooth_diagnostics import compute_concurvity, run_k_index_test
from multipen.postfit.fit_state import FitState
from multipen.postfit.prediction import predict_training_linear
from multipen.postfit.residuals import Residuals
from multipen.reporting import diagnostic_plots
from multipen.solvers.compression import compress_rows, select_all_rows
from multipen.threads import configure_threads


@dataclass(frozen=True, repr=False)
class Check:
    """Diagnostics of a fit, from `GAMResults.check`. Printing it gives the findings."""

    converged: bool
    """Whether tuning ended at a minimum."""
    steepness: float
    """The largest component of the criterion's projected gradient; NaN with sparse terms."""
    basis: pd.DataFrame
    """Each smooth's `most_edf` (its maximum edf), `edf`, `k_index` and that index's `pvalue`.

    The k-index is the residuals' variance between neighbours divided by their total variance. If it
    is below 1 with a small p-value, and `edf` is near `most_edf`, raise k.
    """
    concurvity: pd.DataFrame
    """For each smooth, the fraction that the other terms could reproduce, from 0 to 1.

    `worst` is the maximum over all functions in the smooth's basis, and `observed` is the value for
    the fitted function.
    """
    residuals: pd.DataFrame
    """Each row's `linear`, `mean`, `response`, deviance `residual` and `normal_score`."""

    def __repr__(self) -> str:
        lines = [f"Tuning {'converged' if self.converged else 'DID NOT converge'}."]
        if not np.isnan(self.steepness):
            lines[0] += f" The largest gradient is {self.steepness:.1e}."
        if len(self.basis):
            table = self.basis.join(self.concurvity.add_prefix("concurvity_"))
            lines += ["", table.to_string(float_format="{:.3f}".format, na_rep=""), ""]
            has_small_k = (table["pvalue"] < 0.05) & (table["edf"] > 0.8 * table["most_edf"])
            lines += [
                f"{label}: k may be too small. Double it, and refit."
                for label in table.index[has_small_k]
            ]
            concurve = table.index[table["concurvity_observed"] > 0.8]
            lines += [f"{label}: the other terms can nearly reproduce it." for label in concurve]
        return "\n".join(lines).rstrip()

    def plot(self) -> Any:
        """Draw `residuals` in four panels, and return the figure."""
        return diagnostic_plots.plot_residual_diagnostics(self.residuals)


def compute_diagnostics(state: FitState, seed: int) -> Check:
    """Compute the diagnostics. `seed` seeds the permutation tests of k."""
    state.dataset.require_rows("check()")
    rng, fitted = np.random.default_rng(read_seed(seed)), Residuals(state)
    residuals = fitted.get_series("resid_deviance")
    columns = {
        "linear": predict_training_linear(state).to_numpy(),
        "mean": fitted.get_series("fittedvalues").to_numpy(),
        "response": state.dataset.response,
        "residual": residuals.to_numpy(),
    }
    table = pd.DataFrame(columns, residuals.index).dropna()
    ranks = table["residual"].to_numpy().argsort().argsort()
    table["normal_score"] = special.ndtri((ranks + 0.5) / len(ranks))
    basis = _build_basis_table(state, np.asarray(residuals, float), rng)
    return Check(
        state.converged,
        state.run.tuning.gradient_norm,
        basis,
        _build_concurvity_table(state),
        table,
    )


def _build_basis_table(
    state: FitState, residuals: Floats, rng: np.random.Generator
) -> pd.DataFrame:
    """Return `Check.basis`. Random effects have no neighbours, so their test is NaN."""
    dataset, edf, rows = state.dataset, state.term_edf, {}
    for term in dataset.design.terms:
        if spec := term.smooth_spec:
            test_result = np.nan, np.nan
            if not spec.random_keys:
                mask = ~np.isnan(residuals)
                if spec.level is not None:
                    mask &= dataset.variables[str(spec.by)] == spec.level
                covariates = np.column_stack([dataset.variables[key][mask] for key in spec.keys])
                test_result = run_k_index_test(covariates, residuals[mask], rng)
            rows[term.label] = len(term.names), edf[term.label], *test_result
    return pd.DataFrame(list(rows.values()), list(rows), ["most_edf", "edf", "k_index", "pvalue"])


def _build_concurvity_table(state: FitState) -> pd.DataFrame:
    """Return `Check.concurvity`, ignoring grouped terms, whose many columns could span anything."""
    dataset, rows = state.dataset, {}
    design = dataset.design
    is_included = np.array([not term.groups for term in design.terms])[design.term_indices]
    terms = tuple(term for term in design.terms if not term.groups)
    ungrouped = replace(
        dataset, design=Design(terms, design.constant_coefficients[is_included]), weights=None
    )
    if any(term.kind == "smooth" for term in terms):
        with configure_threads(ungrouped.matrix_order) as workers:
            root = compress_rows(ungrouped, select_all_rows, workers)[1][:, :-1]
            theta = state.run.final_fit.coefficients[is_included]
            for term in terms:
                if term.kind == "smooth":
                    rows[term.label] = compute_concurvity(
                        root, ungrouped.design.slices[term.label], theta
                    )
    return pd.DataFrame(list(rows.values()), list(rows), ["worst", "observed"])
