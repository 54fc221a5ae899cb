"""Folders of files that disagree, and the paths that lead to them."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from dsub_dask import DsubError, ParquetSource
from dsub_dask.data import batches
from dsub_dask.data.parquet import open_parquet
from tests.data.tables import all_values, changed, fit, mixed_table, write

TABLE = mixed_table()
A, B, C = (TABLE.slice(start, 20) for start in (0, 20, 40))


@pytest.fixture(scope="module")
def clean():
    return fit(TABLE)


@pytest.mark.parametrize("null_type", [pa.null(), pa.string(), pa.float32(), pa.binary()])
def test_harmless_drift_gives_the_clean_model(null_type, clean, tmp_path):
    first = changed(A, holed=pa.nulls(20, null_type), count=pa.int8(), when=pa.timestamp("ns", "UTC"))
    second = changed(B, size=pa.float32(), colour=B["colour"].dictionary_encode(), y=pa.large_string())
    empty = pa.table({"count": pa.array([], pa.string()), "other": pa.array([], pa.int8())})
    third = changed(C, count=pa.float64(), __index_level_0__=np.arange(20))
    data = write(tmp_path, empty, first, second.select(TABLE.column_names[::-1]), empty, third)
    assert fit(data).fingerprint_ == clean.fingerprint_


def test_nulls_in_one_file_do_not_excuse_text_in_the_next(tmp_path):
    data = write(tmp_path, A, changed(B, count=pa.nulls(20, pa.string())), changed(C, count=pa.string()))
    with pytest.raises(DsubError, match=r"'count' is string in .*part.2.parquet but int64 in .*part.0"):
        fit(data)


@pytest.mark.parametrize(
    ("notes", "message"),
    [
        ([None, 1, 1], r"part.0.parquet lacks the column 'note', which .*part.1"),
        ([1, 1, None], r"part.2.parquet lacks the column 'note', which .*part.0"),
        ([1, "a", 1], r"'note' is string in .*part.1.parquet but int64"),
    ],
)
def test_drift_is_refused_only_in_a_column_that_is_used(notes, message, clean, tmp_path):
    parts = [t if n is None else changed(t, note=[n] * 20) for t, n in zip((A, B, C), notes, strict=True)]
    data = write(tmp_path, *parts)
    for use in (fit, open_parquet, lambda data: open_parquet(data, ["size"]).kept_schema(["note"])):
        with pytest.raises(DsubError, match=message):
            use(data)
    assert fit(ParquetSource(data, exclude=["note"])).fingerprint_ == clean.fingerprint_
    assert_array_equal(clean.predict(data), clean.predict(TABLE))


def test_labels_may_differ_in_width_but_not_in_kind(tmp_path):
    first = changed(A, y=pa.array([1] * 20, pa.int8()))
    assert fit(write(tmp_path / "a", first, changed(B, y=[300] * 20))).classes_.tolist() == [1, 300]
    for other in ("b", True):
        with pytest.raises(DsubError, match=r"'y' is \w+ in .*part.1.parquet but int8"):
            fit(write(tmp_path / "b", first, changed(B, y=[other] * 20)))


def test_partition_text_stays_as_written(tmp_path):
    for folder, part in (("y=007", A), ("y=1.0", B), ("y=a%2Fb", C)):
        write(tmp_path / folder, part.drop_columns("y"))
    assert fit(tmp_path).classes_.tolist() == ["007", "1.0", "a/b"]
    assert open_parquet(tmp_path / "y=007" / "*").read_column(6).unique().to_pylist() == ["007"]


def test_an_array_is_not_matched_to_files_listed_out_of_order(clean, tmp_path):
    paths = sorted(write(tmp_path, *(TABLE.slice(start, 5) for start in range(0, 60, 5))).iterdir())
    assert fit(paths).fingerprint_ == clean.fingerprint_
    with pytest.raises(DsubError, match=r"natural order.*sample_weight"):
        fit(paths, sample_weight=np.arange(60))
    with pytest.warns(UserWarning, match="natural order"):
        clean.predict(paths)


@pytest.mark.parametrize("name", ["set[1]", "a::b", "100%25 *", "k=v"])
def test_odd_folder_names_are_taken_literally(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    data = write(tmp_path / name / "in", A, B, C)
    write(tmp_path / "set1" / "in", A)
    for path in (data, f"~/{name}/in/", f"{data}/*.parquet", sorted(data.iterdir())):
        assert_array_equal(all_values(path), all_values(TABLE))


def test_no_rows_in_a_folder_are_passed_over(tmp_path):
    data = write(tmp_path / "data", A)
    pq.write_table(B, data / "part.1.snappy")
    (data / "rest").symlink_to(write(tmp_path / "elsewhere", C))
    (data / "README").write_text("notes")
    assert_array_equal(all_values(data), all_values(TABLE))
    for name, message in (("more.csv", "more.csv is a CSV.*read_csv"), ("more.orc", "more.orc is not")):
        (data / name).write_text("a,b\n1,2\n")
        with pytest.raises(DsubError, match=message):
            open_parquet(data)
        (data / name).unlink()
    write(data / "_delta_log", A)
    with pytest.raises(DsubError, match="Delta table"):
        open_parquet(data)


def test_truncated_and_changed_files_are_refused_by_name(tmp_path):
    table, path = open_parquet(write(tmp_path, A, B)), tmp_path / "part.1.parquet"
    pq.write_table(TABLE, path)
    with pytest.raises(DsubError, match=r"part\.1\.parquet changed"):
        table.read(np.array([0]))
    for size in (200, 0):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(DsubError, match=r"part\.1\.parquet .* truncated"):
            open_parquet(tmp_path)


def test_two_thousand_small_files(tmp_path):
    write(tmp_path, pa.table({"x": [1, 2]}))
    for number in range(1, 2000):
        shutil.copyfile(tmp_path / "part.0.parquet", tmp_path / f"part.{number}.parquet")
    table = open_parquet(tmp_path)
    assert table.read(np.array([0]), np.array([0, 2001, 3998])).values.tolist() == [[1, 2, 1]]
    assert table.parts[1999].file.relative == "part.1999.parquet"


@pytest.mark.parametrize("streamed_columns", [0, 256])
def test_batches_are_bounded_and_keep_exact_columns(streamed_columns, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "STREAMED_COLUMNS", streamed_columns)
    monkeypatch.setattr(batches, "BATCH_ROWS", 4)
    monkeypatch.setattr(batches, "WINDOW_BYTES", 4 * 2 * 8)
    nested = [{"a": i, "b": [b"x"]} for i in range(20)]
    write(tmp_path / "p=1", changed(A, id=2**60 + np.arange(20), nested=nested))
    write(tmp_path / "p=2", changed(B, id=np.arange(20, dtype="i1"), nested=nested), row_group_size=11)
    table, keep = open_parquet(tmp_path), ["p", "nested", "id", "size"]
    blocks, kept = zip(*table.batches(1, 3, 17, np.array([1, 0]), keep), strict=True)
    assert table.row_groups(1).tolist() == [0, 11, 20]
    assert max(map(len, kept)) <= 4
    assert_array_equal(np.hstack([block.values for block in blocks]), all_values(B)[[1, 0], 3:17])
    expected = changed(B, id=np.arange(20), nested=nested, p=["2"] * 20).select(keep)[3:17]
    assert pa.concat_tables(kept).equals(expected)
    assert table.kept_schema(keep) == expected.schema


def test_a_huge_row_group_is_never_held_whole(tmp_path):
    values = np.random.default_rng(0).random(3_000_000)
    table = open_parquet(write(tmp_path, pa.table({"x": values}), row_group_size=len(values)))
    before, rows = pa.total_allocated_bytes(), np.array([5, 262_144, 2_999_999])
    in_use = [
        pa.total_allocated_bytes() - before for _ in table.batches(0, 0, len(values), np.array([0]), [])
    ]
    assert max(in_use) < values.nbytes / 3
    assert_array_equal(table.read(np.array([0]), rows).values[0], values[rows])
