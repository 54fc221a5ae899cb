"""`RaSEClassifier` from end to end."""

import tempfile
from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from dsub_dask import DsubError, RaSEClassifier, load
from dsub_dask.data.dataset import Dataset
from dsub_dask.pipeline import rase, rase_store
from tests.commands import as_json
from tests.members import blobs


def small(estimator="lda", **parameters):
    return RaSEClassifier(estimator, **{"n_estimators": 9, "n_candidates": 12, **parameters})


def shifted(n_rows, n_columns, seed=0):
    """The first three columns differ between the classes. The Bayes error is 11.3%."""
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(n_rows, n_columns)), random.integers(2, size=n_rows)
    X[:, :3] += 1.4 * y[:, None]
    return X, y


def untidy(n_classes=2):
    """Nulls, text, narrow integers, and constant, duplicate and collinear columns."""
    X, y = blobs(120, 6, n_classes)
    random = np.random.default_rng(1)
    frame = pd.DataFrame(X).add_prefix("x")
    frame.loc[::7, "x1"] = np.nan
    colours = np.array(["red", "green", "blue", "grey"], object)[y + random.integers(2, size=120)]
    colours[::11] = None
    return frame.assign(
        flat=1.0,
        twin=frame.x0,
        sum=frame.x2 + frame.x3,
        colour=colours,
        count=random.integers(5, size=120, dtype=np.int8),
        weight=random.uniform(0.5, 2, 120),
        label=np.array(["a", "b", "c"])[y],
    )


def first_features(model, count):
    return sorted(np.argsort(-model.feature_importances_)[:count])


def expected_failures(model):
    reason = "Sizes, prices and folds count rows, so a weight of 2 is close to two rows but not equal."
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks([small()], expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_it_finds_a_sparse_signal_and_iterating_sharpens_the_ranking():
    once, twice = (RaSEClassifier(n_iterations=n).fit(*shifted(300, 200)) for n in (0, 1))
    assert first_features(twice, 3) == [0, 1, 2]
    assert twice.feature_importances_[:3].sum() > 1.2 * once.feature_importances_[:3].sum()
    assert twice.score(*shifted(5000, 200, seed=1)) > 0.865


@pytest.mark.parametrize("estimator", ["qda", "knn"])
def test_it_finds_features_that_only_work_together(estimator):
    X = np.random.default_rng(0).normal(size=(900, 12))
    y = X[:, 4] * X[:, 9] > 0
    model = small(estimator, n_candidates=60, max_features=3).fit(X[:150], y[:150])
    assert first_features(model, 2) == [4, 9]
    assert model.score(X[150:], y[150:]) > 0.85


def test_quality_weights_let_few_candidates_reach_the_signal():
    X, y = shifted(150, 3000)
    uniform, guided = (
        small(n_candidates=30, initial_weights=start).fit(X, y) for start in ("uniform", "mutual_info")
    )
    assert uniform.feature_frequency_[:3].min() == 0
    assert guided.feature_frequency_[:3].min() > 0.5


@pytest.mark.parametrize(
    ("estimator", "n_classes", "criterion"),
    [
        ("lda", 2, "ric"),
        ("qda", 2, "ric"),
        ("logistic", 2, "bic"),
        ("knn", 3, "loo"),
        ("lda", 3, "cv"),
        ("tree", 3, "cv"),
    ],
)
def test_one_model_whatever_the_threads_files_memory_or_cluster(
    estimator, n_classes, criterion, tmp_path, monkeypatch, request
):
    frame = untidy(n_classes)
    for part, rows in enumerate(np.split(np.arange(120), [17, 70])):
        frame.iloc[rows].to_parquet(tmp_path / f"part.{part}.parquet", index=False, row_group_size=20)

    def fitted(data, **parameters):
        return small(estimator, **parameters).fit(data, "label", "weight")

    model = fitted(frame, n_jobs=1)
    assert model.criterion_ == criterion
    assert model.feature_frequency_[list(frame).index("flat")] == 0
    assert model.score(frame, "label") > 0.8
    assert fitted(frame, random_state=1).fingerprint_ != model.fingerprint_

    others = [fitted(tmp_path, n_jobs=3), fitted(frame.drop(columns="flat"))]
    with monkeypatch.context() as tight:
        tight.setattr(rase, "_STORED_SHARE", 0)
        tight.setattr(rase, "_VOTES_PER_TASK", 1)
        tight.setattr(rase_store, "_LOADED_BYTES", 20_000)
        tight.setattr(rase_store, "_PREPARED_VALUES", 300)
        others.append(fitted(tmp_path, n_jobs=2))
    if estimator == "lda":
        request.getfixturevalue("client")
        others += [fitted(tmp_path), fitted(dd.from_pandas(frame, npartitions=3))]
    assert {other.fingerprint_ for other in others} == {model.fingerprint_}


def test_a_table_beyond_memory_is_decoded_once_for_the_search(monkeypatch):
    reads, files, read, open_file = Counter(), [], Dataset.read, tempfile.TemporaryFile

    def counted(self, features, rows=None):
        reads.update(features.tolist())
        return read(self, features, rows)

    monkeypatch.setattr(Dataset, "read", counted)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: files.append(open_file(dir=dir)) or files[-1])
    monkeypatch.setattr(rase, "_STORED_SHARE", 0)
    model = small(n_estimators=30, n_iterations=2).fit(*shifted(100, 200))
    # Once to screen them, and once for all three rounds.
    assert {reads[feature] for feature in np.flatnonzero(model.feature_frequency_ == 0)} == {2}
    assert [file.closed for file in files] == [True]


@pytest.mark.parametrize("voting", ["hard", "soft"])
def test_the_threshold_has_the_least_training_error_and_survives_the_file(voting, tmp_path):
    X, y = shifted(400, 30)
    y[:200] = 0
    model = small(voting=voting, n_candidates=2).fit(X, y)
    assert model.threshold_ < 0.5
    second = model.predict_proba(X)[:, 1]
    assert np.mean(model.predict(X) != y) == min(np.mean((second > cut) != y) for cut in second)
    if voting == "hard":
        assert_array_equal(model.predict(X), model.member_votes(X).mean(axis=1) > model.threshold_)

    model.save(tmp_path / "model.dsub")
    loaded = load(tmp_path / "model.dsub")
    assert (loaded.threshold_, loaded.get_params()) == (model.threshold_, model.get_params())
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    frequency = np.mean([np.isin(np.arange(30), subspace) for subspace in model.subspaces_], axis=0)
    assert_allclose(loaded.feature_frequency_, frequency)
    assert_allclose(loaded.feature_importances_, frequency / frequency.sum())


def test_groups_keep_repeated_rows_from_rewarding_memory():
    X, y = shifted(60, 20)
    X[:, :3] = X[:, :3] > 0.7  # Coarse, so that only the noise can identify a row.
    X, y, groups = np.repeat(X, 6, axis=0), np.repeat(y, 6), np.repeat(np.arange(60), 6)
    model = small("knn", max_features=1, n_candidates=60)
    assert model.fit(X, y).feature_importances_[:3].sum() == 0
    assert model.fit(X, y, groups=groups).feature_importances_[:3].sum() == pytest.approx(1)
    with pytest.raises(DsubError, match="at least two groups"):
        model.fit(X, y, groups=0 * groups)


@pytest.mark.parametrize("estimator", [DecisionTreeClassifier(max_depth=2), QuadraticDiscriminantAnalysis()])
def test_a_scikit_learn_estimator_is_judged_even_if_some_candidates_are_collinear(estimator):
    X, y = shifted(100, 4)
    X[:, 3] = X[:, 0]
    model = small(estimator, n_estimators=3, n_candidates=5, n_iterations=0)
    assert model.fit(X, y).score(X, y) > 0.8
    assert model.fingerprint_ == model.set_params(n_jobs=1).fit(X, y).fingerprint_


@pytest.mark.parametrize("estimator", ["lda", "qda", "logistic", "knn", "nb"])
@pytest.mark.parametrize("y", [[0, 1], [0, 1, 2], [0, 0, 0, 1]])
def test_tiny_tables(estimator, y):
    X = np.arange(len(y))[:, None] ** 2.0
    model = small(estimator).fit(X, y)
    assert_array_equal(model.subspaces_, np.zeros((9, 1)))
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize(("estimator", "largest"), [("lda", 10), ("qda", 4)])
def test_the_automatic_size_follows_the_rows(estimator, largest):
    X, y = shifted(100, 30)[0], np.arange(100) < 20
    model = RaSEClassifier(estimator, n_candidates=1, n_iterations=0).fit(X, y)
    assert set(map(len, model.subspaces_)) == set(range(1, largest + 1))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"criterion": "rick"}, "did you mean 'ric'"),
        ({"criterion": "bic"}, "is for two classes, and there are 3"),
        ({"initial_weights": "best"}, "initial_weights must be one of"),
        ({"n_candidates": 0}, "n_candidates must be"),
        ({"n_iterations": -1}, "n_iterations must be"),
        ({"random_state": 0.5}, "random_state must be"),
        ({"max_features": 9}, "only 8 feature"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(DsubError, match=message):
        small(**parameters).fit(*blobs())


def test_the_command_fits_the_same_model(tmp_path):
    frame, data, path = untidy(), tmp_path / "data.parquet", tmp_path / "model.dsub"
    frame.to_parquet(data)
    options = "--method rase -k 9 --n-candidates 12 --criterion cv --initial-weights correlation"
    as_json("fit", data, "--label", "label", "-o", path, *options.split())
    expected = small(criterion="cv", initial_weights="correlation").fit(frame, "label")
    assert as_json("inspect", path)["fingerprint"] == expected.fingerprint_


@pytest.mark.parametrize("criterion", ["ric", "cv"])
@pytest.mark.parametrize("estimator", ["lda", "qda"])
def test_a_column_that_is_constant_in_each_class_is_found_and_used(estimator, criterion):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 12)), rng.integers(2, size=200)
    X[:, 3], X[:, 4] = y, 1.0
    model = RaSEClassifier(estimator, n_estimators=6, n_candidates=20, criterion=criterion).fit(
        X[:120], y[:120]
    )
    assert model.feature_frequency_[3] == 1
    assert model.score(X[120:], y[120:]) == 1
