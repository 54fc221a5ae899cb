import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dsub_dask.learners import NaiveBayes
from tests.members import as_columns, as_target, blobs, cross_validated, probabilities, read_numeric, train


def oracle():
    return make_pipeline(StandardScaler(), GaussianNB())


def test_members_give_the_mean_probabilities_of_scikit_learn():
    X, y = blobs(n_columns=90)
    subspaces = [np.random.default_rng(seed).permutation(90)[:45] for seed in range(9)] + [np.arange(90)]
    expected = np.mean([oracle().fit(X[:, s], y).predict_proba(X[:, s]) for s in subspaces], axis=0)
    assert_allclose(probabilities(train(NaiveBayes(), X, y, subspaces), X), expected, atol=1e-10)


@pytest.mark.parametrize("name", ["paper/wdbc", "paper/vowel", "paper/dermatology", "wide/colon_alon"])
def test_probabilities_on_real_data(real_data, name):
    X, y = read_numeric(real_data / f"{name}.parquet")
    expected = oracle().fit(X, y).predict_proba(X)
    assert_allclose(probabilities(train(NaiveBayes(), X, y), X), expected, atol=1e-7)


def test_whole_weights_equal_repeated_rows():
    X, y = blobs()
    repeats = np.random.default_rng(1).integers(1, 4, len(y))
    weighted = train(NaiveBayes(), X, y, weights=repeats.astype(float))
    repeated = train(NaiveBayes(), X.repeat(repeats, axis=0), y.repeat(repeats))
    assert_allclose(probabilities(weighted, X), probabilities(repeated, X), atol=1e-12)


def test_a_null_skips_its_feature():
    X, y = blobs(n_columns=3)
    holed = X.copy()
    holed[:, 1] = np.nan
    without = probabilities(train(NaiveBayes(), X[:, [0, 2]], y), X[:, [0, 2]])
    assert_allclose(probabilities(train(NaiveBayes(), X, y), holed), without, atol=1e-12)


def test_text_columns_use_smoothed_frequencies():
    random = np.random.default_rng(0)
    y = random.integers(0, 3, 300)
    X = (random.integers(0, 3, (300, 4)) + y[:, None] * [0, 1, 1, 2]) % 5
    X[:5] = np.arange(5)[:, None]
    predictor = train(NaiveBayes(), X, y, n_categories=[5] * 4)
    assert_allclose(probabilities(predictor, X), CategoricalNB().fit(X, y).predict_proba(X), atol=1e-12)


@pytest.mark.parametrize("n_rows", [31, 700])
def test_column_accuracy_equals_cross_validation(n_rows):
    X, y = blobs(n_rows)
    found = NaiveBayes().column_accuracy(as_columns(X), as_target(y))
    assert_allclose(found, cross_validated(oracle(), X, y), atol=1e-12)


def test_column_accuracy_with_nulls_and_weights_equals_training():
    X, y = blobs()
    random = np.random.default_rng(2)
    X[random.random(X.shape) < 0.2] = np.nan
    learner, columns, target = NaiveBayes(), as_columns(X), as_target(y, random.uniform(0.1, 3, len(y)))
    found = learner.column_accuracy(columns, target)
    assert_allclose(found, learner.trained_accuracy(columns, target), atol=1e-12)
    assert_array_equal(found, learner.column_accuracy(columns, target, learner.prepare(columns, target)))
