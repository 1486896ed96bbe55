"""`ModelInputs`: the validated arguments of `gam`, with a copy of the columns that it may read.

`GAM`, the scikit-learn estimators and `load` create it, and `prepare` consumes it.
"""

import reprlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from multipen.arrays import Bools, Floats
from multipen.data.columns import ColumnKind, infer_column_kind, read_column
from multipen.data.factor import Factor
from multipen.data.matrices import stack_matrices
from multipen.data.partitions import is_dask, make_empty_frame
from multipen.data.table import Table
from multipen.errors import ArgumentError, DataError
from multipen.families import Family, Gaussian, as_family
from multipen.formula.parsing.parser import Formula, parse_formula
from multipen.formula.parsing.syntax import Literal, Name, iter_nodes
from multipen.formula.scope import capture_scope


@dataclass(frozen=True)
class ModelInputs:
    """A parsed formula and its data. Each per-row array has one entry per row of `table`."""

    formula: Formula
    scope: Mapping[str, Any]
    table: Table
    weights: Floats | None
    offset: Floats | None
    subset: Bools
    argument_columns: Mapping[str, str]
    """The column name passed as each of weights, offset, exposure, subset, folds and validation."""
    drop_missing: bool
    knots: Mapping[str, Floats]
    family: Family = field(default_factory=Gaussian)
    exposure: Floats | None = None
    array_columns: dict[str, list[str] | None] | None = None
    """In the array interface, the column names of each argument, or None for a matrix."""
    select: bool = False
    dask_frame: Any = None
    """The data, if they are a Dask frame. `table` then has the same columns and no rows."""

    @classmethod
    def from_arguments(
        cls,
        formula_text: str,
        data: Any,
        weights: Any,
        offset: Any,
        subset: Any,
        missing: str,
        knots: Any,
        scope: Mapping[str, Any] | None = None,
        select: bool = False,
    ) -> Self:
        """Validate the arguments of `gam`. `scope` defaults to the caller's variables."""
        dask_frame = data.copy() if is_dask(data) else None
        formula = parse_formula(formula_text)
        table = Table.from_data(data if dask_frame is None else make_empty_frame(data))
        if missing not in ("drop", "raise"):
            raise ArgumentError(f"missing must be 'drop' or 'raise', not {missing!r}.")
        arguments = {"weights": weights, "offset": offset, "subset": subset}
        _check_dask_arguments(dask_frame, arguments)
        columns = {name: value for name, value in arguments.items() if isinstance(value, str)}
        table = table.make_snapshot(_find_referenced_names(formula, columns.values()))
        if scope is None:
            scope = capture_scope(formula, {*table.column_labels, *table.matrices}, len(table))
        return cls(
            formula,
            scope,
            table,
            None if weights is None else table.read_numbers(weights, "weights"),
            None if offset is None else table.read_numbers(offset, "offset"),
            np.ones(len(table), dtype=bool)
            if subset is None
            else table.read_mask(subset, "subset"),
            columns,
            missing == "drop",
            _parse_knots(knots),
            select=bool(select),
            dask_frame=dask_frame,
        )

    def with_family(self, family: Any, exposure: Any) -> Self:
        """Return a copy with the validated `family` and `exposure` arguments."""
        inputs = replace(self, family=as_family(family))
        if exposure is None:
            return inputs
        check_exposure_link(inputs.family)
        _check_dask_arguments(self.dask_frame, {"exposure": exposure})
        inputs = replace(inputs, exposure=self.table.read_numbers(exposure, "exposure"))
        if not isinstance(exposure, str):
            return inputs
        inputs = replace(inputs, table=inputs.table.make_snapshot([exposure]))
        return inputs.with_argument_column("exposure", exposure)

    @property
    def row_arguments(self) -> list[str]:
        """Which of "weights", "offset" and "exposure" were passed."""
        names = ("weights", "offset", "exposure")
        return [name for name in names if getattr(self, name) is not None]

    @property
    def nonzero_weight_mask(self) -> Bools:
        """Which rows are in `subset` and have a nonzero weight."""
        return self.subset & (True if self.weights is None else self.weights != 0)

    def with_partition(self, frame: pd.DataFrame) -> Self:
        """Return a copy whose data are `frame`, one partition of the Dask frame."""
        table, columns = Table(frame), self.argument_columns
        arrays: dict[str, Any] = {
            name: table.read_numbers(columns[name], name) for name in self.row_arguments
        }
        subset = np.ones(len(table), dtype=bool)
        if "subset" in columns:
            subset = table.read_mask(columns["subset"], "subset")
        return replace(self, table=table, subset=subset, **arrays)

    def with_argument_column(self, argument: str, column: str) -> Self:
        """Return a copy that reserves `column` for `argument`, so that no wildcard matches it."""
        return replace(self, argument_columns={**self.argument_columns, argument: column})

    def append_validation_rows(
        self, validation: Table, required_names: list[str], kinds: Mapping[str, ColumnKind]
    ) -> Self:
        """Append the rows of `validation`, which must have `required_names` with these `kinds`."""
        arrays: dict[str, Any] = {}
        # Copy first, because `pd.concat` shares Arrow buffers with its inputs.
        validation = validation.make_snapshot(set(required_names) - validation.matrices.keys())
        for argument in self.row_arguments:
            if argument not in self.argument_columns:
                raise ArgumentError(
                    f"{argument} was passed as an array, so it has no values for the validation "
                    "frame. Put it in a column of both frames, and pass that column's name."
                )
            appended = validation.read_numbers(self.argument_columns[argument], argument)
            arrays[argument] = np.concatenate([getattr(self, argument), appended])
        training = self.table
        required_columns = [name for name in required_names if name not in training.matrices]
        numeric_names = [
            name for name in training.numeric_indices if name in validation.numeric_indices
        ]
        numeric_frames = [
            table.frame.iloc[:, [table.numeric_indices[name] for name in numeric_names]].set_axis(
                numeric_names, axis=1
            )
            for table in (training, validation)
        ]
        columns = {
            name: _concatenate_columns(
                training.get_column(name),
                validation.get_column(name, "The validation frame"),
                "numbers" if name in training.numeric_indices else kinds.get(name),
            )
            for name in set(required_columns).difference(numeric_names)
        }
        for name in training.column_labels.keys() & validation.column_labels.keys() - {
            *columns,
            *numeric_names,
        }:
            with suppress(DataError):  # A duplicate column name, which the model does not use.
                pair = [training.get_column(name), validation.get_column(name)]
                columns[name] = pd.concat(pair, ignore_index=True)
        index = training.frame.index.append(validation.frame.index)
        numeric_frame = pd.concat(numeric_frames, ignore_index=True)
        frame = pd.concat([numeric_frame, pd.DataFrame(columns, range(len(index)))], axis=1)
        frame = frame[[name for name in training.column_labels if name in frame.columns]].set_axis(
            index
        )
        matrices = {}
        for name in training.matrices.keys() & set(required_names):
            if name not in validation.matrices:
                raise DataError(f"The validation data need the matrix {name!r}.")
            matrices[name] = stack_matrices(
                training.matrices[name], validation.matrices[name], name
            )
        subset = np.ones(len(validation), dtype=bool)
        if self.argument_columns.get("subset") in validation.column_labels:
            subset = validation.read_mask(self.argument_columns["subset"], "subset")
        subset = np.concatenate([self.subset, subset])
        return replace(self, table=Table(frame, matrices), subset=subset, **arrays)


def check_exposure_link(family: Family) -> None:
    """Require a log link, the only link under which an offset multiplies the mean."""
    if family.link != "log":
        raise ArgumentError(
            f"exposure needs a log link, and this family has the {family.link} link. Use offset."
        )


def compute_log_exposure(exposure: Floats) -> Floats:
    """Return log(exposure), the equivalent offset. `exposure` must be positive."""
    if (exposure <= 0).any():
        raise DataError(
            f"exposure must be positive, but the minimum is {np.nanmin(exposure):g}. "
            "Drop those rows."
        )
    return np.asarray(np.log(exposure))


def _find_referenced_names(formula: Formula, argument_columns: Iterable[str]) -> set[str] | None:
    """Return the names that a model may read, or None if a wildcard may match any column."""
    names = set(argument_columns)
    for node in (*iter_nodes(formula.response), *iter_nodes(formula.terms)):
        match node:
            case Name(name):
                names.add(name)
            case Literal(str(pattern)):
                names.add("." if set(pattern) & set("*?[") else pattern)
    return None if "." in names else names


def _check_dask_arguments(dask_frame: Any, arguments: Mapping[str, Any]) -> None:
    for name, value in arguments.items():
        if dask_frame is not None and not isinstance(value, str | None):
            raise ArgumentError(
                f"With a Dask frame, {name} must be a column's name, but its type is "
                f"{type(value).__name__}."
            )


def _concatenate_columns(
    training: pd.Series, validation: pd.Series, kind: ColumnKind | None
) -> pd.Series:
    """Concatenate two columns, preserving the kind and the category order of `training`."""
    is_present = validation.notna().to_numpy()
    if kind and is_present.any():
        read_column(validation[is_present], kind)  # Raises if the values are of another kind.
    if isinstance(training.dtype, pd.CategoricalDtype):
        old, new = Factor.from_values(training), Factor.from_values(validation)
        known_levels = set(map(str, old.levels))
        levels = [*old.levels, *(level for level in new.levels if str(level) not in known_levels)]
        codes = np.concatenate([old.codes, new.recode(levels).codes])
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(levels), old.ordered))
    return pd.concat([training, validation], ignore_index=True)


def _parse_knots(knots: Any) -> dict[str, Floats]:
    if knots is None:
        return {}
    if not isinstance(knots, Mapping):
        raise ArgumentError(
            "knots must map each covariate to its knots, as in {'x': [0, 1, 2]}, but is "
            f"{reprlib.repr(knots)}."
        )
    parsed = {}
    for key, values in knots.items():
        column = pd.Series(
            values
            if isinstance(values, pd.Series | pd.Index)
            else np.ravel(list(values) if isinstance(values, set) else values),
            name=f"knots[{key}]",
        )
        kind = "labels" if column.empty or column.isna().any() else infer_column_kind(column)
        if (
            kind == "labels"
            or not np.isfinite(numbers := np.asarray(read_column(column, kind))).all()
        ):
            raise DataError(
                f"The knots of {key!r} must be finite numbers or dates, not {reprlib.repr(values)}."
            )
        parsed[str(key)] = numbers.astype(float)
    return parsed
