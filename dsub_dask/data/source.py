"""The description of Parquet data that users hand to `fit` and `score_parquet`."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dsub_dask.credentials import public_url
from dsub_dask.storage.paths import PathLike, local_path


@dataclass(frozen=True, repr=False)
class ParquetSource:
    """Parquet data, with the columns to use. Nothing is read until it is fitted or scored.

    Parameters
    ----------
    path : path or list of paths
        A file, a folder (hive partitions too), a glob or an fsspec URL. Files are taken in natural
        order: ``part.2`` before ``part.10``.
    exclude : list of str
        Columns that are not features.
    include : list of str
        Columns to use although they look like row identifiers.
    key : str, optional
        Join column shards: files that hold different columns of the same rows. This column names the
        rows, must be equal in all the files, and is not a feature.
    storage_options : dict, optional
        For the fsspec file system.
    """

    path: PathLike | Sequence[PathLike]
    exclude: Sequence[str] = ()
    include: Sequence[str] = field(default=(), kw_only=True)
    key: str | None = field(default=None, kw_only=True)
    storage_options: dict[str, Any] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "exclude", name_list(self.exclude))
        object.__setattr__(self, "include", name_list(self.include))

    @property
    def paths(self) -> list[str]:
        paths = [self.path] if isinstance(self.path, str | os.PathLike) else self.path
        return [os.fspath(path) for path in paths]

    @property
    def is_reordered(self) -> bool:
        """Whether the paths are listed in another order than the one in which they are read."""
        paths = [path if "://" in path else local_path(path) for path in self.paths]
        return paths != sorted(set(paths), key=natural_key)

    def __repr__(self) -> str:
        paths = [public_url(path) for path in self.paths]
        given = {"exclude": self.exclude, "include": self.include, "key": self.key}
        options = "".join(f", {name}={value!r}" for name, value in given.items() if value)
        return f"ParquetSource({paths[0] if len(paths) == 1 else paths!r}{options})"


def natural_key(path: str) -> tuple[list[list[str | int]], str]:
    parts = [re.split("([0-9]+)", part) for part in path.split("/")]
    return [[int(run) if i % 2 else run for i, run in enumerate(part)] for part in parts], path


def name_list(names: str | Iterable[str] | None) -> list[str]:
    """Column names, where a lone string is one name."""
    return [names] if isinstance(names, str) else list(() if names is None else names)


def as_parquet_source(data: Any) -> ParquetSource | None:
    """`data` as a source if it names Parquet files; None if it is a container of values."""
    if isinstance(data, ParquetSource):
        return data
    paths = data if isinstance(data, list | tuple) and data else [data]
    return ParquetSource(data) if all(isinstance(path, str | os.PathLike) for path in paths) else None
