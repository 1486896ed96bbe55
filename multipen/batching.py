"""Batch the queries of concurrent jobs into shared passes over a `PartitionedDataset`.

Each job is sequential code in its own thread. A job that submits a query blocks until every other
job has submitted one or has finished. A single pass over the rows then evaluates the whole batch.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from typing import Any

type BatchEvaluator = Callable[[Sequence[Any]], list[Any]]
type Request = tuple[BatchEvaluator, Any, Future[Any]]
type RequestQueue = SimpleQueue[Request | None]
"""A None entry signals that a job has finished."""

MAX_WORKERS = 32
BATCH_TIMEOUT_SECONDS = 3.0
"""The wait before running an incomplete batch: a job may be blocked on one that is in the batch."""

_QUEUE: ContextVar[RequestQueue | None] = ContextVar("queue", default=None)


def run_batched_query(evaluate_batch: BatchEvaluator, query: Any) -> Any:
    """Evaluate `query`: in a shared batch within a `map_with_batching` job, otherwise at once."""
    if (queue := _QUEUE.get()) is None:
        return evaluate_batch([query])[0]
    future: Future[Any] = Future()
    queue.put((evaluate_batch, query, future))
    return future.result()


def map_with_batching[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    """Apply `function` to each item concurrently. All queries must be on the same dataset."""
    if len(items) < 2 or _QUEUE.get() is not None:
        return list(map(function, items))
    queue: RequestQueue = SimpleQueue()

    def run_job(item: Item) -> Result:
        _QUEUE.set(queue)
        try:
            return function(item)
        finally:
            queue.put(None)

    with ThreadPoolExecutor(MAX_WORKERS) as pool:
        jobs = [pool.submit(copy_context().run, run_job, item) for item in items]
        _handle_requests(queue, len(jobs))
        return [job.result() for job in jobs]


def _handle_requests(queue: RequestQueue, job_count: int) -> None:
    """Run batches until every job finishes. An exception or interrupt propagates to all jobs."""
    pending: list[Request] = []
    failure: BaseException | None = None
    while job_count:
        try:
            should_flush = failure is not None
            try:
                if (request := queue.get(timeout=BATCH_TIMEOUT_SECONDS)) is None:
                    job_count -= 1
                else:
                    pending.append(request)
            except Empty:
                should_flush = True
            if (
                pending
                and not failure
                and (should_flush or len(pending) >= min(job_count, MAX_WORKERS))
            ):
                results = pending[0][0]([query for _, query, _ in pending])
                for result in results:
                    pending.pop(0)[2].set_result(result)
        except BaseException as error:
            failure = error
        while failure and pending:
            pending.pop()[2].set_exception(failure)
    if failure:
        raise failure
