# ruff: noqa: F811
import datetime
import decimal
import threading

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from sklearn.neighbors import NearestCentroid

from dsub_dask import DeterministicSubspaceClassifier, DsubError, score_parquet
from dsub_dask.model.ensemble import Ensemble
from tests.scoring import (  # noqa: F401
    ANIMALS,
    FEATURES,
    contents,
    data,
    fit,
    rows,
    score,
    small_pieces,
    usual_model,
    write_files,
    write_shards,
)


def test_the_output_is_what_the_model_predicts_in_memory(score, data, tmp_path):
    model, table, out = usual_model(), rows(), tmp_path / "out"
    summary = score(model, data, out, keep=["id"], proba=True, agreement=True)
    scored, predicted = pd.read_parquet(out), model.predict(table)
    assert list(scored) == ["id", "prediction", "proba_ant", "proba_bee", "proba_cat", "agreement"]
    assert scored["id"].tolist() == list(range(300))
    assert scored["prediction"].tolist() == predicted.tolist()
    assert np.array_equal(scored.filter(like="proba_"), model.predict_proba(table))
    voted = model.classes_[model.member_votes(table)]
    assert np.array_equal(scored["agreement"], (voted == predicted[:, None]).mean(axis=1))
    assert sorted(contents(out)) == ["_SUCCESS", "p0.parquet", "p1.parquet", "p2.parquet"]
    assert (
        pq.read_schema(out / "p1.parquet").metadata[b"dsub_dask.fingerprint"] == model.fingerprint_.encode()
    )
    assert summary["class_counts"] == {label: (predicted == label).sum() for label in ANIMALS}
    assert (summary["n_rows"], summary["n_files"], summary["n_resumed"]) == (300, 3, 0)


def test_columns_are_bound_by_name_and_only_used_ones_are_needed(score, tmp_path):
    table = rows()
    model = fit(table, n_estimators=1)
    used = [FEATURES[j] for j in model.subspaces_[0]]
    first = table[:100].select(used).append_column("extra", pa.array(["text"] * 100))
    second = table[100:].select(used[::-1]).add_column(0, "extra", pa.array(range(200)))
    score(model, write_files(tmp_path / "in", {"a.parquet": first, "b.parquet": second}), tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out")["prediction"].tolist() == model.predict(table).tolist()
    lacking = write_shards(tmp_path / "lacking", table.drop_columns(used[0]))
    assert repr(used[0]) in score.refusal(model, lacking, tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("output", ["out", "out.parquet"])
def test_kept_columns_are_exact(score, tmp_path, small_pieces, output):
    count = range(300)
    kept = {
        "big": pa.array([2**64 - 1 - i if i % 7 else None for i in count], pa.uint64()),
        "money": pa.array([decimal.Decimal(i).scaleb(-3) for i in count], pa.decimal128(30, 3)),
        "when": pa.array([10**18 + i for i in count], pa.timestamp("ns", "Asia/Tokyo")),
        "raw": pa.array([bytes([i % 256]) for i in count]),
        "nested": pa.array([{"a": [i] * (i % 3), "b": str(i)} for i in count]),
        "kind": pa.array([f"k{i % 5}" for i in count]).dictionary_encode(),
    }
    table = pa.table({name: rows()[name] for name in FEATURES} | kept)
    folder, names = write_shards(tmp_path / "in", table, row_group_size=25), [*kept, "f0"]
    score(usual_model(), folder, tmp_path / output, keep=names)
    scored, given = (pq.read_table(path).select(names) for path in (tmp_path / output, folder))
    assert scored.schema.types == given.schema.types
    assert scored.drop_columns("when").to_pylist() == given.drop_columns("when").to_pylist()
    assert scored["when"].equals(given["when"])


@pytest.mark.parametrize("name", ["prediction", "proba_bee", "agreement"])
def test_a_kept_name_that_the_output_has_is_refused(score, tmp_path, name):
    folder = write_shards(tmp_path / "in", rows().rename_columns({"id": name}))
    options = {"keep": [name], "proba": True, "agreement": True}
    assert f"cannot keep the column {name!r}" in score.refusal(
        usual_model(), folder, tmp_path / "o", **options
    )


@pytest.mark.parametrize(
    "labels",
    [
        pa.array([7, -1, 3], pa.int16()),
        pa.array([True, False]),
        pa.array([1.0, 2.0]),
        pa.array(["", "é/[x]"]),
        pa.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
    ],
    ids=lambda labels: str(labels.type),
)
def test_predictions_have_the_type_of_the_label(score, data, tmp_path, labels):
    model = fit(rows(labels=labels))
    score(model, data, tmp_path / "out", proba=True)
    scored = pq.read_table(tmp_path / "out")
    assert scored["prediction"].type == labels.type
    assert scored["prediction"].to_pylist() == model.predict(rows()).tolist()
    assert scored.column_names[1:] == [f"proba_{label}" for label in sorted(labels.to_pylist())]


def test_a_threshold_moves_the_decision_and_not_the_probabilities(score, data, tmp_path):
    model = fit(rows(labels=["no", "yes"]), voting="soft")
    shares = model.predict_proba(rows())[:, 1]
    threshold = np.sort(shares)[40]
    score(model, data, tmp_path / "out", threshold=threshold, proba=True)
    scored = pd.read_parquet(tmp_path / "out")
    assert np.array_equal(scored["proba_yes"], shares)
    assert np.array_equal(scored["prediction"] == "yes", shares > threshold)
    assert "from 0 to 1" in score.refusal(model, data, tmp_path / "o", threshold=1.5)
    assert "two classes" in score.refusal(usual_model(), data, tmp_path / "o", threshold=0.5)


def test_nulls_infinities_and_unseen_categories_are_counted(score, tmp_path, small_pieces):
    frame = rows().to_pandas().assign(colour=lambda frame: frame["y"].str.upper())
    model = fit(pa.Table.from_pandas(frame), max_features=7)
    frame.loc[:4, "f0"], frame.loc[100:102, "f1"] = np.nan, -np.inf
    frame.loc[200:210, "colour"], frame.loc[299, "colour"] = "new", None
    folder = write_shards(tmp_path / "in", pa.Table.from_pandas(frame), row_group_size=25)
    summary = score(model, folder, tmp_path / "out", proba=True)
    assert (summary["n_nulls"], summary["n_infinite"], summary["n_unseen"]) == (6, 3, 11)
    frame.loc[100:102, "f1"], frame.loc[200:210, "colour"] = np.nan, None
    assert np.array_equal(pd.read_parquet(tmp_path / "out").filter(like="proba_"), model.predict_proba(frame))


@pytest.mark.parametrize("output", ["out", "out.parquet"])
def test_empty_input_gives_an_empty_file_with_the_full_schema(score, data, tmp_path, output):
    empty = write_files(tmp_path / "empty", {"a.parquet": rows()[:0]})
    pq.ParquetWriter(empty / "no-groups.parquet", rows().schema).close()
    score(usual_model(), data, tmp_path / "full", keep=["id"], proba=True)
    assert score(usual_model(), empty, tmp_path / output, keep=["id"], proba=True)["n_rows"] == 0
    assert pq.read_table(tmp_path / output).equals(pq.read_table(tmp_path / "full")[:0])


@pytest.mark.parametrize("also_in_files", [False, True])
def test_a_hive_layout_is_kept_and_reads_as_one_data_set(score, tmp_path, also_in_files):
    table, out = rows().append_column("year", pa.array([2020] * 150 + [2021] * 150)), tmp_path / "out"
    stored = table if also_in_files else table.drop_columns("year")
    files = {"year=2020/at=a%2Fb/p.parquet": stored[:150], "year=2021/at=[c]/p.parquet": stored[150:]}
    folder = write_files(tmp_path / "in", files)
    score(usual_model(), folder, out, keep=["id", "year", "at"])
    assert {str(path.relative_to(out)) for path in out.rglob("*.parquet")} == files.keys()
    arrow = ds.dataset(out, partitioning="hive").to_table().to_pandas()
    for scored in (pd.read_parquet(out), arrow, dd.read_parquet(out).compute(scheduler="sync")):
        assert scored["id"].tolist() == list(range(300))
        assert scored["year"].tolist() == table["year"].to_pylist()
        assert scored["at"].tolist() == ["a/b"] * 150 + ["[c]"] * 150
    score(usual_model(), folder, tmp_path / "one.parquet", keep=["at"])
    assert pq.read_table(tmp_path / "one.parquet")["at"].to_pylist() == ["a/b"] * 150 + ["[c]"] * 150


def test_one_output_file_has_the_rows_in_natural_order(score, tmp_path):
    folder = write_shards(tmp_path / "in", rows(), count=12)
    assert score(usual_model(), folder, tmp_path / "to/one.parquet", keep=["id"])["n_files"] == 1
    assert list(contents(tmp_path / "to")) == ["one.parquet"]
    assert pd.read_parquet(tmp_path / "to/one.parquet")["id"].tolist() == list(range(300))


def test_only_a_huge_file_is_split(score, tmp_path, small_pieces, monkeypatch):
    monkeypatch.setattr("dsub_dask.pipeline.score_plan.FILE_ROWS", 100)
    table, out = rows(1300), tmp_path / "out"
    files = {"a.parquet": table[:1200], "b.parquet": table[1200:]}
    score(usual_model(), write_files(tmp_path / "in", files, row_group_size=25), out, keep=["id"])
    parts = [f"a.part-{i:05}.parquet" for i in range(12)]
    assert sorted(contents(out)) == ["_SUCCESS", *parts, "b.parquet"]
    assert pd.read_parquet(out)["id"].tolist() == list(range(1300))


@pytest.mark.parametrize("group_size", [4096, 8192], ids=["two row groups", "one row group"])
def test_one_file_is_scored_on_two_threads_at_once(tmp_path, small_pieces, monkeypatch, group_size):
    model, table, vote, both = usual_model(), rows(8192), Ensemble.vote, threading.Barrier(2, timeout=20)
    predicted = model.predict(table).tolist()
    monkeypatch.setattr("dsub_dask.pipeline.score_tasks._SLICE_VALUES", 1)
    monkeypatch.setattr(Ensemble, "vote", lambda *given, **named: (both.wait(), vote(*given, **named))[1])
    folder = write_files(tmp_path / "in", {"a.parquet": table}, row_group_size=group_size)
    score_parquet(model, folder, tmp_path / "out", n_jobs=2)
    assert pd.read_parquet(tmp_path / "out/a.parquet")["prediction"].tolist() == predicted


def test_members_that_cannot_be_saved_still_score(data, tmp_path):
    model = fit(rows(), estimator=NearestCentroid())
    with pytest.raises(DsubError, match="NearestCentroid"):
        model.save(tmp_path / "model.dsub")
    score_parquet(model, data, tmp_path / "out", keep="id")
    assert pd.read_parquet(tmp_path / "out")["prediction"].tolist() == model.predict(rows()).tolist()


def test_wrong_arguments_are_refused(data, tmp_path):
    with pytest.raises(DsubError, match="not fitted"):
        score_parquet(DeterministicSubspaceClassifier(), data, tmp_path / "out")
    with pytest.raises(DsubError, match="must name Parquet files"):
        score_parquet(usual_model(), rows(), tmp_path / "out")
    with pytest.raises(DsubError, match="did you mean 'id'"):
        score_parquet(usual_model(), data, tmp_path / "out", keep=["ID"])
    with pytest.raises(DsubError, match="not both"):
        score_parquet(usual_model(), data, tmp_path / "out", overwrite=True, resume=True)
    assert not (tmp_path / "out").exists()
