"""Keep BLAS to one thread while tasks run: its bits change with its thread count."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limits = contextlib.ExitStack()
_users = 0


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is process-wide, so the first of overlapping users sets it and the last lifts it."""
    global _users
    with _lock:
        if _users == 0:
            _limits.enter_context(_blas_libraries("scipy.linalg" in sys.modules).limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limits.close()


@functools.cache
def _blas_libraries(with_scipy: bool) -> ThreadpoolController:
    """Finding them takes milliseconds. SciPy brings its own, so look again once it is loaded."""
    return ThreadpoolController().select(user_api="blas")
