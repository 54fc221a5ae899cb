"""Partitions of rows as one table: the form that a Dask array or frame takes for a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsub_dask.data.encoding import Block
from dsub_dask.data.schema import KIND_NAMES, STORAGE, UNTYPED, Schema, common_storage
from dsub_dask.data.table import Rows, Table, rows_within
from dsub_dask.errors import DsubError
from dsub_dask.methods.runs import run_starts


@dataclass(frozen=True, eq=False)
class Extract:
    """Some features of one partition, read where the partition lives and sent to where they are needed."""

    positions: np.ndarray
    block: Block

    def read(self, positions: np.ndarray, rows: Rows = None) -> Block:
        places = np.searchsorted(self.positions, positions)
        texts = self.block.categories
        categories = {at: texts[place] for at, place in enumerate(places.tolist()) if place in texts}
        return Block(self.block.values[places][:, slice(None) if rows is None else rows], categories)


class PartitionedTable(Table):
    """Tables, or extracts of them, one below another."""

    in_memory: ClassVar[bool] = True
    origin = "X"

    def __init__(self, schema: Schema, sizes: Sequence[int], partitions: Sequence[Table | Extract]) -> None:
        self.schema, self.sizes, self.partitions = schema, sizes, partitions
        self._starts = run_starts(np.array(sizes, np.int64)).tolist()
        self.n_rows = self._starts[-1]

    def read(self, positions: np.ndarray, rows: Rows = None) -> Block:
        blocks = [
            partition.read(positions, rows_within(rows, start, stop))
            for partition, start, stop in zip(self.partitions, self._starts, self._starts[1:], strict=False)
        ]
        categories = {}
        for place in {place for block in blocks for place in block.categories}:
            met = [_categories_met(block, place) for block in blocks if place in block.categories]
            categories[place] = pc.unique(pa.chunked_array(met)).sort()
        for block in blocks:
            block.recode(categories)
        return Block(
            np.ascontiguousarray(np.concatenate([block.values for block in blocks], axis=1)), categories
        )

    def read_column(self, column: int) -> pa.ChunkedArray:
        return stack_columns(
            [part.read_column(column) for part in self.partitions if isinstance(part, Table)]
        )


def _categories_met(block: Block, place: int) -> pa.Array:
    codes = block.values[place]
    return block.categories[place].take(np.unique(codes[codes == codes]).astype(np.int64))


def stack_columns(pieces: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    plain = [piece.cast(getattr(piece.type, "value_type", piece.type)) for piece in pieces]
    return pa.concat_tables(
        [pa.table([piece], [""]) for piece in plain], promote_options="permissive"
    ).column(0)


def common_schema(schemas: Sequence[Schema]) -> Schema:
    """The schema of partitions that have the same columns; a column may be all null in some."""
    first = schemas[0]
    if any(schema.names != first.names or len(schema.kinds) != len(first.kinds) for schema in schemas):
        raise DsubError("the partitions of X do not all have the same columns")
    kinds, lengths = np.array([s.kinds for s in schemas]), np.array([s.lengths for s in schemas])
    kind, length = kinds.min(axis=0), lengths.max(axis=0)
    for partition, column in np.argwhere(((kinds != kind) & (kinds != UNTYPED)) | (lengths != length)):
        name = column if first.names is None else first.names[column]
        raise DsubError(
            f"column {name!r} of X changes its type or length in partition {partition} (elsewhere it is "
            f"{KIND_NAMES[kind[column]]}); give it one type with astype"
        )
    storages = np.array([schema.storage for schema in schemas])
    storage = storages[0].copy()
    for column in np.flatnonzero((storages != storage).any(axis=0)):
        storage[column] = STORAGE.index(common_storage(storages[:, column]))
    integers = np.all([schema.integers for schema in schemas], axis=0)
    return replace(first, kinds=kind, storage=storage, integers=integers)
