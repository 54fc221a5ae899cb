import hashlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dsub_dask.errors import ModelFileError
from dsub_dask.learners import GMM, QDA
from dsub_dask.learners.base import Member
from dsub_dask.learners.gaussian.predictor import GaussianPredictor
from dsub_dask.learners.predictor import join_arrays
from tests.members import as_columns, as_target, blobs, probabilities, train

both = pytest.mark.parametrize("learner", [GMM(), QDA()])

# Enough overlap for `qda` to share its covariances, and one member wider than a class.
SUBSPACES = [np.random.default_rng(size).integers(0, 50, size) for size in (1, 7, 33, 41, 45, 90)]


def overlapping_classes():
    X, y = blobs(210, 50)
    return X + np.random.default_rng(1).normal(size=X.shape) * 60, y


def digest_of_results():
    X, y = overlapping_classes()
    digest = hashlib.sha256()
    for learner in GMM(), QDA():
        predictor = train(learner, X, y, SUBSPACES)
        for array in (*predictor.arrays.values(), probabilities(predictor, X)):
            digest.update(array.tobytes())
    return digest.hexdigest()


@both
def test_a_member_does_not_depend_on_its_company(learner):
    X, y = overlapping_classes()
    columns, target = as_columns(X), as_target(y, np.linspace(0.5, 2, len(y)))
    together = learner.train(columns, target, [Member(i, s) for i, s in enumerate(SUBSPACES)])
    apart = [learner.train(columns.take(s), target, [Member(0, np.arange(len(s)))]) for s in SUBSPACES]
    for name, array in join_arrays(apart).items():
        assert array.tobytes() == together[name].tobytes(), name
    alone = [learner.column_accuracy(columns.take([j]), target)[0] for j in range(len(columns))]
    assert_array_equal(alone, learner.column_accuracy(columns, target))


@both
@pytest.mark.parametrize("batch", [1, 7, 33, 100])
def test_a_row_does_not_depend_on_its_batch(learner, batch):
    X, y = overlapping_classes()
    predictor = train(learner, X, y, SUBSPACES)
    restored = pickle.loads(pickle.dumps(predictor))
    parts = [probabilities(restored, X[start : start + batch]) for start in range(0, len(X), batch)]
    assert_array_equal(np.concatenate(parts), probabilities(predictor, X))


def test_another_cpu_type_gives_the_same_bits():
    code = "from tests.learners.test_gaussian_model import *; print(digest_of_results())"
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic", "OPENBLAS_CORETYPE": "Nehalem"}
    found = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[2]
    )
    assert found.decode().strip() == digest_of_results()


def test_every_shortened_or_mistyped_array_is_refused():
    predictor = train(QDA(), *overlapping_classes(), SUBSPACES)
    for name, array in predictor.arrays.items():
        for damaged in array[:-1], array.astype(np.float32):
            with pytest.raises(ModelFileError):
                GaussianPredictor({**predictor.arrays, name: damaged}, predictor.layout)


@pytest.mark.parametrize("name", ["term_counts", "forms", "ranks", "deviation_starts"])
@pytest.mark.parametrize("position", [0, -1])
@pytest.mark.parametrize("value", [-1, 100_000, 2**63 - 1])
def test_an_index_out_of_range_is_refused(name, position, value):
    predictor = train(QDA(), *overlapping_classes(), SUBSPACES)
    damaged = predictor.arrays[name].copy()
    damaged.flat[position] = value
    with pytest.raises(ModelFileError, match=name):
        GaussianPredictor({**predictor.arrays, name: damaged}, predictor.layout)
