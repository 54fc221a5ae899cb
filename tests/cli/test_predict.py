# ruff: noqa: F811
import subprocess
import sys

import pandas as pd
import pytest

from tests.commands import as_json, command, refusal
from tests.scoring import data, fit, rows, usual_model, write_shards  # noqa: F401

IMPORTS = """
import sys
from dsub_dask.cli.main import run
assert run(sys.argv[1:]) == 0
print(*sorted(sys.modules.keys() & {"sklearn", "distributed", "pandas"}), file=sys.stderr)
"""


@pytest.fixture
def model(tmp_path):
    usual_model().save(tmp_path / "model.dsub")
    return tmp_path / "model.dsub"


def test_names_stay_text_in_the_terminal_and_in_the_files(tmp_path):
    labels, name = ["[bold]a[/bold]", "../b/'c\"", "\x1b[2Jd"], "[red]{id}/.x"
    fit(rows(labels=labels)).save(tmp_path / "model.dsub")
    folder, out = write_shards(tmp_path / "in [1]", rows().rename_columns({"id": name})), tmp_path / "[b]{0}*"
    outcome = command("predict", tmp_path / "model.dsub", folder, "-o", out, "--keep", name, "--proba")
    assert outcome.status == 0
    for text in (*labels[:2], r"\x1b[2Jd", str(out), "300"):
        assert text in outcome.out
    assert "\x1b" not in outcome.out
    assert "Scoring rows" in outcome.err
    with (out / "p0.parquet").open("rb") as file:
        assert list(pd.read_parquet(file)) == [name, "prediction", *(f"proba_{c}" for c in sorted(labels))]


def test_quiet_prints_nothing(model, data, tmp_path):
    assert command("predict", model, data, "-o", tmp_path / "out", "--quiet") == (0, "", "")


def test_a_missing_model_or_input_gets_one_line(model, data, tmp_path):
    assert "no model file" in refusal("predict", tmp_path / "none.dsub", data, "-o", tmp_path / "out")
    assert "no file or folder" in refusal("predict", model, tmp_path / "none", "-o", tmp_path / "out")
    assert "is a file" in refusal("predict", model, data, "-o", model, "--overwrite")


def test_a_scheduler_address_is_used(cluster, model, data, tmp_path):
    before = cluster.scheduler.n_tasks
    as_json("predict", model, data, "-o", tmp_path / "out", "--scheduler", cluster.scheduler_address)
    assert cluster.scheduler.n_tasks >= before + 3
    assert pd.read_parquet(tmp_path / "out")["prediction"].tolist() == usual_model().predict(rows()).tolist()


@pytest.mark.parametrize("name", ["predict", "inspect"])
def test_slow_libraries_are_not_imported(model, data, tmp_path, name):
    more = [data, "-o", tmp_path / "out", "--keep", "id", "--proba"] if name == "predict" else []
    line = [sys.executable, "-c", IMPORTS, name, model, *more, "--quiet"]
    assert subprocess.run(line, capture_output=True, text=True, check=True).stderr.split() == []
