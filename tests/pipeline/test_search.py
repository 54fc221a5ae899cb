import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.feature_selection import f_classif
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from dsub_dask import DeterministicSubspaceClassifier as Classifier
from dsub_dask import load, select_subspaces
from dsub_dask.errors import DsubError
from dsub_dask.methods import search as rules
from dsub_dask.methods.folds import dealt_folds
from dsub_dask.pipeline import search_sample, search_trials
from tests.members import blobs


def shifted(n_rows, n_columns, n_useful, shift, share=0.5, seed=0):
    random = np.random.default_rng(seed)
    y = (random.random(n_rows) < share).astype(int)
    X = random.normal(size=(n_rows, n_columns))
    X[:, -n_useful:] += shift * y[:, None]
    return X, y


def messy(n_rows=300):
    """Text, nulls, narrow integers and a constant, with the label in `y`."""
    X, y = blobs(n_rows, 30)
    random = np.random.default_rng(1)
    frame = pd.DataFrame(np.where(random.random(X.shape) < 0.05, np.nan, X)).add_prefix("f")
    colour = np.array(["red", "green", "blue", "grey", None], object)[y + random.integers(0, 3, n_rows)]
    return frame.assign(colour=colour, count=random.poisson(1 + y).astype(np.int8), same=1.0, y=y)


def results(model):
    return pd.DataFrame(model.cv_results_)


def winner(model):
    (row,) = results(model).query("chosen").itertuples()
    return row


def outcome(model):
    return model.fingerprint_, model.cv_results_


@pytest.fixture
def small_sample(monkeypatch):
    monkeypatch.setattr(rules, "MOST_ROWS", 240)
    monkeypatch.setattr(rules, "FEWEST_ROWS", 240)


def test_sparse_signal_gets_subspaces_that_hold_it():
    X, y = shifted(1200, 2000, 5, 1.3)
    model, diverse = Classifier().fit(X[:200], y[:200]), Classifier("ridge", alpha=0.2).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.88 > 0.75 > diverse.score(X[200:], y[200:])


@pytest.mark.parametrize(
    ("learner", "make_labels"),
    [
        ("tree", lambda X: (X[:, 0] > 0.5) | (X[:, 1] > 0.5)),
        ("qda", lambda X: (X * X).sum(axis=1) > 11.3),
        ("lda|ridge", lambda X: X.sum(axis=1) > 0),
    ],
)
def test_the_learner_follows_the_shape_of_the_boundary(learner, make_labels):
    X = np.random.default_rng(0).normal(size=(900, 12))
    assert Classifier().fit(X, make_labels(X)).estimator_.name in learner.split("|")


@pytest.mark.parametrize("n_rows", [150, 1000])
def test_a_rare_class_is_not_given_up(n_rows):
    X, y = shifted(
        n_rows + 3000, 1500, 20, 1.1 if n_rows < 500 else 0.8, share=0.08 if n_rows < 500 else 0.03
    )
    predicted = Classifier().fit(X[:n_rows], y[:n_rows]).predict(X[n_rows:])
    assert predicted[y[n_rows:] == 1].mean() > 0.25


def test_noise_scores_as_chance_because_each_fold_selects_anew():
    X, y = shifted(150, 3000, 1, 0.0)
    assert results(Classifier().fit(X, y)).accuracy.mean() < 0.58


def test_groups_keep_a_subject_out_of_its_own_training():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 5)
    X, y = random.normal(size=(60, 80))[groups] + 0.05 * random.normal(size=(300, 80)), groups % 2
    assert winner(Classifier().fit(X, y)).accuracy > 0.95
    assert winner(Classifier().fit(X, y, groups=groups)).accuracy < 0.7


def test_a_candidate_scores_what_plain_cross_validation_gives_it():
    X, y = shifted(240, 40, 10, 0.5)
    folds = dealt_folds(y, 3)
    for row in results(Classifier(n_estimators=7).fit(X, y)).itertuples():
        alone = Classifier(row.learner, 7, row.max_features, row.alpha)
        if row.learner == "qda":
            alone.set_params(estimator__reg_param=0.01)
        scores = [
            alone.fit(X[folds != f], y[folds != f]).score(X[folds == f], y[folds == f]) for f in range(3)
        ]
        assert row.accuracy == pytest.approx(np.mean(scores[: row.folds]))


def test_the_model_is_the_one_that_its_choice_describes(tmp_path):
    frame = messy()
    model = Classifier().fit(frame, "y")
    best, table = winner(model), results(model)
    assert best[1:4] == (model.estimator_.name, model.alpha_, model.max_features_)
    assert best.score == table[table.folds == best.folds].score.max()
    assert table.folds.min() < table.folds.max()
    chosen = select_subspaces(model.feature_quality_, 50, model.max_features_, model.alpha_)
    assert np.array_equal(model.subspaces_, chosen)
    fixed = Classifier(model.estimator_, 50, model.max_features_, model.alpha_).fit(frame, "y")
    assert fixed.fingerprint_ == model.fingerprint_

    json.dumps(model.cv_results_, allow_nan=False)
    model.save(tmp_path / "model.dsub")
    loaded = load(tmp_path / "model.dsub")
    assert (outcome(loaded), loaded.estimator_, loaded.alpha_) == (
        outcome(model),
        model.estimator_,
        best.alpha,
    )
    assert loaded.get_params() == model.get_params()


@pytest.mark.parametrize(
    ("fixed", "column", "value"),
    [
        ({"estimator": "nb"}, "learner", "nb"),
        ({"estimator": DecisionTreeClassifier(max_depth=2)}, "learner", "DecisionTreeClassifier"),
        ({"alpha": 0.3}, "alpha", 0.3),
        ({"max_features": 7}, "max_features", 7),
        ({"max_features": 0.25}, "max_features", 10),
    ],
)
def test_what_the_user_fixes_is_not_searched(fixed, column, value):
    table = results(Classifier(n_estimators=5, **fixed).fit(*blobs(200, 40)))
    assert set(table[column]) == {value}
    assert len(table) > 3
    assert not table.duplicated(["learner", "alpha", "max_features"]).any()


def test_with_learner_and_alpha_fixed_there_is_no_search():
    model = Classifier("nb", alpha=0.4).fit(*blobs(100, 400))
    assert (model.alpha_, model.max_features_) == (0.4, 80)
    assert results(model).empty
    assert "chosen" in model.cv_results_


@pytest.mark.parametrize(
    "options",
    [
        {"quality": "accuracy"},
        {"quality": "correlation"},
        {"quality": f_classif},
        {"quality": np.append(np.arange(19.0), np.nan)},
        {"max_samples": 0.5},
        {"max_samples": 30},
        {"class_weight": {0: 3}},
        {"n_estimators": 1},
        {"n_estimators": 120},
    ],
    ids=lambda options: str(options)[:30],
)
def test_the_other_parameters_reach_the_search(options):
    X, y = blobs(150, 20)
    model = Classifier(**options).fit(X, y)
    assert model.cv_results_["score"] != Classifier().fit(X, y).cv_results_["score"]
    assert winner(model).accuracy > 0.8


def test_a_learners_parameter_needs_a_learner():
    with pytest.raises(DsubError, match="estimator is 'auto'"):
        Classifier().set_params(estimator__max_depth=2)
    model = clone(Classifier().set_params(estimator="tree", estimator__max_depth=2)).fit(*blobs())
    assert model.estimator_.max_depth == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": "best"}, "or 'auto'"),
        ({"alpha": 2}, "from 0 to 1"),
        ({"quality": [1.0, 2.0]}, "there are 8 features"),
        ({"max_features": 9}, "only 8"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(DsubError, match=message):
        Classifier(**options).fit(*blobs())


def test_a_table_without_a_usable_feature_is_refused():
    with pytest.raises(DsubError, match="no feature is usable"):
        Classifier().fit(np.ones((40, 3)), np.arange(40) % 2)


@pytest.mark.parametrize(
    ("y", "n_columns", "groups"),
    [
        ([0, 1], 3, None),
        ([0] * 15 + [1], 4, None),
        (range(12), 30, None),
        ([0, 1] * 15, 1, None),
        ([0, 1] * 15, 5, [0] * 30),
        ([0, 1] * 15, 5, [0] * 10 + [1] * 20),
    ],
)
def test_tiny_tables_fit(y, n_columns, groups):
    y = np.array(y)
    X = 10.0 * (y[:, None] == np.arange(n_columns) % (y.max() + 1)) + np.random.default_rng(0).normal(
        size=(len(y), n_columns)
    )
    assert Classifier().fit(X, y, groups=groups).score(X, y) == 1


def test_an_estimator_that_needs_more_rows_than_a_fold_has_still_fits():
    model = Classifier(KNeighborsClassifier(12), n_estimators=3).fit(*blobs(12))
    assert model.alpha_ == 0.5
    assert results(model).empty


@pytest.mark.parametrize("options", [{}, {"max_samples": 24}])
def test_no_candidate_would_store_training_rows(options):
    frame = messy(90).assign(town=[f"t{i % 31}" for i in range(90)])
    for data in (frame, frame.drop(columns="town")):
        for row in results(Classifier(**options).fit(data, "y")).itertuples():
            alone = Classifier(row.learner, 50, row.max_features, row.alpha, **options).fit(data, "y")
            assert not alone.ensemble_.predictor.holds_rows


def test_the_search_sees_only_its_sample(small_sample):
    heights = set()

    def quality(X, y):
        heights.add(len(X))
        return f_classif(X, y)

    Classifier(quality=quality).fit(*blobs(900))
    assert heights == {160, 900}


@pytest.mark.parametrize("options", [{}, {"max_samples": 0.6, "quality": "accuracy"}])
def test_threads_and_memory_do_not_change_the_outcome(options, small_sample, monkeypatch):
    frame = messy()
    expected = outcome(Classifier(n_jobs=1, **options).fit(frame, "y"))
    monkeypatch.setattr(search_trials, "_SMALLEST_TASK_WORK", 1)
    monkeypatch.setattr(
        search_sample, "column_blocks", lambda job, features, is_slow: np.array_split(features, 33)
    )
    assert outcome(Classifier(n_jobs=5, **options).fit(frame, "y")) == expected

    widths, read = [], search_trials._sample_columns
    monkeypatch.setattr(
        search_trials, "_sample_columns", lambda *given: widths.append(len(given[2])) or read(*given)
    )
    monkeypatch.setattr(search_sample, "_KEPT_SHARE", 0)
    monkeypatch.setattr(search_trials, "_LARGEST_TASK_VALUES", 240 * 29)
    assert outcome(Classifier(n_jobs=1, **options).fit(frame, "y")) == expected
    assert max(widths) <= 29


def test_a_cluster_reading_split_files_gives_the_same_outcome(cluster, small_sample, tmp_path, monkeypatch):
    from distributed import Client

    frame = messy()
    expected = outcome(Classifier(n_jobs=1).fit(frame, "y"))
    for part, rows in enumerate(np.split(np.arange(len(frame)), [7, 180])):
        frame.iloc[rows].to_parquet(tmp_path / f"part.{part}.parquet", index=False, row_group_size=50)
    with Client(cluster):
        assert outcome(Classifier().fit(tmp_path, "y")) == expected
        monkeypatch.setattr(search_sample, "_KEPT_SHARE", 0)
        assert outcome(Classifier().fit(tmp_path, "y")) == expected
