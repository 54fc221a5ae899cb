import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import BernoulliNB

from dsub_dask import DeterministicSubspaceClassifier, DsubError
from dsub_dask.learners.tree.learner import Tree
from dsub_dask.pipeline import survey
from tests.commands import as_json
from tests.members import blobs


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1500)
    frame = pd.DataFrame(rng.normal(size=(1500, 100)) + y[:, None] * rng.random(100)).add_prefix("f")
    text = np.array(list("abc"))[y + rng.integers(2, size=1500)]
    return frame.assign(text=text, flat=1.0, id=np.arange(1500), y=y)


@pytest.fixture
def work(monkeypatch):
    """The columns scored and the trees trained."""
    done = {"columns": [], "members": []}
    screen, train = survey.screen, Tree.train

    def screened(dataset, features, block):
        done["columns"] += features.tolist()
        return screen(dataset, features, block)

    def trained(learner, prepared, target, members):
        done["members"] += [member.index for member in members]
        return train(learner, prepared, target, members)

    monkeypatch.setattr(survey, "screen", screened)
    monkeypatch.setattr(Tree, "train", trained)
    return done


def fit(X, checkpoint=None, y="y", sample_weight=None, **parameters):
    defaults = {"estimator": "tree", "alpha": 0.5, "n_estimators": 12, "max_features": 9, "n_jobs": 2}
    model = DeterministicSubspaceClassifier(**defaults | parameters)
    return model.fit(X, y, sample_weight, checkpoint=checkpoint)


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_finished_fit_is_reused_whatever_the_thread_count(frame, tmp_path, work, on_disk):
    frame.to_parquet(path := tmp_path / "data.parquet")
    X = path if on_disk else frame
    fit(X, tmp_path / "kept").save(tmp_path / "first")
    work.update(columns=[], members=[])
    fit(X, tmp_path / "kept", n_jobs=1).save(tmp_path / "second")
    assert work == {"columns": [], "members": []}
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_an_interrupted_fit_does_only_what_is_left(frame, tmp_path, work, monkeypatch):
    expected, train = fit(frame).fingerprint_, Tree.train

    def interrupted(*arguments):
        if len(work["members"]) >= 6:
            raise KeyboardInterrupt
        return train(*arguments)

    work.update(columns=[], members=[])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Tree, "train", interrupted)
        fit(frame, tmp_path, n_jobs=1)
    assert fit(frame, tmp_path, n_jobs=3).fingerprint_ == expected
    assert sorted(work["members"]) == list(range(12))
    assert sorted(work["columns"]) == list(range(103))


def test_a_damaged_entry_is_computed_again(frame, tmp_path, work):
    expected = fit(frame, tmp_path).fingerprint_
    block, group = (sorted(tmp_path.glob(f"{stage}-*/*"))[1] for stage in ("quality", "members"))
    block.write_bytes(block.read_bytes()[:-40])
    content = bytearray(group.read_bytes())
    content[len(content) // 2] ^= 1
    group.write_bytes(content)
    work.update(columns=[], members=[])
    assert fit(frame, tmp_path, n_jobs=1).fingerprint_ == expected
    assert 0 < len(work["columns"]) < 50
    assert 0 < len(work["members"]) < 4


@pytest.mark.parametrize("on_disk", [True, False])
def test_changed_values_are_never_reused(frame, tmp_path, on_disk):
    path, fingerprints = tmp_path / "data.parquet", set()
    for data in (frame, frame.assign(f0=frame.y + frame.f0)):
        data.to_parquet(path)
        fingerprints.add(fingerprint := fit(path if on_disk else data, tmp_path / "kept").fingerprint_)
        assert fingerprint == fit(data).fingerprint_
    assert len(fingerprints) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"y": np.arange(1500) % 2},
        {"sample_weight": 1.0 + np.arange(1500) % 3},
        {"class_weight": {0: 3}},
        {"quality": "correlation"},
        {"quality": "accuracy"},
        {"alpha": 0.9},
        {"max_samples": 500},
        {"estimator": Tree(max_depth=2)},
        {"estimator": "nb"},
        {"estimator": "ridge"},
        {"estimator": "knn"},
        {"estimator": BernoulliNB()},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_labels_weights_or_parameters_get_their_own_results(frame, tmp_path, change):
    X, same = frame.drop(columns="y"), {"y": frame.y.to_numpy()}
    first, expected = fit(X, tmp_path, **same).fingerprint_, fit(X, **same | change).fingerprint_
    assert first != expected
    assert [fit(X, tmp_path, **same | change).fingerprint_ for _ in range(2)] == [expected] * 2


def test_scores_of_a_users_function_are_never_reused(frame, tmp_path):
    for sign in (1, -1):
        model = fit(frame, tmp_path, quality=lambda X, y, sign=sign: sign * X.var(axis=0))
        assert np.sign(model.feature_quality_[0]) == sign


def test_the_command_keeps_a_checkpoint(frame, tmp_path, work):
    frame.to_parquet(path := tmp_path / "data.parquet")
    options = ["--label", "y", "--estimator", "tree", "--alpha", 0.5, "-k", 4, "--max-features", 5]
    for _ in range(2):
        as_json("fit", path, *options, "-o", tmp_path / "model", "--checkpoint", tmp_path / "kept")
    assert sorted(work["members"]) == [0, 1, 2, 3]


def test_a_file_is_no_checkpoint_folder(frame, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DsubError, match="cannot keep a checkpoint"):
        fit(frame, tmp_path / "file")


def test_a_finished_search_is_not_run_again(tmp_path, monkeypatch):
    X, y = blobs(60)
    first = DeterministicSubspaceClassifier().fit(X, y, checkpoint=tmp_path)
    monkeypatch.setattr("dsub_dask.pipeline.search._cross_validate", lambda *_: pytest.fail("searched"))
    second = DeterministicSubspaceClassifier().fit(X, y, checkpoint=tmp_path)
    assert (second.fingerprint_, second.cv_results_) == (first.fingerprint_, first.cv_results_)
    with pytest.raises(pytest.fail.Exception, match="searched"):
        DeterministicSubspaceClassifier().fit(X, y, groups=np.arange(60) // 2, checkpoint=tmp_path)
