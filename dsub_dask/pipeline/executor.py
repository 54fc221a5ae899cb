"""Where tasks run: on the active `distributed.Client`, else on Dask's threaded scheduler."""

import contextlib
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from numbers import Integral
from typing import Any

import psutil

from dsub_dask.errors import DsubError
from dsub_dask.methods.threads import one_blas_thread
from dsub_dask.pipeline.progress import progress_bar

# A value that may live on a worker. As a task's argument, alone or in a list, it arrives as the value.
Handle = Any


class Executor(ABC):
    """Runs the stages of one job.

    Attributes
    ----------
    n_processes, threads : int
        The worker processes, and the tasks that each runs at once.
    memory : int
        The bytes that each process may use.
    is_local : bool
        Whether tasks run in this process, so that handles are the values themselves.
    """

    n_processes: int
    threads: int
    memory: int
    is_local: bool
    verbose: bool

    @property
    def slots(self) -> int:
        return self.n_processes * self.threads

    @abstractmethod
    def share(self, value: Any) -> Handle:
        """Make `value` available to tasks, sending it to each worker at most once."""

    @abstractmethod
    def start(self, title: str | None, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Handle]:
        """Run ``function(*call)`` for each call and wait. Results stay where they were computed.

        A stage without a `title` shows no progress bar.
        """

    @abstractmethod
    def gather(self, handles: Sequence[Handle], pick: Callable[[Any], Any] | None = None) -> list[Any]:
        """The values of `handles`, or only what `pick` takes from each."""

    def run(self, title: str | None, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Any]:
        return self.gather(self.start(title, function, calls))

    def close(self) -> None:  # noqa: B027
        """Cancel what still runs, and free what workers hold."""


class ThreadExecutor(Executor):
    is_local = True
    n_processes = 1

    def __init__(self, threads: int, verbose: bool) -> None:
        self.threads, self.verbose = threads, verbose
        self.memory = psutil.virtual_memory().available

    def share(self, value: Any) -> Handle:
        return value

    def start(self, title: str | None, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Handle]:
        import dask.threaded

        keys = task_keys(function, len(calls))
        bar = progress_bar(title or "", len(calls), self.verbose and title is not None)
        # Leaving the pool waits for running tasks, so that none outlives an error or an interrupt.
        with bar as advance, one_blas_thread(), ThreadPoolExecutor(self.threads) as pool:

            def task(call: tuple) -> Any:
                result = function(*call)
                advance()
                return result

            graph = {key: (partial(task, call),) for key, call in zip(keys, calls, strict=True)}
            return list(dask.threaded.get(graph, keys, pool=pool))

    def gather(self, handles: Sequence[Handle], pick: Callable[[Any], Any] | None = None) -> list[Any]:
        return list(handles if pick is None else map(pick, handles))


def task_keys(function: Callable[..., Any], count: int) -> list[tuple[str, int]]:
    """Fresh keys: equal calls may give different results once a file has changed."""
    name = f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"
    return [(name, index) for index in range(count)]


def thread_count(n_jobs: int | None) -> int:
    """As in scikit-learn: None is one thread, -1 all cores, -2 all but one."""
    if n_jobs is None:
        return 1
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise DsubError(f"n_jobs must be a number of threads, or -1 for all cores, not {n_jobs!r}")
    from dask.system import CPU_COUNT

    return int(n_jobs) if n_jobs > 0 else max(1, CPU_COUNT + 1 + int(n_jobs))


@contextlib.contextmanager
def open_executor(n_jobs: int | None = -1, verbose: bool = False) -> Iterator[Executor]:
    threads = thread_count(n_jobs)
    executor: Executor | None = None
    if "distributed" in sys.modules:  # Otherwise there is no client, and importing it is slow.
        from dsub_dask.pipeline.cluster import cluster_executor

        executor = cluster_executor(verbose)
    with contextlib.closing(executor or ThreadExecutor(threads, verbose)) as chosen:
        yield chosen
