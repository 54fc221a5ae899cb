import numpy as np
import pytest
from sklearn import metrics
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from dsub_dask import DsubError, evaluate
from dsub_dask.methods.folds import dealt_folds
from dsub_dask.pipeline import holdout
from tests.commands import as_json, command, refusal

OPTIONS = ["--estimator", "nb", "-k", 7, "--max-features", 3, "--alpha", 0.4]


@pytest.mark.parametrize(("voting", "weighted"), [("hard", False), ("soft", True)])
def test_the_figures_are_scikit_learns(voting, weighted, model, frame, data, monkeypatch):
    model.set_params(voting=voting).fit(frame[:90], "label")
    monkeypatch.setattr(holdout, "_BATCH_VALUES", 1)
    monkeypatch.setattr(type(model.ensemble_.predictor), "tile_rows", 64)
    weights = {"sample_weight": np.arange(240) % 4 / 3 if weighted else None}
    result = evaluate(model, data, "label", **weights)
    y, predicted, shares = frame["label"], model.predict(frame), model.predict_proba(frame)
    assert result.confusion == pytest.approx(metrics.confusion_matrix(y, predicted, **weights))
    assert result.accuracy == pytest.approx(metrics.accuracy_score(y, predicted, **weights))
    assert result.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(y, predicted, **weights))
    assert result.auc == pytest.approx(metrics.roc_auc_score(y, shares, multi_class="ovr", **weights))
    expected = metrics.precision_recall_fscore_support(y, predicted, average=None, **weights)[:3]
    assert pytest.approx(np.array(expected)) == result.per_class[["precision", "recall", "f1"]].to_numpy().T
    assert result.baseline["accuracy"] == pytest.approx(metrics.accuracy_score(y, ["a"] * 240, **weights))


def test_pooling_near_scores_barely_moves_the_auc(model, frame, monkeypatch):
    exact = evaluate(model.set_params(voting="soft").fit(frame, "label"), frame, "label").auc
    monkeypatch.setattr(holdout, "_EXACT_SCORES", 0)
    assert evaluate(model, frame, "label").auc == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 1, "b": 9, "c": 0}])
def test_cross_validation_equals_fits_on_copied_folds(class_weight, model, frame, data):
    model.set_params(class_weight=class_weight)
    X, y = frame.drop(columns="label"), frame["label"].to_numpy(str)
    folds = PredefinedSplit(dealt_folds(np.unique(y, return_inverse=True)[1], 3))
    result = evaluate(model, data, "label", cv=3)
    assert (result.confusion == metrics.confusion_matrix(y, cross_val_predict(model, X, y, cv=folds))).all()
    assert len(result.fold_accuracy) == 3
    assert not hasattr(model, "ensemble_")


def test_shuffled_labels_give_chance_although_many_features_fit_them(model):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 3000)), random.permutation(200) % 2
    model.set_params(alpha=0.9, max_features=30, quality="correlation")
    result = evaluate(model, X, y)
    assert (result.accuracy, result.auc) == pytest.approx((0.5, 0.5), abs=0.1)
    assert evaluate(model.fit(X, y), X, y).accuracy > 0.75


def test_groups_keep_a_subjects_rows_from_giving_it_away(model):
    subjects = np.repeat(np.arange(60), 4)
    X, y = np.random.default_rng(0).normal(size=(60, 8))[subjects], subjects % 2
    model.set_params(estimator="tree")
    assert evaluate(model, X, y).accuracy > 0.9
    assert evaluate(model, X, y, groups=subjects).accuracy < 0.7
    with pytest.raises(DsubError, match="5 folds need at least as many groups, but there are 3"):
        evaluate(model, X, y, groups=subjects % 3)
    with pytest.raises(DsubError, match="only one class"):
        evaluate(model, X, y, groups=y, cv=2)


def test_unseen_labels_count_as_errors(model, frame):
    model.fit(frame[frame["label"] != "b"], "label")
    result = evaluate(model, frame, "label")
    assert (result.classes, result.unseen) == (["a", "c", "b"], ["b"])
    assert result.accuracy == (model.predict(frame) == frame["label"]).mean()
    assert result.per_class.iloc[2][["rows", "recall"]].tolist() == [(frame["label"] == "b").sum(), 0]


def test_rows_of_one_class_have_no_auc(model, frame):
    result = evaluate(model.fit(frame, "label"), frame[frame["label"] == "b"], "label")
    assert result.auc is None
    assert result.balanced_accuracy == result.accuracy


@pytest.mark.parametrize("fitted", [bool, np.int8, float])
def test_labels_of_another_type_are_matched(fitted, model, frame):
    X, y = frame.drop(columns="label"), (frame["label"] == "b").to_numpy()
    expected = evaluate(model.fit(X, y.astype(fitted)), X, y.astype(fitted))
    for labels in (y, y.astype(int), y.astype(np.float32), y.astype(int).astype(str), y.astype(str)):
        assert (evaluate(model, X, labels).confusion == expected.confusion).all()
    with pytest.raises(DsubError, match="none of the model's classes"):
        evaluate(model, X, frame["label"])


def test_the_command_tells_a_model_from_data_by_content(model, data, tmp_path):
    saved = tmp_path / "model.parquet"
    model.fit(data, "label").save(tmp_path / "model.dsub")
    (tmp_path / "model.dsub").rename(saved)
    tested, folded = (evaluate(model, data, "label", cv=cv).to_dict() for cv in (None, 5))
    assert as_json("evaluate", saved, data, "--label", "label") == tested
    assert as_json("evaluate", *sorted(data.iterdir()), "--model", saved, "--label", "label") == tested
    assert as_json("evaluate", data, "--label", "label", *OPTIONS) == folded
    assert as_json("evaluate", saved, data, "--label", "label", "--cv", 5) == folded
    assert f"{tested['accuracy']:.4g}" in command("evaluate", saved, data, "--label", "label").out
    for arguments, words in (
        ([], "give the labelled data"),
        ([data, "--alpha", 1], "--alpha does not apply"),
        ([data, "--group", "f0"], "only to cross-validation"),
        ([data, "--report", saved], "which the report would replace"),
    ):
        assert words in refusal("evaluate", saved, *arguments, "--label", "label")
