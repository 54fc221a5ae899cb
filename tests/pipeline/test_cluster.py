import gc
import itertools
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import psutil
import pytest

from dsub_dask import DeterministicSubspaceClassifier, DsubError
from dsub_dask.data.memory_tables import ArrayTable
from dsub_dask.learners.tree.learner import Tree
from dsub_dask.pipeline.cluster import ClusterExecutor
from dsub_dask.pipeline.executor import open_executor
from tests.clusters import loopback_cluster


@dataclass
class Watched(Tree):
    """A tree whose tasks, in one `stage`, leave their process id in `folder` and wait for a file "go"."""

    folder: str = ""
    stage: str = ""

    def prepare(self, columns, target):
        self._pause("scoring")
        return super().prepare(columns, target)

    def train(self, prepared, target, members):
        self._pause("training")
        return super().train(prepared, target, members)

    def _pause(self, stage):
        if stage == self.stage:
            Path(self.folder, f"{os.getpid()}.pid").touch()
            wait_for(Path(self.folder, "go").exists)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def busy(folder):
    return [int(path.stem) for path in folder.glob("*.pid")]


def fingerprint(X, y="y", estimator="tree", **parameters):
    parameters = {"alpha": 0.5, "n_estimators": 16, "max_features": 20} | parameters
    return DeterministicSubspaceClassifier(estimator, **parameters).fit(X, y).fingerprint_


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=1000)
    frame = pd.DataFrame(rng.normal(size=(1000, 300)) + y[:, None] * rng.random(300)).add_prefix("f")
    path = tmp_path_factory.mktemp("cluster") / "table.parquet"
    frame.assign(text=np.array(list("abcd"))[y + rng.integers(2, size=1000)], y=y).to_parquet(path)
    return path


@pytest.fixture(scope="module")
def undisturbed(table):
    return fingerprint(table)


@pytest.fixture
def background(tmp_path):
    with ThreadPoolExecutor(2) as pool:
        yield pool.submit
        (tmp_path / "go").touch()


@pytest.mark.parametrize("max_samples", [None, 200])
@pytest.mark.parametrize("estimator", ["tree", "nb", "knn"])
def test_a_cluster_gives_the_model_of_threads(cluster, table, monkeypatch, estimator, max_samples):
    parameters = {"estimator": estimator, "max_samples": max_samples, "n_estimators": 5}
    expected = fingerprint(table, **parameters)
    with distributed.Client(cluster):
        assert fingerprint(table, **parameters) == expected
        monkeypatch.setattr(ClusterExecutor, "room", 3_500_000)
        assert fingerprint(table, **parameters) == expected


@pytest.mark.parametrize("stage", ["scoring", "training"])
def test_a_killed_worker_changes_nothing(undisturbed, table, tmp_path, background, stage):
    with loopback_cluster(2) as cluster, distributed.Client(cluster):
        fit = background(fingerprint, table, estimator=Watched(folder=str(tmp_path), stage=stage))
        (victim, *_) = wait_for(lambda: busy(tmp_path))
        os.kill(victim, signal.SIGKILL)
        (tmp_path / "go").touch()
        assert fit.result() == undisturbed


def test_two_fits_share_a_client(cluster, undisturbed, table, background):
    other = fingerprint(table, estimator="nb")
    with distributed.Client(cluster):
        fits = [background(fingerprint, table, estimator=name) for name in ("tree", "nb")]
        assert [fit.result() for fit in fits] == [undisturbed, other]


def test_more_workers_than_blocks(cluster, table):
    small = pd.read_parquet(table, columns=["f0", "y"])
    expected = fingerprint(small, n_estimators=1, max_features=1)
    with distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        assert fingerprint(small, n_estimators=1, max_features=1) == expected


@pytest.mark.parametrize("room", [None, 4_000_000])
def test_a_large_array_goes_to_workers_in_extracts(cluster, monkeypatch, room):
    rng = np.random.default_rng(0)
    X, y = rng.random((2000, 1100), np.float32), rng.integers(2, size=2000)
    expected = fingerprint(X, y, n_estimators=6)
    monkeypatch.setattr(ArrayTable, "__reduce_ex__", lambda *_: pytest.fail("the whole table was sent"))
    if room:
        monkeypatch.setattr(ClusterExecutor, "room", room)
    with distributed.Client(cluster):
        assert fingerprint(X, y, n_estimators=6) == expected


def test_an_interrupt_leaves_no_task(client, table, tmp_path, background):
    main = os.getpid()
    background(lambda: wait_for(lambda: busy(tmp_path)) and os.kill(main, signal.SIGINT))
    # The traceback stays alive, as in a notebook, and holds every future.
    with pytest.raises(KeyboardInterrupt) as interrupt:
        fingerprint(table, estimator=Watched(folder=str(tmp_path), stage="training"))
    wait_for(lambda: not client.cluster.scheduler.tasks, 20)
    assert interrupt.traceback


def test_twenty_fits_leave_worker_memory_flat(client, table):
    def resident():
        wait_for(lambda: not client.cluster.scheduler.tasks, 20)
        client.run(gc.collect)
        return sum(client.run(lambda: psutil.Process().memory_info().rss).values())

    client.wait_for_workers(2)
    for _ in range(3):
        fingerprint(table, n_estimators=4)
    before = resident()
    for _ in range(20):
        fingerprint(table, n_estimators=4)
    # Holding on to the prepared columns would add 3.6 MB a fit.
    assert resident() - before < 25_000_000


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: sys.modules.update(dsub_dask=None), "cannot import dsub_dask"),
        (
            lambda: sys.modules.update(dsub_dask=type("Old", (), {"__version__": "0.0.1"})),
            "has dsub-dask 0.0.1",
        ),
    ],
)
def test_a_worker_without_this_version_is_named(client, table, spoil, message):
    worker = next(iter(client.nthreads()))
    client.run(lambda: sys.modules.update(hidden=__import__("dsub_dask")), workers=[worker])
    client.run(spoil, workers=[worker])
    try:
        with pytest.raises(DsubError, match=f"the worker {worker} {message}"):
            fingerprint(table)
    finally:
        client.run(lambda: sys.modules.update(dsub_dask=sys.modules.pop("hidden")), workers=[worker])


def test_a_path_that_workers_cannot_see_is_refused(client, table):
    from fsspec.implementations.memory import MemoryFileSystem

    MemoryFileSystem().pipe_file("/only-here.parquet", table.read_bytes())
    with pytest.raises(DsubError, match=r"the worker tcp://\S+ cannot see /only-here.parquet"):
        fingerprint("memory:///only-here.parquet")
    MemoryFileSystem().rm("/only-here.parquet")


def test_workers_may_start_late_and_join_midway(undisturbed, table, tmp_path, background, monkeypatch):
    monkeypatch.setattr("dsub_dask.pipeline.budget._SMALLEST_GROUP_WORK", 1)
    with loopback_cluster(0, threads_per_worker=2) as cluster, distributed.Client(cluster):
        fit = background(fingerprint, table, estimator=Watched(folder=str(tmp_path), stage="training"))
        wait_for(lambda: cluster.scheduler.tasks)
        cluster.scale(1)
        wait_for(lambda: busy(tmp_path))
        cluster.scale(2)
        wait_for(lambda: len(busy(tmp_path)) == 2)
        (tmp_path / "go").touch()
        assert fit.result() == undisturbed

        def span(_):
            start = time.monotonic()
            time.sleep(0.05)
            return os.getpid(), start, time.monotonic()

        with open_executor() as executor:
            spans = sorted(executor.run(None, span, [(0,)] * 6, at_once=1))
        assert all(a[0] != b[0] or a[2] <= b[1] for a, b in itertools.pairwise(spans))


def test_a_lost_scheduler_is_one_error(background):
    with (
        loopback_cluster(1, processes=False) as cluster,
        distributed.Client(cluster.scheduler_address, timeout=2),
        open_executor() as executor,
    ):
        background(lambda: wait_for(lambda: cluster.scheduler.tasks) and cluster.close())
        with pytest.raises(DsubError, match="check that its scheduler is running"):
            executor.run(None, time.sleep, [(0.2,)] * 100)
