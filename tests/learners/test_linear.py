"""The linear learners against scikit-learn's."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from dsub_dask import DeterministicSubspaceClassifier
from dsub_dask.errors import DsubError
from dsub_dask.learners import LDA, SVM, Logistic, Ridge
from dsub_dask.learners.base import Member
from dsub_dask.learners.linear import margins
from dsub_dask.learners.predictor import Layout
from dsub_dask.methods.algebra import gram
from dsub_dask.methods.grams import grams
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

every_learner = pytest.mark.parametrize("learner", [Ridge(), LDA(), Logistic(), SVM()], ids=lambda x: x.name)


def oracle(learner, n_terms):
    """The iterative peers run to convergence, so that their own stopping error is not compared."""
    if isinstance(learner, Ridge):
        peer = RidgeClassifier(alpha=learner.alpha or 0.1 * n_terms + 1)
    elif isinstance(learner, Logistic):
        peer = LogisticRegression(alpha=1 / learner.C, solver="newton-cg", tol=1e-10, max_iter=1000)
    elif isinstance(learner, SVM):
        peer = LinearSVC(C=learner.C, dual=False, tol=1e-10, max_iter=100_000)
    else:
        peer = LinearDiscriminantAnalysis()
    return make_pipeline(StandardScaler(), peer)


def scores(predictor, X):
    arrays = predictor.arrays
    return (X - arrays["centre"]) @ arrays["coefficients"] + arrays["intercepts"]


def assert_close(learner, found, expected):
    share = 3e-3 if isinstance(learner, Logistic | SVM) else 1e-6
    assert_allclose(found, expected, atol=share * np.abs(expected).max(), rtol=0)


def assert_like_oracle(learner, X, y, new):
    peer = oracle(learner, X.shape[1]).fit(X, y)
    predictor = train(learner, X, y)
    found, expected = scores(predictor, new), peer.decision_function(new).reshape(len(new), -1)
    assert_close(learner, found, expected)
    assert np.mean(votes(predictor, new)[0] == peer.predict(new)) > 0.98


@every_learner
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("n_rows", "n_columns"), [(600, 40), (100, 3), (40, 38), (40, 150)])
def test_scores_of_new_rows_equal_scikit_learns(learner, n_rows, n_columns, n_classes):
    X, y = blobs(n_rows + 100, n_columns, n_classes)
    assert_like_oracle(learner, X[:n_rows], y[:n_rows], X[n_rows:])


@pytest.mark.parametrize("learner", [Ridge(alpha=300), Logistic(C=0.01), SVM(C=0.002)], ids=repr)
def test_penalties(learner):
    X, y = blobs()
    assert_like_oracle(learner, X, y, X)


@pytest.mark.parametrize("n_columns", [35, 150])
def test_an_svm_whose_margin_does_not_settle_is_fitted_by_descent(n_columns, monkeypatch):
    X, y = blobs(40, n_columns)
    weights = np.random.default_rng(0).uniform(0.1, 5, 40)
    exact = scores(train(SVM(), X, y, weights=weights), X)
    monkeypatch.setattr(margins, "_MOST_ROUNDS", 0)
    descended = scores(train(SVM(), X, y, weights=weights), X)
    assert_close(SVM(), descended, exact)
    assert (descended != exact).any()


@every_learner
@pytest.mark.parametrize("name", ["paper/wdbc", "paper/vehicle", "paper/dermatology", "wide/colon_alon"])
def test_real_data(real_data, learner, name):
    X, y = read_numeric(real_data / f"{name}.parquet")
    assert_like_oracle(learner, X[::2], y[::2], X)


@every_learner
@pytest.mark.parametrize("n_columns", [8, 90])
def test_constant_duplicate_and_collinear_columns_and_a_class_of_one_row(learner, n_columns):
    X, y = blobs(60, n_columns)
    new = X.copy()
    new[:, 1] = X[:, 1] = 5.0
    X[:, 3], X[:, 5], y[7] = X[:, 0], X[:, 2] - 2 * X[:, 4], 3
    assert_like_oracle(learner, X, y, new)


@every_learner
def test_ragged_subspaces_with_repeats(learner):
    X, y = blobs(50, 70)
    subspaces = [[4], [9, 2, 9, 30], np.arange(70)[::-1], np.arange(20, 45)]
    predictor = train(learner, X, y, subspaces)
    alone = [train(learner, X[:, s], y) for s in subspaces]
    expected = [probabilities(member, X[:, s]) for member, s in zip(alone, subspaces, strict=True)]
    assert_allclose(probabilities(predictor, X), np.mean(expected, axis=0), atol=1e-14)
    assert_array_equal(predictor.importances, np.concatenate([member.importances for member in alone]))


@every_learner
@pytest.mark.parametrize("shape", [(120, 6), (20, 90)])
def test_whole_weights_equal_repeated_rows(learner, shape):
    X, y = blobs(*shape)
    repeats = np.random.default_rng(1).integers(1, 4, len(y))
    weighted = train(learner, X, y, weights=repeats.astype(float))
    repeated = train(learner, X.repeat(repeats, axis=0), y.repeat(repeats))
    assert_close(learner, scores(weighted, X), scores(repeated, X))


@every_learner
def test_units_and_offsets_change_nothing(learner):
    X, y = blobs(n_columns=3)
    moved = (X + np.array([0, 1e8, -1e6])) * [1e-60, 1, 1e60]
    plain, other = train(learner, X, y), train(learner, moved, y)
    assert_close(learner, scores(other, moved), scores(plain, X))
    assert_close(learner, other.importances, plain.importances)


@every_learner
def test_nulls_take_the_mean_and_text_becomes_indicators(learner):
    X, y = blobs(n_columns=3)
    random = np.random.default_rng(3)
    X[:, 1] = (y + random.integers(0, 3, len(y))) % 4
    spelled = np.column_stack([X[:, 0], X[:, [1]] == np.arange(4), X[:, 2]])
    holes = random.random(X.shape) < 0.1
    X[holes], spelled[holes.repeat([1, 4, 1], axis=1)] = np.nan, np.nan
    spelled = np.where(np.isnan(spelled), np.nanmean(spelled, axis=0), spelled)
    predictor = train(learner, X, y, n_categories=[0, 4, 0])
    assert_allclose(
        probabilities(predictor, X), probabilities(train(learner, spelled, y), spelled), atol=1e-6
    )


@every_learner
@pytest.mark.parametrize(
    ("classes", "n_classes"), [([1], 2), ([0], 2), ([2], 3), ([1, 3], 4), ([0, 2, 3], 4)]
)
def test_an_absent_class_is_never_predicted(learner, classes, n_classes):
    X, y = blobs(n_classes=len(classes))
    columns, target = as_columns(X), Target(np.array(classes, np.int32)[y], n_classes)
    arrays = learner.train(learner.prepare(columns, target), target, [Member(0, np.arange(8))])
    predictor = learner.freeze(arrays, Layout.of([np.arange(8)], columns.n_categories, n_classes))
    expected = np.zeros((len(X), n_classes))
    expected[:, classes] = probabilities(train(learner, X, y), X * 9)
    assert_allclose(probabilities(predictor, X * 9), expected, atol=1e-14)
    assert set(votes(predictor, X * 9)[0]) <= set(classes)


@every_learner
def test_importance_is_the_size_of_the_standardised_coefficients(learner):
    X, y = blobs(2000)
    expected = np.linalg.norm(oracle(learner, 8).fit(X, y)[-1].coef_, axis=0)
    assert_allclose(train(learner, X, y).importances, expected, rtol=5e-3)


@every_learner
@pytest.mark.parametrize(("n_rows", "n_classes"), [(31, 2), (61, 4), (1300, 3)])
def test_column_accuracy_equals_cross_validation(learner, n_rows, n_classes):
    X, y = blobs(n_rows, 6, n_classes)
    X[:, 0] = y + 0.01 * np.random.default_rng(4).normal(size=n_rows)
    found = learner.column_accuracy(as_columns(X), as_target(y))
    assert_allclose(found, cross_validated(oracle(learner, 1), X, y), atol=1e-3)


@every_learner
@pytest.mark.parametrize("n_classes", [2, 3])
def test_column_accuracy_of_awkward_columns_equals_training(learner, n_classes):
    X, y = blobs(n_classes=n_classes)
    random = np.random.default_rng(2)
    y[0] = n_classes
    X[:, 0] = random.integers(0, 2, len(y)) + y
    X[random.random(X.shape) < 0.2] = np.nan
    X[:, 1], X[:, 2], X[:, 3], X[y == 1, 4] = 3.0, np.nan, y, np.nan
    columns, target = as_columns(X, [5] + [0] * 7), as_target(y, random.uniform(0.1, 3, len(y)))
    expected = learner.trained_accuracy(columns, target)
    assert_allclose(learner.column_accuracy(columns, target), expected, atol=1e-12)


@every_learner
@pytest.mark.parametrize("shape", [(3000, 60), (300, 290), (80, 2000)])
def test_training_bytes_cover_the_peak(learner, shape):
    X, y = blobs(*shape)
    columns, target = as_columns(X), as_target(y)
    prepared, members = learner.prepare(columns, target), [Member(0, np.arange(shape[1]))]
    learner.train(prepared, target, members)
    tracemalloc.start()
    learner.train(prepared, target, members)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    tile_bytes = 8 << 16
    assert peak - tile_bytes <= learner.training_bytes(*shape, 3) <= 3 * peak


@pytest.mark.parametrize(
    "learner", [Ridge(alpha=0), LDA(tol=-1), Logistic(C="1"), Logistic(tol=0), SVM(max_iter=0)], ids=repr
)
def test_bad_parameters_are_refused(learner):
    with pytest.raises(DsubError, match="must be"):
        learner.check()


@pytest.mark.parametrize(("n_common", "n_terms"), [(0, 900), (60, 900), (0, 110)])
def test_shared_gram_entries_have_the_bits_of_a_members_own(n_common, n_terms):
    random = np.random.default_rng(0)
    design, scales = random.normal(size=(n_terms, 150)), random.random(150)
    subspaces = [
        random.permutation([*range(n_common), *random.integers(n_common, n_terms, 100 - n_common)])
        for _ in range(6)
    ]
    for picks, matrix in zip(subspaces, grams(design, subspaces, scales), strict=True):
        np.testing.assert_array_equal(matrix, gram(design, picks, scales))


@pytest.mark.parametrize("weighted", [False, True])
def test_logistic_with_many_classes_reaches_scikit_learns_optimum(weighted):
    rng = np.random.default_rng(0)
    y = rng.permutation(4500) % 18
    X = rng.normal(size=(18, 7))[y] + rng.normal(size=(4500, 7))
    weights = rng.random(4500) + 0.1 if weighted else None
    model = DeterministicSubspaceClassifier(Logistic(tol=1e-6), 1, 7, 0.5, voting="soft").fit(X, y, weights)
    standard = StandardScaler().fit(X, sample_weight=weights).transform(X)
    peer = LogisticRegression(solver="newton-cg", tol=1e-10).fit(standard, y, weights)
    assert_allclose(model.predict_proba(X), peer.predict_proba(standard), atol=1e-4)


@pytest.mark.parametrize("n_rows", [6, 200])
def test_lda_trusts_a_column_that_is_constant_in_each_class_as_far_as_the_rows_bear_out(n_rows):
    y = np.arange(n_rows) % 2
    model = DeterministicSubspaceClassifier("lda", 1, 1, 0.5, voting="soft").fit(5.0 * y[:, None], y)
    first, second = model.predict_proba(np.array([[5.0]]))[0]
    assert np.log(second / first) == pytest.approx(n_rows / 2)
    columns, target = as_columns(y[:, None] * 5.0), as_target(y)
    assert LDA().column_accuracy(columns, target) == LDA().trained_accuracy(columns, target) == 1
