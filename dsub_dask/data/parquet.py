"""Parquet files as one table, read by blocks of columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dsub_dask.data.encoding import Block, BlockBuilder
from dsub_dask.data.files import DataFile, find_files
from dsub_dask.data.footers import Footer, Footers
from dsub_dask.data.memory import common_length, take_rows
from dsub_dask.data.schema import Schema
from dsub_dask.data.shards import SchemaMerger
from dsub_dask.data.source import ParquetSource
from dsub_dask.data.table import Rows, Table, rows_within
from dsub_dask.methods.terms import run_positions, run_starts
from dsub_dask.model.features import Kind

# One call decodes at most this much, so that its output is still in the cache when it is copied.
_PIECE_COLUMNS = 256
_PIECE_VALUES = 1 << 18
_PIECE_ROWS = 1 << 16


@dataclass(frozen=True, eq=False)
class Part:
    """One file of a table.

    Attributes
    ----------
    fields : int64 array
        For each of the table's columns, its place among the file's fields followed by its partition
        keys. Files of one layout share the array.
    """

    file: DataFile
    n_rows: int
    fields: np.ndarray


class ParquetTable(Table):
    in_memory: ClassVar[bool] = False

    def __init__(self, source: ParquetSource) -> None:
        filesystem, files = find_files(source)
        self.origin = files[0].path
        self.footers = Footers(filesystem)
        self.parts: list[Part] = []
        merger, previous, fields = None, None, np.empty(0, np.int64)
        for file in files:
            with self.footers.open(file) as (reader, footer):
                arrow = footer.schema
                for key in _partition_keys(file, footer):
                    arrow = arrow.append(pa.field(key, pa.string()))
                if previous is None or not arrow.equals(previous):
                    schema = _measured(Schema.of_arrow(arrow), reader, footer)
                    schema.check(file.path)
                    if merger is None:
                        merger, fields = SchemaMerger(schema, arrow, file.path), np.arange(len(arrow))
                    else:
                        fields = merger.add(schema, arrow, file.path)
                    previous = arrow
                self.parts.append(Part(file, int(footer.group_starts[-1]), fields))
        assert merger is not None
        self.schema = merger.schema
        self._part_starts = run_starts(np.array([part.n_rows for part in self.parts]))
        self.n_rows = int(self._part_starts[-1])

    def read(self, positions: np.ndarray, rows: Rows = None) -> Block:
        builder = BlockBuilder(self.schema, positions, self.count(rows))
        for part, first, row, piece in self._pieces(builder.columns, rows):
            builder.add(piece, first, row, part.file.path)
        return builder.finish()

    def read_column(self, column: int) -> pa.ChunkedArray:
        pieces = [piece.column(0) for *_, piece in self._pieces(np.array([column]), None)]
        plain = [
            pa.table(
                [piece.cast(piece.type.value_type) if pa.types.is_dictionary(piece.type) else piece], ["it"]
            )
            for piece in pieces
        ]
        return pa.concat_tables(plain, promote_options="permissive").column(0)

    def _pieces(self, columns: np.ndarray, rows: Rows) -> Iterator[tuple[Part, int, int, pa.Table]]:
        """Pieces of the wanted values, each with its first place among `columns` and among `rows`."""
        row = 0
        for part, start in zip(self.parts, self._part_starts.tolist(), strict=False):
            wanted = rows_within(rows, start, start + part.n_rows)
            if not self.count(wanted):
                continue
            with self.footers.open(part.file) as (reader, footer):
                for groups in _group_runs(footer.group_starts):
                    begin, end = footer.group_starts[[groups.start, groups.stop]].tolist()
                    chosen = rows_within(wanted, begin, end)
                    if not (n_chosen := self.count(chosen)):
                        continue
                    width = min(_PIECE_COLUMNS, max(1, _PIECE_VALUES // (end - begin)))
                    for first in range(0, len(columns), width):
                        fields = part.fields[columns[first : first + width]]
                        piece = _read_fields(reader, footer, part.file, groups, fields)
                        yield part, first, row, piece if n_chosen == end - begin else take_rows(piece, chosen)
                    row += n_chosen


def _partition_keys(file: DataFile, footer: Footer) -> list[str]:
    """The partition columns that the file does not hold itself."""
    return [key for key in file.partition if not footer.schema.get_all_field_indices(key)]


def _group_runs(group_starts: np.ndarray) -> Iterator[range]:
    """Consecutive row groups, joined while they are small."""
    first = 0
    while first < len(group_starts) - 1:
        stop = int(np.searchsorted(group_starts, group_starts[first] + _PIECE_ROWS, side="right")) - 1
        yield range(first, max(stop, first + 1))
        first = max(stop, first + 1)


def _leaves(footer: Footer, fields: np.ndarray) -> list[int]:
    if footer.leaf_starts[-1] == len(footer.leaf_starts) - 1:
        return fields.tolist()
    return run_positions(np.diff(footer.leaf_starts), fields).tolist()


def _read_fields(
    reader: pq.ParquetReader, footer: Footer, file: DataFile, groups: range, fields: np.ndarray
) -> pa.Table:
    n_stored = len(footer.leaf_starts) - 1
    stored = _leaves(footer, fields[fields < n_stored])
    piece = reader.read_row_groups(list(groups), column_indices=stored, use_threads=False)
    for place in np.flatnonzero(fields >= n_stored).tolist():
        key = _partition_keys(file, footer)[fields[place] - n_stored]
        piece = piece.add_column(
            place, key, pa.repeat(pa.scalar(file.partition[key], pa.string()), piece.num_rows)
        )
    return piece


def _measured(schema: Schema, reader: pq.ParquetReader, footer: Footer) -> Schema:
    """Take the length of variable lists from their first rows; reading checks the others."""
    for column in np.flatnonzero(schema.lengths < 0):
        groups, leaves = range(len(footer.group_starts) - 1), _leaves(footer, np.array([column]))
        batch = next(iter(reader.iter_batches(16, groups, column_indices=leaves, use_threads=False)), None)
        length = 0 if batch is None else common_length(batch.column(0))
        schema.lengths[column], schema.kinds[column] = length, Kind.NUMBER if length else Kind.OTHER
    return schema
