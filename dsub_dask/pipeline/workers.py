"""Ask a cluster's processes what they have: the package, its version, memory, and sight of the data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import distributed

from dsub_dask import __version__
from dsub_dask.errors import DsubError
from dsub_dask.pipeline.memory import IMPORT_BYTES, USABLE_SHARE, in_units

_LEAST_ROOM = 16_000_000


class Capacity(NamedTuple):
    """A worker's threads, its memory limit, and the share of that at which Dask steps in."""

    threads: int
    memory: int
    share: float


def worker_capacities(client: distributed.Client) -> list[Capacity]:
    """Check that the running workers can take our tasks, and say what each can hold."""
    capacities = []
    for address, (version, threads, memory, shares) in _ask_workers(client, _describer()).items():
        _check_version(f"the worker {address}", version)
        share = min([USABLE_SHARE, *filter(None, shares)])
        check_memory(f"the worker {address}", memory, share)
        capacities.append(Capacity(threads, memory, share))
    return capacities


def check_memory(who: str, memory: int, share: float = USABLE_SHARE) -> None:
    """Dask would pause such a worker for good."""
    if memory < (least := (IMPORT_BYTES + _LEAST_ROOM) / share):
        raise DsubError(
            f"{who} has {in_units(memory)} of memory, which its libraries alone would fill; "
            f"give a worker at least {in_units(1.01 * least)}"
        )


def check_scheduler(client: distributed.Client) -> None:
    """The scheduler unpickles every graph, so it needs the package too."""
    _check_version(f"the scheduler {client.scheduler.address}", client.run_on_scheduler(_describer())[0])


def check_path(client: distributed.Client, filesystem: Any, path: str) -> None:
    for address, found in _ask_workers(client, lambda: filesystem.exists(path)).items():
        if not found:
            raise DsubError(
                f"the worker {address} cannot see {path}; "
                "mount the data at that path on every worker, or use object storage"
            )


def _ask_workers(client: distributed.Client, question: Callable[..., Any]) -> dict[str, Any]:
    """A worker that dies meanwhile gives no answer; its tasks will go to the others."""
    answers = client.run(question, on_error="return")
    return {address: answer for address, answer in answers.items() if not isinstance(answer, BaseException)}


def _describer() -> Callable[..., tuple]:
    # A nested function is pickled with its code, so it also runs where the package is missing.
    def describe(dask_worker: Any = None) -> tuple:
        from distributed.system import MEMORY_LIMIT

        try:
            from dsub_dask import __version__ as version
        except ImportError:
            version = ""
        if not hasattr(dask_worker, "memory_manager"):  # The scheduler.
            return (version,)
        manager = dask_worker.memory_manager
        shares = [getattr(manager, f"memory_{step}_fraction") for step in ("spill", "pause")]
        # A worker without a limit is given half its host, which it may share with others.
        return version, dask_worker.state.nthreads, manager.memory_limit or MEMORY_LIMIT // 2, shares

    return describe


def _check_version(who: str, version: str) -> None:
    if version != __version__:
        has = f"has dsub-dask {version}" if version else "cannot import dsub_dask"
        raise DsubError(f"{who} {has}; install dsub-dask {__version__}, this process's version, there")
