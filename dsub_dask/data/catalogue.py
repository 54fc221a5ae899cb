"""What a set of Parquet files holds: the columns, their types, and which file has which values."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dsub_dask.data.decoding import OpenFile
from dsub_dask.data.files import DataFile
from dsub_dask.data.schema import Schema, is_text, list_lengths
from dsub_dask.errors import DsubError

_SAMPLED_VALUES = 1 << 20


@dataclass(frozen=True, eq=False)
class Shard:
    """The rectangle of a table that one file holds.

    Attributes
    ----------
    fields : int64 array
        For each of the table's columns from `first_column` on, its place among the file's fields.
        Files of one layout share the array.
    short_columns : int
        As in `Footer`.
    """

    file: DataFile
    group_starts: np.ndarray
    fields: np.ndarray
    short_columns: int
    first_row: int = 0
    first_column: int = 0

    @property
    def n_rows(self) -> int:
        return int(self.group_starts[-1])

    def group_runs(self, most_rows: int) -> Iterator[tuple[range, int, int]]:
        """Consecutive row groups, joined while they are small, with their first row and their end."""
        starts, first = self.group_starts, 0
        while first < len(starts) - 1:
            stop = max(first + 1, int(np.searchsorted(starts, starts[first] + most_rows, side="right")) - 1)
            yield range(first, stop), int(starts[first]), int(starts[stop])
            first = stop


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The files of a table, as its footers describe them.

    Attributes
    ----------
    types : object array
        For each column, the Arrow type that holds its values in every file.
    drift : dict
        The refusal for each column that cannot be used, because files lack it or disagree on it.
    clashes : dict
        The same for columns that can be features, but that no one Arrow type holds.
    widened : set
        The columns whose type differs among the files, without harm.
    footer_bytes : list of int
        The memory that each file's parsed footer takes.
    """

    schema: Schema
    shards: list[Shard]
    types: np.ndarray
    drift: dict[int, str]
    clashes: dict[int, str]
    widened: set[int]
    footer_bytes: list[int]


def describe(opened: OpenFile, arrow: pa.Schema) -> tuple[Schema, np.ndarray]:
    """The columns of one file, and their Arrow types."""
    schema, types = Schema.of_arrow(arrow)
    schema.measure_lists(lambda field: _list_lengths(opened, field))
    schema.check(opened.file.name)
    return schema, types


def wider_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """A type for the values of both, if there is one."""
    if pa.types.is_null(a) or pa.types.is_null(b):
        return b if pa.types.is_null(a) else a
    if pa.types.is_dictionary(a) != pa.types.is_dictionary(b):
        a, b = (t.value_type if pa.types.is_dictionary(t) else t for t in (a, b))
    if a != b and is_text(a) and is_text(b):
        return pa.large_string()
    try:
        return pa.unify_schemas([pa.schema({"": a}), pa.schema({"": b})], promote_options="permissive")[
            0
        ].type
    except pa.ArrowException:
        return None


def as_type(chunk: pa.Array, wanted: pa.DataType, what: Callable[[], str]) -> pa.Array:
    """`chunk` in the type that all files share, if that changes no value."""
    if chunk.type == wanted:
        return chunk
    if chunk.null_count == len(chunk):
        return pa.nulls(len(chunk), wanted)
    try:
        return chunk.cast(wanted)
    except pa.ArrowException:
        raise DsubError(
            f"{what()} is {chunk.type}, and does not fit the {wanted} that other files need; "
            "write it with one type"
        ) from None


def _list_lengths(opened: OpenFile, field: int) -> set[int]:
    """The lengths of a field's lists that are not null; the search stops at the second.

    The footer counts each row group's elements. If it agrees with the first rows, the rest go unread.
    """
    footer = opened.footer
    (leaf,) = footer.leaves(np.array([field]))
    counts = np.array([footer.metadata.row_group(g).column(leaf).num_values for g in footer.groups])
    batch_rows = max(1, _SAMPLED_VALUES * footer.n_rows // max(1, int(counts.sum())))
    lengths: set[int] = set()
    for chunk in opened.chunks(field, batch_rows):
        lengths |= list_lengths(chunk)
        if len(lengths) > 1 or (lengths and (counts == np.diff(footer.group_starts) * min(lengths)).all()):
            break
    return lengths
