"""`ModelSpec`: the part of a model that prediction needs, without the training rows.

`GAM` creates it from a `PreparedModel`. It is kept in the `FitState`, and so in saved files.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from multipen.design.design import Design
from multipen.families import Family
from multipen.formula.limits import check_width
from multipen.formula.model_inputs import ModelInputs
from multipen.formula.prepare import PreparedModel
from multipen.formula.preprocessor import Preprocessor
from multipen.penalties import ConvexPenalty, QuadraticPenalty


@dataclass(frozen=True)
class ModelSpec:
    """The state that maps new data to model-matrix rows. `GAM` documents the shared attributes."""

    formula: str
    family: Family
    design: Design
    preprocessor: Preprocessor
    row_arguments: frozenset[str]
    """Which of "weights", "offset", "exposure" and "trials" the training data had."""
    argument_columns: Mapping[str, str]
    """See `ModelInputs.argument_columns`."""
    array_columns: dict[str, list[str] | None] | None
    """See `ModelInputs.array_columns`."""

    @classmethod
    def from_prepared_model(cls, inputs: ModelInputs, prepared: PreparedModel) -> Self:
        """Extract the specification, keeping no reference to the training rows."""
        row_arguments = inputs.row_arguments + ["trials"] * prepared.has_trials
        return cls(
            inputs.formula.text,
            inputs.family,
            prepared.dataset.design,
            prepared.preprocessor,
            frozenset(row_arguments),
            inputs.argument_columns,
            inputs.array_columns,
        )

    @property
    def penalties(self) -> dict[str, pd.DataFrame]:
        """The matrix S of each quadratic penalty, by label."""
        design, matrices = self.design, {}
        for term in design.terms:
            for penalty in term.penalties:
                if isinstance(penalty, QuadraticPenalty) and not isinstance(penalty, ConvexPenalty):
                    names = [term.names[index] for index in term.get_penalty_columns(penalty)]
                    check_width(len(names), f"The matrix of {penalty.label}")
                    root = np.diag(np.sqrt(penalty.diagonal))
                    if term.label in design.mixing_matrices:
                        root = np.linalg.solve(design.mixing_matrices[term.label].T, root)
                    matrices[penalty.label] = pd.DataFrame(root @ root.T, names, names)
        return matrices

    @property
    def knots(self) -> dict[str, Any]:
        """A copy of the knots of each smooth, by term label."""
        terms = self.design.terms
        return {t.label: t.columns.knots.copy() for t in terms if hasattr(t.columns, "knots")}
