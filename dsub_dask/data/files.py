"""Find the files of a Parquet data set, and the partition values in their paths."""

import glob
import posixpath
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import fsspec

from dsub_dask.data.credentials import public_url
from dsub_dask.data.source import ParquetSource
from dsub_dask.errors import DsubError

_PARQUET_SUFFIXES = ("", ".parquet", ".parq", ".pq", ".pqt")
_TEXT_TABLE = re.compile(r"\.(csv|tsv)(\.\w+)?$", re.IGNORECASE)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile:
    """One file of a data set.

    Attributes
    ----------
    path : str
        As its file system knows it.
    relative : str
        Below the data set's root.
    identity : str
        Changes when the file does.
    partition : dict
        The ``key=value`` folders of `relative`; None is a null.
    """

    path: str
    relative: str
    identity: str
    partition: dict[str, str | None]

    @property
    def name(self) -> str:
        """What to call the file in a message: an HTTP path is the whole URL, with any secret in it."""
        return public_url(self.path)


def file_identity(info: dict[str, Any]) -> str:
    return " ".join(
        str(info[name]) for name in ("size", "mtime", "ETag", "etag", "generation") if name in info
    )


def natural_key(path: str) -> tuple[list[list[str | int]], str]:
    parts = [re.split("([0-9]+)", part) for part in path.split("/")]
    return [[int(run) if i % 2 else run for i, run in enumerate(part)] for part in parts], path


def find_files(source: ParquetSource) -> tuple[fsspec.AbstractFileSystem, list[DataFile]]:
    if not source.paths or not all(source.paths):
        raise DsubError("no data path was given")
    found: dict[str, dict[str, Any]] = {}
    roots = []
    for given in source.paths:
        filesystem, path = fsspec.url_to_fs(given, **(source.storage_options or {}))
        filesystem.invalidate_cache()
        root, infos = _expand(filesystem, path)
        roots.append(root)
        found |= infos
    root = posixpath.commonpath(roots)
    if len(source.paths) > 1 or not filesystem.exists(path):
        while "=" in posixpath.basename(root):  # The files chosen may all lie in one partition.
            root = posixpath.dirname(root)
    files = []
    for path in sorted(found, key=natural_key):
        relative = path[len(root) :].lstrip("/")
        files.append(DataFile(path, relative, file_identity(found[path]), _partition(relative)))
    return filesystem, files


def csv_error(path: str) -> DsubError:
    target = _TEXT_TABLE.sub("", path) + ".parquet"
    return DsubError(
        f"{path} is a CSV file, not Parquet; convert it in Python with: "
        f"import pandas; pandas.read_csv({path!r}, sep=None, engine='python').to_parquet({target!r})"
    )


def _expand(filesystem: fsspec.AbstractFileSystem, path: str) -> tuple[str, dict[str, dict[str, Any]]]:
    """The folder that `path` stands for, and the data files that it means."""
    if filesystem.isfile(path):
        if _TEXT_TABLE.search(path):
            raise csv_error(path)
        return posixpath.dirname(path), {path: filesystem.info(path)}
    if filesystem.isdir(path):
        root, paths = path, filesystem.find(path)
    elif glob.has_magic(path):
        root = posixpath.dirname(re.split(r"[*?\[]", path)[0])
        paths = [file for match in filesystem.glob(path) for file in filesystem.find(match)]
    else:
        raise FileNotFoundError(f"there is no file or folder at {path}")
    visible = [file for file in paths if not any(map(_is_hidden, file[len(root) :].split("/")))]
    data = [file for file in visible if posixpath.splitext(file)[1].lower() in _PARQUET_SUFFIXES]
    if not data:
        for file in filter(_TEXT_TABLE.search, visible):
            raise csv_error(file)
        raise FileNotFoundError(f"there is no Parquet file at {path}")
    return root, {file: filesystem.info(file) for file in data}


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _partition(relative: str) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in relative.split("/")[:-1] if "=" in folder]
    return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}
