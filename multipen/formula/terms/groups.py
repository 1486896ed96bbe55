"""Parse the `groups=` option, which partitions a grouped term's columns. Called by `grouped`."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from multipen.data.factor import Factor
from multipen.design.term import Group
from multipen.errors import FormulaError, format_names


def parse_groups(
    option: Any, label: str, names: Sequence[str], aliases: Mapping[int, Sequence[str]]
) -> tuple[Group, ...]:
    """Return the groups of the term `label`, ordered by their first columns.

    `option` is None for a single group, a sequence with one label per column, or a mapping. In a
    mapping, a column is looked up by its name and then by its `aliases`, such as its factor's name.
    """
    if option is None:
        return (Group(label, np.arange(len(names)), len(names)),)
    if isinstance(option, pd.Series) and isinstance(option.index, pd.RangeIndex):
        option = option.to_numpy()
    if isinstance(option, Mapping | pd.Series):
        labels = _look_up_labels(option, label, names, aliases)
    elif np.ndim(option) == 1 and len(option) == len(names):
        labels = list(option)
    else:
        raise FormulaError(
            f"{label}: groups= must map each column to its label, or list a label for each of the "
            f"{len(names)} columns, but is {reprlib.repr(option)}."
        )
    try:
        factor = Factor.from_values(pd.Series(labels, dtype=object))
    except TypeError:
        raise FormulaError(
            f"{label}: groups= must give each column a single label, not {reprlib.repr(labels)}."
        ) from None
    if (factor.codes < 0).any():
        unlabeled = format_names(
            names[index] for index in np.flatnonzero(factor.codes < 0).tolist()
        )
        raise FormulaError(
            f"{label}: groups= has no label for {unlabeled}. It must map each column to its label."
        )
    order = np.argsort(factor.codes, kind="stable")
    group_columns = np.split(order, np.cumsum(np.bincount(factor.codes))[:-1])
    groups = (
        Group(f"{label}[{level}]", columns, len(columns))
        for level, columns in zip(factor.levels, group_columns, strict=True)
    )
    return tuple(sorted(groups, key=lambda group: group.columns[0]))


def _look_up_labels(
    mapping: Any, label: str, names: Sequence[str], aliases: Mapping[int, Sequence[str]]
) -> list[Any]:
    """Return the group label of each column, or None where `mapping` has none."""
    by_name = {str(key): value for key, value in mapping.items()}
    if len(by_name) < len(mapping):
        raise FormulaError(f"{label}: groups= lists a column twice. Groups cannot overlap.")
    labels = list(map(by_name.get, names))
    for index, alias_names in aliases.items():
        if labels[index] is None:
            labels[index] = next((by_name[name] for name in alias_names if name in by_name), None)
    if all(group is None for group in labels):  # The columns of an array are keyed by index.
        labels = [mapping.get(index) for index in range(len(names))]
    return labels
