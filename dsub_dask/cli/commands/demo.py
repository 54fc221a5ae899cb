"""`dsub-dask demo`"""

import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from dsub_dask.cli.output import Output
from dsub_dask.cli.running import RunOptions
from dsub_dask.cli.summary import show_model
lazy from dsub_dask.analysis.demo import run_demo, write_demo_data

_WORKERS = 2


def demo(
    running: RunOptions,
    out: Output,
    folder: Annotated[
        str | None,
        typer.Argument(metavar="[DIR]", help="Where to keep the files; by default a temporary folder."),
    ] = None,
) -> None:
    """Run the whole job on real data: write Parquet shards, fit on a local cluster, save, score."""
    if running.workers is None and running.scheduler is None:
        running = replace(running, workers=_WORKERS)
    with contextlib.ExitStack() as stack:
        place = Path(folder or stack.enter_context(tempfile.TemporaryDirectory(prefix="dsub-dask-demo-")))
        place = place.expanduser().absolute()
        write_demo_data(place)
        out.note("the first run compiles the kernels; later runs are quicker")
        with running.connected():
            summary = run_demo(place, running.n_jobs, verbose=not out.quiet)
    if out.result(summary):
        show_model(summary["model"], out)
        print()
        out.facts(
            {
                "data": summary["data"],
                "files": place if folder else "removed; give DIR to keep them",
                "accuracy": f"{summary['accuracy']:.3f} on {summary['scoring']['n_rows']:,} held-out rows",
            }
        )
