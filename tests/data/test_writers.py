"""One table gives one model, whoever wrote it and whatever holds it."""

import datetime as dt
import re
import struct
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from dsub_dask import DsubError, ParquetSource
from dsub_dask.data.parquet import open_parquet
from dsub_dask.model.features import Kind
from tests.commands import as_json, refusal
from tests.data.tables import N_ROWS, all_values, changed, fit, mixed_table, write

TABLE = mixed_table()
COLOURS = ["red", "unused", "grey", "green", "blue"]


@pytest.fixture(scope="module")
def clean():
    return fit(TABLE)


def by_pandas(folder):
    TABLE.to_pandas().set_axis(np.arange(N_ROWS)[::-1] * 3).to_parquet(folder / "a.parquet")


def by_polars(folder):
    pl.from_arrow(TABLE).cast({"colour": pl.Enum(COLOURS)}).write_parquet(folder / "a.pq", row_group_size=7)


def by_duckdb(folder):
    import duckdb

    duckdb.from_arrow(TABLE).write_parquet(str(folder / "out"), partition_by=["y"])


def by_dask(folder):
    import dask.dataframe as dd

    dd.from_pandas(TABLE.to_pandas(), npartitions=12).to_parquet(folder, write_metadata_file=True)


def like_spark(folder):
    for number, label in enumerate("abc"):
        (part := folder / f"y={label}").mkdir()
        rows = TABLE.slice(20 * number, 20).drop_columns("y")
        pq.write_table(rows, part / "part-0.c000.snappy.parquet", flavor="spark", store_schema=False)
        (part / ".part-0.c000.snappy.parquet.crc").write_bytes(b"crc")
    (folder / "_SUCCESS").touch()


@pytest.mark.parametrize("writer", [by_pandas, by_polars, by_duckdb, by_dask, like_spark])
def test_every_writer_gives_one_model(writer, clean, tmp_path):
    (data := tmp_path / "data").mkdir()
    writer(data)
    model = fit(data)
    assert model.fingerprint_ == clean.fingerprint_
    assert_array_equal(model.predict(data), clean.predict(TABLE))
    options = ["--estimator", "nb", "-k", 6, "--max-features", 2, "--alpha", 0.1, "-o", tmp_path / "m.dsub"]
    assert as_json("fit", data, "--label", "y", *options)["fingerprint"] == clean.fingerprint_


CONTAINERS = {
    "nullable": lambda: TABLE.to_pandas().convert_dtypes().set_axis(np.arange(N_ROWS)[::-1]),
    "arrow-backed": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "categorical": lambda: TABLE.to_pandas().astype(
        dict.fromkeys(["count", "holed", "colour", "y"], "category")
    ),
    "objects": lambda: TABLE.to_pandas().astype(object),
    "stored index": lambda: pa.Table.from_pandas(
        TABLE.to_pandas().set_axis(pd.Index(np.arange(N_ROWS) ** 2, name="i"))
    ),
    "enum": lambda: pl.from_arrow(TABLE).cast({"colour": pl.Enum(COLOURS), "y": pl.Categorical}),
    "lazy": lambda: pl.from_arrow(TABLE).lazy(),
    "run ends": lambda: changed(TABLE, count=pa.compute.run_end_encode(TABLE["count"])),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_one_model(name, clean):
    X, weights = CONTAINERS[name](), np.arange(N_ROWS) % 3 > 0
    assert fit(X).fingerprint_ == clean.fingerprint_
    assert fit(X, sample_weight=weights).fingerprint_ == fit(TABLE, sample_weight=weights).fingerprint_
    assert_array_equal(clean.predict_proba(X), clean.predict_proba(TABLE))


def test_labels_in_a_series_go_by_position(clean):
    X, y = TABLE.drop_columns("y"), TABLE["y"].to_pylist()
    for labels in (
        pl.Series(y),
        pl.Series(y, dtype=pl.Enum(list("cba"))),
        pd.Series(y, range(N_ROWS, 0, -1)),
    ):
        assert fit(X, labels).fingerprint_ == clean.fingerprint_
    with pytest.raises(DsubError, match="two dimensions"):
        clean.predict(pl.Series([1.0, 2.0]))


def test_a_mixed_column_matters_only_if_it_is_used(clean):
    frame = TABLE.to_pandas().assign(note=[1, "a"] * (N_ROWS // 2))
    assert_array_equal(clean.predict(frame), clean.predict(TABLE))
    with pytest.raises(DsubError, match="'note' of X mixes types"):
        fit(frame)


def test_a_short_frame_of_numbers_predicts_as_the_table_does():
    numbers = TABLE.select(["count", "size", "flag", "y"])
    model = fit(numbers)
    frame = numbers.drop_columns("y").to_pandas()
    assert_array_equal(model.predict_proba(frame[7:8]), model.predict_proba(numbers)[7:8])


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([2**64 - 1, 2**53 - 1], pa.uint64()), [2.0**64, 2.0**53 - 1]),
        (pa.array([2**24 + 1, None], pa.int32()), [2**24 + 1, np.nan]),
        (pa.array(np.array([0.1, 65504], np.float16)), [float(np.float16(0.1)), 65504]),
        (pa.array([True, None]), [1, np.nan]),
        (pa.array([Decimal("0.1"), Decimal("-12345678901.3")]), [0.1, -12345678901.3]),
        (pa.array([dt.date(1969, 12, 31), None]), [-86400, np.nan]),
        (pa.array([1500, -1500], pa.timestamp("ms", "Asia/Tokyo")), [1.5, -1.5]),
        (pa.array([dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1)]), [253402214400, -62135596800]),
        (pa.array([dt.time(0, 1), None]), [60, np.nan]),
    ],
)
@pytest.mark.parametrize("int96", [False, True])
def test_each_type_gives_its_numbers(column, expected, int96, tmp_path):
    table = pa.table({"x": column, **{name: pa.array([-1, 1], pa.int8()) for name in "abcd"}})
    for X in (table, write(tmp_path, table, use_deprecated_int96_timestamps=int96)):
        assert_array_equal(all_values(X), [expected, *[[-1, 1]] * 4])


def test_int96_times_before_1970_from_an_older_pyarrow(tmp_path):
    def int96(nanoseconds, day):
        return struct.pack("<qi", nanoseconds, 2_440_588 + day)

    path, times = tmp_path / "old.parquet", pa.array([-1500, None, 253402214400000], pa.timestamp("ms"))
    plain = {"use_dictionary": False, "compression": "none", "use_deprecated_int96_timestamps": True}
    pq.write_table(pa.table({"x": times}), path, **plain)
    content = path.read_bytes().replace(int96(86_398_500_000_000, -1), int96(-1_500_000_000, 0))
    assert int96(-1_500_000_000, 0) in content
    path.write_bytes(re.sub(rb"arrow version \d\d", b"arrow version 21", content))
    assert_array_equal(all_values(path), [[-1.5, np.nan, 253402214400]])


def test_identifiers_and_nested_columns_are_left_out_until_asked_for(clean, tmp_path):
    numbers = np.arange(N_ROWS)
    extra = {"row": numbers, "name": [f"n{i}" for i in numbers], "blob": [b"x"] * N_ROWS}
    data = write(tmp_path, changed(TABLE, **extra, pair=[{"a": 1, "b": [i]} for i in range(N_ROWS)]))
    model = fit(data)
    assert model.fingerprint_ == clean.fingerprint_
    assert set(model.left_out_) == {"row", "name", "blob", "pair"}
    assert set(fit(ParquetSource(data, include=["row", "name"])).left_out_) == {"blob", "pair"}


def test_an_unseen_category_counts_as_missing(clean):
    unseen, missing = (changed(TABLE, colour=pa.array([value] * N_ROWS)) for value in ("pink", None))
    assert_array_equal(clean.predict_proba(unseen), clean.predict_proba(missing))
    assert (clean.predict_proba(unseen) != clean.predict_proba(TABLE)).any()


@pytest.mark.parametrize("classes", [[3, 5, 2**40], [False, True, True], [-1.0, 0.0, 2.0], ["", "é", "z"]])
def test_predictions_have_the_labels_own_type(classes, tmp_path):
    labels = np.repeat(classes, 20)
    data = write(tmp_path, *(changed(TABLE, y=labels).slice(start, 20) for start in (0, 20, 40)))
    model = fit(data)
    assert model.classes_.tolist() == sorted(set(classes))
    assert {type(label) for label in model.predict(data).tolist()} == {type(classes[0])}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (changed(TABLE, y=["a", "b", None] * 20), "null or NaN in 20 of 60 rows"),
        (changed(TABLE, y=["a"] * 60), "only one class"),
        (changed(TABLE, y=np.linspace(0, 1, 60)), "continuous, with 60 distinct"),
        (TABLE.rename_columns({"y": "Y"}), "did you mean 'Y'"),
        (TABLE.rename_columns({"size": "count"}), "2 columns named 'count'"),
        (changed(TABLE, size=[np.inf, 1.0] * 30), "'size' of .* contains infinity"),
        (changed(TABLE, colour=pa.array([b"\xff", b"a"] * 30).view(pa.string())), "'colour' of .* UTF-8"),
        (pa.table({"x": np.zeros(10_001), "y": np.arange(10_001)}), "10,001 classes, and the limit"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(table, message, tmp_path):
    data = write(tmp_path / "data", table)
    with pytest.raises(DsubError, match=message) as refused:
        fit(data)
    line = refusal("fit", data, "--label", "y", "--estimator", "nb", "--alpha", 0.5, "-o", tmp_path / "m")
    assert line == f"error: {refused.value}"


def test_too_many_features_are_refused_from_the_schema():
    with pytest.raises(DsubError, match="60,000,000 features, and the limit"):
        fit(pa.table({"x": pa.array([], pa.list_(pa.int8(), 60_000_000))}), [])


def test_the_formats_own_test_files_give_pyarrows_values(real_data):
    paths = sorted((real_data / "parquet-testing").glob("*.parquet"))
    assert paths
    for path in paths:
        try:
            expected = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read()
        except pa.ArrowException, OSError:
            with pytest.raises(DsubError, match=path.name):
                all_values(path)
            continue
        table = open_parquet(path)
        kept = [kept for _, kept in table.batches(0, 0, table.n_rows, np.arange(0), expected.column_names)]
        for column, name in enumerate(expected.column_names):
            want, kind = expected[name], table.schema.kinds[column]
            got = pa.chunked_array([chunk for batch in kept for chunk in batch[name].chunks], want.type)
            assert got.equals(want) or repr(got.to_pylist()) == repr(want.to_pylist()), (path.name, name)
            if kind == Kind.OTHER:
                continue
            block = table.read(np.arange(*table.schema.starts[column : column + 2]))
            if kind == Kind.TEXT:
                names = block.categories[0].to_pylist()
                assert [None if np.isnan(c) else names[int(c)] for c in block.values[0]] == want.to_pylist()
            elif kind == Kind.TIME:
                seconds = (want.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
                np.testing.assert_allclose(block.values[0], seconds, 1e-15)
            else:
                width = len(block.values)
                rows = [v if isinstance(v, list) else [v] * width for v in want.to_pylist()]
                assert_array_equal(block.values.T, np.array(rows, float).reshape(-1, width), f"{path} {name}")
