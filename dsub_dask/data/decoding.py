"""Decode some fields of some row groups. Every value that comes from a Parquet file comes through here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dsub_dask.data import int96
from dsub_dask.data.files import DataFile
from dsub_dask.methods.runs import run_starts

# Our own decoder wins on chunks up to this long, once there are enough to repay loading it.
_SHORT_CHUNK_ROWS = 2048
_MANY_CHUNKS = 1024

_FOOTER_BYTES_PER_COLUMN = 1700
_FOOTER_BYTES_PER_CHUNK = 1000


@dataclass(frozen=True, eq=False)
class Footer:
    """A parsed footer.

    Attributes
    ----------
    group_starts : int64 array
        The first row of each row group, with the file's row count appended.
    leaf_starts : int64 array
        The first Parquet column of each Arrow field, likewise: a nested field has several.
    idle : list
        Open streams of the file, each with its reader, that no thread is using.
    """

    metadata: pq.FileMetaData
    schema: pa.Schema
    group_starts: np.ndarray
    leaf_starts: np.ndarray
    idle: list[tuple[IO[bytes], pq.ParquetReader]] = field(default_factory=list)

    @classmethod
    def of(cls, reader: pq.ParquetReader) -> Footer:
        metadata, schema = reader.metadata, reader.schema_arrow
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        leaves = np.ones(len(schema), np.int64)
        if metadata.num_columns != len(schema):
            leaves[:] = list(map(_count_leaves, schema.types))
        return cls(metadata, schema, run_starts(np.array(sizes, np.int64)), run_starts(leaves))

    @property
    def n_rows(self) -> int:
        return int(self.group_starts[-1])

    @property
    def groups(self) -> range:
        return range(len(self.group_starts) - 1)

    @property
    def nbytes(self) -> int:
        per_column = _FOOTER_BYTES_PER_COLUMN + _FOOTER_BYTES_PER_CHUNK * len(self.groups)
        return self.metadata.num_columns * per_column

    @property
    def short_columns(self) -> int:
        """The number of columns if `pages` should decode their chunks, else 0."""
        n_columns = len(self.schema)
        suits = self.metadata.num_columns == n_columns and n_columns * len(self.groups) >= _MANY_CHUNKS
        return n_columns if suits and np.diff(self.group_starts).max() <= _SHORT_CHUNK_ROWS else 0

    @cached_property
    def suspect_times(self) -> list[int]:
        return int96.suspect_fields(self.metadata, self.schema, self.leaf_starts)

    def leaves(self, fields: np.ndarray) -> list[int]:
        starts = self.leaf_starts
        if starts[-1] == len(starts) - 1:
            return fields.tolist()
        return [leaf for field in fields.tolist() for leaf in range(starts[field], starts[field + 1])]


@dataclass(eq=False)
class OpenFile:
    """A file that one thread is reading. Its fields are the stored ones, then its partition keys."""

    file: DataFile
    stream: IO[bytes]
    load_footer: Callable[[], tuple[Footer, pq.ParquetReader | None]]
    open_reader: Callable[[pq.FileMetaData], pq.ParquetReader]
    reader: pq.ParquetReader | None

    @cached_property
    def footer(self) -> Footer:
        """Parsed only on demand: short chunks of numbers are read without it."""
        footer, reader = self.load_footer()
        self.reader = self.reader or reader
        return footer

    def partition_keys(self) -> list[str]:
        """The partition columns that the file does not hold itself."""
        return [key for key in self.file.partition if not self.footer.schema.get_all_field_indices(key)]

    def decode(self, fields: np.ndarray, groups: range, batch_rows: int) -> Iterator[pa.RecordBatch]:
        """The `fields`, which do not repeat, in that order."""
        footer = self.footer
        n_stored = len(footer.leaf_starts) - 1
        n_left = int(footer.group_starts[groups.stop] - footer.group_starts[groups.start])
        leaves, constants = footer.leaves(fields[fields < n_stored]), np.flatnonzero(fields >= n_stored)
        suspects = np.flatnonzero(np.isin(fields, footer.suspect_times)) if footer.suspect_times else ()
        if n_left <= 0:
            return
        self.reader = self.reader or self.open_reader(footer.metadata)
        for batch in self.reader.iter_batches(batch_rows, groups, column_indices=leaves, use_threads=False):
            batch.validate()  # A damaged file can give columns of different lengths.
            for place in constants.tolist():
                key = self.partition_keys()[fields[place] - n_stored]
                value = pa.scalar(self.file.partition[key], pa.string())
                batch = batch.add_column(place, key, pa.repeat(value, batch.num_rows))
            for place in map(int, suspects):
                batch = batch.set_column(place, batch.field(place), int96.mended(batch.column(place)))
            n_left -= batch.num_rows
            if n_left < 0:
                break
            yield batch
        if n_left:
            raise pa.ArrowInvalid("its columns do not have the number of rows that its footer states")

    def chunks(self, field: int, batch_rows: int = 1 << 16) -> Iterator[pa.Array]:
        """One whole field."""
        return (batch.column(0) for batch in self.decode(np.array([field]), self.footer.groups, batch_rows))


def _count_leaves(arrow_type: pa.DataType) -> int:
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    return sum(_count_leaves(arrow_type.field(i).type) for i in range(arrow_type.num_fields)) or 1
