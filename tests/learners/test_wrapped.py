import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from threadpoolctl import threadpool_info, threadpool_limits

from dsub_dask import DeterministicSubspaceClassifier
from dsub_dask.errors import DsubError
from dsub_dask.learners.base import Member
from dsub_dask.learners.predictor import Layout, join_arrays
from dsub_dask.learners.wrapped import isolation
from dsub_dask.learners.wrapped.learner import Wrapped
from tests.members import as_columns, as_target, blobs, cross_validated, probabilities, train, votes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

SUBSPACES = [np.array([5, 0, 3]), np.array([1, 1, 2, 7]), np.array([4, 6])]

UNSAVABLE = [
    KNeighborsClassifier(),
    SVC(),
    RandomForestClassifier(3),
    HistGradientBoostingClassifier(max_iter=3),
    MLPClassifier((20,), max_iter=5),
    make_pipeline(StandardScaler(), PCA(2), SGDClassifier("log_loss")),
    GridSearchCV(ExtraTreeClassifier(), {"max_depth": [2, 3]}, cv=StratifiedKFold(2, shuffle=True)),
    CalibratedClassifierCV(LinearSVC(), cv=2),
]
unsavable = pytest.mark.parametrize("estimator", UNSAVABLE, ids=lambda estimator: type(estimator).__name__)


class Recorder(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.X_, self.classes_ = X.copy(), np.unique(y)
        self.threads_ = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"}
        return self


def scaled_logistic():
    return make_pipeline(StandardScaler(), LogisticRegression())


def fitted(predictor, member=0):
    return predictor.arrays["members"][member].estimator


@pytest.mark.parametrize("estimator", [KNeighborsClassifier(), scaled_logistic()])
def test_members_answer_as_the_estimator_does(estimator):
    X, y = blobs(600)
    predictor = train(Wrapped(estimator), X, y, SUBSPACES)
    peers = [(clone(estimator).fit(X[:, s], y), X[:, s]) for s in SUBSPACES]
    assert_array_equal(votes(predictor, X), [peer.predict(own) for peer, own in peers])
    expected = np.mean([peer.predict_proba(own) for peer, own in peers], axis=0)
    assert_allclose(probabilities(predictor, X), expected, atol=1e-12)
    assert predictor.unsavable == type(estimator).__name__


def test_a_member_without_probabilities_gives_its_hard_vote():
    X, y = blobs()
    assert_array_equal(probabilities(train(Wrapped(SVC()), X, y), X), np.eye(3)[SVC().fit(X, y).predict(X)])


def test_members_may_see_some_classes_or_one():
    X, y = blobs()
    columns, every = as_columns(X), np.arange(8)
    members = [Member(0, every, np.flatnonzero(y != 1)), Member(1, every, np.flatnonzero(y == 1))]
    learner = Wrapped(scaled_logistic())
    arrays = learner.train_on_samples(columns, as_target(y), members)
    predictor = learner.freeze(arrays, Layout.of([every, every], columns.n_categories, 3))
    expected = np.insert(scaled_logistic().fit(X[y != 1], y[y != 1]).predict_proba(X), 1, 1.0, axis=1) / 2
    assert_allclose(probabilities(predictor, X), expected, atol=1e-9)


def test_only_missing_seeds_are_set_and_they_differ():
    trees = [
        (name, ExtraTreeClassifier(random_state=seed)) for name, seed in [("a", None), ("b", None), ("c", 7)]
    ]
    predictor = train(Wrapped(make_pipeline(VotingClassifier(trees))), *blobs(), SUBSPACES)
    seeds = np.array([[tree.random_state for tree in fitted(predictor, m)[-1].estimators_] for m in range(3)])
    assert len(set(seeds[:, :2].flat)) == 6
    assert_array_equal(seeds[:, 2], 7)
    assert trees[0][1].random_state is None


@unsavable
def test_the_digest_survives_workers_and_use_but_not_other_data(estimator):
    X, y = blobs(60)
    learner, columns, target = Wrapped(estimator), as_columns(X), as_target(y)
    here = train(learner, X, y, SUBSPACES)
    parts = [
        learner.train(columns.take(s), target, [Member(i, np.arange(len(s)))])
        for i, s in enumerate(SUBSPACES)
    ]
    there = learner.freeze(join_arrays([pickle.loads(pickle.dumps(part)) for part in parts]), here.layout)
    probabilities(there, X)
    assert here.digest() == there.digest() == pickle.loads(pickle.dumps(there)).digest()
    assert here.digest() != train(learner, X, np.roll(y, 1), SUBSPACES).digest()


@unsavable
def test_a_row_does_not_depend_on_its_batch(estimator):
    X, y = blobs(300, 40)
    with threadpool_limits(1, "blas"):
        predictor = train(Wrapped(estimator), X, y)
        parts = [probabilities(predictor, part) for part in np.split(X, [1, 2, 9, 40, 299])]
        assert_array_equal(np.concatenate(parts), probabilities(predictor, X))


def test_liblinear_fits_in_threads_equal_those_in_turn():
    X, y = blobs(60, 80)
    columns, target, learner = as_columns(X), as_target(y), Wrapped(LinearSVC(max_iter=200))

    def coefficients(index):
        # Wide members solve the dual problem, which draws; narrow ones only seed the generator.
        member = Member(index, np.arange(80 if index % 3 else 20))
        return learner.train(columns, target, [member])["members"][0].estimator.coef_.tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(coefficients, range(30))) == list(map(coefficients, range(30)))


def test_text_becomes_indicators_nulls_the_mean_and_openmp_has_one_thread():
    X = np.array([[1, 2], [np.nan, 0], [4, np.nan], [10, 2], [5, 2]])
    with threadpool_limits(2, "openmp"):
        seen = fitted(train(Wrapped(Recorder()), X, [0, 1, 0, 1, 0], n_categories=[0, 3]))
    assert_allclose(seen.X_, [[1, 0, 1], [5, 1, 0], [4, 0.25, 0.75], [10, 0, 1], [5, 0, 1]])
    assert seen.threads_ == {1}


def test_nulls_reach_an_imputer_and_codes_reach_a_forest():
    X, y = blobs(n_columns=2)
    X[:, 1], X[::7] = y, np.nan
    imputing = make_pipeline(StandardScaler(), SimpleImputer(strategy="constant", fill_value=9), Recorder())
    assert_array_equal(fitted(train(Wrapped(imputing), X, y, n_categories=[0, 3]))[-1].X_[::7], 9)
    forest = RandomForestClassifier(3, random_state=0)
    found = probabilities(train(Wrapped(forest), X, y, n_categories=[0, 3]), X)
    assert_array_equal(found, forest.fit(X, y).predict_proba(X))


def test_weights_reach_the_last_step_of_a_pipeline():
    X, y = blobs()
    weights = np.random.default_rng(0).uniform(0.1, 5, len(y))
    expected = scaled_logistic().fit(X, y, logisticregression__sample_weight=weights).predict_proba(X)
    found = probabilities(train(Wrapped(make_pipeline(scaled_logistic())), X, y, weights=weights), X)
    assert_allclose(found, expected, atol=1e-9)


def test_weights_for_an_estimator_that_takes_none_are_refused():
    X, y = blobs()
    learner = Wrapped(make_pipeline(StandardScaler(), KNeighborsClassifier()))
    with pytest.raises(DsubError, match="KNeighborsClassifier takes no sample_weight"):
        learner.column_accuracy(as_columns(X), as_target(y, np.ones(len(y))))


@pytest.mark.parametrize("estimator", [LinearRegression(), make_pipeline(PCA()), SVC, object(), None])
def test_anything_but_a_classifier_is_refused(estimator):
    with pytest.raises(DsubError, match="estimator must be"):
        Wrapped(estimator).check()


@pytest.mark.parametrize(
    "estimator", [KNeighborsClassifier(), DecisionTreeClassifier(), LogisticRegression()]
)
def test_column_accuracy_equals_cross_validation(estimator):
    X, y = blobs()
    found = Wrapped(estimator).column_accuracy(as_columns(X), as_target(y))
    assert_allclose(found, cross_validated(estimator, X, y), atol=1e-12)


def test_a_column_that_cannot_be_fitted_scores_zero():
    X, y = blobs(n_columns=3)
    X[y == 0, 1] = 0.0
    estimator = make_pipeline(QuadraticDiscriminantAnalysis())
    with pytest.warns(UserWarning, match="scores 0"):
        found = Wrapped(estimator).column_accuracy(as_columns(X), as_target(y))
    assert_allclose(found, np.insert(cross_validated(estimator, X[:, ::2], y), 1, 0))


def test_importances_come_from_the_estimator_or_are_equal():
    X, y = blobs()
    forest = train(Wrapped(RandomForestClassifier(3)), X, y)
    assert_array_equal(forest.importances, fitted(forest).feature_importances_)
    linear = train(Wrapped(scaled_logistic()), X, y)
    assert_allclose(linear.importances, np.abs(fitted(linear)[-1].coef_).sum(axis=0))
    bare = np.abs(SGDClassifier(random_state=0).fit(X, y).coef_).sum(axis=0) * X.std(axis=0)
    assert_allclose(train(Wrapped(SGDClassifier()), X, y).importances, bare)
    for estimator in SVC(), make_pipeline(PCA(), LogisticRegression()):
        assert_array_equal(train(Wrapped(estimator), X, y).importances, 1 / 8)


@pytest.mark.filterwarnings("ignore")
def test_a_member_that_cannot_be_rewritten_changes_no_other_columns_accuracy():
    rng = np.random.default_rng(0)
    X, target = rng.integers(3, size=(12, 300)).astype(float), as_target(np.arange(12) % 2)
    X = X[:, (X[:6].std(axis=0) > 0) & (X[6:].std(axis=0) > 0)]
    half_constant = np.append(np.zeros(6), np.arange(6))
    learner = Wrapped(GaussianNB())
    beside = learner.column_accuracy(as_columns(np.column_stack([X, half_constant])), target)
    assert_array_equal(beside[:-1], learner.column_accuracy(as_columns(X), target))


@pytest.mark.parametrize(
    "estimator",
    [
        CalibratedClassifierCV(),
        GridSearchCV(LogisticRegression(), {"solver": ["lbfgs", "liblinear"]}),
        GridSearchCV(Pipeline([("last", GaussianNB())]), [{"last": [LinearSVC()]}]),
    ],
)
def test_liblinear_takes_its_turn_where_no_parameter_shows_it(estimator, monkeypatch):
    monkeypatch.setattr(isolation._GENERATOR, "drawing", lambda: "drawing")
    assert isolation.generator_turn(estimator, 10, 100) == "drawing"
    assert isolation.generator_turn(GridSearchCV(LogisticRegression(), {"C": [1, 2]}), 10, 100) != "drawing"


@pytest.mark.parametrize("alpha", [0.5, "auto"])
def test_an_estimators_class_weight_by_label_is_refused_unless_labels_are_codes(alpha):
    X, y = np.random.default_rng(0).normal(size=(40, 4)), np.arange(40) % 2
    model = DeterministicSubspaceClassifier(LogisticRegression(class_weight={1: 100}), 2, alpha=alpha)
    assert (model.fit(X, y).predict(X) == 1).all()
    with pytest.raises(DsubError, match="give class_weight to the ensemble"):
        model.fit(X, y + 1)
