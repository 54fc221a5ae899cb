import pickle
from collections import Counter

import distributed
import numpy as np
import pandas as pd
import pytest
from dask.utils import key_split
from numpy.testing import assert_array_equal

from dsub_dask import DeterministicSubspaceClassifier
from dsub_dask.data.dataset import open_training
from dsub_dask.pipeline import graph
from dsub_dask.pipeline.executor import open_executor
from dsub_dask.pipeline.plan import balanced_blocks


def test_shared_arrays_arrive_whole_and_writable_whatever_their_size(client, monkeypatch):
    monkeypatch.setattr(graph, "_LARGEST_PACKED_BYTES", 1000)
    arrays = [np.arange(5), np.arange(600.0).reshape(20, 30).T, np.arange(900)[::2]]
    with open_executor() as executor:
        calls = [(executor.share(arrays),)] * 4
        results = executor.run(None, lambda shared: [(a, a.flags.writeable) for a in shared], calls)
    for result in results:
        for (arrived, is_writable), sent in zip(result, arrays, strict=True):
            assert_array_equal(arrived, sent)
            assert is_writable


def test_a_wide_table_is_described_in_a_few_bytes_a_column(tmp_path):
    frame = pd.DataFrame(np.eye(4, 5000)).add_prefix("gene").assign(y=[0, 1, 0, 1])
    frame.to_parquet(tmp_path / "wide.parquet")
    dataset = open_training(tmp_path / "wide.parquet", "y").dataset
    sent = pickle.dumps(graph.Parcel.of(dataset))
    assert len(sent) < 20 * 5000
    assert pickle.loads(sent).open().features.index["gene4999"] == 4999


def test_nb_takes_two_tasks_for_each_block_and_one_to_train(client):
    rng = np.random.default_rng(0)
    X, y = rng.random((1000, 200)), rng.integers(2, size=1000)
    with distributed.get_task_stream(client) as stream:
        DeterministicSubspaceClassifier("nb", alpha=0.5).fit(X, y)
    counts = Counter(key_split(task["key"]) for task in stream.data)
    del counts["shared"]
    assert counts == {"survey_block": 2, "picked": 2, "train_on_pieces": 1}


@pytest.mark.parametrize("slots", [2, 16, 256, 4096])
def test_only_slow_work_is_cut_finer_than_the_scheduler_can_follow(slots):
    assert balanced_blocks(10**9, slots, is_local=False, is_slow=True) == 2 * slots
    assert min(slots, 50) <= balanced_blocks(10**9, slots, is_local=False, is_slow=False) <= 60
