"""Our decoder for short column chunks, against pyarrow."""

import decimal
import io

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from dsub_dask.data.decoding import OpenFile
from dsub_dask.data.pages.chunks import ChunkIndex
from dsub_dask.data.parquet import open_parquet


def numbers(n_rows=70):
    random = np.random.default_rng(0)
    columns = {"constant": np.full(n_rows, 2.5), "huge": random.integers(-(2**62), 2**62, n_rows)}
    for dtype in ("int8", "uint8", "int16", "uint16", "int32", "int64", "float32", "float64"):
        values = (random.normal(size=n_rows) * 40).astype(np.int64 if "int" in dtype else dtype).astype(dtype)
        columns[dtype] = values
        columns[f"{dtype} with nulls"] = pa.array(values, mask=random.random(n_rows) < 0.3)
    return pa.table(columns | {"runs": np.arange(n_rows) // 30, "all null": pa.nulls(n_rows, pa.float64())})


def decoded(content, metadata=None):
    """Each column by our decoder, or None where it declines."""
    metadata = metadata or pq.read_metadata(io.BytesIO(content))
    stream, groups = io.BytesIO(content), range(metadata.num_row_groups)
    group_rows = np.array([metadata.row_group(group).num_rows for group in groups])
    index = ChunkIndex.read(stream, metadata.serialized_size, group_rows, metadata.num_columns)
    return index.decode(stream, groups, np.arange(metadata.num_columns))


def by_pyarrow(content):
    return np.array(
        [column.to_numpy() for column in pq.ParquetFile(io.BytesIO(content)).read().columns], float
    )


def written(table, **options):
    stream = io.BytesIO()
    pq.write_table(table, stream, **options)
    return stream.getvalue()


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
@pytest.mark.parametrize(
    "options",
    [{}, {"use_dictionary": False}, {"row_group_size": 9}, {"data_page_size": 1, "write_batch_size": 40}],
)
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_values_equal_pyarrows(compression, options, version):
    content = written(numbers(), compression=compression, data_page_version=version, **options)
    assert_array_equal(decoded(content), by_pyarrow(content))


def test_a_table_of_many_short_chunks_is_read_without_pyarrows_footer_or_decoder(tmp_path, monkeypatch):
    table = numbers(400)
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=7)
    opened, rows = open_parquet(tmp_path / "t.parquet"), np.arange(3, 400, 5)
    monkeypatch.delattr(OpenFile, "footer")
    found = opened.read(np.arange(table.num_columns), rows).values
    assert_array_equal(found, by_pyarrow(written(table))[:, rows])


def test_chunks_that_lie_far_apart_are_read_one_by_one(tmp_path, monkeypatch):
    values, columns = np.random.default_rng(0).random((1100, 20)), np.array([3, 500, 501, 1099])
    pq.write_table(pa.table(list(values), list(map(str, range(1100)))), tmp_path / "t.parquet")
    opened = open_parquet(tmp_path / "t.parquet")
    monkeypatch.delattr(OpenFile, "footer")
    assert_array_equal(opened.read(columns).values, values[columns])


def test_files_of_polars_and_duckdb(tmp_path):
    table = numbers()
    pl.from_arrow(table).write_parquet(tmp_path / "polars.parquet")
    duckdb.from_arrow(table).write_parquet(str(tmp_path / "duckdb.parquet"))
    for path in tmp_path.iterdir():
        assert_array_equal(decoded(path.read_bytes()), by_pyarrow(path.read_bytes()))


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (pa.array([2**32 - 1], pa.uint32()), {}),
        (pa.array([2**64 - 1], pa.uint64()), {}),
        (pa.array([decimal.Decimal("1.25")]), {"store_decimal_as_integer": True}),
        (pa.array([True]), {}),
        (pa.array([1.0]), {"compression": "gzip"}),
        (pa.array([1.0]), {"write_page_checksum": True}),
        (pa.array([1.0]), {"use_dictionary": False, "use_byte_stream_split": True}),
    ],
)
def test_other_types_and_encodings_are_declined(column, options):
    assert decoded(written(pa.table({"it": column}), **options)) is None


def test_damaged_pages_are_declined_or_read_as_pyarrow_reads_them():
    content = written(
        numbers().select(["int32", "runs", "float32", "float64 with nulls"]), compression="none"
    )
    metadata = pq.read_metadata(io.BytesIO(content))
    random, n_declined = np.random.default_rng(0), 0
    for _ in range(400):
        damaged = bytearray(content)
        damaged[random.integers(4, len(content) - metadata.serialized_size - 8)] = random.integers(256)
        ours = decoded(bytes(damaged), metadata)
        n_declined += ours is None
        try:
            theirs = by_pyarrow(bytes(damaged))
        except OSError, pa.ArrowException:
            theirs = by_pyarrow(content)  # Only a part that we do not use, such as statistics, may differ.
        if ours is not None:
            assert_array_equal(ours, theirs)
    assert 5 < n_declined < 380
