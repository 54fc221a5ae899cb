# ruff: noqa: F811
import contextlib
import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.neighbors import NearestCentroid

from dsub_dask import DsubError, score_parquet
from dsub_dask.data.output import ScoreColumns
from tests.scoring import (  # noqa: F401
    FEATURES,
    contents,
    data,
    fit,
    rows,
    score,
    small_pieces,
    usual_model,
    write_shards,
)

# Forks one run for each kill, so that the imports are paid for once. A run dies just before its n-th
# change to the disk, for n in a seeded random sample.
KILLER = """
import itertools, os, random, shutil, signal, sys
from dsub_dask.pipeline import score, score_plan

score_plan.PIECE_ROWS = 50
model, data, old, folder = sys.argv[1:]
run = lambda out: score.score_parquet(model, data, out, ["id"], True, overwrite=True, n_jobs=2)
steps, last = itertools.count(), None

def watch(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (writes or event in ("os.rename", "os.remove", "os.rmdir")) and next(steps) == last:
        os.kill(os.getpid(), signal.SIGKILL)

run(f"{folder}/warm")
shutil.copytree(old, f"{folder}/whole")
sys.addaudithook(watch)
run(f"{folder}/whole")
for point in random.Random(0).sample(range(next(steps)), 30):
    out = shutil.copytree(old, f"{folder}/killed-{point}")
    if os.fork() == 0:
        steps, last = itertools.count(), point
        run(out)
        os._exit(0)
    assert os.wait()[1] == signal.SIGKILL
"""


@pytest.fixture
def fill_disk(monkeypatch):
    """Call it with n, and the file after the next n ends early for lack of space."""
    write = ScoreColumns.write

    def fill(n_files):
        def failing(self, stream, *arguments):
            nonlocal n_files
            n_files -= 1
            if n_files < 0:
                stream.write(b"PAR1")
                raise OSError(errno.ENOSPC, "No space left on device")
            write(self, stream, *arguments)

        monkeypatch.setattr(ScoreColumns, "write", failing if n_files is not None else write)

    return fill


def interrupt(fill_disk, n_files, *arguments, **options):
    fill_disk(n_files)
    with pytest.raises(OSError, match=r"No space left.*--resume"):
        score_parquet(*arguments, n_jobs=1, **options)
    fill_disk(None)


def test_a_run_killed_anywhere_resumes_to_the_undisturbed_output(data, tmp_path, small_pieces):
    model, old, runs = tmp_path / "model.dsub", tmp_path / "old", tmp_path / "runs"
    usual_model().save(model)
    score_parquet(model, write_shards(tmp_path / "other", rows(40), count=4), old)
    subprocess.run([sys.executable, "-c", KILLER, model, data, old, runs], check=True, timeout=300)
    assert pd.read_parquet(runs / "whole")["id"].tolist() == list(range(300))
    before, whole, reused = contents(old), contents(runs / "whole"), set()
    for out in runs.glob("killed-*"):
        visible = {item for item in contents(out).items() if not item[0].startswith("_dsub")}
        assert visible <= before.items() or visible <= whole.items()
        assert "_SUCCESS" not in dict(visible) or dict(visible) in (before, whole)
        begun = dict(visible) != before or any(out.rglob("*.run"))
        summary = score_parquet(model, data, out, ["id"], True, overwrite=not begun, resume=begun, n_jobs=1)
        assert contents(out) == whole
        reused.add(summary["n_resumed"])
    assert {0, 300} < reused


@pytest.mark.parametrize(
    ("output", "n_files"), [("out", 2), ("out", 7), ("out.parquet", 2), ("out.parquet", 6)]
)
def test_a_full_disk_shows_nothing_and_loses_nothing(
    score, data, tmp_path, small_pieces, fill_disk, output, n_files
):
    out, whole = tmp_path / "broken" / output, tmp_path / "whole" / output
    summary = score(usual_model(), data, whole, keep=["id"])
    interrupt(fill_disk, n_files, usual_model(), data, out, ["id"])
    assert not [path for path in out.parent.rglob("*") if path.suffix in (".parquet", ".partial")]
    assert "unfinished run" in score.refusal(usual_model(), data, out, keep=["id"])
    resumed = score(usual_model(), data, out, keep=["id"], resume=True)
    assert resumed == summary | {"output": str(out), "n_resumed": min(300, 50 * n_files)}
    assert contents(out.parent) == contents(whole.parent)


def test_the_old_output_stays_until_the_new_is_complete(score, data, tmp_path, fill_disk):
    out = tmp_path / "out"
    score(usual_model(), data, out)
    before = contents(out)
    interrupt(fill_disk, 2, usual_model(), data, out, ["id"], overwrite=True)
    assert before.items() < contents(out).items()
    assert len(pd.read_parquet(out)) == 300
    assert score(usual_model(), data, out, keep=["id"], resume=True)["n_resumed"] == 200
    assert pd.read_parquet(out)["id"].tolist() == list(range(300))


def test_resuming_writes_only_what_is_missing(score, data, tmp_path):
    out = tmp_path / "out"
    summary = score(usual_model(), data, out, resume=True)
    before, times = contents(out), {path: path.stat().st_mtime_ns for path in out.iterdir()}
    assert score(usual_model(), data, out, resume=True) == summary | {"n_resumed": 300}
    assert times == {path: path.stat().st_mtime_ns for path in out.iterdir()}
    (out / "p1.parquet").unlink()
    assert score(usual_model(), data, out, resume=True) == summary | {"n_resumed": 200}
    assert contents(out) == before


@pytest.mark.parametrize("finished", [False, True])
def test_resuming_refuses_any_other_run(score, data, tmp_path, fill_disk, finished):
    model, out = usual_model(), tmp_path / "out"
    score(model, data, out) if finished else interrupt(fill_disk, 1, model, data, out)
    before = contents(out)
    lookalikes = [
        fit(rows(), voting="soft"),
        fit(rows(labels=["a", "b", "c"])),
        fit(rows().rename_columns(["id", *FEATURES[::-1], "y"])),
    ]
    assert {other.fingerprint_ for other in lookalikes} == {model.fingerprint_}
    for other in [*lookalikes, fit(rows(), n_estimators=3)]:
        assert "another model" in score.refusal(other, data, out, resume=True)
    for options in ({"proba": True}, {"agreement": True}, {"keep": ["id"]}):
        assert "other options" in score.refusal(model, data, out, resume=True, **options)
    pq.write_table(rows()[:100].sort_by("f0"), data / "p0.parquet")
    assert "changed input" in score.refusal(model, data, out, resume=True)
    assert contents(out) == before


def test_a_run_that_is_refused_in_its_first_task_leaves_nothing(tmp_path):
    folder = write_shards(tmp_path / "in", rows(), count=1, write_page_checksum=True)
    with (folder / "p0.parquet").open("r+b") as file:
        file.seek(4)
        file.write(bytes(8000))
    with pytest.raises(DsubError, match=r"p0\.parquet"):
        score_parquet(usual_model(), folder, tmp_path / "new/out")
    assert not (tmp_path / "new").exists()


def test_a_cluster_resumes_what_threads_began(client, data, tmp_path, small_pieces, fill_disk):
    out, model = tmp_path / "out", usual_model()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dsub_dask.pipeline.executor.cluster_executor", lambda *_, **__: None)
        score_parquet(model, data, tmp_path / "whole", ["id"], True)
        interrupt(fill_disk, 3, model, data, out, ["id"], True)
    fill_disk(0)  # Only in this process, so the files must come from the workers.
    assert score_parquet(model, data, out, ["id"], True, resume=True)["n_resumed"] == 150
    assert contents(out) == contents(tmp_path / "whole")


def test_a_lost_worker_costs_no_row(client, data, tmp_path):
    armed, died = str(tmp_path / "armed"), str(tmp_path / "died")

    class Fatal(NearestCentroid):
        def predict(self, X):
            with contextlib.suppress(FileNotFoundError):
                os.rename(armed, died)
                os.kill(os.getpid(), signal.SIGKILL)
            return super().predict(X)

    model = fit(rows(), estimator=Fatal(), n_estimators=2)
    predicted = model.predict(rows()).tolist()
    Path(armed).touch()
    score_parquet(model, data, tmp_path / "out.parquet", ["id"])
    assert Path(died).exists()
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {
        "id": [*range(300)],
        "prediction": predicted,
    }
