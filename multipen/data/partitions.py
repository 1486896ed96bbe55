"""Map-reduce over the partitions of a Dask frame.

Model preparation and `PartitionedDataset` make their passes over the rows through `Partitions`.
Dask is optional, so it is imported only when the user passes a Dask frame.
"""

import pickle
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import pandas as pd

from multipen import progress, reducers

FAN_IN = 4
"""The number of partial results that one task merges. A fixed order makes rounding repeatable."""


def is_dask(data: Any) -> bool:
    """Whether `data` is a Dask frame."""
    return hasattr(data, "map_partitions") and hasattr(data, "columns")


def make_empty_frame(frame: Any) -> pd.DataFrame:
    """Return a pandas frame with the columns and dtypes of a Dask frame, and no rows."""
    from dask.dataframe.utils import make_meta

    empty: pd.DataFrame = make_meta(frame)
    return empty


@dataclass(frozen=True)
class Partitions:
    """A Dask frame restricted to a model's columns, so that no others are read from disk."""

    frame: Any

    @classmethod
    def from_frame(cls, frame: Any, columns: Collection[Hashable]) -> Self:
        """Select `columns` in the frame's order.

        After `categorize()`, Dask's optimizer fails on any other order.
        """
        return cls(frame[[label for label in frame.columns if label in columns]])

    def map_reduce(
        self, function: Callable[[pd.DataFrame, int], Any], merge: reducers.Reducer
    ) -> Any:
        """Apply `function(partition, index)` to each partition, and reduce with `merge`.

        A result of None represents a partition without rows, and is skipped.
        """
        import cloudpickle
        from dask import delayed

        # Serialized, the functions are sent once, and no two threads share their state.
        payload = delayed(cloudpickle.dumps((function, merge)), traverse=False)
        tasks = [
            delayed(_map_partition)(payload, partition, index)
            for index, partition in enumerate(self._delayed_partitions)
        ]
        while len(tasks) > 1:
            starts = range(0, len(tasks), FAN_IN)
            tasks = [
                delayed(_merge_results)(payload, *tasks[index : index + FAN_IN]) for index in starts
            ]
        progress.record_step()
        return tasks[0].compute()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.frame,)

    @cached_property
    def _delayed_partitions(self) -> list[Any]:
        return list(self.frame.to_delayed())


def concatenate_frames(top: pd.DataFrame, bottom: pd.DataFrame) -> pd.DataFrame:
    """Concatenate rows as Dask does, which keeps categories that only one frame has."""
    from dask.dataframe.dispatch import concat

    joined: pd.DataFrame = concat([top, bottom], ignore_index=True)
    return joined


def _map_partition(payload: bytes, partition: pd.DataFrame, index: int) -> Any:
    return pickle.loads(payload)[0](partition, index)


def _merge_results(payload: bytes, *results: Any) -> Any:
    return reduce(reducers.make_optional(pickle.loads(payload)[1]), results)
