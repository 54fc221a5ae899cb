"""The description of Parquet data that users hand to `fit` and `score_parquet`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

Location = str | os.PathLike[str]


@dataclass(frozen=True)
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
    storage_options : dict, optional
        For the fsspec file system.
    """

    path: Location | Sequence[Location]
    exclude: Sequence[str] = ()
    include: Sequence[str] = field(default=(), kw_only=True)
    key: str | None = field(default=None, kw_only=True)
    storage_options: dict[str, Any] | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "exclude", name_list(self.exclude))
        object.__setattr__(self, "include", name_list(self.include))

    @property
    def paths(self) -> list[str]:
        paths = [self.path] if isinstance(self.path, str | os.PathLike) else self.path
        return [os.fspath(path) for path in paths]


def name_list(names: str | Iterable[str] | None) -> list[str]:
    """Column names, where a lone string is one name."""
    return [names] if isinstance(names, str) else list(() if names is None else names)


def as_parquet_source(data: Any) -> ParquetSource | None:
    """`data` as a source if it names Parquet files; None if it is a container of values."""
    if isinstance(data, ParquetSource):
        return data
    paths = data if isinstance(data, list | tuple) and data else [data]
    return ParquetSource(data) if all(isinstance(path, str | os.PathLike) for path in paths) else None
