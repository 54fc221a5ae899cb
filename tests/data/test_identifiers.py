"""Columns that name rows or subjects: they may be kept, group rows or join shards, but are no features."""

import uuid

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dsub_dask import DeterministicSubspaceClassifier, ParquetSource, evaluate, score_parquet
from tests.data.tables import N_ROWS, changed, fit, mixed_table, write

TABLE = mixed_table()
UUIDS = pa.array([uuid.UUID(int=row).bytes for row in range(N_ROWS)], pa.uuid())


def noise_sorted_by_class(n_rows=400):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(n_rows, 3))).add_prefix("f")
    return frame.assign(id=np.arange(n_rows), y=np.arange(n_rows) >= n_rows // 2)


@pytest.mark.parametrize("share", [1, 0.99, 0.8, 0.35])
def test_a_counter_gives_nothing_away_after_rows_are_filtered(share):
    frame = noise_sorted_by_class().sample(frac=share, random_state=0)
    model = DeterministicSubspaceClassifier("tree", 5, 2, alpha=0.9)
    assert evaluate(model, frame, "y").accuracy < 0.65
    assert model.fit(frame, "y").left_out_ == {"id": "it only counts the rows"}


def test_folds_keep_a_column_that_all_rows_show_to_repeat():
    frame = noise_sorted_by_class()
    frame.loc[0, "id"] = 1
    model = DeterministicSubspaceClassifier("tree", 5, 2, alpha=1)
    assert min(evaluate(model, frame, "y").fold_accuracy) > 0.95
    assert model.fit(frame, "y").left_out_ == {}


@pytest.mark.parametrize(("n_rows", "span"), [(20, 60), (400, 4000)])
def test_measurements_that_happen_to_be_distinct_stay(n_rows, span):
    values = np.random.default_rng(0).choice(span, n_rows, replace=False)
    assert fit(noise_sorted_by_class(n_rows).assign(id=values)).left_out_ == {}


def test_kept_uuid_and_json_columns_keep_their_type(tmp_path):
    data, output = str(tmp_path / "in.parquet"), str(tmp_path / "out.parquet")
    rows = duckdb.from_arrow(TABLE).select("""*, uuid() AS id, '{"a": 1}'::JSON AS notes""")
    rows.write_parquet(data)
    score_parquet(fit(data), data, output, keep=["id", "notes"])
    given, kept = (duckdb.read_parquet(path).select("id, notes") for path in (data, output))
    assert list(map(str, kept.types)) == ["UUID", "JSON"]
    assert kept.fetchall() == given.fetchall()


@pytest.mark.parametrize("kind", ["uuid", "period"])
def test_subjects_of_any_type_group_the_rows(kind, tmp_path):
    subjects = np.arange(N_ROWS) % 12
    months = pa.array(pd.Series(pd.period_range("2020-01", periods=N_ROWS, freq="M")))
    data = write(tmp_path, changed(TABLE, subject=(UUIDS if kind == "uuid" else months).take(subjects)))
    found = evaluate(fit(TABLE), data, "y", cv=3, groups="subject")
    assert found.fold_accuracy == evaluate(fit(TABLE), TABLE, "y", cv=3, groups=subjects).fold_accuracy


def test_a_uuid_joins_column_shards(tmp_path):
    parts = (changed(TABLE.select(columns), id=UUIDS) for columns in ([0, 1, 2], [3, 4, 5, 6]))
    assert fit(ParquetSource(write(tmp_path, *parts), key="id")).fingerprint_ == fit(TABLE).fingerprint_
