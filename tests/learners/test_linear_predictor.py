"""Linear arrays: what they mean, that they are checked, and that their bits are fixed."""

import hashlib
import os
import pickle
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from dsub_dask.errors import ModelFileError
from dsub_dask.learners import LDA, SVM, Logistic, Ridge
from dsub_dask.learners.base import Member
from dsub_dask.learners.linear.predictor import HARD_VOTE, ONE_VS_REST, SOFTMAX, LinearPredictor
from dsub_dask.learners.predictor import Layout, join_arrays
from tests.members import as_columns, as_target, blobs, probabilities, train, votes

LEARNERS = [Ridge(), LDA(), Logistic(), SVM()]
every_learner = pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: learner.name)


def mixed_table(n_rows, n_classes):
    """Numbers, nulls, and text with few and with many categories; subspaces from narrow to wide."""
    X, y = blobs(n_rows, 80, n_classes)
    random = np.random.default_rng(0)
    X[:, 0], X[:, 1] = y + random.integers(0, 2, n_rows), random.integers(0, 60, n_rows)
    X[random.random(X.shape) < 0.05] = np.nan
    subspaces = [random.integers(0, 80, size) for size in (1, 5, 40, 45)] + [np.arange(80), np.arange(60)]
    return X, y, [5, 60] + [0] * 78, subspaces


@pytest.mark.parametrize("n_classes", [2, 3, 6])
@pytest.mark.parametrize("link", [HARD_VOTE, SOFTMAX, ONE_VS_REST])
def test_arrays_mean_what_they_say(link, n_classes):
    random = np.random.default_rng(0)
    X, outputs = random.normal(size=(300, 4)), 1 if n_classes == 2 else n_classes
    arrays = {
        "term_counts": np.ones(4, np.int64),
        "category": np.full(4, -1),
        "centre": random.normal(size=4),
        "coefficients": random.normal(size=(4, outputs)),
        "intercepts": random.normal(size=(1, outputs)),
        "known_classes": np.ones((1, n_classes), bool),
        "links": np.array([link]),
        "importances": np.ones(4),
    }
    slots = np.array([2, 0, 2, 3])
    predictor = LinearPredictor(arrays, Layout.of([slots], np.zeros(4, np.int64), n_classes))
    scores = (X[:, slots] - arrays["centre"]) @ arrays["coefficients"] + arrays["intercepts"]
    if n_classes == 2:
        shares = expit(np.hstack([-scores, scores]))
    else:
        shares = softmax(scores, axis=1) if link == SOFTMAX else expit(scores)
    expected = np.eye(n_classes)[shares.argmax(axis=1)] if link == HARD_VOTE else shares
    assert_array_equal(votes(predictor, X)[0], shares.argmax(axis=1))
    assert_allclose(probabilities(predictor, X), expected / expected.sum(axis=1, keepdims=True), atol=1e-14)


@every_learner
@pytest.mark.parametrize(("n_rows", "n_classes"), [(600, 2), (300, 3), (50, 2), (50, 3)])
def test_a_member_does_not_depend_on_its_group(learner, n_rows, n_classes):
    X, y, n_categories, subspaces = mixed_table(n_rows, n_classes)
    weights = np.random.default_rng(1).uniform(0.5, 2, n_rows)
    columns, target = as_columns(X, n_categories), as_target(y, weights)
    blocks = [learner.prepare(columns.take(span), target) for span in (slice(0, 7), slice(7, 80))]
    prepared = type(blocks[0]).join(blocks)

    def train_alone(subspace):
        held, local = np.unique(subspace, return_inverse=True)
        return learner.train(prepared.take(held), target, [Member(0, local)])

    with ThreadPoolExecutor(3) as threads:
        apart = join_arrays(list(threads.map(train_alone, subspaces)))
    for name, together in train(learner, X, y, subspaces, weights, n_categories).arrays.items():
        assert together.tobytes() == apart[name].tobytes(), name


def test_members_with_their_own_rows_keep_their_own_terms():
    X, y, n_categories, subspaces = mixed_table(200, 3)
    columns, target, learner = as_columns(X, n_categories), as_target(y), LDA()
    members = [Member(i, subspace, np.arange(i % 2, 200, 2)) for i, subspace in enumerate(subspaces)]

    def predict(group):
        layout = Layout.of([member.columns for member in group], columns.n_categories, 3)
        return probabilities(learner.freeze(learner.train_on_samples(columns, target, group), layout), X)

    assert_allclose(predict(members), np.mean([predict([member]) for member in members], axis=0), atol=1e-14)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_row_does_not_depend_on_its_batch(n_classes):
    X, y, n_categories, subspaces = mixed_table(1100, n_classes)
    predictor = pickle.loads(pickle.dumps(train(LDA(), X, y, subspaces, n_categories=n_categories)))
    parts = [probabilities(predictor, part) for part in np.split(X, [0, 1, 2, 9, 42, 141])]
    assert_array_equal(np.concatenate(parts), probabilities(predictor, X))


def digest():
    """A hash of what each learner trains, predicts and scores, on data that every CPU draws alike."""
    result = hashlib.sha256()
    random = np.random.default_rng(0)
    for n_rows, n_classes in [(300, 2), (45, 3)]:
        y = np.arange(n_rows) % n_classes
        X = random.random((n_rows, 70)) + 0.1 * y[:, None]
        weights = 0.5 + random.random(n_rows)
        for learner in LEARNERS:
            predictor = train(learner, X, y, [np.arange(70), np.arange(3, 40)], weights)
            accuracy = learner.column_accuracy(as_columns(X), as_target(y, weights))
            for array in [*predictor.arrays.values(), probabilities(predictor, X), accuracy]:
                result.update(array.tobytes())
    return result.hexdigest()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the CPU names are those of x86")
def test_a_cpu_without_wide_vectors_or_fused_multiply_add_gives_the_same_bits():
    older = {"NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": "", "OPENBLAS_CORETYPE": "Nehalem"}
    code = "from tests.learners.test_linear_predictor import digest; print(digest())"
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | older, cwd=Path(__file__).parents[2], text=True
    )
    assert output.strip() == digest()


@pytest.fixture(scope="module")
def small():
    X, y, n_categories, _ = mixed_table(200, 3)
    return train(Ridge(), X, y, [[2, 0], [1, 3]], n_categories=n_categories)


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("term_counts", 0, 2),
        ("term_counts", 1, 0),
        ("term_counts", 1, 2**62),
        ("category", 0, 0),
        ("category", 1, 5),
        ("category", 1, -3),
        ("centre", 0, np.nan),
        ("coefficients", 0, np.inf),
        ("known_classes", 1, False),
        ("links", 0, 3),
        ("links", 0, -1),
    ],
)
def test_a_damaged_value_is_refused(small, name, index, value):
    damaged = small.arrays[name].copy()
    damaged[index] = value
    with pytest.raises(ModelFileError, match=name):
        LinearPredictor(small.arrays | {name: damaged}, small.layout)


def test_a_damaged_shape_or_type_is_refused(small):
    for name, array in small.arrays.items():
        for damaged in (array[:-1], array[..., :-1], array[None], array.astype(np.float32)):
            with pytest.raises(ModelFileError, match=name):
                LinearPredictor(small.arrays | {name: damaged}, small.layout)
