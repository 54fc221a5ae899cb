import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.peers_gaussian import MixtureClassifier
from dsub_dask.errors import DsubError
from dsub_dask.learners import GMM, QDA
from dsub_dask.learners.base import Member
from dsub_dask.learners.predictor import Layout
from dsub_dask.methods.target import Target
from tests.members import (
    as_columns,
    as_target,
    blobs,
    cross_validated,
    probabilities,
    read_numeric,
    train,
    votes,
)

# Diagonal, full and low-rank members.
every_form = pytest.mark.parametrize(("learner", "n_columns"), [(GMM(), 8), (QDA(), 8), (QDA(), 230)])
both = pytest.mark.parametrize("learner", [GMM(), QDA()])


def oracle(learner):
    if isinstance(learner, GMM):
        return make_pipeline(StandardScaler(), MixtureClassifier(**learner.get_params()))
    peer = QuadraticDiscriminantAnalysis(reg_param=learner.reg_param, tol=learner.tol)
    return make_pipeline(StandardScaler(), peer)


def shrunk_qda(X, y, new, share):
    scaler = StandardScaler().fit(X)
    scores = []
    for rows in (scaler.transform(X[y == c]) for c in np.unique(y)):
        deviations = rows - rows.mean(axis=0)
        covariance = (1 - share) * deviations.T @ deviations / len(rows) + share * np.eye(X.shape[1])
        density = multivariate_normal(rows.mean(axis=0), covariance)
        scores.append(density.logpdf(scaler.transform(new)) + np.log(len(rows)))
    return softmax(np.transpose(scores), axis=1)


@pytest.mark.parametrize("learner", [GMM(), GMM(max_iter=2, reg_covar=0.1), QDA(), QDA(reg_param=0.3)])
def test_ragged_members_give_the_mean_probabilities_of_scikit_learn(learner):
    X, y = blobs(1100, 40)
    subspaces = [np.random.default_rng(size).permutation(40)[:size] for size in (1, 2, 5, 8, 37, 40)]
    expected = np.mean([oracle(learner).fit(X[:, s], y).predict_proba(X[:, s]) for s in subspaces], axis=0)
    assert_allclose(probabilities(train(learner, X, y, subspaces), X), expected, atol=1e-9)


@both
@pytest.mark.parametrize("name", ["paper/wdbc", "paper/vehicle", "paper/sonar", "paper/ring"])
def test_probabilities_on_real_data(real_data, learner, name):
    X, y = read_numeric(real_data / f"{name}.parquet")
    expected = oracle(learner).fit(X, y).predict_proba(X)
    assert_allclose(probabilities(train(learner, X, y), X), expected, atol=1e-7)


@pytest.mark.parametrize(("learner", "share"), [(QDA(), 0.5), (QDA(reg_param=0.2), 0.2)])
@pytest.mark.parametrize("sizes", [(9, 14, 11), (90, 6, 1), (1, 1, 1)])
def test_singular_covariances_are_shrunk(learner, share, sizes):
    random = np.random.default_rng(0)
    y = random.permutation(np.repeat(np.arange(3), sizes))
    X, new = random.normal(size=(len(y), 70)), 0.3 * random.normal(size=(80, 70))
    found = probabilities(train(learner, X, y), new)
    assert_allclose(np.log(found + 1e-200), np.log(shrunk_qda(X, y, new, share) + 1e-200), atol=1e-8)


def test_low_rank_members_store_the_rows_once():
    X, y = blobs(30, 60)
    subspaces = [np.arange(40), np.arange(3), np.arange(59, 9, -1)]
    predictor = train(QDA(), X, y, subspaces)
    assert predictor.holds_rows
    assert predictor.arrays["deviations"].size == X.size
    new = X[:15] / 2 + X[15:] / 2
    apart = np.mean([probabilities(train(QDA(), X, y, [s]), new) for s in subspaces], axis=0)
    assert_allclose(probabilities(predictor, new), apart, atol=1e-14)
    assert not train(QDA(), X, y, subspaces[1:2]).holds_rows


def test_redundant_columns_change_nothing_for_qda():
    X, y = blobs(n_columns=4)
    padded = np.column_stack([np.full(len(y), 0.1), X, X[:, 0] - 3 * X[:, 2] + 1])
    predictor = train(QDA(), padded, y, [[0, 1, 1, 2, 3, 5, 4]])
    assert_allclose(probabilities(predictor, padded), probabilities(train(QDA(), X, y), X), atol=1e-9)
    assert_array_equal(predictor.importances > 0, [0, 1, 0, 1, 1, 0, 1])


@both
def test_a_column_that_is_constant_in_each_class_decides(learner):
    X, y = blobs(n_columns=2)
    X = np.column_stack([X, y == 1, y == 2])
    predictor = train(learner, X, y)
    assert_array_equal(votes(predictor, X)[0], y)
    assert predictor.importances[2:].min() > predictor.importances[:2].max()


@every_form
def test_whole_weights_equal_repeated_rows(learner, n_columns):
    X, y = blobs(n_columns=n_columns)
    repeats, new = np.random.default_rng(1).integers(1, 4, len(y)), X[:100] / 2 + X[100:] / 2
    weighted = train(learner, X, y, weights=repeats.astype(float))
    repeated = train(learner, X.repeat(repeats, axis=0), y.repeat(repeats))
    assert_allclose(probabilities(weighted, new), probabilities(repeated, new), atol=1e-9)


@every_form
def test_units_and_offsets_change_nothing(learner, n_columns):
    X, y = blobs(n_columns=n_columns)
    new, units = X[:100] / 2 + X[100:] / 2, np.geomspace(1e-30, 1e30, n_columns)
    moved = probabilities(train(learner, (X + 1e5) * units, y), (new + 1e5) * units)
    assert_allclose(moved, probabilities(train(learner, X, y), new), atol=1e-6)


@pytest.mark.parametrize("learner", [GMM(), QDA(reg_param=0.1)])
def test_text_becomes_indicators_and_nulls_the_mean(learner):
    X, y = blobs(n_columns=3)
    random = np.random.default_rng(1)
    X[:, 1] = (y + random.integers(0, 3, len(y))) % 4
    X[random.random(X.shape) < 0.1] = np.nan
    indicators = np.where(np.isnan(X[:, 1:2]), np.nan, X[:, 1:2] == np.arange(4))
    plain = np.column_stack([X[:, 0], indicators, X[:, 2]])
    plain = np.where(np.isnan(plain), np.nanmean(plain, axis=0), plain)
    found = probabilities(train(learner, X, y, n_categories=[0, 4, 0]), X)
    assert_allclose(found, oracle(learner).fit(plain, y).predict_proba(plain), atol=1e-8)


@every_form
def test_an_absent_class_gets_nothing_even_far_away(learner, n_columns):
    X, y = blobs(n_columns=n_columns, n_classes=2)
    X *= 1e-90
    columns, subspace = as_columns(X), np.arange(n_columns)
    arrays = learner.train(columns, Target((2 * y + 1).astype(np.int32), 4), [Member(0, subspace)])
    predictor = learner.freeze(arrays, Layout.of([subspace], columns.n_categories, 4))
    assert_allclose(probabilities(predictor, X)[:, 1::2], probabilities(train(learner, X, y), X), atol=1e-12)
    assert_array_equal(probabilities(predictor, np.full((1, n_columns), 1e100)), [[0, 0.5, 0, 0.5]])


@both
@pytest.mark.parametrize("n_rows", [31, 2300])
def test_column_accuracy_equals_cross_validation(learner, n_rows):
    X, y = blobs(n_rows)
    found = learner.column_accuracy(as_columns(X), as_target(y))
    assert_allclose(found, cross_validated(oracle(learner), X, y), atol=1e-12)


@both
@pytest.mark.parametrize("rare_rows", [0, 1, 2])
def test_column_accuracy_of_awkward_columns_equals_training(learner, rare_rows):
    X, y = blobs()
    random = np.random.default_rng(2)
    X[:, 0], X[:, 1], X[y == 0, 2] = (y + random.integers(0, 2, len(y))) % 3, 7.0, 0.0
    X[:, :5][random.random((len(y), 5)) < 0.2] = np.nan
    y[:rare_rows] = 3
    columns, target = as_columns(X, [3] + [0] * 7), as_target(y, random.uniform(0.1, 3, len(y)))
    expected = learner.trained_accuracy(columns, target)
    assert_allclose(learner.column_accuracy(columns, target), expected, atol=1e-12)


@pytest.mark.parametrize(
    "learner",
    [
        GMM(max_iter=-1),
        GMM(tol=-1),
        GMM(reg_covar=0),
        QDA(reg_param=2),
        QDA(singular_reg_param=0),
        QDA(tol="a"),
    ],
)
def test_bad_parameters_are_refused(learner):
    with pytest.raises(DsubError, match="must be"):
        learner.check()
