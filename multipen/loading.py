"""`multipen.load`: read a file that `GAMResults.save` wrote.

If the file contains the training rows, they are refitted when a result first needs them.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from multipen.arguments.keywords import validate_keywords
from multipen.data.table import Table
from multipen.errors import DataWarning, suppress_warnings, warn
from multipen.formula.model_inputs import ModelInputs
from multipen.formula.parsing.syntax import list_variable_names
from multipen.formula.preprocessor import Preprocessor
from multipen.model import GAM
from multipen.postfit.fit_state import FitRun, FitState, ModelData
from multipen.results import GAMResults
from multipen.solvers.splits import Splits
from multipen.storage.contents import FileContents, read_contents
from multipen.tuning.criteria import CRITERIA


@validate_keywords
def load(path: str | PathLike[str], functions: Mapping[str, Any] | None = None) -> GAMResults[GAM]:
    """Read results that `GAMResults.save` wrote. No code in the file is run.

    Parameters
    ----------
    path
        The file.
    functions
        Your own functions and objects that the formula uses, by their names there.

    Returns
    -------
    GAMResults
        Without the fitted rows, unless they were saved with `data=True`.

    Raises
    ------
    FileError
        If the file is corrupt, or from a newer release.
    FormulaError
        If one of `functions` behaves differently from the one that was fitted.
    """
    contents = read_contents(path, functions)
    refit = partial(_refit_saved_rows, contents) if contents.rows else None
    return GAMResults(FitState(refit, **contents.entries), _restore_model)


def _restore_model(data: ModelData) -> GAM:
    return GAM(data.inputs, data.prepared, data.warnings)


def _refit_saved_rows(contents: FileContents) -> FitRun:
    """Repeat the fit from the rows in the file."""
    assert contents.rows
    rows, entries = contents.rows, contents.entries
    spec, row_arguments, criterion = entries["model_spec"], rows["numbers"], entries["criterion"]
    inputs = ModelInputs.from_arguments(
        spec.formula,
        Table(_apply_level_order(rows["frame"], spec.preprocessor), rows["matrices"]),
        row_arguments.get("weights"),
        row_arguments.get("offset"),
        rows["subset"],
        "drop",
        rows["knots"],
        contents.scope,
        rows["select"],
    ).with_family(spec.family, row_arguments.get("exposure"))
    options = rows["fit"] | {"final": entries["final"], "seed": entries["seed"]}
    with suppress_warnings():  # the original fit issued these warnings, and the file stores them
        model = GAM.from_inputs(replace(inputs, array_columns=spec.array_columns))
        if CRITERIA[criterion].split_argument == "folds":
            options["folds"] = Splits(rows["held_out"], rows["training"])
        if CRITERIA[criterion].split_argument == "validation":
            held_out_indices = np.flatnonzero(model.prepared.used_mask)[rows["held_out"][0]]
            options["validation"] = np.isin(np.arange(len(inputs.table)), held_out_indices)
        run = model.fit(criterion, **options).state.run
        if not _is_same_fit(run, entries):  # the search has changed since the file was saved
            lambdas = dict(zip(spec.design.lambda_labels, entries["lambdas"], strict=True))
            options |= {"lambdas": lambdas, "tie": None, "pool": "auto"}
            run = model.fit(criterion, **options | {"bounds": None, "starts": None}).state.run
    if not _is_same_fit(run, entries):
        warn(
            "Refitting the saved rows gives a different fit from the saved one. Predictions and "
            "tables come from the saved fit, but residuals and checks from the new one.",
            DataWarning,
        )
    return run


def _apply_level_order(frame: pd.DataFrame, preprocessor: Preprocessor) -> pd.DataFrame:
    """Make each text factor categorical in its saved order, on which the coefficients depend."""
    frame = frame.copy(deep=False)
    for key, levels in preprocessor.levels.items():
        for name in frame.columns.intersection(list_variable_names(preprocessor.expressions[key])):
            column = frame[name]
            is_text = (
                preprocessor.state.column_kinds.get(name) == "labels" and column.dtype != "category"
            )
            if is_text and set(column.dropna()) == set(levels):
                frame[name] = pd.Categorical(column, levels)
    return frame


def _is_same_fit(run: FitRun, entries: dict[str, Any]) -> bool:
    """Return whether `run` reproduces the saved linear predictor, to 0.001 standard deviations."""
    dataset, design = run.model.prepared.dataset, entries["model_spec"].design
    saved_predictor = design.matvec(dataset.variables, dataset.row_count, entries["coefficients"])
    refitted_predictor = dataset.design.matvec(
        dataset.variables, dataset.row_count, run.final_fit.coefficients
    )
    return bool(
        np.abs(refitted_predictor - saved_predictor).max()
        <= 1e-3 * saved_predictor.std() + 1e-10 * np.abs(saved_predictor).max()
    )
