"""Long runs of rows stream through `predict` and `evaluate` in many blocks."""

import pytest
from numpy.testing import assert_array_equal

from dsub_dask import DeterministicSubspaceClassifier, evaluate
from dsub_dask.data import batches, parquet
from tests.tables import mixed_frame, write_shards


@pytest.mark.parametrize("streamed_columns", [0, 256])
def test_many_blocks_give_the_answers_of_one(streamed_columns, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_SCAN_VALUES", 0)
    for name, value in {"BATCH_ROWS": 7, "WINDOW_BYTES": 900, "STREAMED_COLUMNS": streamed_columns}.items():
        monkeypatch.setattr(batches, name, value)
    frame = mixed_frame()
    folder = write_shards(frame, tmp_path / "data", 3, row_group_size=50)
    model = DeterministicSubspaceClassifier("nb", 5, alpha=0.2, voting="soft").fit(frame, "label")
    assert_array_equal(model.predict_proba(folder), model.predict_proba(frame))
    assert_array_equal(model.member_votes(folder), model.member_votes(frame))
    for cv in (None, 12):
        streamed, whole = (evaluate(model, X, "label", cv=cv) for X in (folder, frame))
        assert (streamed.accuracy, streamed.auc) == (whole.accuracy, whole.auc)
