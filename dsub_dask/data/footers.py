"""Open Parquet files without parsing their footers again: in a wide file that costs more than the data."""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Iterator
from functools import partial
from typing import Any

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem
lazy from distributed import default_client
lazy from distributed.system import MEMORY_LIMIT

from dsub_dask.credentials import public_cause
from dsub_dask.data.catalogue import Shard
from dsub_dask.data.decoding import Footer, OpenFile
from dsub_dask.data.files import DataFile, file_identity
from dsub_dask.errors import DsubError
from dsub_dask.limits import MAX_FOOTER_SHARE
lazy from dsub_dask.data.pages.chunks import ChunkIndex

CACHE_BYTES = 256 << 20

# Opening a reader takes time with the columns, so those of wide files are kept for the next task.
_WIDE_COLUMNS = 2048

# How much larger a footer is in memory than in the file.
_PARSED_PER_STORED_BYTE = 12
_THRIFT_LIMIT = (1 << 31) - 1

# Without a buffer, Arrow loads a whole column chunk before it decodes the first page.
_LOCAL_BUFFER_BYTES = 1 << 16
_REMOTE_BUFFER_BYTES = 2 << 20


class _Cache[Entry: (Footer, ChunkIndex)]:
    """Entries by path, bounded in bytes.

    With `cyclic`, every task walks all the files in order, so the oldest entry is the next one needed
    and the newest is the one to drop.
    """

    def __init__(self, most_bytes: int, cyclic: bool) -> None:
        self.most_bytes, self.cyclic, self.nbytes = most_bytes, cyclic, 0
        self.entries: OrderedDict[str, Entry] = OrderedDict()
        self.lock = threading.Lock()  # Threads that each parsed the same footer would multiply its memory.

    def make_room(self, n_bytes: int) -> None:
        while self.entries and self.nbytes + n_bytes > self.most_bytes:
            self.nbytes -= self.entries.popitem(last=self.cyclic)[1].nbytes

    def add(self, path: str, entry: Entry) -> Entry:
        self.make_room(entry.nbytes)
        self.entries[path] = entry
        self.nbytes += entry.nbytes
        return entry


class Footers:
    """The files of one file system, with caches of what their footers say that are never pickled."""

    def __init__(self, filesystem: fsspec.AbstractFileSystem, cyclic: bool = True) -> None:
        self.filesystem, self.cyclic = filesystem, cyclic
        self.is_local = isinstance(filesystem, LocalFileSystem)
        self.parsed: _Cache[Footer] = _Cache(CACHE_BYTES, cyclic)
        self._indexes: _Cache[ChunkIndex] = _Cache(CACHE_BYTES // 4, cyclic)

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), (self.filesystem, self.cyclic)

    @contextlib.contextmanager
    def open(self, file: DataFile, coalesce: bool = False) -> Iterator[OpenFile]:
        """A reader for this thread alone. Leaving the block checks that the file has not changed.

        With `coalesce`, the column chunks of each remote `decode` are fetched whole, in few requests.
        """
        coalesce = coalesce and not self.is_local
        buffer_bytes = _LOCAL_BUFFER_BYTES if self.is_local else _REMOTE_BUFFER_BYTES
        try:
            with contextlib.ExitStack() as stack:
                stream, reader = self._idle_reader(file) or (self._stream(file.path), None)
                stack.enter_context(stream)
                options = {"pre_buffer": coalesce, "buffer_size": 0 if coalesce else buffer_bytes}
                open_reader = partial(_open_reader, stream, options)
                opened = OpenFile(
                    file, stream, partial(self._footer, file, stream, options), open_reader, reader
                )
                yield opened
                if self.is_local and opened.reader and len(opened.footer.schema) >= _WIDE_COLUMNS:
                    stack.pop_all()
                    opened.footer.idle.append((stream, opened.reader))
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, UnicodeError) as error:
            self._check_unchanged(file)
            cause = public_cause(error, self.filesystem.storage_options)
            raise DsubError(
                f"{file.name} cannot be read as Parquet; it may be truncated or damaged ({cause})"
            ) from None
        self._check_unchanged(file)

    def chunk_index(self, shard: Shard, stream: Any) -> ChunkIndex:
        """Far smaller than the parsed footer, and far quicker to make."""
        with self._indexes.lock:
            if (index := self._indexes.entries.get(shard.file.path)) is not None:
                return index
            size, group_rows = _stored_footer_bytes(shard.file, stream), np.diff(shard.group_starts)
            return self._indexes.add(
                shard.file.path, ChunkIndex.read(stream, size, group_rows, shard.short_columns)
            )

    def _idle_reader(self, file: DataFile) -> tuple[Any, pq.ParquetReader] | None:
        with contextlib.suppress(KeyError, IndexError):
            return self.parsed.entries[file.path].idle.pop()
        return None

    def _stream(self, path: str) -> Any:
        if self.is_local:
            return pa.OSFile(path)  # Read without the GIL.
        return self.filesystem.open(path, "rb", cache_type="none")

    def _footer(self, file: DataFile, stream: Any, options: dict) -> tuple[Footer, pq.ParquetReader | None]:
        """The file's footer, with the reader that parsed it if that had to be done now."""
        if (footer := self.parsed.entries.get(file.path)) is None:
            parsed_bytes = _PARSED_PER_STORED_BYTE * _stored_footer_bytes(file, stream)
            if parsed_bytes > CACHE_BYTES:
                _check_footer_fits(file, parsed_bytes)
            with self.parsed.lock:
                if (footer := self.parsed.entries.get(file.path)) is None:
                    self.parsed.make_room(parsed_bytes)
                    reader = _open_reader(stream, options, None)
                    return self.parsed.add(file.path, Footer.of(reader)), reader
        return footer, None

    def _check_unchanged(self, file: DataFile) -> None:
        self.filesystem.invalidate_cache(file.path)
        try:
            unchanged = file_identity(self.filesystem.info(file.path)) == file.identity
        except FileNotFoundError:
            raise DsubError(f"{file.name} has gone, or this worker cannot see it") from None
        if not unchanged:
            raise DsubError(f"{file.name} changed during the run; start again once it is complete") from None


def _open_reader(stream: Any, options: dict, metadata: pq.FileMetaData | None) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(
        stream,
        metadata=metadata,
        thrift_string_size_limit=_THRIFT_LIMIT,
        thrift_container_size_limit=_THRIFT_LIMIT,
        arrow_extensions_enabled=True,  # Kept UUID and JSON columns then keep their type.
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # Spark's unit. Nanoseconds would wrap round after 2262.
        **options,
    )
    return reader


def _stored_footer_bytes(file: DataFile, stream: Any) -> int:
    """The footer's length, from the last eight bytes; 0 if they make no sense, which Arrow will report."""
    size = stream.seek(0, 2)
    stream.seek(max(0, size - 8))
    tail = stream.read(8)
    if tail[4:] == b"PARE":
        raise DsubError(f"{file.name} is encrypted; write a decrypted copy")
    length = int.from_bytes(tail[:4], "little")
    return length if tail[4:] == b"PAR1" and length < size else 0


def _check_footer_fits(file: DataFile, parsed_bytes: int) -> None:
    memory = reader_memory()
    if parsed_bytes > MAX_FOOTER_SHARE * memory:
        raise DsubError(
            f"the footer of {file.name} would take about {parsed_bytes / 1e6:,.0f} MB once parsed, too much "
            f"for a worker with {memory / 1e6:,.0f} MB; write the features as one list column, as column "
            "shards joined by a key, or in fewer row groups"
        )


def reader_memory() -> int:
    """The least memory among this process and the active client's workers."""
    try:
        workers = default_client().scheduler_info(n_workers=-1)["workers"].values()
    except ValueError:  # No client.
        return MEMORY_LIMIT
    return min([MEMORY_LIMIT, *(worker["memory_limit"] or MEMORY_LIMIT for worker in workers)])
