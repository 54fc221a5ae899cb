"""Progress bars and notes on stderr."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator

from numba.core import event
lazy from rich.console import Console
lazy from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


class _CompilingNote(event.Listener):
    def on_start(self, _: event.Event) -> None:
        _note_compiling()

    def on_end(self, _: event.Event) -> None:
        pass


@functools.cache
def _note_compiling() -> None:
    print("note: compiling the kernels that this job needs; later runs reuse them", file=sys.stderr)


def noting_compilation(shown: bool) -> contextlib.AbstractContextManager:
    """Say, once in a process, why a first run is slow. Loading a cached kernel raises no event."""
    return event.install_listener("numba:compile", _CompilingNote()) if shown else contextlib.nullcontext()


@contextlib.contextmanager
def progress_bar(title: str, total: int, shown: bool) -> Iterator[Callable[[], None]]:
    """Yield the function to call, from any thread, as each of `total` tasks ends."""
    if not shown:
        yield lambda: None
        return
    columns = (TextColumn("{task.description:<18}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task = progress.add_task(title, total=total)
        yield lambda: progress.advance(task)
