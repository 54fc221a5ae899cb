"""One table from column shards: files that hold different columns of the same rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsub_dask.data.catalogue import Catalogue, Shard, describe, wider_type
from dsub_dask.data.decoding import OpenFile
from dsub_dask.data.files import DataFile
from dsub_dask.data.footers import Footers
from dsub_dask.data.labels import plain_column
from dsub_dask.data.schema import Schema
from dsub_dask.errors import DsubError


def join_files(footers: Footers, files: list[DataFile], key: str) -> Catalogue:
    """A column that several files hold, such as the label, is taken from the first if they agree.

    Folder names such as ``chromosome=7`` describe columns here, not rows, and are no part of the table.
    """
    shards: list[Shard] = []
    schemas, types, footer_bytes = [], [], []
    columns: dict[str, int] = {}
    shared: dict[int, pa.ChunkedArray] = {}
    drift: dict[int, str] = {}
    for file in files:
        with footers.open(file) as opened:
            footer = opened.footer
            schema, own_types = describe(opened, footer.schema)
            keys = _values(opened, schema.find(key, "the key", file.name))
            if not shards:
                first_keys = _unique_keys(keys, key, file)
            _check_same_rows(keys, first_keys, key, file, files[0])
            names = schema.names or []
            is_new = np.array([name not in columns for name in names])
            for field in np.flatnonzero(~is_new).tolist():
                column = columns[names[field]]
                owner = next(shard for shard in reversed(shards) if shard.first_column <= column)
                if names[field] == key or column in drift:
                    continue
                if column not in shared:
                    with footers.open(owner.file) as earlier:
                        shared[column] = _values(earlier, int(owner.fields[column - owner.first_column]))
                if not _same_values(shared[column], _values(opened, field)):
                    drift[column] = (
                        f"column {names[field]!r} has other values in {file.name} than in "
                        f"{owner.file.name}; give each its own name, or exclude it"
                    )
        fields, first_column = np.flatnonzero(is_new), len(columns)
        shards.append(
            Shard(file, footer.group_starts, fields, footer.short_columns, first_column=first_column)
        )
        schemas.append(schema.pick(fields))
        types.append(own_types[fields])
        columns.update((names[field], first_column + at) for at, field in enumerate(fields.tolist()))
        footer_bytes.append(footer.nbytes)
    joined = Schema.join(schemas)
    joined.check_width(files[0].name)
    return Catalogue(joined, shards, np.concatenate(types), drift, {}, set(), footer_bytes)


def _values(opened: OpenFile, field: int) -> pa.ChunkedArray:
    return plain_column(pa.chunked_array(opened.chunks(field), opened.footer.schema.field(field).type))


def _same_values(a: pa.ChunkedArray, b: pa.ChunkedArray) -> bool:
    if (common := wider_type(a.type, b.type)) is None:
        return False
    if pa.types.is_floating(common):  # For Arrow, NaN differs from itself.
        return np.array_equal(a.to_numpy(), b.to_numpy(), equal_nan=True)
    return a.cast(common, safe=False).equals(b.cast(common, safe=False))


def _unique_keys(keys: pa.ChunkedArray, key: str, file: DataFile) -> pa.ChunkedArray:
    if pa.types.is_nested(keys.type) or keys.null_count or len(pc.unique(keys)) < len(keys):
        raise DsubError(
            f"the key {key!r} of {file.name} is nested, null or repeated, so it cannot show that the files "
            "have the same rows; choose a column that names each row"
        )
    return keys


def _check_same_rows(
    keys: pa.ChunkedArray, first_keys: pa.ChunkedArray, key: str, file: DataFile, first: DataFile
) -> None:
    remedy = "column shards need the same rows in the same order, so sort each file by the key"
    if len(keys) != len(first_keys):
        raise DsubError(
            f"{file.name} has {len(keys):,} rows but {first.name} has {len(first_keys):,}; {remedy}"
        )
    if not _same_values(keys, first_keys):
        pairs = zip(keys.to_pylist(), first_keys.to_pylist(), strict=True)
        row = next((row for row, (own, other) in enumerate(pairs) if own != other), 0)
        raise DsubError(
            f"row {row:,} has the key {key!r} = {keys[row].as_py()!r} in {file.name} but "
            f"{first_keys[row].as_py()!r} in {first.name}; {remedy}"
        )
