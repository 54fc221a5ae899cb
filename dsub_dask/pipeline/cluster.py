"""Run tasks on a `distributed` cluster."""

import contextlib
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import distributed
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from dsub_dask.errors import DsubError
from dsub_dask.methods.threads import one_blas_thread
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
from dsub_dask.pipeline.memory import IMPORT_BYTES
from dsub_dask.pipeline.progress import progress_bar
from dsub_dask.pipeline.workers import check_path, check_scheduler, worker_capacities

# Of calls that are made on demand, only this many for each slot are out at a time.
_CALLS_AHEAD = 2

# On a worker, by the number of tasks that may run at once. Dask's own resources would do this only on
# workers that were started with them.
_turns: dict[int, threading.Semaphore] = {}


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
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self.client.submit(partial(_shared, value), key=task_keys(_shared, 1)[0])
        self._futures.add(future)
        return future

    def start(
        self,
        title: str | None,
        function: Callable[..., Any],
        calls: Sequence[Call],
        *,
        at_once: int | None = None,
        receive: Receiver | None = None,
        pick: Pick | None = None,
    ) -> list[Handle]:
        keys = task_keys(function, len(calls))
        task = partial(_run, function, at_once if at_once and at_once < self.threads else None)
        handles: list[Handle] = []
        awaited: dict[distributed.Future, int] = {}
        ended = distributed.as_completed(loop=self.client.loop)

        def hand_out(count: int) -> None:
            span = slice(len(handles), len(handles) + count)
            if arguments := list(map(arguments_of, calls[span])):
                futures = self.client.map(task, *zip(*arguments, strict=True), key=keys[span])
                # Ahead of the tasks that wait, so that a result is seen as soon as it exists.
                picks = futures if pick is None else self.client.map(pick, futures, pure=False, priority=1)
                handles.extend([None] * len(futures) if receive is not None and pick is None else futures)
                awaited.update(zip(picks, range(span.start, len(calls)), strict=False))
                self._futures.update(futures + picks)
                ended.update(picks)

        shown = self.verbose and title is not None
        with self._plain_errors(), progress_bar(title or "", len(calls), shown) as advance:
            try:
                hand_out(_CALLS_AHEAD * self.slots if any(map(callable, calls)) else len(calls))
                for batch in ended.batches():
                    hand_out(len(batch))
                    self._deliver({awaited.pop(future): future for future in batch}, receive)
                    for _ in batch:
                        advance()
            except BaseException:
                self._cancel([*awaited, *filter(None, handles)])
                raise
            if title is not None:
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
        workers = worker_capacities(self.client)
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


def _run(function: Callable[..., Any], at_once: int | None, *arguments: Any) -> Any:
    turn = _turns.setdefault(at_once, threading.Semaphore(at_once)) if at_once else contextlib.nullcontext()
    with turn, one_blas_thread():
        return function(*arguments)
