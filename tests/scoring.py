"""A small table with ids, a model of it, and the two ways to score."""

import functools
import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dsub_dask import DeterministicSubspaceClassifier, DsubError, ParquetSource, score_parquet
from tests.commands import as_json, refusal
from tests.members import blobs

FEATURES = [f"f{j}" for j in range(6)]
ANIMALS = ("ant", "bee", "cat")


def rows(n_rows=300, labels=ANIMALS):
    X, y = blobs(n_rows, len(FEATURES), len(labels))
    columns = dict(zip(FEATURES, X.T, strict=True))
    return pa.table({"id": np.arange(n_rows), **columns, "y": pa.array(labels).take(y)})


def fit(table, **parameters):
    defaults = {"estimator": "nb", "alpha": 0.5, "n_estimators": 7, "max_features": 2, "n_jobs": 1}
    return DeterministicSubspaceClassifier(**defaults | parameters).fit(table.drop_columns("id"), "y")


@functools.cache
def usual_model():
    return fit(rows())


def write_files(folder, tables, **options):
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, folder / name, **options)
    return folder


def write_shards(folder, table, count=3, **options):
    size = -(-len(table) // count)
    return write_files(
        folder, {f"p{i}.parquet": table.slice(i * size, size) for i in range(count)}, **options
    )


def contents(folder):
    """Every path below `folder`, with a hash of each file."""
    return {
        str(path.relative_to(folder)): path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
    }


class InPython:
    def __call__(self, model, data, output, **options):
        return score_parquet(model, data, output, **options)

    def refusal(self, model, data, output, **options):
        with pytest.raises(DsubError) as caught:
            self(model, ParquetSource(data), output, **options)
        return str(caught.value)


class ByCommand:
    def __init__(self, folder):
        self.path = folder / "model.dsub"

    def __call__(self, *arguments, **options):
        return as_json(*self._line(*arguments, **options))

    def refusal(self, *arguments, **options):
        return refusal(*self._line(*arguments, **options))

    def _line(self, model, data, output, keep=(), threshold=None, **switches):
        model.save(self.path)
        line = ["predict", self.path, data, "-o", output, *(f"--{name}" for name in switches)]
        return (
            line
            + [f"--keep={name}" for name in keep]
            + [f"--threshold={threshold}"] * (threshold is not None)
        )


@pytest.fixture(params=["python", "command"])
def score(request, tmp_path_factory):
    return InPython() if request.param == "python" else ByCommand(tmp_path_factory.mktemp("model"))


@pytest.fixture
def data(tmp_path):
    return write_shards(tmp_path / "in", rows(), row_group_size=25)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("dsub_dask.pipeline.score_plan.PIECE_ROWS", 50)
