"""One table from files that hold different rows, however each file orders and types the columns."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from dsub_dask.data.catalogue import Catalogue, Shard, describe, wider_type
from dsub_dask.data.decoding import OpenFile
from dsub_dask.data.files import DataFile
from dsub_dask.data.footers import Footers
from dsub_dask.data.schema import STORAGE, UNTYPED, Schema, is_list, storage_for
from dsub_dask.model.features import Kind

# The storage that holds the values of any two.
_WIDER = np.array([[storage_for(np.promote_types(a, b)) for b in STORAGE] for a in STORAGE], np.uint8)


def stack_files(footers: Footers, files: list[DataFile]) -> Catalogue:
    """An empty file has no say in the schema, unless all are empty."""
    shards: list[Shard] = []
    merger, previous, fields, row, footer_bytes = None, None, np.empty(0, np.int64), 0, []

    def only_nulls_so_far(column: int) -> bool:
        return all(_only_nulls_in(footers, shard, column) for shard in shards if shard.n_rows)

    for file in files:
        with footers.open(file) as opened:
            arrow, footer = _with_partition_keys(opened), opened.footer
            if footer.n_rows and merger is None:
                merger, fields = _Merger(opened, arrow), np.arange(len(arrow))
            elif footer.n_rows and merger and not (merger.can_repeat and arrow.equals(previous)):
                fields = merger.add(opened, arrow, only_nulls_so_far)
        previous = arrow if footer.n_rows else previous
        shards.append(Shard(file, footer.group_starts, fields, footer.short_columns, first_row=row))
        footer_bytes.append(footer.nbytes)
        row += footer.n_rows
    if merger is None:
        with footers.open(files[0]) as opened:
            merger = _Merger(opened, _with_partition_keys(opened))
    widened = merger.differing - merger.drift.keys() - merger.clashes.keys()
    return Catalogue(merger.schema, shards, merger.types, merger.drift, merger.clashes, widened, footer_bytes)


class _Merger:
    """Widens the first file's schema by each further one, and notes the columns on which they disagree.

    Attributes
    ----------
    can_repeat : bool
        Whether a file with the Arrow schema of the last one can be taken unseen: no value had a say.
    """

    def __init__(self, opened: OpenFile, arrow: pa.Schema) -> None:
        self.schema, self.types = describe(opened, arrow)
        self.drift: dict[int, str] = {}
        self.clashes: dict[int, str] = {}
        self.differing: set[int] = set()
        self.can_repeat = not _has_measured_lists(self.schema, self.types)
        self._first = opened.file.name
        self._typed_by: dict[int, str] = {}
        self._wider_type = cache(wider_type)

    def add(self, opened: OpenFile, arrow: pa.Schema, only_nulls_so_far: Callable[[int], bool]) -> np.ndarray:
        """Merge a file's schema, and return where it keeps each of the table's columns (-1: nowhere)."""
        other, types = describe(opened, arrow)
        self.can_repeat = not _has_measured_lists(other, types)
        fields = self._match_names(other, types, opened.file.name)
        own = self.schema
        columns = np.setdiff1d(np.arange(len(fields)), list(self.drift))
        theirs = fields[columns]
        differs = (own.kinds[columns] != other.kinds[theirs]) | (
            own.lengths[columns] != other.lengths[theirs]
        )
        own.storage[columns] = _WIDER[own.storage[columns], other.storage[theirs]]
        own.integers[columns] &= other.integers[theirs]
        for column in columns[differs | (self.types[columns] != types[theirs])].tolist():
            field = int(fields[column])
            meaning = int(other.kinds[field]), int(other.lengths[field])
            self._reconcile(column, opened, field, meaning, types[field], only_nulls_so_far)
        # A new object, because the positions that the old one has cached may have moved.
        self.schema = replace(own, stored_index=sorted({*own.stored_index, *other.stored_index}))
        return fields

    def _match_names(self, other: Schema, types: np.ndarray, path: str) -> np.ndarray:
        own = self.schema
        if own.names == other.names:
            return np.arange(len(types))
        extra = np.array([field for name, field in other.index.items() if name not in own.index], np.int64)
        self.schema, self.types = Schema.join([own, other.pick(extra)]), np.append(self.types, types[extra])
        names = self.schema.names or []
        fields = np.array([other.index.get(name, -1) for name in names], np.int64)
        absent, n_known = np.flatnonzero(fields < 0).tolist(), len(own.kinds)
        remedy = "add it, or exclude it"
        if len(absent) and len(extra):
            remedy += (
                "; if the files hold different columns of the same rows, name their key (--key, or key=)"
            )
        for column in [*absent, *range(n_known, len(names))]:
            if column not in self.drift:
                lacking, having = (path, self._first) if column < n_known else (self._first, path)
                self.drift[column] = (
                    f"{lacking} lacks the column {names[column]!r}, which {having} has; {remedy}"
                )
        return fields

    def _reconcile(
        self,
        column: int,
        opened: OpenFile,
        field: int,
        meaning: tuple[int, int],
        new: pa.DataType,
        only_nulls_so_far: Callable[[int], bool],
    ) -> None:
        own, old = self.schema, self.types[column]
        if old != new:
            self.differing.add(column)
        agrees, wider = meaning == (own.kinds[column], own.lengths[column]), self._wider_type(old, new)
        if agrees and wider is not None:
            self.types[column] = wider
        elif meaning[0] == UNTYPED or _only_nulls(opened, field):
            self.can_repeat = False  # Writers give a column of nulls any type.
        elif own.kinds[column] == UNTYPED or only_nulls_so_far(column):
            own.kinds[column], own.lengths[column] = meaning
            self.types[column], self._typed_by[column] = new, opened.file.name
        elif is_list(old) and is_list(new) and wider is not None:  # Ragged, as it would be in one file.
            own.kinds[column], own.lengths[column], self.types[column] = Kind.OTHER, 0, wider
        else:
            (self.clashes if agrees else self.drift).setdefault(
                column,
                f"column {(own.names or [])[column]!r} is {new} in {opened.file.name} but {old} in "
                f"{self._typed_by.get(column, self._first)}; write it with one type, or exclude it",
            )


def _with_partition_keys(opened: OpenFile) -> pa.Schema:
    arrow = opened.footer.schema
    for key in opened.partition_keys():
        arrow = arrow.append(pa.field(key, pa.string()))
    return arrow


def _has_measured_lists(schema: Schema, types: np.ndarray) -> bool:
    candidates = types[(schema.lengths > 0) | (schema.kinds == UNTYPED)]
    return any(is_list(arrow_type) and not hasattr(arrow_type, "list_size") for arrow_type in candidates)


def _only_nulls(opened: OpenFile, field: int) -> bool:
    return all(chunk.null_count == len(chunk) for chunk in opened.chunks(field, 1024))


def _only_nulls_in(footers: Footers, shard: Shard, column: int) -> bool:
    with footers.open(shard.file) as opened:
        return _only_nulls(opened, int(shard.fields[column]))
