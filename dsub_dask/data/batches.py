"""Read a Parquet table by rows, in memory that does not grow with their number."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from dsub_dask.data.catalogue import Shard
from dsub_dask.data.encoding import Block, BlockBuilder
from dsub_dask.data.schema import common_storage
lazy from dsub_dask.data.parquet import ParquetTable

BATCH_VALUES = 1 << 21
BATCH_ROWS = 1 << 16

# A streamed column holds a page and its dictionary, up to 3 MB. More columns than this are read a few at
# a time into a window of rows, although a row group larger than a window is then decoded more than once.
STREAMED_COLUMNS = 256
WINDOW_BYTES = 512 << 20
_JOINED_GROUPS_BYTES = 32 << 20


def stream_shard(
    table: ParquetTable, shard: Shard, start: int, stop: int, positions: np.ndarray, kept: np.ndarray
) -> Iterator[tuple[Block, pa.Table]]:
    """One pass over the rows of one file, decoding all the wanted columns side by side."""
    inputs = BlockBuilder(table.schema, positions, 0).columns
    # The inputs come first, so that they are one slice of each batch.
    columns = np.concatenate([inputs, np.setdiff1d(kept, inputs)])
    places = [int(np.flatnonzero(columns == column)[0]) for column in kept]
    width = max(1, int(np.maximum(table.schema.lengths[columns], 1).sum()))
    batch_rows = int(np.clip(BATCH_VALUES // width, 1, BATCH_ROWS))
    schema = table.own_schema(kept)
    fits = 8 * width * int(np.diff(shard.group_starts).max(initial=0)) <= WINDOW_BYTES // 2
    with table.footers.open(shard.file, coalesce=fits) as opened:
        for groups, row, end in shard.group_runs(batch_rows):
            if end <= start or row >= stop:
                continue
            for batch in opened.decode(shard.fields[columns], groups, batch_rows):
                piece = batch[max(0, start - row) : stop - row]
                row += batch.num_rows
                if piece.num_rows:
                    builder = BlockBuilder(table.schema, positions, piece.num_rows)
                    builder.add(
                        piece.select(range(len(inputs))) if len(kept) else piece, 0, 0, shard.file.name
                    )
                    chunks = [table.own_chunk(piece.column(at), columns[at], shard) for at in places]
                    yield builder.finish(), _kept_table(chunks, schema, piece.num_rows)
                if row >= stop:
                    break


def read_windows(
    table: ParquetTable,
    group_starts: np.ndarray,
    start: int,
    stop: int,
    positions: np.ndarray,
    kept: np.ndarray,
) -> Iterator[tuple[Block, pa.Table]]:
    """Rows of the whole table, in windows that end where a row group does if one ends within reach."""
    storage = common_storage(table.schema.storage[table.schema.columns_of(positions)])
    row_bytes, schema = max(1, len(positions) * storage.itemsize), table.own_schema(kept)
    while start < stop:
        reach = start + min(BATCH_ROWS, max(1, _JOINED_GROUPS_BYTES // row_bytes))
        last, following = np.searchsorted(group_starts, [reach, start], side="right") - [1, 0]
        end = min(stop, int(group_starts[max(last, following)]))
        n_windows = -(-(end - start) * row_bytes // WINDOW_BYTES)
        rows = slice(start, start + max(1, (end - start) // n_windows))
        columns = [table.read_column(column, rows) for column in kept.tolist()]
        yield table.read(positions, rows), _kept_table(columns, schema, rows.stop - start)
        start = rows.stop


def _kept_table(columns: Sequence[pa.Array | pa.ChunkedArray], schema: pa.Schema, n_rows: int) -> pa.Table:
    if not columns:  # Still with its row count, so that columns can be appended.
        return pa.table({"": pa.nulls(n_rows)}).select([])
    return pa.Table.from_arrays(columns, schema=schema)
