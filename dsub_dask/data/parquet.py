"""Parquet files as one table, read by blocks of columns or by batches of rows."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from dsub_dask.data import batches
from dsub_dask.data.catalogue import Shard, as_type
from dsub_dask.data.decoding import OpenFile
from dsub_dask.data.encoding import Block, BlockBuilder, take_rows
from dsub_dask.data.files import find_files
from dsub_dask.data.footers import CACHE_BYTES, Footers
from dsub_dask.data.joining import join_files
from dsub_dask.data.schema import STORAGE
from dsub_dask.data.source import ParquetSource, as_parquet_source, name_list
from dsub_dask.data.spill import Spills
from dsub_dask.data.stacking import stack_files
from dsub_dask.data.table import Rows, Table, rows_within
from dsub_dask.errors import DsubError
from dsub_dask.model.features import Kind

# One call decodes at most this much, so that its output is still in the cache when it is copied.
_PIECE_COLUMNS = 1024
_PIECE_VALUES = 1 << 18
_PIECE_ROWS = 1 << 16

# On object storage a request costs more than a cache miss, so pieces are larger.
_REMOTE_FACTOR = 32

_LIST_PIECE_VALUES = 1 << 22
_TILE_BYTES = 64 << 20
_SCAN_VALUES = 1 << 24

# A piece of the wanted values: its file, its first place among the columns and among the rows.
type Piece = tuple[Shard, int, int, Any]


class ParquetTable(Table):
    """Files that hold different rows, or with the source's `key` different columns.

    Parameters
    ----------
    needed : column names, optional
        Refuse at once only if the files disagree on these; by default, on any that is not excluded.
        Any other such column is refused when it is asked for.

    Attributes
    ----------
    files : list of DataFile
    parts : list of Shard
        The runs of rows, each with its `file` and `n_rows`. Column shards make one part, under the
        first one's name and an identity that covers them all.
    """

    in_memory: ClassVar[bool] = False

    def __init__(self, source: ParquetSource, needed: Iterable[str] | None = None) -> None:
        filesystem, self.files = find_files(source)
        self.origin = self.files[0].name
        self.is_reordered = source.is_reordered and source.key is None
        paths = [file.path for file in self.files]
        self.sorts_otherwise_as_text = (
            source.key is None and len(source.paths) == 1 and paths != sorted(paths)
        )
        self.footers = Footers(filesystem, cyclic=source.key is None)
        if source.key is None:
            self.catalogue = stack_files(self.footers, self.files)
            self.parts = self.catalogue.shards
        else:
            self.catalogue = join_files(self.footers, self.files, source.key)
            first, stamps = self.catalogue.shards[0], [(f.relative, f.identity) for f in self.files]
            identity = hashlib.sha256(repr(stamps).encode()).hexdigest()
            self.parts = [replace(first, file=replace(first.file, identity=identity))]
        self.schema, self.key = self.catalogue.schema, source.key
        self.exclude, self.include = [*source.exclude, *name_list(source.key)], source.include
        self.n_rows = sum(part.n_rows for part in self.parts)
        # A row group decodes only from its start.
        self.scan_rows = max(int(np.diff(part.group_starts).max(initial=0)) for part in self.parts) // 2 + 1
        self._spills = Spills()
        footers = self.catalogue.footer_bytes
        self.overhead_bytes = max(min(sum(footers), CACHE_BYTES), *footers)
        if self.catalogue.drift:
            index = self.schema.index
            if needed is None:
                needed = index.keys() - {*source.exclude, *self.schema.stored_index}
            self.require(np.array([index[name] for name in needed if name in index], np.int64))

    def require(self, columns: np.ndarray) -> None:
        if drift := self.catalogue.drift:
            for column in np.intersect1d(columns, list(drift)).tolist():
                raise DsubError(drift[column])

    def release(self) -> None:
        pa.default_memory_pool().release_unused()

    def folder_texts(self, column: int) -> list[str | None] | None:
        name = (self.schema.names or [])[column]
        is_key = self.key is None and all(name in file.partition for file in self.files)
        return list({file.partition[name] for file in self.files}) if is_key else None

    def preferred_cuts(self) -> np.ndarray:
        return self.schema.starts[sorted({shard.first_column for shard in self.catalogue.shards} - {0})]

    def read(self, positions: np.ndarray, rows: Rows = None) -> Block:
        builder = BlockBuilder(self.schema, positions, self.count(rows))
        columns = builder.columns
        self.require(columns)
        # Whoever asks for a run of rows is going through them, and reads each list once anyway.
        spilled = [] if isinstance(rows, slice) else np.flatnonzero(self.schema.lengths[columns]).tolist()
        for after, before in zip([-1, *spilled], [*spilled, len(columns)], strict=True):
            for shard, first, row, piece in self._pieces(columns[after + 1 : before], rows, as_numbers=True):
                if isinstance(piece, np.ndarray):
                    builder.add_numbers(piece, after + 1 + first, row)
                else:
                    builder.add(piece, after + 1 + first, row, shard.file.name)
        for index in spilled:
            spill = self._spills.of(int(columns[index]), self._list_tiles(int(columns[index])))
            builder.add_tiles(index, spill.read(builder.elements(index), rows))  # type: ignore[arg-type]
        return builder.finish()

    def scan(self, positions: np.ndarray, rows: slice | np.ndarray) -> Iterator[Block]:
        if self.count(rows) * len(positions) <= _SCAN_VALUES:
            yield self.read(positions, rows)
            return
        for part, shard in enumerate(self.parts):
            own = rows_within(rows, shard.first_row, shard.first_row + shard.n_rows)
            if not self.count(own):
                continue
            start, stop = (own.start, own.stop) if isinstance(own, slice) else (int(own[0]), int(own[-1]) + 1)
            for block, _ in self.batches(part, start, stop, positions):
                end = start + block.values.shape[1]
                yield Block(block.values[:, rows_within(own, start, end)], block.categories)
                start = end

    def read_column(self, column: int, rows: Rows = None) -> pa.ChunkedArray:
        columns = np.array([column])
        own_type = self.own_schema(columns)[0].type
        pieces = self._pieces(columns, rows)
        return pa.chunked_array(
            [self.own_chunk(p.column(0), column, shard) for shard, *_, p in pieces], own_type
        )

    def row_groups(self, part: int) -> np.ndarray:
        """The first row of each of a part's row groups, with its row count appended."""
        return self.parts[part].group_starts

    def kept_schema(self, names: Sequence[str]) -> pa.Schema:
        """The named columns, each in the one type that holds its values in every file."""
        return self.own_schema(self._kept_columns(names))

    def batches(
        self, part: int, start: int, stop: int, positions: np.ndarray, keep: Sequence[str] = ()
    ) -> Iterator[tuple[Block, pa.Table]]:
        """The features at `positions` and the columns to `keep`, for a part's rows from `start` to `stop`."""
        shard, kept = self.parts[part], self._kept_columns(keep)
        stop, columns = min(stop, shard.n_rows), np.unique(self.schema.columns_of(positions))
        self.require(columns)
        if start >= stop:
            return iter(())
        if self.key is None and len(columns) <= batches.STREAMED_COLUMNS:
            return batches.stream_shard(self, shard, start, stop, positions, kept)
        row = shard.first_row
        return batches.read_windows(self, shard.group_starts + row, start + row, stop + row, positions, kept)

    def own_schema(self, columns: np.ndarray) -> pa.Schema:
        self.require(columns)
        for column in self.catalogue.clashes.keys() & columns.tolist():
            raise DsubError(self.catalogue.clashes[column])
        names = self.schema.names or []
        return pa.schema([(names[column], self.catalogue.types[column]) for column in columns.tolist()])

    def own_chunk(self, chunk: pa.Array, column: int, shard: Shard) -> pa.Array:
        names = self.schema.names or []
        return as_type(
            chunk, self.catalogue.types[column], lambda: f"column {names[column]!r} of {shard.file.name}"
        )

    def _kept_columns(self, names: Sequence[str]) -> np.ndarray:
        return np.array([self.schema.find(name, "to keep", self.origin) for name in names], np.int64)

    def _pieces(self, columns: np.ndarray, rows: Rows, as_numbers: bool = False) -> Iterator[Piece]:
        """The values of ascending `columns` at `rows`, file by file. `as_numbers` allows plain arrays."""
        for shard in self.catalogue.shards:
            low, high = np.searchsorted(columns, [shard.first_column, shard.first_column + len(shard.fields)])
            wanted = rows_within(rows, shard.first_row, shard.first_row + shard.n_rows)
            if low == high or not self.count(wanted):
                continue
            before, held = self.count(rows_within(rows, 0, shard.first_row)), columns[low:high]
            lengths = self.schema.lengths[held]
            plain = (self.schema.kinds[held] == Kind.NUMBER) & (lengths == 0) & as_numbers
            with self.footers.open(shard.file, coalesce=not lengths.any()) as opened:
                fields = shard.fields[held - shard.first_column]
                plain &= fields < shard.short_columns
                for first, row, piece in self._file_pieces(shard, opened, fields, lengths, plain, wanted):
                    yield shard, int(low) + first, before + row, piece

    def _file_pieces(
        self,
        shard: Shard,
        opened: OpenFile,
        fields: np.ndarray,
        lengths: np.ndarray,
        plain: np.ndarray,
        rows: slice | np.ndarray,
    ) -> Iterator[tuple[int, int, pa.RecordBatch | np.ndarray]]:
        factor = 1 if self.footers.is_local else _REMOTE_FACTOR
        for groups, begin, end in shard.group_runs(_PIECE_ROWS):
            if not (n_chosen := self.count(rows_within(rows, begin, end))):
                continue
            before = self.count(rows_within(rows, 0, begin))
            width = int(np.clip(factor * _PIECE_VALUES // (end - begin), 1, factor * _PIECE_COLUMNS))
            for first in range(0, len(fields), width):
                run = slice(first, first + width)
                if plain[run].all():
                    index = self.footers.chunk_index(shard, opened.stream)
                    if (numbers := index.decode(opened.stream, groups, fields[run])) is not None:
                        yield first, before, numbers[:, rows_within(rows, begin, end)]
                        continue
                elements = max(1, int(lengths[run].sum()))
                batch_rows = int(np.clip(_LIST_PIECE_VALUES // elements, 1, _PIECE_VALUES))
                start, n_done = begin, 0
                for batch in opened.decode(fields[run], groups, batch_rows):
                    chosen = rows_within(rows, start, start + batch.num_rows)
                    start, n_rows = start + batch.num_rows, self.count(chosen)
                    if n_rows:
                        yield (
                            first,
                            before + n_done,
                            batch if n_rows == len(batch) else take_rows(batch, chosen),
                        )
                    n_done += n_rows
                    if n_done == n_chosen:
                        break

    def _list_tiles(self, column: int) -> Iterator[np.ndarray]:
        """A whole list column in one pass, as arrays of shape (elements, rows)."""
        positions = np.arange(*self.schema.starts[column : column + 2])
        tile_rows = max(1, _TILE_BYTES // (len(positions) * STORAGE[self.schema.storage[column]].itemsize))
        for shard, _, row, piece in self._pieces(np.array([column]), None):
            while piece.num_rows:
                if (filled := row % tile_rows) == 0:
                    builder = BlockBuilder(self.schema, positions, min(tile_rows, self.n_rows - row))
                n_taken = min(piece.num_rows, tile_rows - filled)
                builder.add(piece[:n_taken], 0, filled, shard.file.name)
                row, piece = row + n_taken, piece[n_taken:]
                if row % tile_rows == 0 or row == self.n_rows:
                    yield builder.finish().values


def open_parquet(source: Any, needed: Iterable[str] | None = None) -> ParquetTable:
    """Open a `ParquetSource`, or the file, folder, glob, list or URL that one would be made from."""
    if (parquet := as_parquet_source(source)) is None:
        raise DsubError(f"expected a Parquet file, folder, glob, list or URL, not {type(source).__name__}")
    return ParquetTable(parquet, needed)
