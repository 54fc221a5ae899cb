"""The one way in which this package compiles a function."""

import contextlib
import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use: without the GIL, cached on disk, with strict IEEE arithmetic.

    Strict arithmetic (no reordering, no fused multiply-add) gives the same bits on every CPU type.
    """
    function.__qualname__ += _imported_kernels_stamp(function)
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # Nowhere to write: compile in each process.
        compiled.enable_caching()
    return cast(Function, compiled)


def _imported_kernels_stamp(function: Callable[..., Any]) -> str:
    """Numba's cache watches only the kernel's own file, so its name must change with the others."""
    own_file = function.__code__.co_filename
    imported = [
        value.__wrapped__
        for value in function.__globals__.values()
        if type(value).__module__.startswith("numba.core")
        and hasattr(value, "__wrapped__")
        and value.__wrapped__.__code__.co_filename != own_file
    ]
    stamps = sorted(f"{_file_checksum(other.__code__.co_filename)}{other.__qualname__}" for other in imported)
    return f"_{zlib.crc32(''.join(stamps).encode()):08x}" if stamps else ""


@functools.cache
def _file_checksum(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())
