import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, PredefinedSplit

from dsub_dask import load, tune
from dsub_dask.methods.folds import dealt_folds
from tests.commands import as_json, refusal

GRID = {"alpha": [0.0, 0.8], "class_weight": [None, "balanced"]}


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy", "auc"])
def test_the_scores_are_those_of_scikit_learns_search(scoring, model, frame, data):
    X, y = frame.drop(columns="label"), frame["label"].to_numpy(str)
    folds = PredefinedSplit(dealt_folds(np.unique(y, return_inverse=True)[1], 3))
    oracle = GridSearchCV(model, GRID, scoring=scoring.replace("auc", "roc_auc_ovr"), cv=folds).fit(X, y)
    result = tune(model, data, "label", GRID, cv=3, scoring=scoring)
    assert result.results["score"].tolist() == pytest.approx(-np.sort(-oracle.cv_results_["mean_test_score"]))
    assert result.best_params == oracle.best_params_
    assert result.best_model.fingerprint_ == oracle.best_estimator_.fingerprint_


def test_the_command_saves_the_best_model(model, data, tmp_path):
    options = ["--estimator", "tree", "-k", 7, "--max-features", 3, "--alpha", 0.4, "--cv", 2]
    grid = ["--grid", "estimator__min_samples_leaf=500", "--grid", "estimator__min-samples-leaf=5"]
    summary = as_json("tune", data, "--label", "label", *options, *grid, "-o", tmp_path / "best")
    assert summary["best_params"] == {"estimator__min_samples_leaf": 5}
    assert [row["rank"] for row in summary["results"]] == [1, 2]
    best = clone(model).set_params(estimator="tree", **summary["best_params"])
    assert load(tmp_path / "best").fingerprint_ == best.fit(data, "label").fingerprint_


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ("alhpa=0,1", "did you mean 'alpha'"),
        ("alpha=0,7", "from 0 to 1"),
        ("alpha", "takes NAME=VALUE"),
        ("estimator__depth=1", "a parameter of 'tree'"),
        ("max_features=2,99", "only 8 feature(s) are usable"),
    ],
)
def test_a_bad_grid_is_refused_in_one_line(grid, words, data):
    options = ["--label", "label", "--estimator", "tree", "--alpha", 0.5, "-k", 2]
    assert words in refusal("tune", data, *options, "--grid", grid)
