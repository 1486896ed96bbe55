"""Convert `ModelInputs` into a `PreparedModel`: the training `Dataset` and its `Preprocessor`.

`GAM` calls `prepare_model` for data in memory. `prepare_partitioned` handles Dask frames, and
shares `prepare_from_selection`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from multipen.arrays import Bools, Floats
from multipen.data.factor import Factor
from multipen.design.constant_columns import round_constant_columns
from multipen.design.dataset import Dataset
from multipen.errors import DataError, DataWarning, format_names, warn
from multipen.formula.expressions.covariates import as_covariate
from multipen.formula.model_inputs import ModelInputs
from multipen.formula.parsing.syntax import Name, Node, format_node
from multipen.formula.preprocessor import Preprocessor
from multipen.formula.row_selection import (
    RowCounts,
    RowSelection,
    build_dataset,
    list_required_columns,
    select_usable_rows,
)
from multipen.formula.terms.assemble import assemble_design
from multipen.formula.terms.expanded_formula import ExpandedFormula, expand_formula


@dataclass(frozen=True)
class PreparedModel:
    """A model whose rows are selected and whose design is built, ready for fitting."""

    dataset: Dataset
    preprocessor: Preprocessor
    used_mask: Bools
    """Which rows of the input table are in the dataset."""
    column_names: list[str]
    """The columns that the formula references."""
    formula_offset: Floats
    """The sum of the `offset()` terms. The dataset's offset also includes the `offset` argument."""
    missing_count: int
    zero_weight_count: int
    event_description: str | None
    """See `EncodedResponse.event_description`."""

    @property
    def has_trials(self) -> bool:
        """Whether the response is `cbind(successes, failures)`."""
        return self.dataset.example.trials is not None


def prepare_model(inputs: ModelInputs) -> PreparedModel:
    """Prepare a model whose data are in memory."""
    expanded = expand_formula(
        inputs.formula, inputs.table, inputs.argument_columns.values(), inputs.scope
    )
    selection = select_usable_rows(inputs, expanded)
    return prepare_from_selection(
        inputs, expanded, selection, selection.counts, lambda dataset, _: dataset
    )


def prepare_from_selection(
    inputs: ModelInputs,
    expanded: ExpandedFormula,
    selection: RowSelection,
    counts: RowCounts,
    build_full_dataset: Callable[[Dataset, Preprocessor], Dataset],
) -> PreparedModel:
    """Take the factor levels from `selection`, and build the design from the full dataset.

    `build_full_dataset` maps the dataset of the selected rows to that of all rows, which `counts`
    describes. For data in memory the two datasets are the same.
    """
    if not counts.used:
        cause = "the data are empty, or subset and weights exclude every row"
        if missing_names := sorted(counts.missing_columns | counts.undefined_expressions):
            cause = f"each has a missing value in {format_names(missing_names)}"
        raise DataError(f"No rows are left to fit: {cause}.")
    if counts.undefined:
        warn(
            f"{format_names(sorted(counts.undefined_expressions))} is undefined (NaN) in "
            f"{counts.undefined} of the rows, which are dropped.",
            DataWarning,
        )
    _check_random_effects(expanded, selection.values)
    covariates = {
        node: as_covariate(node, selection.values[node], expanded.matrix_columns)
        for node in expanded.covariates
    }
    values = {covariate.key: covariate.value for covariate in covariates.values()}
    variables = {key: v.codes if isinstance(v, Factor) else v for key, v in values.items()}
    levels = {key: v.levels for key, v in values.items() if isinstance(v, Factor)}
    nodes = {covariate.key: node for node, covariate in covariates.items()}
    preprocessor = Preprocessor(
        nodes, levels, expanded.offsets, selection.state, expanded.matrix_columns
    )

    dataset, response, offset = build_dataset(inputs, expanded, selection, variables)
    dataset = round_constant_columns(build_full_dataset(dataset, preprocessor))
    _warn_if_fractional_counts(dataset)
    design = assemble_design(
        expanded, covariates, dataset, inputs.knots, selection.state, inputs.select
    )
    return PreparedModel(
        dataset.with_design(design),
        replace(preprocessor, open_keys=design.open_keys),
        selection.used_mask,
        list_required_columns(inputs, expanded),
        offset,
        counts.missing,
        counts.zero_weight,
        response.event_description,
    )


def _check_random_effects(expanded: ExpandedFormula, values: Mapping[Node, Any]) -> None:
    """Reject a random effect that has an integer column and no factor.

    Identifiers read from a file are often integers, and would silently be fitted as one slope.
    """
    for term in expanded.penalized:
        term_values = {node: values[node] for node in term.random_covariates}
        if any(isinstance(value, Factor) or value.dtype == bool for value in term_values.values()):
            continue
        if integer_columns := [
            format_node(node)
            for node, value in term_values.items()
            if isinstance(node, Name)
            and value.ndim == 1
            and np.ptp(value) > 1
            and not (value % 1).any()
        ]:
            choices = "; ".join(
                f"factor({name}) for labels, or I({name}) for a slope" for name in integer_columns
            )
            raise DataError(
                f"{format_node(term.call)} has only numeric covariates, and so would be one slope. "
                f"An integer column is ambiguous here. Write {choices}."
            )


def _warn_if_fractional_counts(dataset: Dataset) -> None:
    """Warn of non-integer binomial or Poisson counts, for which a scale of 1 is not valid."""
    family = dataset.family

    def count_fractional_rows(partition: Dataset) -> int:
        y, trials = partition.response, 1 if family.name == "poisson" else partition.row_weights
        counts = (y * trials)[y != np.floor(y)]
        return int(np.count_nonzero(np.abs(counts - counts.round()) > 1e-3))

    if family.name in ("binomial", "poisson") and dataset.map_reduce(count_fractional_rows):
        hint = (
            "pass the trials as weights" if family.is_binomial else "pass counts with an exposure"
        )
        warn(
            f"Some of the {family.name} counts are not whole numbers, so the standard errors may "
            f"be wrong. Either {hint}, or use family='quasi{family.name}'.",
            DataWarning,
        )
