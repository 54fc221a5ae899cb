import numpy as np
import pandas as pd
import pytest

from dsub_dask import RandomSubspaceClassifier, feature_quality, rank
from tests.commands import as_json, refusal


def test_features_come_by_falling_quality_and_the_unusable_last(frame):
    frame = frame.assign(f2=0.0, twin=frame["f0"])
    table = rank(frame, "label")
    assert table["feature"][:3].tolist() == ["f0", "twin", "f1"]
    assert table["rank"].tolist() == [*range(1, 9), pd.NA]
    np.testing.assert_array_equal(table["score"], feature_quality(frame, "label")[table["position"]])


def test_the_command_prints_the_top_and_writes_all(data, tmp_path):
    options = ["--label", "label", "--quality", "accuracy", "--estimator", "nb", "--exclude", "f7"]
    summary = as_json("rank", data, *options, "--top", 2, "-o", tmp_path / "rank.parquet")
    written = pd.read_parquet(tmp_path / "rank.parquet")
    assert summary["features"] == written[:2].to_dict("records")
    assert written["score"].tolist() == sorted(
        feature_quality(data, "label", "accuracy", "nb")[:7], reverse=True
    )
    assert "--overwrite" in refusal("rank", data, *options, "-o", tmp_path / "rank.parquet")
    as_json("rank", data, "--label", "label", "-o", tmp_path / "rank.parquet", "--overwrite")
    assert len(pd.read_parquet(tmp_path / "rank.parquet")) == 8


def test_another_method_ranks_by_its_importances(data):
    rows = as_json("rank", data, "--label", "label", "--method", "random", "-k", 5)["features"]
    expected = RandomSubspaceClassifier(n_estimators=5).fit(data, "label").feature_importances_
    assert [row["score"] for row in rows] == sorted(expected, reverse=True)
    assert "--alpha has no effect" in refusal("rank", data, "--label", "label", "--alpha", 1)


@pytest.mark.parametrize("output", ["data/0.parquet", "data/new.parquet", "link.parquet"])
def test_the_input_is_never_replaced_or_joined(output, data, tmp_path):
    (tmp_path / "link.parquet").symlink_to(data / "1.parquet")
    before = {file: file.read_bytes() for file in data.iterdir()}
    assert "the input" in refusal("rank", data, "--label", "label", "-o", tmp_path / output, "--overwrite")
    assert {file: file.read_bytes() for file in data.iterdir()} == before
