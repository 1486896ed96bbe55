"""A `Dataset` whose rows are in the partitions of a Dask frame, and are read for each statistic.

`formula/` creates it, and supplies the `PartitionSource` that reads the partitions.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self, override

from multipen import reducers
from multipen.batching import map_with_batching, run_batched_query
from multipen.design.dataset import Dataset
from multipen.errors import NoRowsError
from multipen.families import Family
from multipen.families.responses import Responses

type PartitionTransform = Callable[[Dataset], Dataset]

NOT_IN_MEMORY_MESSAGE = (
    "{} needs the rows in memory, but data is a Dask frame. Fit a subset in memory instead, "
    "such as data.sample(frac=0.01).compute()."
)


@dataclass(frozen=True)
class Query:
    """One statistic: apply `transforms` and `function` to each partition, and `merge` results."""

    transforms: tuple[PartitionTransform, ...]
    function: Callable[[Dataset], Any]
    merge: reducers.Reducer


class PartitionSource(Protocol):
    """The reader of the partitions."""

    def evaluate_queries(self, queries: Sequence[Query]) -> list[Any]:
        """Return the result of each query, from a single pass over all the partitions."""


class PartitionedDataset(Dataset):
    """A dataset without arrays. Accessing one, such as `response`, raises `NoRowsError`."""

    is_in_memory = False
    partitions: PartitionSource
    transforms: tuple[PartitionTransform, ...]
    """The functions given to `map_partitions`, which are applied lazily and in order."""
    _example: Dataset
    """A few of the rows, which include every factor level."""
    _row_count: int

    def __init__(
        self,
        partitions: PartitionSource,
        example: Dataset,
        row_count: int,
        transforms: tuple[PartitionTransform, ...] = (),
    ) -> None:
        vars(self).update(design=example.design, family=example.family)  # frozen fields
        self.partitions, self.transforms = partitions, transforms
        self._example, self._row_count = example, row_count

    def __getattr__(self, name: str) -> Any:
        raise NoRowsError(NOT_IN_MEMORY_MESSAGE.format("This operation"))

    def __getstate__(self) -> bytes:
        import cloudpickle  # a dependency of Dask; pickle cannot serialize the closures

        # The cached responses refer back to this dataset, and are cheap to create again.
        state = {
            key: value for key, value in vars(self).items() if not isinstance(value, Responses)
        }
        return bytes(cloudpickle.dumps(state))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.row_count} rows>"

    @property
    @override
    def row_count(self) -> int:
        return int(self._row_count)

    @property
    @override
    def response_center(self) -> float:
        # Any value within the range of the responses avoids cancellation, so no pass is needed.
        return self._example.response_center

    @property
    @override
    def is_weighted(self) -> bool:
        return self._example.is_weighted

    @property
    @override
    def example(self) -> Dataset:
        return self._example

    @cached_property
    @override
    def responses(self) -> Responses:
        return PartitionedResponses(self, self.family)

    @override
    def require_rows(self, feature: str) -> None:
        raise NoRowsError(NOT_IN_MEMORY_MESSAGE.format(feature))

    @override
    def map_reduce[T](
        self, function: Callable[[Dataset], T], merge: reducers.Reducer = reducers.add_values
    ) -> T:
        result: T = run_batched_query(
            self.partitions.evaluate_queries, Query(self.transforms, function, merge)
        )
        return result

    @override
    def compute_mean[T](self, function: Callable[[Dataset], T]) -> T:
        return self.map_reduce(
            lambda partition: (partition.row_count, function(partition)), reducers.merge_moments
        )[1]

    @override
    def map_partitions(
        self, transform: PartitionTransform, row_count: int | None = None
    ) -> PartitionedDataset:
        example = transform(self._example)
        return PartitionedDataset(
            self.partitions, example, row_count or self.row_count, (*self.transforms, transform)
        )

    @override
    def run_jobs[T, R](
        self, function: Callable[[T], R], items: Sequence[T], workers: int = 1
    ) -> list[R]:
        return map_with_batching(function, items)


class PartitionedResponses(Responses):
    """The responses of a `PartitionedDataset`. Accessing an array raises `NoRowsError`."""

    _dataset: PartitionedDataset

    def __init__(self, dataset: PartitionedDataset, family: Family) -> None:
        vars(self).update(_dataset=dataset, family=family)

    def __getattr__(self, name: str) -> Any:
        raise NoRowsError(NOT_IN_MEMORY_MESSAGE.format("This operation"))

    @property
    @override
    def row_count(self) -> int:
        return self._dataset.row_count

    @property
    @override
    def mean_response_and_offset(self) -> tuple[float, float]:
        # The means do not depend on the family, so all `with_family` copies share one cache.
        cache = vars(self._dataset.responses)
        if "_means" not in cache:
            cache["_means"] = super().mean_response_and_offset
        return cache["_means"]  # type: ignore[no-any-return]

    @override
    def with_family(self, family: Family) -> Self:
        return type(self)(self._dataset, family)

    @override
    def map_reduce[T](
        self, function: Callable[[Responses], T], merge: reducers.Reducer = reducers.add_values
    ) -> T:
        family = self.family
        return self._dataset.map_reduce(
            lambda partition: function(partition.responses.with_family(family)), merge
        )
