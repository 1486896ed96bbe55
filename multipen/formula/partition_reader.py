"""Convert each partition of a Dask frame to a `Dataset`, and evaluate queries on it.

`prepare_partitioned` creates these objects, and `PartitionedDataset.map_reduce` calls them. Rows
are selected and encoded by the same code as for a frame in memory.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import pandas as pd

from multipen import reducers
from multipen.arrays import Bools
from multipen.data.factor import Factor
from multipen.data.partitions import Partitions
from multipen.data.table import Table
from multipen.design.blocks import split_indices
from multipen.design.dataset import Dataset
from multipen.design.design import Design
from multipen.design.partitioned_dataset import PartitionTransform, Query
from multipen.formula.model_inputs import ModelInputs
from multipen.formula.preprocessor import Preprocessor
from multipen.formula.row_selection import EMPTY_DESIGN, build_dataset, select_usable_rows
from multipen.formula.terms.expanded_formula import ExpandedFormula
from multipen.solvers.splits import FOLD_VARIABLE

MAX_CHUNK_ELEMENTS = 5_000_000
"""A partition is processed in chunks whose model matrix has at most this many elements."""
MAX_CHUNK_ROWS = 500_000

type FoldLabeler = Callable[[Table, Bools, int], Any]
"""Maps a partition's table, used-row mask and index to the fold labels of the used rows."""


@dataclass(frozen=True)
class PartitionReader:
    """The state that is sent to a Dask worker to process a partition. `inputs` has no rows."""

    inputs: ModelInputs
    expanded_formula: ExpandedFormula
    preprocessor: Preprocessor
    response_levels: tuple[Hashable, ...] | None
    """The levels of the response over all partitions, if it is a factor."""
    design: Design = EMPTY_DESIGN
    fold_labeler: FoldLabeler | None = None
    fold_labels: Sequence[Hashable] = ()

    def read_partition(
        self, frame: pd.DataFrame, partition_index: int = 0
    ) -> tuple[Dataset | None, Bools]:
        """Return a partition's dataset (None if no row is usable) and its mask of used rows."""
        inputs, preprocessor = self.inputs.with_partition(frame), self.preprocessor
        selection = select_usable_rows(inputs, self.expanded_formula, preprocessor.state)
        if not selection.values:
            return None, selection.used_mask
        variables = {
            key: preprocessor.encode_variable(key, selection.values[node])
            for key, node in preprocessor.expressions.items()
        }
        if self.fold_labeler:
            labels = Factor.from_values(
                self.fold_labeler(inputs.table, selection.used_mask, partition_index)
            )
            variables[FOLD_VARIABLE] = labels.recode(self.fold_labels).codes
        dataset = build_dataset(
            inputs, self.expanded_formula, selection, variables, self.response_levels
        )[0]
        return replace(dataset, design=self.design), selection.used_mask

    def evaluate_queries(
        self, queries: Sequence[Query], frame: pd.DataFrame, partition_index: int
    ) -> Any:
        """Return the result of each query on one partition, or None if no row is usable."""
        dataset = self.read_partition(frame, partition_index)[0]
        if dataset is None:
            return None
        max_rows = min(MAX_CHUNK_ELEMENTS // max(self.design.width, 1), MAX_CHUNK_ROWS)
        # Two ceiling divisions give the fewest chunks, of nearly equal size.
        chunks = split_indices(
            dataset.all_rows, -(-dataset.row_count // -(-dataset.row_count // max_rows))
        )
        results = (_evaluate_chunk(queries, dataset.select_rows(rows)) for rows in chunks)
        return reduce(_build_reducer(queries), results)


@dataclass(frozen=True)
class DaskRows:
    """The rows of a `PartitionedDataset`: a Dask frame, the columns to load, and their reader."""

    frame: Any
    columns: Sequence[Hashable]
    reader: PartitionReader

    @cached_property
    def partitions(self) -> Partitions:
        """The partitions of `frame`, restricted to `columns`."""
        return Partitions.from_frame(self.frame, set(self.columns))

    def evaluate_queries(self, queries: Sequence[Query]) -> list[Any]:
        """Evaluate all `queries` in one pass over the partitions."""
        reader = self.reader
        results = self.partitions.map_reduce(
            lambda *partition: reader.evaluate_queries(queries, *partition), _build_reducer(queries)
        )
        return list(results)


def _evaluate_chunk(queries: Sequence[Query], chunk: Dataset) -> list[Any]:
    """Evaluate each query. Consecutive queries with equal `steps` share the transformed chunk."""
    results, steps, transformed = [], tuple[PartitionTransform, ...](), chunk
    for query in queries:
        if query.transforms != steps:
            steps = query.transforms
            transformed = reduce(lambda dataset, step: step(dataset), steps, chunk)
        results.append(query.function(transformed) if transformed.row_count else None)
    return results


def _build_reducer(queries: Sequence[Query]) -> reducers.Reducer:
    """Return a function that merges two lists of query results, in which None means no rows."""
    merge_functions = [reducers.make_optional(query.merge) for query in queries]
    return lambda a, b: [merge(*pair) for merge, *pair in zip(merge_functions, a, b, strict=True)]
