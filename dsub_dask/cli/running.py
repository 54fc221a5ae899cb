"""The options that say where a command's tasks run."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import typer

from dsub_dask.errors import DsubError


@dataclass
class RunOptions:
    workers: Annotated[
        int | None,
        typer.Option("--workers", metavar="N", min=1, help="Start a local cluster of N processes."),
    ] = None
    scheduler: Annotated[
        str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Use a running Dask cluster.")
    ] = None
    n_jobs: Annotated[
        int, typer.Option("--n-jobs", metavar="N", help="Threads without a cluster; -1 is all.")
    ] = -1

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        """Keep the client that the options ask for, if any, active."""
        if self.workers is not None and self.scheduler is not None:
            raise DsubError("give --workers or --scheduler, not both")
        with contextlib.ExitStack() as stack:
            if self.workers is not None or self.scheduler is not None:
                from distributed import Client, LocalCluster

                address = self.scheduler or stack.enter_context(
                    LocalCluster(
                        n_workers=self.workers,
                        threads_per_worker=1,
                        host="127.0.0.1",
                        protocol="tcp://",
                        dashboard_address="127.0.0.1:0",
                        worker_dashboard_address="127.0.0.1:0",
                    )
                )
                stack.enter_context(Client(address))
            yield
