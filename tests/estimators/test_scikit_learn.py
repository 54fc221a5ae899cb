"""The classifiers inside scikit-learn's and dask-ml's tools."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from dsub_dask import DeterministicSubspaceClassifier, DsubError, RandomSubspaceClassifier, feature_quality
from tests.members import blobs
from tests.tables import mixed_frame, write_shards

X, y = blobs()

_NOT_REPEATS = "Bins, folds and tie rules count rows, so a weight of 2 is close to two rows but not equal."


def ds(estimator="tree", **parameters):
    return DeterministicSubspaceClassifier(estimator, **{"n_estimators": 9, "alpha": 0.5, **parameters})


def expected_failures(model):
    failures = {}
    if isinstance(model, DeterministicSubspaceClassifier):
        failures = {
            f"check_sample_weight_equivalence_on_{kind}_data": _NOT_REPEATS for kind in ("dense", "sparse")
        }
    if model.estimator == "tree":
        failures["check_class_weight_classifiers"] = (
            "A fully grown tree has pure leaves, whatever the weights."
        )
    return failures


@parametrize_with_checks(
    [
        DeterministicSubspaceClassifier(),
        ds(),
        RandomSubspaceClassifier(),
        RandomSubspaceClassifier("nb", 9, 1.0),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.mark.usefixtures("anywhere")
class TestTools:
    def test_pipeline_and_pickle(self):
        pipeline = pickle.loads(pickle.dumps(make_pipeline(StandardScaler(), ds()).fit(X, y)))
        assert_array_equal(pipeline.predict(X), ds().fit(X, y).predict(X))

    def test_calibration(self):
        calibrated = CalibratedClassifierCV(ds("nb"), cv=2).fit(X, y)
        assert_allclose(calibrated.predict_proba(X).sum(axis=1), 1)
        assert calibrated.score(X, y) > 0.6

    def test_both_grid_searches_reach_a_learners_parameters(self):
        from dask_ml.model_selection import GridSearchCV as DaskGridSearchCV

        grid, folds = {"estimator__n_neighbors": [1, 15], "alpha": [0.1, 0.9]}, StratifiedKFold(2)
        plain = GridSearchCV(ds("knn"), grid, cv=folds).fit(X, y)
        spread = DaskGridSearchCV(ds("knn"), grid, cv=folds, iid=False).fit(X, y)
        assert len(set(plain.cv_results_["mean_test_score"])) > 2
        assert_allclose(spread.cv_results_["mean_test_score"], plain.cv_results_["mean_test_score"])
        assert plain.best_estimator_.estimator_.n_neighbors == plain.best_params_["estimator__n_neighbors"]

    def test_parallel_post_fit(self):
        from dask_ml.wrappers import ParallelPostFit

        wrapped, lazy = ParallelPostFit(ds()).fit(X, y), da.from_array(X, chunks=(64, -1))
        assert_array_equal(wrapped.predict(lazy).compute(), wrapped.estimator.predict(X))
        assert_array_equal(wrapped.predict_proba(lazy).compute(), wrapped.estimator.predict_proba(X))

    def test_dask_frames_straight_from_parquet(self, tmp_path):
        frame = mixed_frame()
        lazy = dd.read_parquet(write_shards(frame, tmp_path / "data", 12))
        features = list(frame.columns[:-1])
        model = ds().fit(lazy[features], lazy.label)
        assert model.fingerprint_ == ds().fit(frame, "label").fingerprint_
        assert model.score(lazy[features], lazy.label) == model.score(frame, "label")

    def test_shuffled_dask_frames_keep_their_labels(self):
        frame = mixed_frame().assign(giveaway=lambda rows: rows.label.str.len() * 1.0)
        lazy = dd.from_pandas(frame, npartitions=6).shuffle("dose")
        assert feature_quality(lazy[["f0", "giveaway"]], lazy.label, "accuracy")[1] == 1


def test_dask_predictions_are_lazy_and_keep_the_index():
    frame = mixed_frame().set_axis(np.arange(240) * 3)
    model, lazy = ds().fit(frame, "label"), dd.from_pandas(frame, npartitions=4)
    lazy = lazy.map_partitions(lambda part: part[part.index > 200])  # The first is now empty.
    rows = frame[frame.index > 200]
    assert isinstance(model.predict(lazy), dd.Series)
    assert model.predict(lazy).compute().to_dict() == dict(zip(rows.index, model.predict(rows), strict=True))
    shares = model.predict_proba(lazy).compute()
    assert list(shares.columns) == ["cured", "ill", "well"]
    assert_array_equal(shares, model.predict_proba(rows))
    with pytest.raises(DsubError, match="no column 'dose'"):
        model.predict(lazy.drop(columns="dose"))


def test_hard_votes_are_counted_and_ties_go_to_the_first_class():
    model = ds(n_estimators=2, max_features=1, alpha=0.0).fit(X[:100], y[:100])
    votes = model.member_votes(X)
    assert (votes[:, 0] != votes[:, 1]).any()
    assert_array_equal(model.predict(X), votes.min(axis=1))
    assert_array_equal(model.predict_proba(X), np.eye(3)[votes].mean(axis=1))


def test_soft_votes_average_the_members_of_a_scikit_learn_estimator():
    model = ds(KNeighborsClassifier(), voting="soft").set_params(estimator__n_neighbors=3).fit(X, y)
    members = [KNeighborsClassifier(3).fit(X[:, s], y).predict_proba(X[:, s]) for s in model.subspaces_]
    assert_allclose(model.predict_proba(X), np.mean(members, axis=0))


def test_save_refuses_by_name_what_cannot_be_frozen(tmp_path):
    with pytest.raises(DsubError, match="KNeighborsClassifier"):
        ds(KNeighborsClassifier()).fit(X, y).save(tmp_path / "model.dsub")
    assert not list(tmp_path.iterdir())
    ds(LogisticRegression(max_iter=999)).fit(X, y).save(tmp_path / "model.dsub")


def test_attributes_follow_the_input_positions():
    frame = mixed_frame()
    model = ds().fit(frame, "label")
    constant = list(frame.columns).index("constant")
    assert list(model.feature_names_in_) == list(frame.columns[:-1])
    assert np.flatnonzero(np.isnan(model.feature_quality_)).tolist() == [constant]
    assert_array_equal(model.feature_quality_, feature_quality(frame, "label"))
    assert model.subspaces_.shape == (9, model.max_features_) == (9, 8)
    assert constant not in model.subspaces_
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert set(np.flatnonzero(model.feature_importances_)) <= set(model.subspaces_.ravel())


def test_weights_by_class_row_or_column_agree_and_reach_the_quality():
    frame = mixed_frame()
    weights = np.where(frame.label == "ill", 4.0, 1.0)
    by_class = ds("nb", class_weight={"ill": 4}).fit(frame, "label")
    assert ds("nb").fit(frame, "label", weights).fingerprint_ == by_class.fingerprint_
    assert ds("nb").fit(frame.assign(w=weights), "label", "w").fingerprint_ == by_class.fingerprint_
    plain = ds("nb").fit(frame, "label")
    assert (by_class.predict(frame) == "ill").sum() > (plain.predict(frame) == "ill").sum()
    assert not np.allclose(by_class.feature_quality_[:5], plain.feature_quality_[:5])


def test_rows_without_weight_take_no_part():
    weights = np.arange(len(y)) % 4 > 0
    assert ds().fit(X, y, weights).fingerprint_ == ds().fit(X[weights], y[weights]).fingerprint_


def test_quality_may_be_a_function_or_ready_scores():
    scores = f_classif(X, y)[0]
    assert_allclose(feature_quality(X, y, f_classif), scores)
    assert_array_equal(ds(quality=f_classif).fit(X, y).subspaces_, ds(quality=scores).fit(X, y).subspaces_)
    with pytest.raises(DsubError, match="8 features"):
        ds(quality=scores[:3]).fit(X, y)


def test_random_draws_depend_on_the_seed_and_the_member_alone():
    def draw(**parameters):
        return RandomSubspaceClassifier(max_features=5, **parameters).fit(X, y).subspaces_

    assert_array_equal(draw(n_estimators=3), draw(n_estimators=40)[:3])
    assert not np.array_equal(draw(), draw(random_state=1))
    assert all(len(set(subspace)) == 5 for subspace in draw())
    assert any(len(set(subspace)) < 5 for subspace in draw(bootstrap_features=True))
    assert np.ptp(np.bincount(draw(n_estimators=400).ravel())) < 60
