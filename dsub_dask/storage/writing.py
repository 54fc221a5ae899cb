"""Write single files: whole or not at all, and never over a file of another kind."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from dsub_dask.errors import DsubError
from dsub_dask.storage.kinds import PARQUET_SUFFIXES, file_kind
from dsub_dask.storage.paths import PathLike, locate

_SUFFIXES = {"model": (".dsub",), "report": (".html", ".htm")}


def check_destination(path: PathLike, kind: str, storage_options: dict[str, Any] | None = None) -> None:
    """Refuse a `path` at which a "model" or a "report" cannot be written, or would destroy something else."""
    filesystem, location = locate(path, storage_options)
    name = os.fspath(path).lower()
    if name.endswith("/") or filesystem.isdir(location):
        raise DsubError(f"{path} is a folder; give the name of a {kind} file")
    found = file_kind(filesystem, location)
    if found not in (None, kind):
        raise DsubError(f"{path} is a {found} file, which the {kind} would replace; choose another name")
    if name.endswith(PARQUET_SUFFIXES):
        raise DsubError(f"{path} would be taken for Parquet data; end its name in {_SUFFIXES[kind][0]}")
    if found is None and filesystem.exists(location):
        is_file = filesystem.isfile(location)
        if not (is_file and (name.endswith(_SUFFIXES[kind]) or not filesystem.size(location))):
            raise DsubError(f"{path} exists, and is not a {kind} file; remove it, or choose another name")
    if isinstance(filesystem, LocalFileSystem):
        folder = next(parent for parent in Path(location).resolve().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise DsubError(f"cannot write {path}: {folder} is not a writable folder")


def replacing(
    path: PathLike, storage_options: dict[str, Any] | None = None
) -> contextlib.AbstractContextManager[IO[bytes]]:
    """A stream whose content appears at `path` only once it is complete."""
    return replacing_on(*locate(path, storage_options))


@contextlib.contextmanager
def replacing_on(filesystem: fsspec.AbstractFileSystem, location: str) -> Iterator[IO[bytes]]:
    if not isinstance(filesystem, LocalFileSystem):
        with tempfile.NamedTemporaryFile() as spool:
            yield spool
            spool.flush()
            filesystem.put_file(spool.name, location)  # An object store shows whole uploads only.
        return
    target = Path(location).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as stream:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
