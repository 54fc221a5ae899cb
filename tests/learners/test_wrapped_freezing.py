import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from dsub_dask.learners.base import Member
from dsub_dask.learners.predictor import Layout
from dsub_dask.learners.wrapped.learner import Wrapped
from dsub_dask.learners.wrapped.predictor import WrappedPredictor
from tests.members import as_columns, as_target, blobs, probabilities, read_numeric, train, votes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

freezable = pytest.mark.parametrize(
    ("estimator", "family"),
    [
        (DecisionTreeClassifier(), "tree"),
        (DecisionTreeClassifier(max_leaf_nodes=9, class_weight="balanced"), "tree"),
        (DecisionTreeClassifier(splitter="random"), "tree"),
        (ExtraTreeClassifier(min_samples_leaf=3), "tree"),
        (GaussianNB(), "gaussian"),
        (QuadraticDiscriminantAnalysis(reg_param=0.01), "gaussian"),
        (LogisticRegression(), "linear"),
        (LinearDiscriminantAnalysis(), "linear"),
        (LinearSVC(), "linear"),
        (LinearSVC(fit_intercept=False), "linear"),
        (RidgeClassifier(), "linear"),
        (SGDClassifier(), "linear"),
        (SGDClassifier("log_loss", learning_rate="constant", eta0=1e-7), "linear"),
        (Perceptron(), "linear"),
    ],
    ids=str,
)


def assert_frozen_answers_alike(learner, family, arrays, layout, X):
    frozen, live = learner.freeze(arrays, layout), WrappedPredictor(arrays, layout, "")
    assert frozen.family == family
    assert_array_equal(votes(frozen, X), votes(live, X))
    assert_allclose(probabilities(frozen, X), probabilities(live, X), atol=1e-8)
    assert_array_equal(frozen.importances, live.importances)


@freezable
@pytest.mark.parametrize("n_classes", [2, 4])
def test_frozen_members_with_text_nulls_and_absent_classes(estimator, family, n_classes):
    X, y = blobs(400, n_classes=n_classes)
    random = np.random.default_rng(1)
    X[:, 2] = (y + random.integers(0, 3, len(y))) % 5
    X[:, :4][random.random((len(y), 4)) < 0.15] = np.nan
    columns = as_columns(X, [0, 0, 7, 0, 0, 0, 0, 0])
    subspaces = [np.arange(8), np.array([2, 5, 5, 0]), np.array([7, 2]), np.array([1]), np.array([3, 2])]
    # Unequal classes, or an all-null row would be a tie that rounding decides.
    samples = [y >= 0, y != 1, (y % 2 == 1) & (np.arange(400) > 30), y >= 0, y == 1]
    members = [Member(i, s, np.flatnonzero(samples[i])) for i, s in enumerate(subspaces)]
    learner = Wrapped(estimator)
    arrays = learner.train_on_samples(columns, as_target(y), members)
    new = random.permuted(X, axis=0)
    new[:20, 2], new[20:60, 4:] = 6, np.nan
    assert_frozen_answers_alike(
        learner, family, arrays, Layout.of(subspaces, columns.n_categories, n_classes), new
    )


@freezable
@pytest.mark.parametrize("name", ["paper/wdbc", "paper/vehicle"])
def test_frozen_members_on_real_data(real_data, estimator, family, name):
    X, y = read_numeric(real_data / f"{name}.parquet")
    learner, columns, target = Wrapped(estimator), as_columns(X[::2]), as_target(y[::2])
    every = np.arange(len(columns))
    arrays = learner.train(columns, target, [Member(0, every)])
    assert_frozen_answers_alike(
        learner, family, arrays, Layout.of([every], columns.n_categories, target.n_classes), X
    )


def test_a_frozen_tree_rounds_to_float32_as_scikit_learn_does():
    X, y = blobs(n_columns=1)
    peer = DecisionTreeClassifier().fit(X, y)
    nearest = peer.tree_.threshold.astype(np.float32)
    middles = [(nearest.astype(float) + np.nextafter(nearest, np.float32(side))) / 2 for side in (-1e9, 1e9)]
    edges = np.concatenate([peer.tree_.threshold, *middles])
    new = np.concatenate([edges, np.nextafter(edges, -1e9), np.nextafter(edges, 1e9)])[:, None]
    assert_array_equal(votes(train(Wrapped(DecisionTreeClassifier()), X, y), new)[0], peer.predict(new))


def test_a_subclass_is_not_frozen():
    class Contrary(GaussianNB):
        def predict(self, X):
            return 1 - super().predict(X)

    X, y = blobs(n_classes=2)
    predictor = train(Wrapped(Contrary()), X, y)
    assert predictor.unsavable == "Contrary"
    assert_array_equal(votes(predictor, X)[0], Contrary().fit(X, y).predict(X))


def test_a_member_with_no_variance_is_not_frozen():
    X, y = blobs()
    X[y == 0, 0] = 1.0
    assert train(Wrapped(GaussianNB(var_smoothing=0)), X, y).unsavable == "GaussianNB"


def test_probabilities_that_no_link_gives_are_not_frozen():
    assert train(Wrapped(SGDClassifier("modified_huber")), *blobs()).unsavable == "SGDClassifier"
