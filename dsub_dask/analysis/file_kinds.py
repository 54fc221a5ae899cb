"""Tell a model file from a Parquet file by its content."""

import os
from typing import Any

import fsspec

from dsub_dask.model.file import PathLike

_KINDS = {b"PAR1": "Parquet", b"PK\x03\x04": "model"}


def file_kind(path: PathLike, storage_options: dict[str, Any] | None = None) -> str | None:
    """The kind, "Parquet" or "model"; None for another file, a folder, a glob or a missing file."""
    filesystem, location = fsspec.url_to_fs(os.fspath(path), **(storage_options or {}))
    return _KINDS.get(filesystem.cat_file(location, start=0, end=4)) if filesystem.isfile(location) else None
