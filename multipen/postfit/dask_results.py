"""Per-row results for a Dask frame, as lazy Dask collections.

`prediction` and `residuals` pass their in-memory functions here, to be mapped over the partitions.
"""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from multipen.arrays import Floats
from multipen.data.partitions import is_dask, make_empty_frame
from multipen.design.dataset import Dataset
from multipen.errors import ArgumentError
from multipen.formula.parsing.syntax import list_variable_names
from multipen.formula.prepare_partitioned import get_dask_rows
from multipen.postfit.fit_state import FitState


def get_dask_frame(state: FitState, new: Any) -> Any:
    """Return the Dask frame to predict: `new`, or the rows used. None if they are in memory."""
    if new is None and state.is_partitioned:
        rows = get_dask_rows(state.dataset)
        reader = rows.reader
        return _map_partitions(
            rows.partitions.frame, lambda frame: frame[reader.read_partition(frame)[1]]
        )
    return new if is_dask(new) else None


def map_training_partitions(state: FitState, compute: Callable[[Dataset], Floats]) -> Any:
    """Return a value for each row used, by applying `compute` to each partition's `Dataset`."""
    rows = get_dask_rows(state.dataset)
    reader = rows.reader

    # cloudpickle evaluates the annotations, and `pd.Series` fails at run time.
    def compute_partition(frame: pd.DataFrame) -> Any:
        dataset, is_used = reader.read_partition(frame)
        return pd.Series(compute(dataset) if dataset else np.zeros(0), frame.index[is_used])

    return _map_partitions(rows.partitions.frame, compute_partition)


def predict_partitions(
    state: FitState, new: Any, compute: Callable[[pd.DataFrame], Any], **row_arguments: Any
) -> Any:
    """Apply `compute` to each partition of `new`, reading only the columns that the model needs."""
    for name, value in row_arguments.items():
        if not isinstance(value, str | Real | None):
            raise ArgumentError(
                f"With a Dask frame, {name} must be a column's name or a number, "
                f"not {type(value).__name__}."
            )
    preprocessor, argument_columns = (
        state.model_spec.preprocessor,
        state.model_spec.argument_columns,
    )
    names = list_variable_names(*preprocessor.expressions.values(), *preprocessor.offsets)
    required = {
        column for name in names for column in preprocessor.matrix_columns.get(name, [name])
    }
    required |= {*argument_columns.values(), *row_arguments.values()}
    compute(make_empty_frame(new))  # raises any argument error now, not when Dask computes
    return _map_partitions(new[[label for label in new.columns if str(label) in required]], compute)


def _map_partitions(frame: Any, function: Callable[[pd.DataFrame], Any]) -> Any:
    return frame.map_partitions(function, meta=function(make_empty_frame(frame)))
