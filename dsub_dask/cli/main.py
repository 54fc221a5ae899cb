"""The entry point: find the commands, run one, and turn errors into one line."""

import gc
import pkgutil
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from dsub_dask import __version__
from dsub_dask.cli import commands
from dsub_dask.cli.options import with_option_groups
from dsub_dask.errors import DsubError
from dsub_dask.printable import printable


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dsub-dask {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Deterministic Subspace ensembles for many-feature Parquet tables. Start with: dsub-dask demo"""


def build_app() -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root)
    for module in pkgutil.iter_modules(commands.__path__):
        command = getattr(import_module(f"{commands.__name__}.{module.name}"), module.name)
        app.command(module.name)(with_option_groups(command))
    return app


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        return build_app()(list(arguments) or ["--help"], prog_name="dsub-dask", standalone_mode=False) or 0
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except (DsubError, OSError, ImportError) as error:
        message, status = str(error), 1
    except MemoryError as error:
        message, status = f"out of memory ({error})", 1
    print(f"error: {printable(message)}", file=sys.stderr)
    return status


def main() -> None:
    # Batch systems stop a job with SIGTERM. Unwinding cancels the tasks and removes partial files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Imports make many objects that live to the end. Searching those for cycles costs a fifth of a small job.
    gc.set_threshold(100_000)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(message)}\n"
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
