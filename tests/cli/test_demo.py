import tempfile

import pandas as pd
import pytest
from sklearn.datasets import load_digits

from tests.commands import as_json, command, refusal
from tests.scoring import contents, rows, usual_model, write_files


def test_the_demo_scores_held_out_digits_and_runs_twice(cluster, tmp_path):
    write_files(tmp_path, {"train/mine.parquet": rows()})
    line = ["demo", tmp_path, "--scheduler", cluster.scheduler_address]
    summary, before = as_json(*line), contents(tmp_path)
    scored = pd.read_parquet(tmp_path / "scored")
    assert summary["accuracy"] == (scored["prediction"] == load_digits().target[scored["id"]]).mean() > 0.9
    assert set(scored["id"]).isdisjoint(pd.read_parquet(sorted(tmp_path.glob("train/part.*")))["id"])
    assert as_json(*line) == summary
    for name in ("model.dsub", "train/mine.parquet"):
        assert contents(tmp_path)[name] == before[name]


def test_with_no_arguments_it_starts_a_cluster_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    outcome = command("demo")
    assert outcome.status == 0
    assert "on 448 held-out rows" in outcome.out
    assert not list(tmp_path.glob("dsub-dask-demo-*"))


@pytest.mark.parametrize("name", ["model.dsub", "new/part.1.parquet"])
def test_a_users_file_is_never_replaced(tmp_path, name):
    usual_model().save(tmp_path / name) if name == "model.dsub" else write_files(tmp_path, {name: rows()})
    before = contents(tmp_path)
    assert f"{name} is in the way" in refusal("demo", tmp_path)
    assert contents(tmp_path) == before
