"""The linear predictor and its variance at in-memory rows, for `prediction`.

A row is complete if it has no missing value in the variables that the model reads. The computations
use the complete rows only, and the results have NaN at the others.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from multipen.arguments.labels import find_terms
from multipen.arrays import Bools, Floats, Matrix, Variables, to_dense
from multipen.data.table import Table
from multipen.design.blocks import split_into_blocks
from multipen.design.indicators import IndicatorForm
from multipen.errors import AliasingWarning, ArgumentError, DataError, format_names, warn
from multipen.formula.array_interface import convert_new_data
from multipen.formula.model_inputs import check_exposure_link, compute_log_exposure
from multipen.formula.model_spec import ModelSpec
from multipen.formula.parsing.syntax import format_node
from multipen.formula.preprocessor import TransformedRows
from multipen.inference.covariance import Covariance
from multipen.inference.estimability import find_violations
from multipen.inference.new_levels import compute_prior_variance, count_levels, find_new_levels
from multipen.postfit.fit_state import FitState
from multipen.threads import configure_threads


@dataclass(frozen=True)
class PredictionRows:
    """The preprocessed rows to predict, and the terms to exclude."""

    state: FitState
    table: Table
    variables: Variables
    """At the complete rows only, as is `offset`."""
    offset: Floats
    is_complete: Bools
    exclude: list[str]
    """The labels of the excluded terms."""
    training_weights: Floats | None
    """The weights, if these are the rows used in the fit."""

    @classmethod
    def from_arguments(
        cls, state: FitState, new: Any, exclude: Any, offset: Any, exposure: Any, with_offset: bool
    ) -> Self:
        """Read the arguments of `predict`. Without `new`, the rows are those that were fitted."""
        spec, design = state.model_spec, state.design
        if not pd.api.types.is_list_like(exclude):
            exclude = [] if exclude is None else [exclude]
        excluded = [
            term.label for label in exclude for term in find_terms(label, design.terms, "exclude")
        ]
        training_values: dict[str, Floats] = {}
        if new is None:
            inputs, prepared = state.run.model.inputs, state.run.model.prepared
            table, dataset = inputs.table.select_rows(prepared.used_mask), prepared.dataset
            rows = TransformedRows(
                dataset.variables, prepared.formula_offset, np.ones(dataset.row_count, bool)
            )
            training_values = {
                name: getattr(inputs, name)[prepared.used_mask] for name in inputs.row_arguments
            }
            training_values["weights"] = dataset.row_weights
        else:
            table = Table.from_data(convert_new_data(new, spec.array_columns), "new")
            keys = [k for t in design.terms if t.label not in excluded for k in t.columns.keys]
            rows = spec.preprocessor.transform_table(table, keys, with_offset)

        summed_offset = rows.offset
        if exposure is not None:
            check_exposure_link(spec.family)
        for name, argument in (("offset", offset), ("exposure", exposure)):
            if argument is not None and name not in spec.row_arguments:
                _reject_second_offset(spec, name)
            if argument is None and name in spec.row_arguments and with_offset:
                argument = training_values.get(name, spec.argument_columns.get(name))
                if argument is None:
                    raise ArgumentError(
                        f"The model was fitted with an {name} given as values, so prediction needs "
                        f"{name}= too. Pass {name}={int(name == 'exposure')} to leave it out."
                    )
            if argument is not None:
                values = _read_row_values(table, argument, name)[rows.complete_mask]
                summed_offset = summed_offset + (
                    values if name == "offset" else compute_log_exposure(values)
                )
        weights = training_values.get("weights")
        return cls(
            state, table, rows.variables, summed_offset, rows.complete_mask, excluded, weights
        )

    def read_weights(self, argument: Any) -> Floats:
        """Return the observations' weights, from `argument` or its default; NaN if unknown."""
        spec = self.state.model_spec
        if argument is None:
            argument = self.training_weights if spec.row_arguments & {"weights", "trials"} else 1
        if argument is None:
            column = spec.argument_columns.get("weights")
            is_known = column in self.table.column_labels and "trials" not in spec.row_arguments
            argument = column if is_known else np.nan
        weights = _read_row_values(self.table, argument, "weights")
        if (weights < 0).any():
            raise DataError(f"weights must not be negative, but one is {np.nanmin(weights):g}.")
        return weights

    def predict_linear(self) -> pd.Series:
        """Return each row's linear predictor; NaN if the row is incomplete or not estimable."""
        values = self.state.design.matvec(
            self.variables, len(self.offset), self.state.coefficients, self.exclude
        )
        values[self._is_undetermined] = np.nan
        return pd.Series(self._expand_to_all_rows(values + self.offset), self.table.frame.index)

    def predict_terms(self) -> pd.DataFrame:
        """Return each term's contribution, without the intercept and the offset."""
        design, row_count, shifted = self.state.design, len(self.offset), self.state.coefficients
        coefficients = shifted - design.constant_coefficients * (design.shift @ shifted)
        # A null direction that involves an excluded term does not make the other terms inestimable.
        null_space = self.state.null_space.copy()
        for label in self.exclude:
            null_space[:, null_space[design.slices[label]].any(axis=0)] = 0
        violations, columns = self._check_estimability(null_space), {}
        for term in design.terms:
            if term.columns.keys and term.label not in self.exclude:
                theta = coefficients[design.slices[term.label]]
                values = (
                    term.columns.matvec(self.variables, slice(0, row_count), theta)
                    if row_count
                    else np.zeros(0)
                )
                values[violations @ null_space[design.slices[term.label]].any(axis=0)] = np.nan
                if term.label in self._prior_variances:
                    values[np.isinf(self._prior_variances[term.label])] = np.nan
                columns[term.label] = self._expand_to_all_rows(values + term.shift @ theta)
        return pd.DataFrame(columns, self.table.frame.index)

    def compute_variance(self, covariance: Covariance) -> Floats:
        """Return each linear predictor's variance; all NaN if any standard error is withheld."""
        if self.state.is_withheld.any():
            return np.full(len(self.is_complete), np.nan)
        design, rows = self.state.design, slice(0, len(self.offset))
        with configure_threads(design.width):
            matrices: Iterator[Matrix]
            if design.is_mostly_zeros and not self.exclude and len(self.offset):
                form = IndicatorForm.from_design(design)
                covariance = covariance.transform(form.matrix).map_roots(
                    lambda root: np.ascontiguousarray(to_dense(root))
                )
                matrices = (
                    form.build_rows(self.variables, block)
                    for block in split_into_blocks(rows, design.width)
                )
            else:
                matrices = (
                    design.build_block(self.variables, block, self.exclude)
                    for block in split_into_blocks(rows, design.width)
                )
            block_variances = [covariance.transform(x).variances for x in matrices]
        variance = np.concatenate([np.zeros(0), *block_variances])
        variance += self.state.scale * sum(self._prior_variances.values())
        variance[np.isnan(self.offset) | self._is_undetermined] = np.nan
        return self._expand_to_all_rows(variance)

    def list_new_level_variances(self) -> list[tuple[Floats, int]]:
        """Return the variance component of each random effect with a new level, and its df."""
        terms = {term.label: term for term in self.state.design.terms}
        return [
            (
                self._expand_to_all_rows(self.state.scale * variance),
                max(count_levels(terms[label]) - 1, 1),
            )
            for label, variance in self._prior_variances.items()
        ]

    @cached_property
    def _prior_variances(self) -> dict[str, Floats]:
        """By term label, the variance at unit scale that new levels add to each complete row."""
        state, design, variances = self.state, self.state.design, {}
        for term in design.terms if len(self.offset) else ():
            if term.label in self.exclude or not len(rows := find_new_levels(term, self.variables)):
                continue
            diagonals = design.penalty_diagonals[:, design.slices[term.label]]
            precision = state.nobs * state.lambdas @ diagonals
            variance = variances[term.label] = np.zeros(len(self.offset))
            variance[rows] = compute_prior_variance(term, self.variables, rows, precision)
            if np.isinf(variance).any():
                warn(
                    f"The prediction is NaN in {np.isinf(variance).sum()} of the rows: they have a "
                    f"new level in {term.label}, which has no penalty and so no distribution of "
                    "effects. Give it a positive lambda, or name it in exclude=.",
                    AliasingWarning,
                )
        return variances

    @cached_property
    def _is_undetermined(self) -> Bools:
        """Whether the fitted rows leave the linear predictor of each complete row undetermined."""
        is_undetermined = np.isinf(sum(self._prior_variances.values(), np.zeros(len(self.offset))))
        if self.state.null_space.size:
            is_undetermined[self._check_estimability(self.state.null_space).nonzero()[0]] = True
        return is_undetermined

    def _check_estimability(self, null_space: Floats) -> Matrix:
        """Return `find_violations` at the complete rows, and warn if there are any."""
        design, row_count = self.state.design, len(self.offset)
        violations = find_violations(design, null_space, self.variables, row_count, self.exclude)
        rows, directions = violations.nonzero()
        if len(rows):
            columns = np.flatnonzero(null_space[:, np.unique(directions)].any(axis=1))
            terms = [design.terms[index] for index in np.unique(design.term_indices[columns])]
            labels = [term.label for term in terms if term.columns.keys]
            first_label = self.table.frame.index[self.is_complete][rows[:1]].tolist()[0]
            cause = (
                "exclude= separates terms whose columns are aliased"
                if set(labels) & set(self.exclude)
                else "a level or a combination of levels has no training row, or columns that are "
                "collinear or constant in the training rows are not so in these"
            )
            warn(
                f"The prediction is NaN in {len(np.unique(rows))} of the rows, first at index "
                f"{first_label!r}, because the fit of {format_names(labels)} is not estimable "
                f"there: {cause}. Remove a redundant term, or penalise it with ridge() or bs='re'.",
                AliasingWarning,
            )
        return violations

    def _expand_to_all_rows(self, values: Floats) -> Floats:
        """Expand `values` from the complete rows to all rows, filling with NaN."""
        expanded = np.full(len(self.is_complete), np.nan)
        expanded[self.is_complete] = values
        return expanded


def _reject_second_offset(spec: ModelSpec, name: str) -> None:
    """Reject the argument `name`, which the fit did not have, if the fit had another offset."""
    for node in spec.preprocessor.offsets:
        raise ArgumentError(
            f"The formula has offset({format_node(node)}), so {name}= would count twice. "
            "Set that offset's columns in the new rows instead."
        )
    for other in spec.row_arguments & {"offset", "exposure"}:
        raise ArgumentError(
            f"The model was fitted with {other}=, so {name}= would count twice. "
            f"Give {other}= instead."
        )


def _read_row_values(table: Table, value: Any, name: str) -> Floats:
    """Read the per-row argument `name`. In prediction, a scalar is broadcast to every row."""
    return (
        np.full(len(table), float(value))
        if isinstance(value, Real)
        else table.read_numbers(value, name)
    )
