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

lazy import dask.threaded
lazy from dask.system import CPU_COUNT

from dsub_dask.errors import DsubError
from dsub_dask.methods.threads import one_blas_thread
from dsub_dask.pipeline.memory import USABLE_SHARE, free_memory
from dsub_dask.pipeline.progress import noting_compilation, progress_bar
lazy from dsub_dask.pipeline.cluster import cluster_executor

# A value that may live on a worker. As a task's argument, alone or in a list, it arrives as the value.
type Handle = Any

# A task's arguments, or a function that makes them just before the task is handed out.
type Call = tuple | Callable[[], tuple]

type Pick = Callable[[Any], Any]
type Receiver = Callable[[int, Any], None]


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

    @property
    def room(self) -> int:
        """The part of `memory` that a plan may fill."""
        return int(USABLE_SHARE * self.memory)

    @abstractmethod
    def share(self, value: Any) -> Handle:
        """Make `value` available to tasks, sending it to each worker at most once."""

    @abstractmethod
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
        """Run ``function(*call)`` for each call and wait. Results stay where they were computed.

        Parameters
        ----------
        title : str, or None for no progress bar
        at_once : int, optional
            The most tasks that one process may run at a time.
        receive : callable, optional
            Called in this process, on any thread, with each ended task's index and what `pick` takes.
            Without `pick` it gets the whole result, workers let go of it, and the handles are None.
        paced : bool
            Hand tasks out as workers come free. Calls that are made on demand always are.
        """

    def derive(self, function: Callable[..., Any], calls: Sequence[tuple]) -> list[Handle]:
        """Handles of ``function(*call)``, which may be computed only once a later stage needs them."""
        return self.start(None, function, calls)

    @abstractmethod
    def gather(self, handles: Sequence[Handle], pick: Pick | None = None) -> list[Any]:
        """The values of `handles`, or only what `pick` takes from each."""

    def run(
        self,
        title: str | None,
        function: Callable[..., Any],
        calls: Sequence[Call],
        *,
        at_once: int | None = None,
    ) -> list[Any]:
        results: list[Any] = [None] * len(calls)
        self.start(title, function, calls, at_once=at_once, receive=results.__setitem__)
        return results

    def require_path(self, filesystem: Any, path: str) -> None:  # noqa: B027
        """Raise `DsubError` unless every worker finds `path` on the fsspec `filesystem`."""

    def close(self) -> None:  # noqa: B027
        """Cancel what still runs, and free what workers hold."""


class ThreadExecutor(Executor):
    is_local = True
    n_processes = 1

    def __init__(self, threads: int, verbose: bool) -> None:
        self.threads, self.verbose = threads, verbose
        self.memory = free_memory()

    def share(self, value: Any) -> Handle:
        return value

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
        keys = task_keys(function, len(calls))
        bar = progress_bar(title or "", len(calls), self.verbose and title is not None)
        pool = ThreadPoolExecutor(min(self.threads, at_once or self.threads))
        # Leaving the pool waits for running tasks, so that none outlives an error or an interrupt.
        with bar as advance, one_blas_thread(), pool:

            @one_blas_thread()
            def task(index: int) -> Any:
                result = function(*arguments_of(calls[index]))
                if receive is not None:
                    receive(index, result if pick is None else pick(result))
                advance()
                return None if receive is not None and pick is None else result

            graph = {key: (partial(task, index),) for index, key in enumerate(keys)}
            return list(dask.threaded.get(graph, keys, pool=pool))

    def gather(self, handles: Sequence[Handle], pick: Pick | None = None) -> list[Any]:
        return list(handles if pick is None else map(pick, handles))


def arguments_of(call: Call) -> tuple:
    return call() if callable(call) else call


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
    return int(n_jobs) if n_jobs > 0 else max(1, CPU_COUNT + 1 + int(n_jobs))


@contextlib.contextmanager
def open_executor(n_jobs: int | None = -1, verbose: bool = False) -> Iterator[Executor]:
    threads = thread_count(n_jobs)
    executor: Executor | None = None
    if "distributed" in sys.modules:  # Otherwise there is no client, and importing it is slow.
        executor = cluster_executor(verbose)
    with (
        contextlib.closing(executor or ThreadExecutor(threads, verbose)) as chosen,
        noting_compilation(verbose),
    ):
        yield chosen
