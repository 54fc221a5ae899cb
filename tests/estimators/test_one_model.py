"""The promise: one model for any workers, files or container, and one answer for a row in any batch."""

import os
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.tree import DecisionTreeClassifier

from dsub_dask import DeterministicSubspaceClassifier, RandomSubspaceClassifier, load
from dsub_dask.learners.table import LEARNERS
from tests.clusters import loopback_cluster
from tests.members import blobs
from tests.tables import mixed_frame, write_shards

FRAME = mixed_frame()


def ds(estimator, **parameters):
    return DeterministicSubspaceClassifier(estimator, n_estimators=7, alpha=0.5, **parameters)


MODELS = {name: ds(name, quality="accuracy", voting="soft") for name in LEARNERS} | {
    "sampled tree": ds("tree", max_samples=0.5, class_weight={"ill": 2.5}),
    "sampled nb": ds("nb", max_samples=0.5, quality="correlation"),
    "sampled knn": ds("knn", max_samples=0.5),
    "frozen scikit-learn": ds(DecisionTreeClassifier(max_features=2)),
    "wrapped scikit-learn": ds(ExtraTreesClassifier(3), voting="soft"),
    "random": RandomSubspaceClassifier(n_estimators=7, bootstrap=True, bootstrap_features=True),
}


def identity(model, tmp_path):
    """The fingerprint, and the model file's bytes if it has one."""
    if model.ensemble_.predictor.unsavable:
        return model.fingerprint_
    model.save(tmp_path / "model.dsub")
    return model.fingerprint_, (tmp_path / "model.dsub").read_bytes()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    return {
        name: identity(clone(model).set_params(n_jobs=1).fit(FRAME, "label"), folder)
        for name, model in MODELS.items()
    }


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """A table this small would otherwise be one block for any number of workers."""
    monkeypatch.setattr("dsub_dask.pipeline.plan._SMALLEST_BLOCK_VALUES", 1)


@pytest.mark.parametrize("name", MODELS)
def test_threads_files_and_row_groups_give_one_model(name, expected, tmp_path):
    for n_jobs, n_files, row_group_size in [(2, 1, None), (1, 3, 7), (3, 12, 100)]:
        folder = write_shards(FRAME, tmp_path / str(n_files), n_files, row_group_size)
        model = clone(MODELS[name]).set_params(n_jobs=n_jobs).fit(folder, "label")
        assert identity(model, tmp_path) == expected[name]


def test_one_two_and_three_worker_processes_give_one_model(expected, tmp_path):
    folder = write_shards(FRAME, tmp_path / "data", 3)
    with loopback_cluster(1) as cluster, Client(cluster) as client:
        for n_workers in (1, 2, 3):
            cluster.scale(n_workers)
            client.wait_for_workers(n_workers)
            for name in MODELS if n_workers == 2 else ("tree", "nb"):
                assert identity(clone(MODELS[name]).fit(folder, "label"), tmp_path) == expected[name], name
        for X in (FRAME, dd.from_pandas(FRAME, npartitions=5)):
            assert identity(clone(MODELS["tree"]).fit(X, "label"), tmp_path) == expected["tree"]


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        pl.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.astype({"site": "category", "label": "category"}),
        lambda frame: dd.from_pandas(frame, npartitions=7),
    ],
    ids=["arrow", "polars", "nullable", "categorical", "dask"],
)
@pytest.mark.parametrize("name", ["tree", "ridge", "sampled nb"])
def test_every_frame_gives_one_model(convert, name, expected, tmp_path):
    assert identity(clone(MODELS[name]).fit(convert(FRAME), "label"), tmp_path) == expected[name]


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        np.float32,
        pd.DataFrame,
        sparse.csr_array,
        sparse.coo_matrix,
        lambda X: X.astype(object),
        lambda X: da.from_array(X, chunks=(70, 3)),
    ],
    ids=["fortran", "lists", "float32", "unnamed frame", "csr", "coo", "objects", "dask"],
)
@pytest.mark.parametrize("name", ["tree", "logistic"])
def test_every_array_gives_one_model_and_one_answer(convert, name, tmp_path):
    X, y = blobs()
    X = np.maximum(X - X.mean(axis=0), 0).astype(np.float32).astype(float)
    plain, converted = clone(MODELS[name]).fit(X, y), clone(MODELS[name]).fit(convert(X), y)
    assert identity(converted, tmp_path) == identity(plain, tmp_path)
    assert_array_equal(plain.predict_proba(convert(X)), plain.predict_proba(X))


@pytest.mark.parametrize("name", MODELS)
def test_a_row_gets_one_answer_in_any_batch_and_after_loading(name, tmp_path):
    model = clone(MODELS[name]).fit(FRAME, "label")
    whole = model.predict_proba(FRAME)
    assert_array_equal(model.predict(FRAME), model.classes_[whole.argmax(axis=1)])
    for rows in (slice(0, 1), slice(101, 102), slice(37, 190), slice(None, None, -1)):
        assert_array_equal(model.predict_proba(FRAME[rows]), whole[rows])
    if not model.ensemble_.predictor.unsavable:
        saved = identity(model, tmp_path)
        loaded = load(tmp_path / "model.dsub")
        assert_array_equal(loaded.predict_proba(FRAME), whole)
        assert identity(loaded, tmp_path) == saved


def test_another_cpu_type_gives_the_same_default_model_and_answers():
    script = """
import hashlib
from dsub_dask import DeterministicSubspaceClassifier as DS
from tests.tables import mixed_frame
frame = mixed_frame()
for model in (DS(voting="soft"), DS("tree", alpha=0.5), DS("nb", alpha=0.5, voting="soft")):
    model.fit(frame, "label")
    print(model.fingerprint_, hashlib.sha256(model.predict_proba(frame).tobytes()).hexdigest())
"""
    other = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "OPENBLAS_CORETYPE": "Nehalem"}
    outputs = [
        subprocess.run(
            [sys.executable, "-c", script], env=os.environ | cpu, stdout=subprocess.PIPE, check=True
        )
        for cpu in ({}, other)
    ]
    assert outputs[0].stdout == outputs[1].stdout != b""
