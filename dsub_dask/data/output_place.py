"""Where scored files go: a folder or one file, with a hidden folder in which they are made."""

import contextlib
import errno
import glob
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO, Any, Self
lazy import fcntl

import fsspec
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import glob_translate

from dsub_dask.data.output import Stamp, read_stamp
from dsub_dask.data.source import ParquetSource
from dsub_dask.errors import DsubError
from dsub_dask.storage.kinds import OTHER_TABLE, PARQUET_SUFFIXES, TEXT_TABLE
from dsub_dask.storage.paths import PathLike, locate

# The name, within the output, of an output that is one file.
ITSELF = ""

_STAGING = "_dsub_staging"
_LOCK = "lock"


@dataclass(frozen=True, eq=False)
class Place:
    """An output path. It uses only those calls of fsspec that never take a name for a glob.

    Attributes
    ----------
    root : str
        As its file system knows it, with links resolved.
    single : bool
        Whether the output is one file, rather than a folder.
    """

    filesystem: fsspec.AbstractFileSystem
    root: str
    single: bool

    @classmethod
    def at(cls, output: PathLike, storage_options: dict[str, Any] | None) -> Self:
        given = os.fspath(output)
        if not given:
            raise DsubError("no output path was given")
        filesystem, root = locate(given, storage_options)
        root = real_path(filesystem, root)
        single = given.lower().endswith(PARQUET_SUFFIXES) and not filesystem.isdir(root)
        if not single and filesystem.isfile(root):
            raise DsubError(f"the output {root} is a file; give a folder, or a name that ends in .parquet")
        if (TEXT_TABLE.search(given) or OTHER_TABLE.search(given)) and not filesystem.isdir(root):
            raise DsubError(f"the output is Parquet, so {given} would mislead; end its name in .parquet")
        return cls(filesystem, root, single)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def staging(self) -> str:
        """Readers skip it for its name, and its files for their lack of a Parquet suffix."""
        folder, name = posixpath.split(self.root)
        return posixpath.join(folder, f".{name}{_STAGING}") if self.single else self.path(_STAGING)

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name) if name != ITSELF else self.root

    def staged(self, name: str) -> str:
        return f"{self.staging}/{name}"

    def names(self) -> list[str]:
        """The files of the output, whoever wrote them, apart from those in the making."""
        if self.single:
            return [ITSELF] if self.filesystem.exists(self.root) else []
        return [name for name in self._below(self.root) if not name.startswith(f"{_STAGING}/")]

    def staged_names(self) -> list[str]:
        return [name for name in self._below(self.staging) if name != _LOCK]

    def open(self, path: str) -> IO[bytes]:
        return self.filesystem.open(path, "rb", cache_type="none")

    def stamp(self, path: str) -> Stamp | None:
        if self.is_local and not (os.path.isfile(path) and not self.is_linked(path)):
            return None
        with self.open(path) as stream:
            return read_stamp(stream)

    def is_linked(self, path: str) -> bool:
        """Whether a symbolic link leads to `path`. This tool makes none, so it is not ours."""
        return real_path(self.filesystem, path) != path

    def move(self, source: str, target: str) -> None:
        if self.is_local:
            os.makedirs(posixpath.dirname(target), exist_ok=True)
            os.replace(source, target)
        else:
            self.filesystem.cp_file(source, target)
            self.filesystem.rm_file(source)

    def remove(self, name: str) -> None:
        """Remove a file of the output, and the folders that this leaves empty."""
        self.filesystem.rm_file(self.path(name))
        for folder in PurePosixPath(name).parents[:-1]:
            self.remove_if_empty(self.path(str(folder)))

    def remove_if_empty(self, folder: str) -> None:
        if self.is_local:
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The lock ends with its process; an object store has none."""
        if not self.is_local or os.name != "posix":
            yield
            return
        if self.is_linked(self.staging):
            raise DsubError(f"{self.staging} is a link, where this tool needs a folder of its own; remove it")
        staging = PurePosixPath(self.staging)
        created = [staging, *(folder for folder in staging.parents if not os.path.exists(folder))]
        os.makedirs(staging, exist_ok=True)
        with open(self.staged(_LOCK), "ab") as lock:
            if not _acquire(lock):
                raise DsubError(f"another run is writing {self.root}; wait for it, or choose another output")
            try:
                yield
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(lock.name)
                lock.close()  # NFS keeps a deleted file in its folder while it is open.
                for folder in created:
                    self.remove_if_empty(str(folder))

    def check_apart(self, source: ParquetSource, files: Iterable[str], names: Iterable[str]) -> None:
        """Refuse an output that holds input `files`, or whose `names` a later run would read as input."""
        paths = {self.root, *map(self.path, names)}
        for given in source.paths:
            filesystem, path = locate(given, source.storage_options)
            if filesystem.protocol != self.filesystem.protocol:
                return
            if any(map(_covering(filesystem, path).match, paths)):
                raise DsubError(f"the output {self.root} is or lies in the input {given}; choose another")
        for file in files:
            resolved_folder = posixpath.join(real_path(self.filesystem, posixpath.dirname(file)), "")
            for path in (resolved_folder, real_path(self.filesystem, file)):
                if PurePosixPath(path).is_relative_to(self.root):
                    raise DsubError(f"the output {self.root} is or contains the input {file}; choose another")

    def _below(self, folder: str) -> list[str]:
        self.filesystem.invalidate_cache()
        prefix = posixpath.join(folder, "")
        paths = [path for path in self.filesystem.find(folder) if path.startswith(prefix)]
        # Some tools mark a folder of an object store with an empty object.
        return [path.removeprefix(prefix) for path in paths if not path.endswith("/")]


def real_path(filesystem: fsspec.AbstractFileSystem, path: str) -> str:
    return os.path.realpath(path) if isinstance(filesystem, LocalFileSystem) else path.rstrip("/")


def _covering(filesystem: fsspec.AbstractFileSystem, path: str) -> re.Pattern[str]:
    """Matches all that an input path stands for: itself or what it matches, and anything below."""
    if filesystem.exists(path) or not glob.has_magic(path):
        return re.compile(re.escape(real_path(filesystem, path).rstrip("/")) + r"(/|\Z)")
    folder = posixpath.dirname(re.split(r"[*?\[]", path)[0])
    pattern = path[len(folder) :].strip("/")
    below = "" if pattern.endswith("**") else f"|{glob_translate(pattern + '/**')}"
    return re.compile(f"{re.escape(real_path(filesystem, folder))}/(?:{glob_translate(pattern)}{below})")


def _acquire(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # A run that has just ended may have removed the file between our opening and locking it.
        return os.path.samestat(os.fstat(lock.fileno()), os.stat(lock.name))
    except OSError as error:
        return error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # A disk that has no locks.
