"""Keep BLAS to one thread while tasks run: its bits change with its thread count."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

_lock = threading.Lock()
_limits_before: dict[str, tuple[LibController, int]] = {}
_users = 0


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Enter it in each thread that computes: some builds have a limit for each thread.

    Others have one for the process, so only the last of overlapping users lifts it.
    """
    global _users
    with _lock:
        _users += 1
        for library in _blas_libraries("scipy.linalg" in sys.modules):
            if (limit := library.num_threads) != 1:
                _limits_before.setdefault(library.filepath, (library, limit))
                _set_limit(library, 1)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            while _limits_before and not _users:
                _set_limit(*_limits_before.popitem()[1])


def _set_limit(library: LibController, limit: int) -> None:
    """threadpoolctl lets one thread own OpenBLAS's limit, and silently ignores the others."""
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(limit)
    OpenBLASController.clear_controlling_thread()


@functools.cache
def _blas_libraries(with_scipy: bool) -> list[LibController]:
    """Finding them takes milliseconds. SciPy brings its own, so look again once it is loaded."""
    return ThreadpoolController().select(user_api="blas").lib_controllers
