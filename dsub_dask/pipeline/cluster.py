"""Run tasks on a `distributed` cluster."""

import contextlib
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import distributed
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from dsub_dask.errors import DsubError
from dsub_dask.pipeline.executor import (
    Call,
    Executor,
    Handle,
    Pick,
    Receiver,
    ThreadExecutor,
    arguments_of,
    task_keys,
)
from dsub_dask.pipeline.graph import Node, Parcel
from dsub_dask.pipeline.memory import IMPORT_BYTES
from dsub_dask.pipeline.progress import progress_bar
from dsub_dask.pipeline.workers import check_path, check_scheduler, worker_capacities

# Of paced calls, only this many for each slot are out at a time.
_CALLS_AHEAD = 2

# Asking every worker costs as much as a short stage does.
_RECOUNT_SECONDS = 0.5


def cluster_executor(verbose: bool) -> Executor | None:
    """The executor that a running cluster calls for, or None if there is none."""
    with contextlib.suppress(ValueError):
        worker = distributed.get_worker()
        # Inside a task, as in a grid search: waiting for further tasks could take every slot.
        executor = ThreadExecutor(1, verbose)
        if limit := worker.memory_manager.memory_limit:
            executor.memory = min(executor.memory, limit // worker.state.nthreads)
        return executor
    try:
        client = distributed.default_client()
    except ValueError:
        return None
    return ClusterExecutor(client, verbose)


class ClusterExecutor(Executor):
    is_local = False

    def __init__(self, client: distributed.Client, verbose: bool) -> None:
        self.client, self.verbose = client, verbose
        self._futures: weakref.WeakSet[distributed.Future] = weakref.WeakSet()
        with self._plain_errors():
            check_scheduler(client)
            while not self._count_workers():
                # An adaptive cluster starts workers only for a waiting task.
                with progress_bar("Awaiting a worker", 1, verbose) as advance:
                    client.submit(int, pure=False).result()
                    advance()

    @property
    def room(self) -> int:
        return int(self._share * self.memory) - IMPORT_BYTES

    def share(self, value: Any) -> Handle:
        # A task's result, unlike scattered data, is computed again if its worker dies.
        return Node(task_keys(_shared, 1)[0], _shared, [Parcel.of(value)])

    def derive(self, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Handle]:
        keys = task_keys(function, len(calls))
        return [Node(key, function, call) for key, call in zip(keys, calls, strict=True)]

    def start(
        self,
        title: str | None,
        function: Callable[..., Any],
        calls: Sequence[Call],
        *,
        at_once: int | None = None,
        receive: Receiver | None = None,
        pick: Pick | None = None,
        paced: bool = False,
    ) -> list[Handle]:
        keys, pick_keys = task_keys(function, len(calls)), task_keys(_picked, len(calls))
        paced = paced or any(map(callable, calls))
        at_once = at_once if at_once and at_once < self.threads else None
        handles: list[Handle] = []
        awaited: dict[distributed.Future, int] = {}
        ended = distributed.as_completed(loop=self.client.loop)

        def hand_out(count: int) -> None:
            indexes = range(len(handles), min(len(calls), len(handles) + count))
            tasks = {i: Node(keys[i], function, arguments_of(calls[i]), at_once) for i in indexes}
            watched = [Node(pick_keys[i], _picked, (pick, tasks[i])) if pick else tasks[i] for i in indexes]
            self._futures.update(Node.send(self.client, watched))
            handles.extend(None if receive and not pick else task.future for task in tasks.values())
            awaited.update({node.future: index for index, node in zip(indexes, watched, strict=True)})
            ended.update([node.future for node in watched])

        shown = self.verbose and title is not None
        with self._plain_errors(), progress_bar(title or "", len(calls), shown) as advance:
            try:
                hand_out(_CALLS_AHEAD * self.slots if paced else len(calls))
                for batch in ended.batches():
                    hand_out(len(batch))
                    self._deliver({awaited.pop(future): future for future in batch}, receive)
                    for _ in batch:
                        advance()
            except BaseException:
                self._cancel([*awaited, *filter(None, handles)])
                raise
            if time.monotonic() - self._counted > _RECOUNT_SECONDS:
                self._count_workers()  # The next stage's plan includes those that have joined.
        return handles

    def gather(self, handles: Sequence[Handle], pick: Pick | None = None) -> list[Any]:
        with self._plain_errors():
            return self.client.gather(
                list(handles) if pick is None else self.client.map(pick, handles, pure=False)
            )

    def require_path(self, filesystem: Any, path: str) -> None:
        with self._plain_errors():
            check_path(self.client, filesystem, path)

    def close(self) -> None:
        self._cancel(list(self._futures))

    def _count_workers(self) -> int:
        """Plan for the smallest worker, and for those that were asked for but have not started yet."""
        workers, self._counted = worker_capacities(self.client), time.monotonic()
        if workers:
            self.n_processes = max(len(workers), len(getattr(self.client.cluster, "plan", ())))
            self.threads = max(worker.threads for worker in workers)
            _, self.memory, self._share = min(workers, key=lambda worker: worker.memory * worker.share)
        return len(workers)

    def _deliver(self, ended: dict[int, distributed.Future], receive: Receiver | None) -> None:
        if receive is None:
            self.client.gather(
                [future for future in ended.values() if future.status in ("error", "cancelled")]
            )
        else:
            for index, value in self.client.gather(ended).items():
                receive(index, value)

    def _cancel(self, futures: list[distributed.Future]) -> None:
        if futures and self.client.status == "running":
            with contextlib.suppress(OSError):
                self.client.cancel(futures)

    @contextlib.contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker as error:
            raise DsubError(
                f"{error.allowed_failures + 1} workers in turn died in one task, the last at "
                f"{error.last_worker.address}; the usual cause is memory, so give workers more of it, or "
                "lower max_features or max_samples"
            ) from error
        except (distributed.CancelledError, ClosedClientError, CommClosedError) as error:
            raise DsubError("the cluster dropped the tasks; check that its scheduler is running") from error
        except ImportError:
            worker_capacities(self.client)  # Names a worker that joined without the package.
            raise


def _shared(value: Any) -> Any:
    return value


def _picked(pick: Pick, result: Any) -> Any:
    return pick(result)
