"""The one way in which this package compiles a function."""

import contextlib
import functools
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba

_PACKAGE = Path(__file__).parents[1]


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use: without the GIL, cached on disk, with strict IEEE arithmetic.

    Strict arithmetic (no reordering, no fused multiply-add) gives the same bits on every CPU type.
    """
    function.__qualname__ += f"_{_imports_stamp(Path(function.__code__.co_filename)):08x}"
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # Nowhere to write: compile in each process.
        compiled.enable_caching()
    return cast(Function, compiled)


@functools.cache
def _imports_stamp(source: Path) -> int:
    """A checksum of the package's modules that `source` imports, directly or not.

    Numba's cache watches only a kernel's own file, but compiles in the kernels and constants of others.
    """
    files = []
    for module, names in re.findall(
        r"^from dsub_dask\.([\w.]+) import (.*)", source.read_text("utf-8"), re.M
    ):
        path = _PACKAGE.joinpath(*module.split("."))
        files += (
            [path / f"{name}.py" for name in names.split(", ")]
            if path.is_dir()
            else [path.with_suffix(".py")]
        )
    return zlib.crc32(repr([(_checksum(file), _imports_stamp(file)) for file in files]).encode())


@functools.cache
def _checksum(source: Path) -> int:
    return zlib.crc32(source.read_bytes())
