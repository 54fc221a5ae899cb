"""A model meets a table that is laid out otherwise than the one that it was fitted on."""

import datetime
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dsub_dask import DeterministicSubspaceClassifier, DsubError, ParquetSource, check, score_parquet
from tests.data.tables import fit, mixed_table, write

TABLE = mixed_table()
FRAME = TABLE.to_pandas()


@pytest.mark.parametrize(
    "values",
    [
        (20_240_101, 20_240_102),
        (0.25, -1.5),
        (True, False),
        (datetime.date(2020, 1, 1), datetime.date(2021, 5, 6)),
    ],
)
def test_folder_names_are_read_as_the_numbers_that_the_fit_saw(values, tmp_path):
    frame = FRAME.assign(key=[values[label == "a"] for label in FRAME["y"]])[["size", "key", "y"]]
    model = DeterministicSubspaceClassifier("tree", 3, 2, alpha=1).fit(frame, "y")
    assert model.feature_importances_[1] > 0
    frame.to_parquet(data := tmp_path / "hive", partition_cols=["key"])
    score_parquet(model, data, output := tmp_path / "out.parquet", keep=["size", "key", "y"])
    scored = pd.read_parquet(output)
    original = scored.assign(key=[values[label == "a"] for label in scored["y"]])
    assert scored["prediction"].tolist() == model.predict(original).tolist() == model.predict(data).tolist()
    assert str(values[0]).lower() in set(scored["key"].str.lower())
    assert check(data, model=model)["problems"] == []


def test_folder_names_that_are_no_numbers_are_refused(tmp_path):
    FRAME.assign(size="large").to_parquet(tmp_path / "hive", partition_cols=["size"])
    with pytest.raises(DsubError, match=r"'size'.* is text, but was a number"):
        fit(TABLE.select(["size", "count", "y"])).predict(tmp_path / "hive")


def test_a_model_without_names_skips_the_index_the_label_and_excluded_columns(tmp_path):
    frame = FRAME[["count", "size", "holed", "y"]].sample(frac=1, random_state=0)
    X, y = frame.iloc[:, :3].to_numpy(), frame["y"].to_numpy()
    model = fit(X, y)
    frame.to_parquet(path := tmp_path / "whole.parquet")
    assert_array_equal(model.predict_proba(ParquetSource(path, exclude=["y"])), model.predict_proba(X))
    assert model.score(path, "y") == model.score(X, y)
    frame.iloc[:, 1:3].to_parquet(path)
    with pytest.raises(DsubError, match="has 2 features"):
        model.predict(path)


def test_score_reads_labels_as_evaluate_does(tmp_path):
    frame = FRAME.assign(y=FRAME["y"].map({"a": 1, "b": 2, "c": 10}), w=np.arange(len(FRAME)) % 3)
    model = fit(frame, sample_weight="w")
    expected = np.average(model.predict(frame) == frame["y"], weights=frame["w"])
    frame.to_parquet(tmp_path / "hive", partition_cols=["y"])
    for X in (frame, tmp_path / "hive", dd.from_pandas(frame, 3)):
        assert model.score(X, "y", "w") == pytest.approx(expected)
        with pytest.raises(DsubError, match="did you mean 'y'"):
            model.score(X, "Y")
    with pytest.raises(DsubError, match="not negative"):
        model.score(frame, "y", -frame["w"])
    assert model.score(frame[:1], [7]) == 0


def test_the_order_of_files_is_pointed_out_only_where_it_matters(tmp_path):
    data = write(tmp_path / "in", *(TABLE.slice(5 * part, 5) for part in range(12)))
    listed = sorted(data.iterdir())
    with pytest.warns(UserWarning, match="unlike in pandas; give y in that order"):
        model = fit(ParquetSource(data, exclude=["y"]), FRAME["y"])
    with pytest.warns(UserWarning, match="not as listed"):
        score_parquet(model, listed, tmp_path / "one.parquet")
    with pytest.raises(DsubError, match="rows of y are in doubt"):
        model.score(listed, FRAME["y"])
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert model.score(listed, "y") == fit(data).score(TABLE, "y")
