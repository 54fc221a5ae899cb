"""Open Parquet files without parsing their footers again: in a wide file that costs more than the data."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from dsub_dask.data.files import DataFile, file_identity
from dsub_dask.errors import DsubError
from dsub_dask.methods.terms import run_starts

_CACHE_BYTES = 256 << 20
_THRIFT_LIMIT = (1 << 31) - 1


@dataclass(frozen=True, eq=False)
class Footer:
    """A parsed footer.

    Attributes
    ----------
    group_starts : int64 array
        The first row of each row group, with the file's row count appended.
    leaf_starts : int64 array
        The first Parquet column of each Arrow field, likewise: a nested field has several.
    """

    metadata: pq.FileMetaData
    schema: pa.Schema
    group_starts: np.ndarray
    leaf_starts: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.metadata.num_columns * (1700 + 1000 * self.metadata.num_row_groups)


class Footers:
    """The files of one file system, with a cache of footers that is bounded in bytes and never pickled."""

    def __init__(self, filesystem: fsspec.AbstractFileSystem) -> None:
        self.filesystem = filesystem
        self._cache: OrderedDict[str, Footer] = OrderedDict()
        self._cached_bytes = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), (self.filesystem,)

    @contextlib.contextmanager
    def open(self, file: DataFile) -> Iterator[tuple[pq.ParquetReader, Footer]]:
        """A reader for this thread alone. Leaving the block checks that the file has not changed."""
        try:
            with self._stream(file.path) as stream:
                footer = self._cache.get(file.path)
                reader = pq.ParquetReader()
                reader.open(
                    stream,
                    metadata=footer and footer.metadata,
                    thrift_string_size_limit=_THRIFT_LIMIT,
                    thrift_container_size_limit=_THRIFT_LIMIT,
                    page_checksum_verification=True,
                )
                yield reader, footer or self._remember(file.path, reader)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError):
                raise
            self._check_unchanged(file)
            cause = str(error).strip().partition("\n")[0]
            raise DsubError(
                f"{file.path} cannot be read as Parquet; it may be truncated or damaged ({cause})"
            ) from error
        self._check_unchanged(file)

    def _stream(self, path: str) -> contextlib.AbstractContextManager:
        if isinstance(self.filesystem, LocalFileSystem):
            return pa.OSFile(path)  # Read without the GIL.
        return self.filesystem.open(path, "rb", cache_type="none")

    def _check_unchanged(self, file: DataFile) -> None:
        self.filesystem.invalidate_cache(file.path)
        try:
            unchanged = file_identity(self.filesystem.info(file.path)) == file.identity
        except FileNotFoundError:
            raise DsubError(f"{file.path} has gone, or this worker cannot see it") from None
        if not unchanged:
            raise DsubError(f"{file.path} changed during the run; start again once it is complete")

    def _remember(self, path: str, reader: pq.ParquetReader) -> Footer:
        metadata, schema = reader.metadata, reader.schema_arrow
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        is_flat = metadata.num_columns == len(schema)
        leaves = (
            np.ones(len(schema), np.int64) if is_flat else np.array(list(map(_count_leaves, schema.types)))
        )
        footer = Footer(metadata, schema, run_starts(np.array(sizes, np.int64)), run_starts(leaves))
        with self._lock:
            if path not in self._cache:
                # Every task walks the files in order, so the oldest footer is the next one needed.
                while self._cache and self._cached_bytes + footer.nbytes > _CACHE_BYTES:
                    self._cached_bytes -= self._cache.popitem()[1].nbytes
                self._cache[path] = footer
                self._cached_bytes += footer.nbytes
        return footer


def _count_leaves(arrow_type: pa.DataType) -> int:
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    return sum(_count_leaves(arrow_type.field(i).type) for i in range(arrow_type.num_fields)) or 1
