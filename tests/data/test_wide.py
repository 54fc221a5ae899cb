"""List columns, column shards and large footers."""

import gc
import pickle

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from dsub_dask import DsubError, ParquetSource
from dsub_dask.data import catalogue, footers, parquet
from dsub_dask.data.decoding import OpenFile
from dsub_dask.data.parquet import open_parquet
from tests.data.tables import all_values, changed, fit, write

GENES = np.random.default_rng(0).integers(0, 3, (40, 12), np.int8)
LABELS = GENES[:, 7] > 0
SAMPLES = [f"s{i}" for i in range(40)]


def lists(rows, arrow_type=None):
    return pa.table({"y": LABELS, "g": pa.array(rows, arrow_type or pa.list_(pa.int8()))})


def shard(first, stop, **more):
    return pa.table({"sample": SAMPLES, **{f"g{j}": GENES[:, j] for j in range(first, stop)}, **more})


@pytest.fixture(scope="module")
def clean():
    return fit(GENES, LABELS)


@pytest.mark.parametrize(
    "arrow_type", [pa.list_(pa.int8()), pa.large_list(pa.int8()), pa.list_(pa.int8(), 12)]
)
def test_a_list_column_is_a_block_of_features(arrow_type, clean, tmp_path):
    table = lists(GENES.tolist(), arrow_type)
    data = write(tmp_path / "all", table[:15], table[15:], row_group_size=6)
    model = fit(data)
    assert model.fingerprint_ == fit(table).fingerprint_ == clean.fingerprint_
    assert_array_equal(model.predict_proba(data), clean.predict_proba(GENES))
    assert model.predict(write(tmp_path / "none", table[:0])).shape == (0,)


def test_a_list_column_is_decoded_once_in_a_process(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_TILE_BYTES", 12 * 7)
    table, calls, decode = open_parquet(write(tmp_path, lists(GENES.tolist()))), [], OpenFile.decode
    monkeypatch.setattr(OpenFile, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    rows = np.array([0, 6, 7, 39])
    for elements in np.array([[3, 1], [11, 0]]):
        values = pickle.loads(pickle.dumps(table)).read(elements + 1, rows).values
        assert_array_equal(values, GENES[rows][:, elements].T, strict=True)
    assert len(calls) == 1
    spill_file = table._spills.of(1, iter(()))._file
    del table
    gc.collect()
    assert spill_file.closed


def test_null_lists_and_elements_are_missing_values(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_TILE_BYTES", 12 * 7)
    monkeypatch.setattr(catalogue, "_SAMPLED_VALUES", 24)
    rows, expected = GENES.tolist(), GENES.astype(float)
    rows[:20], rows[33][2] = [None] * 20, None
    expected[:20] = expected[33, 2] = np.nan
    table = lists(rows)
    for X in (table, write(tmp_path / "a", table), write(tmp_path / "b", table[:9], table[9:])):
        assert_array_equal(all_values(X)[1:], expected.T)


def test_ragged_lists_are_left_out_wherever_they_turn_ragged(tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "_SAMPLED_VALUES", 24)
    table = changed(lists([*GENES[:39].tolist(), [1]]), a=GENES[:, 0], b=GENES[:, 7])
    for X in (table, write(tmp_path / "a", table), write(tmp_path / "b", table[:39], table[39:])):
        assert list(fit(X).left_out_) == ["g"]
    balanced = lists([*GENES[:38].tolist(), [1] * 11, [1] * 13])
    with pytest.raises(DsubError, match=r"'g' of .* do not all have 12"):
        fit(write(tmp_path / "c", balanced))


@pytest.mark.parametrize("labelled", [[1], [0, 1, 2]])
def test_column_shards_are_joined(labelled, clean, tmp_path):
    for number in range(3):
        part = shard(4 * number, 4 * number + 4, **({"y": LABELS} if number in labelled else {}))
        write(tmp_path / f"chromosome={number}", part, row_group_size=9 + number)
    source = ParquetSource(tmp_path, key="sample")
    model, table = fit(source), open_parquet(source)
    assert model.fingerprint_ == clean.fingerprint_
    assert model.feature_names_in_.tolist() == [f"g{j}" for j in range(12)]
    assert_array_equal(model.predict_proba(source), clean.predict_proba(GENES))
    assert table.schema.labels(table.preferred_cuts()) == ["g4", "g8"]
    ((block, kept),) = table.batches(
        0, 5, 30, np.array([table.schema.index[n] for n in ("g9", "g0")]), ["sample"]
    )
    assert_array_equal(block.values, GENES[5:30, [9, 0]].T, strict=True)
    assert kept["sample"].to_pylist() == SAMPLES[5:30]
    with pytest.raises(DsubError, match="--key"):
        fit(tmp_path)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (shard(4, 8)[:39], "has 39 rows but"),
        (shard(4, 8).take([0, 2, 1, *range(3, 40)]), "row 1 has the key 'sample' = 's2'"),
        (shard(4, 8).drop_columns("sample"), "part.1.parquet has no column 'sample'"),
        (shard(4, 8, y=~LABELS), "'y' has other values in .*part.1"),
        (shard(4, 8, g0=GENES[:, 1]), "'g0' has other values"),
    ],
)
def test_column_shards_that_disagree_are_refused(second, message, tmp_path):
    with pytest.raises(DsubError, match=message):
        fit(ParquetSource(write(tmp_path, shard(0, 4, y=LABELS), second), key="sample"))


def test_the_footer_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(footers, "CACHE_BYTES", 30_000)
    table = open_parquet(
        ParquetSource(write(tmp_path, *(shard(j, j + 3) for j in (0, 3, 6, 9))), key="sample")
    )
    assert_array_equal(table.read(np.arange(1, 13)).values, GENES.T)
    assert 0 < table.footers.parsed.nbytes <= 30_000 < sum(table.catalogue.footer_bytes)


def test_a_footer_too_large_for_a_worker_is_refused_unparsed(tmp_path, monkeypatch):
    monkeypatch.setattr(footers, "reader_memory", lambda: 500_000_000)
    with (path := tmp_path / "wide.parquet").open("wb") as file:  # Zeros would not parse.
        file.seek(30_000_004)
        file.write((30_000_000).to_bytes(4, "little") + b"PAR1")
    with pytest.raises(DsubError, match=r"about 360 MB.*500 MB.*list column.*column shards"):
        open_parquet(path)


def test_wide_layouts_give_the_same_model_on_a_cluster(clean, client, tmp_path):
    shards = ParquetSource(write(tmp_path / "shards", shard(0, 5, y=LABELS), shard(5, 12)), key="sample")
    assert fit(shards).fingerprint_ == clean.fingerprint_
    assert fit(write(tmp_path / "list", lists(GENES.tolist()))).fingerprint_ == clean.fingerprint_
    workers = client.scheduler_info()["workers"].values()
    assert footers.reader_memory() == min(worker["memory_limit"] for worker in workers)
