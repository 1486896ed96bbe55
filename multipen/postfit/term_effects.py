"""A term's effect on the link scale, its derivatives and its partial residuals, as tidy frames.

`GAMResults.term_frame`, `.derivatives`, `.partial_residuals` and `.plot` call this, as does the
report. Each frame has the term's covariates first, and the computed columns after them.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from multipen.arguments.labels import find_terms
from multipen.arguments.method import read_seed
from multipen.arrays import Floats
from multipen.design.design import Design
from multipen.design.term import Term
from multipen.errors import ArgumentError, UnsupportedError
from multipen.formula.grids import GridBuilder
from multipen.inference.bands import compute_sidak_multiplier, simulate_band_multiplier
from multipen.inference.covariance import Covariance
from multipen.inference.intervals import compute_t_multiplier
from multipen.postfit.coefficients import CoefficientInference
from multipen.postfit.fit_state import MAX_WIDTH_FOR_ALL_COVARIANCES, FitState
from multipen.postfit.groups import build_coefficient_table
from multipen.postfit.notes import attach_notes, list_coefficient_notes
from multipen.postfit.residuals import Residuals
from multipen.reporting import term_plots

MAX_PANELS = 60
STENCILS = {1: (2.0**-17, (-0.5, 0, 0.5)), 2: (2.0**-13, (1, -2, 1))}
"""By order, a central difference: its step as a fraction of the range, and its weights."""
ROUNDING_TOLERANCE = 1e-4
"""An unpenalised column's derivative is set to zero below this size, relative to the column's."""
MIN_NORMAL_DF = 30
"""With fewer residual degrees of freedom, pointwise bands use t in place of the normal."""


@dataclass(frozen=True)
class TermEffects:
    """The term effects of one fit, with pointwise or simultaneous bands that cover 1 - alpha."""

    state: FitState
    fit_residuals: Residuals
    """The caller's instance, so that its cached linear predictor is reused."""
    alpha: float = 0.05
    simultaneous: bool = False
    seed: int = 0

    def plot(self, labels: Any, residuals: bool, rug: bool) -> Any:
        """Draw the terms in `labels`, by default all but the intercept, and return the figure."""
        if not pd.api.types.is_list_like(labels):
            labels = list(self._terms) if labels is None else [labels]
        term_labels = [term.label for label in labels for term in self._find_terms(label)]
        if not 0 < len(term_labels) <= MAX_PANELS:
            raise ArgumentError(
                f"A figure shows from 1 to {MAX_PANELS} terms, not {len(term_labels)}. "
                "Choose with terms=."
            )
        return term_plots.plot_panels(
            [self.build_panel(label, residuals) for label in term_labels], rug
        )

    def build_panel(self, label: str, residuals: bool = False) -> term_plots.Panel:
        """Return the data for one term's plot. `residuals` is whether to draw partial residuals."""
        term = self._terms[label]
        # Residuals that were requested without the rows must raise NoRowsError.
        uses_rows = residuals or self.state.has_rows
        return term_plots.Panel(
            term.label,
            float(self.state.term_edf[term.label]),
            self.build_effect_frame(label, None),
            self.compute_partial_residuals(label)
            if uses_rows and self._grids.has_grid(term)
            else None,
            residuals and not _has_numeric_multiplier(term),
            self._select_coefficient_rows(term) if term.groups else None,
        )

    def build_effect_frame(self, label: str, points: Any) -> pd.DataFrame:
        """Return a term's effect over its grid, or its coefficients if it has no grid."""
        return self._stack_levels(label, lambda term: self._evaluate_effect(term, points))

    def build_derivative_frame(self, label: str, order: Any, points: Any) -> pd.DataFrame:
        """Differentiate a smooth of one covariate over its grid, by central differences."""
        return self._stack_levels(label, lambda term: self._differentiate_term(term, order, points))

    def compute_partial_residuals(self, label: str) -> pd.DataFrame:
        """Return a term's effect at the fitted rows, and that plus the working residual."""
        return pd.concat(map(self._compute_residuals, self._find_terms(label)))

    def _stack_levels(self, label: str, evaluate: Callable[[Term], pd.DataFrame]) -> pd.DataFrame:
        """Concatenate the frames of the terms that `label` names, with the notes on their bands."""
        terms, state = self._find_terms(label), self.state
        frame = pd.concat(map(evaluate, terms), ignore_index=True)
        slices = (self._design.slices[term.label] for term in terms)
        notes = (note for columns in slices for note in list_coefficient_notes(state, columns))
        return attach_notes(frame, list(dict.fromkeys(notes)))

    def _evaluate_effect(self, term: Term, points: Any) -> pd.DataFrame:
        if not self._grids.has_grid(term):
            columns = self._design.slices[term.label]
            estimates = self._inference.params, self._inference.bse
            values, errors = (np.asarray(series)[columns] for series in estimates)
            names = {"coefficient": pd.Categorical(term.names, term.names)}
            multiplier = np.where(
                self.state.is_biased[columns], np.nan, self._compute_multiplier(term, len(values))
            )
            return _build_frame(names, _build_band("effect", values, errors, multiplier))
        grid = self._grids.build_regular_grid(term, points)
        rows = term.evaluate(grid.variables, slice(0, grid.point_count))
        with_mean = not (term.is_random or _has_numeric_multiplier(term))
        return _build_frame(
            grid.display_values, self._estimate_band("effect", term, rows, with_mean)
        )

    def _differentiate_term(self, term: Term, order: Any, points: Any) -> pd.DataFrame:
        if isinstance(order, bool) or order not in tuple(STENCILS):
            raise ArgumentError(f"order must be 1 or 2, not {order!r}.")
        if (
            term.smooth_spec is None
            or len(term.smooth_spec.keys) > 1
            or term.smooth_spec.random_keys
        ):
            raise UnsupportedError(f"Derivatives need a smooth of one covariate, not {term.label}.")
        (margin,), (key,) = term.smooth_spec.margins, term.smooth_spec.keys
        assert margin.traits
        if order > 1 and (margin.basis, margin.traits.orders[0]) in (("tp", 1), ("ps", 0)):
            raise ArgumentError(f"{term.label} is piecewise linear. Use order=1, or raise its m=.")
        grid, (relative_step, weights) = (
            self._grids.build_regular_grid(term, points),
            STENCILS[order],
        )
        x, all_rows = grid.variables[key], slice(0, grid.point_count)
        # The step is a power of two, so that adding it to x is exact.
        step = relative_step * 2.0 ** np.round(np.log2(np.ptp(x)))
        shifted = ({**grid.variables, key: x + shift} for shift in (-step, 0, step))
        values = np.array([term.evaluate(variables, all_rows) for variables in shifted])
        rows = np.tensordot(weights, values, 1) / step**order
        # A linear column's second difference is rounding error, which its coefficient magnifies.
        changes = np.abs(rows).max(axis=0) * np.ptp(x) ** order
        diagonals = self._design.penalty_diagonals[:, self._design.slices[term.label]]
        is_negligible = changes < ROUNDING_TOLERANCE * np.abs(values).max(axis=(0, 1))
        rows[:, ~diagonals.any(axis=0) & is_negligible] = 0
        return _build_frame(
            grid.display_values, self._estimate_band("derivative", term, rows, False)
        )

    def _compute_residuals(self, term: Term) -> pd.DataFrame:
        model = self.state.run.model
        dataset = model.prepared.dataset
        rows, covariates = self._grids.get_observed_values(term, model.inputs, model.prepared)
        effect = term.columns.matvec(dataset.variables, rows, self._get_coefficients(term))
        residuals = self._working_residuals.iloc[rows]
        columns = {"effect": effect, "partial_residual": effect + residuals.to_numpy()}
        return _build_frame(covariates, columns).set_axis(residuals.index)

    @property
    def _design(self) -> Design:
        return self.state.design

    @property
    def _grids(self) -> GridBuilder:
        return GridBuilder(self.state.model_spec.preprocessor, self.state.variable_ranges)

    @cached_property
    def _terms(self) -> dict[str, Term]:
        return {term.label: term for term in self._design.terms if term.columns.keys}

    def _find_terms(self, label: str) -> list[Term]:
        return find_terms(label, list(self._terms.values()), "term")

    @cached_property
    def _working_residuals(self) -> pd.Series:
        return self.fit_residuals.get_series("resid_working")

    @cached_property
    def _inference(self) -> CoefficientInference:
        return CoefficientInference(self.state)

    def _select_coefficient_rows(self, term: Term) -> pd.DataFrame:
        table = build_coefficient_table(self.state)
        return table[table.index.isin(term.names)]

    def _get_coefficients(self, term: Term) -> Floats:
        return self.state.coefficients[self._design.slices[term.label]]

    def _estimate_band(
        self, name: str, term: Term, rows: Floats, with_mean: bool
    ) -> dict[str, Floats]:
        """Return `rows` times the term's coefficients, with standard errors and a band.

        If `with_mean`, the errors include the uncertainty in the mean of the other terms.
        """
        state, columns = self.state, self._design.slices[term.label]
        values = rows @ self._get_coefficients(term)
        mean = state.column_means.copy() if with_mean else np.zeros(self._design.width)
        mean[columns] = 0
        term_selection = sparse.eye_array(term.columns.width, self._design.width, k=columns.start)
        selection = sparse.vstack([term_selection, sparse.csr_array(mean[None])], "csr")
        covariance = self._covariance.transform(selection)
        rows = np.column_stack([rows, np.ones(len(rows))])
        errors = np.sqrt(covariance.transform(rows).variances)
        if (state.is_withheld | state.is_undetermined)[columns].any():
            errors[:] = np.nan
        multiplier = self._compute_multiplier(term, len(rows))
        if state.is_biased[columns].any():
            multiplier = np.nan
        elif self.simultaneous and not term.is_random and np.isfinite(errors).all():
            rng = np.random.default_rng(read_seed(self.seed))
            multiplier = simulate_band_multiplier(
                rows, covariance.matrix, self.alpha, self._get_df(term), rng
            )
        return _build_band(name, values, errors, multiplier)

    @cached_property
    def _covariance(self) -> Covariance:
        """The bands' covariance. With the lambdas taken as known, simultaneous ones undercover."""
        if self.simultaneous and self._design.width <= MAX_WIDTH_FOR_ALL_COVARIANCES:
            with suppress(UnsupportedError):
                return self.state.get_covariance("unconditional")
        return self.state.get_covariance(None)

    @cached_property
    def _coefficient_df(self) -> Floats:
        return self.state.compute_coefficient_df()

    def _get_df(self, term: Term) -> float:
        return float(self._coefficient_df[self._design.slices[term.label]].min())

    def _compute_multiplier(self, term: Term, estimate_count: int) -> float:
        """Return the standard errors' multiplier: pointwise, or Šidák's for a simultaneous band."""
        df = self._get_df(term)
        pointwise = compute_t_multiplier(self.alpha, df if df < MIN_NORMAL_DF else np.inf)
        return (
            compute_sidak_multiplier(estimate_count, self.alpha, df)
            if self.simultaneous
            else pointwise
        )


def _build_band(
    name: str, values: Floats, errors: Floats, multiplier: float | Floats
) -> dict[str, Floats]:
    margin = multiplier * errors
    return {name: values, "std_error": errors, "lower": values - margin, "upper": values + margin}


def _has_numeric_multiplier(term: Term) -> bool:
    """Return whether a numeric variable multiplies the plotted effect, as a numeric `by` does."""
    spec = term.smooth_spec
    if spec is None:
        return False
    has_slope = any(0 in margin.level_counts for margin in spec.margins)
    return has_slope or (spec.by is not None and spec.level is None)


def _build_frame(covariates: dict[str, Any], columns: dict[str, Floats]) -> pd.DataFrame:
    """Join `covariates` and `columns`. A covariate with a reserved name gets the suffix "_"."""
    names = (f"{name}_" if name in term_plots.VALUE_COLUMNS else name for name in covariates)
    return pd.DataFrame(dict(zip(names, covariates.values(), strict=True)) | columns)
