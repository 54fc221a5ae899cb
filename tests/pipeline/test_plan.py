import re
import threading
import time
import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest

from dsub_dask import DeterministicSubspaceClassifier, DsubError, RandomSubspaceClassifier
from dsub_dask.data.dataset import Dataset, open_training
from dsub_dask.learners import QDA
from dsub_dask.learners.tree.learner import Tree
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.pipeline import executor
from dsub_dask.pipeline.fit import fit_ensemble
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.memory import cgroup_limit

N_ROWS, N_COLUMNS = 2000, 240


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=N_ROWS)
    values = rng.normal(size=(N_ROWS, N_COLUMNS)) + y[:, None] * rng.uniform(0, 0.5, N_COLUMNS)
    values[:, 100:130] = 1.0
    frame = pd.DataFrame(values.astype(np.float32)).add_prefix("f")
    frame["f7"] = np.array(list("abcdef"))[y + rng.integers(4, size=N_ROWS)]
    frame["f9"] = pd.array(np.where(rng.random(N_ROWS) < 0.1, None, y + rng.integers(2, size=N_ROWS)), "Int8")
    return frame.assign(y=y)


@pytest.fixture(scope="module")
def table(frame, tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "table.parquet"
    frame.to_parquet(path, row_group_size=1000)
    return path


@pytest.fixture
def limit_memory(monkeypatch):
    return lambda n_bytes: monkeypatch.setattr(executor, "free_memory", lambda: n_bytes)


@pytest.fixture
def reads(monkeypatch):
    """The features and the row count of every read."""
    seen, read = [], Dataset.read

    def recorded(dataset, features, rows=None):
        block = read(dataset, features, rows)
        seen.append((features.tolist(), block.values.shape[1]))
        return block

    monkeypatch.setattr(Dataset, "read", recorded)
    return seen


def classifier(estimator, **parameters):
    defaults = {"alpha": 0.5, "n_estimators": 9, "max_features": 12, "n_jobs": 2}
    return DeterministicSubspaceClassifier(estimator, **defaults | parameters)


@pytest.mark.parametrize("max_samples", [None, 300])
@pytest.mark.parametrize("estimator", ["tree", "nb", "ridge", "qda", "knn"])
def test_memory_never_changes_the_model(table, limit_memory, reads, estimator, max_samples):
    model = classifier(estimator, max_samples=max_samples, max_features=4 if estimator == "knn" else 12)
    expected, n_reads = model.fit(table, "y").fingerprint_, len(reads)
    for n_bytes in (9_000_000, 3_500_000):
        reads.clear()
        limit_memory(n_bytes)
        assert model.fit(table, "y").fingerprint_ == expected
        assert len(reads) > n_reads


def test_ample_memory_decodes_each_column_once(table, reads):
    classifier("tree").fit(table, "y")
    assert sorted(feature for features, _ in reads for feature in features) == list(range(N_COLUMNS))


@pytest.mark.parametrize("n_bytes", [9_000_000, 3_500_000])
def test_scarce_memory_reads_only_the_selected_columns_again(table, limit_memory, reads, n_bytes):
    limit_memory(n_bytes)
    model = classifier("tree").fit(table, "y")
    counts = Counter(feature for features, _ in reads for feature in features)
    assert {feature for feature, count in counts.items() if count > 1} == set(model.subspaces_.flat)


@pytest.mark.parametrize("max_samples", [None, 1500])
def test_naive_bayes_never_holds_a_members_columns_together(table, limit_memory, reads, max_samples):
    model = RandomSubspaceClassifier("nb", 3, 200, max_samples=max_samples, bootstrap_features=True)
    expected = model.fit(table, "y").fingerprint_
    reads.clear()
    limit_memory(2_500_000)
    assert model.fit(table, "y").fingerprint_ == expected
    assert max(len(features) for features, _ in reads) < 60


def test_with_max_samples_training_holds_only_sampled_rows(table, limit_memory, reads, monkeypatch):
    monkeypatch.setattr("dsub_dask.pipeline.budget._SMALLEST_GROUP_WORK", 1)
    limit_memory(3_500_000)
    classifier("tree", max_samples=100).fit(table, "y")
    assert [n_rows for _, n_rows in reads if n_rows != N_ROWS] == [100] * 9


def peak_bytes(model, X, y):
    tracemalloc.start()
    try:
        model.fit(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("estimator", ["tree", "nb", "ridge"])
def test_a_fit_stays_within_its_memory(limit_memory, estimator):
    rng = np.random.default_rng(0)
    X, y = rng.random((10_000, 1000), np.float32), rng.integers(2, size=10_000)
    model = classifier(estimator, max_features=40, n_estimators=12)
    model.fit(X[:, :50], y)  # Loading the kernels is not the plan's doing.
    limit_memory(16_000_000)
    assert peak_bytes(model, X, y) < 16_000_000


def test_a_member_that_cannot_fit_is_refused_unread_with_settings_that_do(frame, limit_memory, reads):
    X, y = frame.filter(regex=r"f\d\d"), frame.y
    limit_memory(3_000_000)
    with pytest.raises(DsubError, match=r"2,000 rows of 180 features needs about [\d.]+ MB") as refusal:
        classifier("tree", max_features=180).fit(X, y)
    assert not reads
    fixes = re.findall(r"(max_\w+)=(\d+)", str(refusal.value))
    assert [name for name, _ in fixes] == ["max_features", "max_samples"]
    for name, count in fixes:
        classifier("tree", **{"max_features": 180, name: int(count)}).fit(X, y)
        with pytest.raises(DsubError, match="needs about"):
            classifier("tree", **{"max_features": 180, name: 2 * int(count)}).fit(X, y)


def test_a_search_for_subspaces_is_not_run_twice(frame, limit_memory):
    calls = []

    def search(job, quality):
        calls.append(job)
        return [np.arange(3)]

    limit_memory(3_000_000)
    job = Job(open_training(frame, "y"), executor.ThreadExecutor(1, False))
    fit_ensemble(job, Tree(), None, partial(search, job), RowSampling(), choosing_is_slow=True)
    assert len(calls) == 1


def test_text_counts_as_its_indicator_terms(limit_memory):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.integers(40, size=(N_ROWS, 12))).add_prefix("f"), rng.integers(2, size=N_ROWS)
    limit_memory(3_000_000)
    classifier("ridge").fit(X, y)
    classifier("tree").fit(X.astype(str), y)
    with pytest.raises(DsubError, match="needs about"):
        classifier("ridge").fit(X.astype(str), y)


def test_a_model_above_its_stated_limit_is_refused_unread(table, reads, monkeypatch):
    monkeypatch.setattr("dsub_dask.learners.neighbours.learner.MAX_STORED_BYTES", 100_000)
    with pytest.raises(DsubError, match="holds its training rows"):
        classifier("knn").fit(table, "y")
    assert not reads


def test_threads_run_no_more_tasks_at_once_than_planned():
    def thread():
        time.sleep(0.02)
        return threading.get_ident()

    assert len(set(executor.ThreadExecutor(4, False).run(None, thread, [()] * 8, at_once=1))) == 1


@pytest.mark.parametrize(
    ("line", "folder", "name"),
    [("0::/job/step", "", "memory.max"), ("4:memory:/job/step", "memory", "memory.limit_in_bytes")],
)
def test_the_limit_of_an_enclosing_control_group_counts(tmp_path, line, folder, name):
    (step := tmp_path / folder / "job" / "step").mkdir(parents=True)
    (step / name).write_text("max\n")
    (step.parent / name).write_text("12345\n")
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{line}\n")
    assert cgroup_limit(tmp_path, tmp_path / "cgroup") == 12345


@pytest.mark.parametrize(
    ("estimator", "shape", "n_classes", "size"),
    [("logistic", (5000, 20), 10, 10), ("svm", (20_000, 20), 2, 10)],
)
def test_many_members_stay_within_the_memory_that_one_needs(limit_memory, estimator, shape, n_classes, size):
    rng = np.random.default_rng(0)
    X, y = rng.random(shape, np.float32), rng.integers(n_classes, size=shape[0])
    model = classifier(estimator, max_features=size, n_estimators=50)
    model.fit(X, y)
    limit_memory(16_000_000)
    assert peak_bytes(model, X, y) < 16_000_000


def test_qda_members_that_each_copy_the_rows_train_a_few_at_a_time(limit_memory, monkeypatch):
    X, y = np.random.default_rng(0).random((100, 1000)), np.arange(100) % 2
    returned, train = [], QDA.train

    def watched(*arguments):
        arrays = train(*arguments)
        returned.append(arrays["deviations"].nbytes)
        return arrays

    monkeypatch.setattr(QDA, "train", watched)
    limit_memory(16_000_000)
    classifier("qda", max_features=500, n_estimators=50).fit(X, y)
    assert max(returned) < 4_000_000 < 16_000_000 < sum(returned)
