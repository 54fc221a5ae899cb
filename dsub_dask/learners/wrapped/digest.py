"""A hash of what a fitted object holds.

A pickle's bytes will not do: they record which equal objects are one and the same, the memory order of
arrays and the padding in their records, all of which change on the way from a worker.
"""

import hashlib
import re
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.neighbors import BallTree, KDTree

# A search records how long its fits took.
_TIMING = re.compile(r"(mean|std)_(fit|score)_time|refit_time_")


def digest_of(value: Any, enclosing: tuple[int, ...] = ()) -> bytes:
    """`enclosing` holds the ids of the objects that contain `value`, to cut cycles."""
    if id(value) in enclosing:
        return b"cycle"
    digest = hashlib.sha256(type(value).__name__.encode())
    for piece in _pieces(value, (*enclosing, id(value))):
        digest.update(piece)
    return digest.digest()


def _pieces(value: Any, enclosing: tuple[int, ...]) -> Iterator[Any]:
    if value is None or isinstance(value, str | bytes | int | float | complex | np.generic | np.dtype):
        yield repr(value).encode()
    elif isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType | np.ufunc):
        yield getattr(value, "__qualname__", value.__name__).encode()
    elif type(value) is np.ndarray and value.dtype.kind in "biufc":
        yield f"{value.dtype.str}{value.shape}".encode()
        yield np.ascontiguousarray(value)
    elif isinstance(value, dict):
        items = (item for item in value.items() if not _TIMING.fullmatch(str(item[0])))
        yield from sorted(digest_of(item, enclosing) for item in items)
    elif isinstance(value, set | frozenset):
        yield from sorted(digest_of(item, enclosing) for item in value)
    else:
        yield from (digest_of(part, enclosing) for part in _parts(value))


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple | Iterator):
        return value
    if isinstance(value, np.ndarray):
        return [value[name] for name in value.dtype.names] if value.dtype.names else [value.tolist()]
    if issparse(value):
        entries = value.tocoo()
        return entries.shape, entries.row, entries.col, entries.data
    if isinstance(value, KDTree | BallTree):
        return value.get_arrays()  # Their state also counts the queries so far.
    return value.__reduce_ex__(4)
