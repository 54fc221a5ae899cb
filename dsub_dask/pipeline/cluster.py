"""Run tasks on a `distributed` cluster."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import distributed
import psutil

from dsub_dask.methods.threads import one_blas_thread
from dsub_dask.pipeline.executor import Executor, Handle, ThreadExecutor, task_keys
from dsub_dask.pipeline.progress import progress_bar


def cluster_executor(verbose: bool) -> Executor | None:
    """The executor that a running cluster calls for, or None if there is none."""
    with contextlib.suppress(ValueError):
        distributed.get_worker()
        # Inside a task, as in a grid search: waiting for further tasks could take every slot.
        return ThreadExecutor(1, verbose)
    with contextlib.suppress(ValueError):
        return ClusterExecutor(distributed.default_client(), verbose)
    return None


class ClusterExecutor(Executor):
    is_local = False

    def __init__(self, client: distributed.Client, verbose: bool) -> None:
        self.client, self.verbose = client, verbose
        workers = list(client.scheduler_info(n_workers=-1)["workers"].values())
        self.n_processes = max(1, len(workers))
        self.threads = max((worker["nthreads"] for worker in workers), default=1)
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        self.memory = min(limits, default=psutil.virtual_memory().available)

    def share(self, value: Any) -> Handle:
        # A task's result, unlike scattered data, is computed again if its worker dies.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(partial(_shared, value), key=task_keys(_shared, 1)[0])

    def start(self, title: str | None, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Handle]:
        if not calls:
            return []
        keys = task_keys(function, len(calls))
        futures = self.client.map(partial(_run, function), *zip(*calls, strict=True), key=keys)
        try:
            with progress_bar(title or "", len(calls), self.verbose and title is not None) as advance:
                for future in distributed.as_completed(futures, loop=self.client.loop):
                    if future.status != "finished" and future.status != "lost":
                        future.result()
                    advance()
        except BaseException:
            self.client.cancel(futures)
            raise
        return futures

    def gather(self, handles: Sequence[Handle], pick: Callable[[Any], Any] | None = None) -> list[Any]:
        return self.client.gather(
            list(handles) if pick is None else self.client.map(pick, handles, pure=False)
        )


def _shared(value: Any) -> Any:
    return value


def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    with one_blas_thread():
        return function(*arguments)
