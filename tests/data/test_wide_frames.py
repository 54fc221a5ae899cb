import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from dsub_dask import DeterministicSubspaceClassifier, DsubError
from dsub_dask.data.memory import memory_table
from dsub_dask.data.memory_tables import WideFrameTable


def wide_frame(dtype):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=60)
    run = pd.DataFrame((rng.poisson(0.5, (60, 90)) + y[:, None] * (rng.random(90) < 0.2)).astype(dtype))
    before = {"text": np.array(list("abc"))[y + rng.integers(2, size=60)], "list": list(rng.random((60, 3)))}
    after = {"holed": pd.array([None, *y[1:]], "Int8"), "kind": pd.Categorical(list("xyz") * 20), "y": y}
    return pd.concat([pd.DataFrame(before), run.add_prefix("f"), pd.DataFrame(after)], axis=1)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
@pytest.mark.parametrize("rows", [None, slice(5, 40), np.array([0, 3, 59])])
def test_a_wide_frame_reads_as_its_arrow_table_does_also_after_pickling(dtype, rows):
    frame = wide_frame(dtype)
    own, arrow = (pickle.loads(pickle.dumps(memory_table(X))) for X in (frame, pa.table(frame)))
    assert isinstance(own, WideFrameTable)
    assert own.schema.labels() == arrow.schema.labels()
    for positions in (np.random.default_rng(0).permutation(97), np.arange(4, 94), np.array([95, 0])):
        found, expected = own.read(positions, rows), arrow.read(positions, rows)
        assert_array_equal(found.values, expected.values)
        assert found.categories == expected.categories
    for column in (0, 2, 91, 94):
        assert own.read_column(column).to_pylist() == arrow.read_column(column).to_pylist()


def test_a_wide_frame_gives_the_model_of_its_file_and_names_a_mixed_column(tmp_path):
    frame = wide_frame(np.int16).assign(f7=np.arange(60, dtype=np.int16))
    frame.to_parquet(tmp_path / "wide.parquet")
    model = DeterministicSubspaceClassifier("tree", 5, alpha=0.5)
    assert model.fit(tmp_path / "wide.parquet", "y").fingerprint_ == model.fit(frame, "y").fingerprint_
    assert "f7" in model.left_out_
    with pytest.raises(DsubError, match="column 'mixed' of X mixes types"):
        model.fit(frame.assign(mixed=[1, "a"] * 30), "y")


def test_string_views_beside_a_column_in_many_chunks_are_pickled_once():
    texts = pa.array([f"a text that is too long to be inlined: {i}" for i in range(1000)], pa.string_view())
    table = pa.table({"text": texts, "x": pa.chunked_array(np.split(np.arange(1000.0), 50))})
    assert len(pickle.dumps(memory_table(table))) < 2 * table.nbytes
