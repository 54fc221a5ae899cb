# ruff: noqa: F811
"""What a run may replace, and what it leaves alone."""

import shutil

import fsspec
import pandas as pd
import pyarrow.parquet as pq
import pytest

from dsub_dask import DsubError, score_parquet
from dsub_dask.data.output_place import Place
from dsub_dask.data.output_staging import Staging
from tests.object_store import s3  # noqa: F401
from tests.scoring import contents, data, rows, score, small_pieces, usual_model, write_files  # noqa: F401


@pytest.mark.parametrize("output", ["out", "out.parquet"])
def test_an_existing_output_needs_overwrite(score, data, tmp_path, output):
    score(usual_model(), data, tmp_path / output)
    before = contents(tmp_path)
    assert "--overwrite" in score.refusal(usual_model(), data, tmp_path / output, keep=["id"])
    assert contents(tmp_path) == before
    score(usual_model(), data, tmp_path / output, keep=["id"], overwrite=True)
    assert list(pd.read_parquet(tmp_path / output)) == ["id", "prediction"]
    assert contents(tmp_path).keys() == before.keys()


def test_overwriting_removes_stale_parts_and_nothing_else(score, data, tmp_path):
    out = tmp_path / "out"
    old = write_files(tmp_path / "old", dict.fromkeys(["a.parquet", "k=1/b.parquet", "p0.parquet"], rows()))
    score(usual_model(), old, out)
    (out / "notes.txt").write_text("mine")
    shutil.copy(out / "a.parquet", out / "backup.parquet")
    pq.write_table(pq.read_table(out / "a.parquet")[:5], out / "a.parquet")
    summary = score(usual_model(), data, out, overwrite=True)
    assert summary["foreign_files"] == ["a.parquet", "backup.parquet", "notes.txt"]
    assert contents(out).keys() == {"_SUCCESS", *contents(data), *summary["foreign_files"]}
    assert len(pq.read_table(out / "p0.parquet")) == 100


@pytest.mark.parametrize("obstacle", ["out/p1.parquet", "out/_SUCCESS", "out/p1.parquet/x", "out.parquet"])
def test_a_foreign_file_is_never_replaced(score, data, tmp_path, obstacle):
    write_files(tmp_path, {obstacle: rows()})
    before, out = contents(tmp_path), tmp_path / obstacle.split("/")[0]
    assert "is in the way" in score.refusal(usual_model(), data, out, overwrite=True)
    assert "is in the way" in score.refusal(usual_model(), data, out, resume=True)
    assert contents(tmp_path) == before


def test_a_file_that_appears_during_the_run_is_not_replaced(data, tmp_path, monkeypatch):
    theirs, begin = tmp_path / "out/p1.parquet", Staging.begin
    monkeypatch.setattr(Staging, "begin", lambda self: (begin(self), theirs.write_text("mine")))
    with pytest.raises(DsubError, match="is in the way"):
        score_parquet(usual_model(), data, tmp_path / "out")
    assert theirs.read_text() == "mine"


@pytest.mark.parametrize(
    ("given", "output"),
    [
        ("in", "in"),
        ("in", "."),
        ("in", "in/scored"),
        ("in", "in/scored.parquet"),
        ("in", "link/scored"),
        ("link", "in/../in"),
        ("in/p0.parquet", "in/p0.parquet"),
        ("in/p0.parquet", "in"),
        ("in/*.parquet", "in/scored.parquet"),
        ("in/**/*.parquet", "in/scored"),
        ("in/*", "in/scored"),
    ],
)
def test_output_and_input_may_not_overlap(score, data, tmp_path, given, output):
    (tmp_path / "link").symlink_to(data)
    before = contents(tmp_path)
    assert "the input" in score.refusal(usual_model(), tmp_path / given, tmp_path / output, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("given", "output"), [("in/*.parquet", "in/scored"), ("in", "in2"), ("in", "i")])
def test_an_output_beside_the_input_is_fine(data, tmp_path, given, output):
    assert score_parquet(usual_model(), tmp_path / given, tmp_path / output)["n_rows"] == 300


def test_links_inside_the_output_are_not_followed(score, tmp_path):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    folder = write_files(tmp_path / "in", {"k=1/p.parquet": rows()})
    score(usual_model(), folder, elsewhere)
    out.mkdir()
    (out / "k=1").symlink_to(elsewhere / "k=1")
    before = contents(elsewhere)
    assert "is in the way" in score.refusal(usual_model(), folder, out, overwrite=True)
    score(usual_model(), write_files(tmp_path / "flat", {"p.parquet": rows()}), out, overwrite=True)
    assert contents(elsewhere) == before


def test_an_output_that_is_a_link_stays_one(data, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "out").symlink_to(tmp_path / "real")
    for _ in range(2):
        score_parquet(usual_model(), data, tmp_path / "out", overwrite=True)
    assert (tmp_path / "out").is_symlink()
    assert len(pd.read_parquet(tmp_path / "real")) == 300


def test_a_second_run_on_one_output_is_refused(score, data, tmp_path):
    with Place.at(tmp_path / "out", None).locked():
        assert "another run is writing" in score.refusal(usual_model(), data, tmp_path / "out", resume=True)
    assert score(usual_model(), data, tmp_path / "out")["n_rows"] == 300


def test_object_storage(s3, data, tmp_path, small_pieces):
    bucket, options = s3
    store, model = fsspec.filesystem("s3", **options), f"{bucket}/model.dsub"
    usual_model().save(model, options)
    for number, name in enumerate(["k=[1]/p.parquet", "k=[2]/p.parquet", "k=1/p.parquet"]):
        store.pipe_file(f"{bucket}/in/{name}", (data / f"p{number}.parquet").read_bytes())

    def run(source, output, **switches):
        return score_parquet(model, source, f"{bucket}/{output}", "id", storage_options=options, **switches)

    def names():
        return [path.split("/out/")[1] for path in store.find(f"{bucket}/out")]

    run(f"{bucket}/in", "out")
    assert names() == ["_SUCCESS", "k=1/p.parquet", "k=[1]/p.parquet", "k=[2]/p.parquet"]
    assert run(f"{bucket}/in", "out", resume=True)["n_resumed"] == 300
    with pytest.raises(DsubError, match="exists"):
        run(f"{bucket}/in", "out")
    with pytest.raises(DsubError, match="lies in the input"):
        run(f"{bucket}/in", "in/scored")
    store.pipe_file(f"{bucket}/out/notes.txt", b"mine")
    store.pipe_file(f"{bucket}/flat/p.parquet", (data / "p0.parquet").read_bytes())
    run(f"{bucket}/flat", "out", overwrite=True)
    assert names() == ["_SUCCESS", "notes.txt", "p.parquet"]
    run(f"{bucket}/flat", "one.parquet")
    scored = pd.read_parquet(f"{bucket}/one.parquet", storage_options=options)
    assert scored["prediction"].tolist() == usual_model().predict(rows()[:100]).tolist()
