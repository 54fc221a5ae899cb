"""Find the files of a Parquet data set, and the partition values in their paths."""

import contextlib
import glob
import os
import posixpath
from dataclasses import dataclass
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from dsub_dask.credentials import public_url
from dsub_dask.data.source import ParquetSource, natural_key
from dsub_dask.errors import DsubError
from dsub_dask.storage.kinds import OTHER_TABLE, PARQUET_SUFFIXES, TEXT_TABLE, file_kind
from dsub_dask.storage.paths import locate, plain_errors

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


def find_files(source: ParquetSource) -> tuple[fsspec.AbstractFileSystem, list[DataFile]]:
    if not source.paths or not all(source.paths):
        raise DsubError("no data path was given")
    found: dict[str, dict[str, Any]] = {}
    roots, kinds = [], set()
    for given in source.paths:
        filesystem, path = locate(given, source.storage_options)
        with plain_errors(f"cannot list {given}", filesystem.storage_options):
            root, infos = _expand(filesystem, path)
        roots.append(root)
        kinds.add(type(filesystem))
        found |= infos
    if len(kinds) > 1:
        raise DsubError("the data paths are on different file systems; copy the files to one")
    root = _common_folder(roots)
    if len(source.paths) > 1 or path not in (root, *found):
        while "=" in posixpath.basename(root):  # The files chosen may all lie in one partition.
            root = posixpath.dirname(root)
    files = []
    for path in sorted(found, key=natural_key):
        relative = public_url(path)[len(public_url(root)) :].lstrip("/")
        files.append(DataFile(path, relative, file_identity(found[path]), _partition(relative)))
    return filesystem, files


def _csv_error(path: str) -> DsubError:
    target = TEXT_TABLE.sub("", public_url(path)) + ".parquet"
    return DsubError(
        f"{path} is a CSV file, not Parquet; convert it in Python with: "
        f"import pandas; pandas.read_csv({path!r}, sep=None, engine='python').to_parquet({target!r})"
    )


def _common_folder(roots: list[str]) -> str:
    """As `posixpath.commonpath`, which would drop a slash from ``https://``."""
    levels = zip(*(root.split("/") for root in roots), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _expand(filesystem: fsspec.AbstractFileSystem, path: str) -> tuple[str, dict[str, dict[str, Any]]]:
    """The folder that `path` stands for, and the data files that it means. A name wins over a pattern."""
    if filesystem.isfile(path):
        if TEXT_TABLE.search(path) and not _is_data(filesystem, path):
            raise _csv_error(path)
        return posixpath.dirname(path), {path: filesystem.info(path)}
    if filesystem.isdir(path):
        root, infos = path, _below(filesystem, path)
    elif glob.has_magic(path):
        root = posixpath.dirname(path)
        while glob.has_magic(root) and not filesystem.isdir(root):
            root = posixpath.dirname(root)
        infos = _matches(filesystem, root, path[len(root) :].lstrip("/"))
    else:
        with contextlib.suppress(FileNotFoundError):
            filesystem.info(path)  # `isfile` and `isdir` hide a refusal of access.
        raise FileNotFoundError(f"there is no file or folder at {path}")
    if any("/_delta_log/" in file[len(root) :] for file in infos):
        raise DsubError(
            f"{root} holds a Delta table, whose folder also has deleted rows; "
            "list its current files, or export it as plain Parquet"
        )
    visible = [file for file in infos if not any(map(_is_hidden, file[len(root) :].split("/")))]
    data = {file: infos[file] for file in sorted(visible) if _is_data(filesystem, file)}
    if not data:
        raise FileNotFoundError(f"there is no Parquet file at {path}")
    return root, data


def _below(filesystem: fsspec.AbstractFileSystem, path: str) -> dict[str, dict[str, Any]]:
    """The file at `path`, or all those under it."""
    if not isinstance(filesystem, LocalFileSystem):
        return {file: info for file, info in filesystem.find(path, detail=True).items() if file[-1] != "/"}

    def refuse(error: OSError) -> None:
        raise error

    # fsspec passes over linked and unreadable folders without a word.
    walk = os.walk(path, onerror=refuse, followlinks=True) if os.path.isdir(path) else [("", [], [path])]
    files = [os.path.join(folder, name) for folder, _, names in walk for name in names]
    return {file: filesystem.info(file) for file in files}


def _matches(filesystem: fsspec.AbstractFileSystem, root: str, pattern: str) -> dict[str, dict[str, Any]]:
    if isinstance(filesystem, LocalFileSystem):
        matches = glob.glob(os.path.join(glob.escape(root), pattern), recursive=True)
        return {file: info for match in matches for file, info in _below(filesystem, match).items()}
    infos: dict[str, dict[str, Any]] = {}
    for match, info in filesystem.glob(f"{root}/{pattern}", detail=True).items():
        infos |= {match: info} if info["type"] == "file" else _below(filesystem, match)
    return infos


def _is_data(filesystem: fsspec.AbstractFileSystem, path: str) -> bool:
    """Whether a file is Parquet, by its name or its first bytes. Rows in another format are refused."""
    if path.lower().endswith(PARQUET_SUFFIXES) or file_kind(filesystem, path) == "Parquet":
        return True
    if TEXT_TABLE.search(path):
        raise _csv_error(path)
    if OTHER_TABLE.search(path):
        raise DsubError(f"{path} is not plain Parquet; convert it, or leave it out with a glob")
    return False


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _partition(relative: str) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in relative.split("/")[:-1] if "=" in folder]
    return {unquote(key): None if value == _NULL_PARTITION else unquote(value) for key, value in pairs}
