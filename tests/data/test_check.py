import json

import dask.dataframe as dd
import numpy as np
import pyarrow as pa

from dsub_dask import check
from tests.commands import as_json, command
from tests.data.tables import changed, fit, mixed_table, write

TABLE = mixed_table()


def test_a_sound_table_is_described(tmp_path):
    table = changed(TABLE, row=np.arange(60), blob=[b""] * 60, one=np.ones(60, np.int8))
    data = write(tmp_path, table[:30], changed(table[30:], count=pa.int16()), row_group_size=20)
    report = as_json("check", data, "--label", "y")
    assert report == check(data, "y")
    counts = [
        report[f"n_{name}"] for name in ("files", "row_groups", "rows", "columns", "features", "usable")
    ]
    assert counts == [2, 4, 60, 10, 9, 6]
    assert report["classes"] == {"a": 20, "b": 20, "c": 20}
    assert report["drift"] == {"count": "its type varies; it is read as int64"}
    assert report["left_out"] == {"blob": "it is nested or binary", "row": "it only counts the rows"}
    assert report["memory"]["features"] == 60 * (5 * 8 + 4 + 2)
    assert (report["missing"], report["problems"]) == (25, [])
    assert "it only counts the rows" in command("check", data).out


def test_every_problem_is_listed(tmp_path):
    first = changed(TABLE, size=[np.inf, 0.0] * 30, y=[None, "a"] * 30)
    data = write(tmp_path, first, changed(TABLE, count=pa.string()).drop_columns("flag"))
    outcome = command("check", data, "--label", "y", "--json", "--quiet")
    problems = "\n".join(json.loads(outcome.out)["problems"])
    for cause in ("NaN in 30 of 120", "lacks the column 'flag'", "'count' is string", "contains infinity"):
        assert cause in problems
    assert outcome.status == 1
    assert outcome.err.endswith("(and 3 more)\n")


def test_a_table_is_checked_against_a_model(tmp_path):
    model = fit(TABLE)
    model.save(tmp_path / "model.dsub")
    data = write(tmp_path / "new", changed(TABLE, colour=["red", "pink", "pink"] * 20))
    report = as_json("check", data, "--model", tmp_path / "model.dsub")
    assert (report["unseen"], report["missing"], report["problems"]) == (40, 25, [])
    (problem,) = check(TABLE.rename_columns({"size": "Size"}), model=model)["problems"]
    assert "did you mean 'Size'" in problem


def test_weights_and_groups_are_checked_and_are_no_features():
    table = changed(mixed_table(), w=np.full(60, -1), g=pa.nulls(60, pa.int8()))
    report = check(table, "y", sample_weight="w", groups="g")
    assert report["n_features"] == 6
    assert [problem.split()[1] for problem in report["problems"]] == ["weight", "group"]


def test_a_dask_frame_is_described_as_its_pandas_frame_is(client):
    frame = mixed_table().to_pandas()
    model, lazy = fit(frame), dd.from_pandas(frame, 3)
    assert check(lazy, "y") == check(frame, "y")
    assert check(lazy, model=model) == check(frame, model=model)
