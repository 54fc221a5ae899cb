"""The options that say where a command's tasks run."""

import contextlib
import logging
import signal
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any
lazy from multiprocessing import resource_tracker

import typer
lazy from dask.utils import parse_bytes
lazy from distributed import Client, LocalCluster, Security
lazy from distributed.comm.core import FatalCommClosedError

from dsub_dask.errors import DsubError
lazy from dsub_dask.pipeline.memory import free_memory
lazy from dsub_dask.pipeline.workers import check_memory


def _option(name: str, metavar: str, help: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=help, **limits)


@dataclass
class RunOptions:
    workers: Annotated[
        int | None, _option("--workers", "N", "Start a local cluster of N processes.", min=1)
    ] = None
    scheduler: Annotated[str | None, _option("--scheduler", "ADDRESS", "Use a running Dask cluster.")] = None
    n_jobs: Annotated[int, _option("--n-jobs", "N", "Threads without a cluster; -1 is all.")] = -1
    memory_limit: Annotated[
        str | None, _option("--memory-limit", "SIZE", "With --workers: the memory of each, such as 4GB.")
    ] = None
    threads_per_worker: Annotated[
        int | None, _option("--threads-per-worker", "N", "With --workers: tasks at once in each.", min=1)
    ] = None
    tls_ca_file: Annotated[
        str | None, _option("--tls-ca-file", "PEM", "With --scheduler: the cluster's certificate authority.")
    ] = None
    tls_cert: Annotated[
        str | None, _option("--tls-cert", "PEM", "With --scheduler: this client's certificate.")
    ] = None
    tls_key: Annotated[
        str | None, _option("--tls-key", "PEM", "With --scheduler: its key, if that is a separate file.")
    ] = None

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        """Keep the client that the options ask for, if any, active."""
        self._check()
        with contextlib.ExitStack() as stack:
            if self.workers is not None:
                stack.enter_context(_dask_silenced())
                self._start_cluster(self.workers, stack)
            elif self.scheduler is not None:
                stack.enter_context(_dask_silenced())
                stack.enter_context(self._connect(self.scheduler))
            yield

    def _check(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise DsubError("give --workers or --scheduler, not both")
        if self.workers is None and (self.memory_limit or self.threads_per_worker):
            raise DsubError("--memory-limit and --threads-per-worker apply only with --workers")
        if self.tls_ca_file or self.tls_cert or self.tls_key:
            if not (self.scheduler and self.tls_ca_file and self.tls_cert):
                raise DsubError("TLS needs --scheduler, --tls-ca-file and --tls-cert together")
            if self.scheduler.startswith("tcp://"):
                raise DsubError("with TLS options, the address of --scheduler starts with tls://")

    def _start_cluster(self, n_workers: int, stack: contextlib.ExitStack) -> None:
        memory = self._worker_memory(n_workers)
        with _interrupts_held():
            cluster = LocalCluster(
                n_workers=n_workers,
                threads_per_worker=self.threads_per_worker or 1,
                memory_limit=memory,
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(Client(stack.enter_context(cluster)))

    def _worker_memory(self, n_workers: int) -> int:
        try:
            memory = parse_bytes(self.memory_limit) if self.memory_limit else free_memory() // n_workers
        except ValueError:
            raise DsubError(f"--memory-limit takes a size such as 4GB, not {self.memory_limit!r}") from None
        check_memory("each worker", memory)
        return memory

    def _connect(self, address: str) -> Any:
        files = {
            "tls_ca_file": self.tls_ca_file,
            "tls_client_cert": self.tls_cert,
            "tls_client_key": self.tls_key,
        }
        given = {name: path for name, path in files.items() if path}
        try:
            security = Security(require_encryption=True, **given) if given else None
            return Client(
                f"tls://{address}" if given and "://" not in address else address, security=security
            )
        except (OSError, RuntimeError, TypeError, ValueError, FatalCommClosedError) as error:
            cause = str(error).partition("\n")[0]
            raise DsubError(
                f"cannot reach the scheduler at {address} ({cause}); check the address and the --tls options"
            ) from error


@contextlib.contextmanager
def _dask_silenced() -> Iterator[None]:
    """A failure reaches the user as the command's one line, so Dask's account of it would be noise."""
    import distributed  # noqa: F401  Importing it sets the levels.

    loggers = [
        logging.getLogger(name) for name in ("distributed", "distributed.client", "tornado", "asyncio")
    ]
    with contextlib.ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="distributed")
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)
        yield


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    """Processes started meanwhile inherit the mask, so Ctrl-C reaches only the one that will stop them."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
