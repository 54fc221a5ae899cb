"""The user's own grid, searched by dask-ml. Its tasks get row numbers, and read the source themselves."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid, PredefinedSplit
lazy from dask_ml.model_selection import GridSearchCV

from dsub_dask.analysis.folding import DEFAULT_FOLDS, assign_folds, check_classifier, fit_rows, tally_rows
from dsub_dask.analysis.metrics import Evaluation
from dsub_dask.data.dataset import Training, open_training
from dsub_dask.errors import DsubError, check_choice
from dsub_dask.estimators.base import SubspaceClassifier
from dsub_dask.model.ensemble import VOTINGS
from dsub_dask.pipeline.collections import ClusterTable, adopt
from dsub_dask.pipeline.executor import Executor, open_executor

SCORINGS = ("accuracy", "balanced_accuracy", "auc")


@dataclass(frozen=True, eq=False)
class Tuning:
    """The result of `tune`.

    Attributes
    ----------
    results : DataFrame
        Each candidate's `params`, its mean `score`, the `std` over folds and its `rank`; the best first.
    best_params : dict
        Among equal scores, those that come first in the grid.
    best_score : float
    best_model : classifier or None
        Fitted on all rows, unless `refit` was False.
    """

    results: pd.DataFrame
    best_params: dict[str, Any]
    best_score: float
    best_model: SubspaceClassifier | None


def tune(
    model: SubspaceClassifier,
    X: Any,
    y: Any,
    grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Sequence[Any]]],
    *,
    cv: int = DEFAULT_FOLDS,
    scoring: str = "accuracy",
    groups: Any = None,
    sample_weight: Any = None,
    refit: bool = True,
) -> Tuning:
    """Cross-validate every combination in `grid` with `dask_ml.model_selection.GridSearchCV`.

    Each candidate and fold is one task, on the active `distributed.Client` or the model's `n_jobs`
    threads. The folds are those of `evaluate`.

    Parameters
    ----------
    model : classifier
        It gives the parameters that the grid does not, and is not changed.
    X, y, cv, groups, sample_weight
        As in `evaluate`.
    grid : dict of lists, or a list of such
        ``estimator__<name>`` is a parameter of the learner.
    scoring : {"accuracy", "balanced_accuracy", "auc"}
    refit : bool, default=True
    """
    check_choice("scoring", scoring, SCORINGS)
    try:
        settings = list(ParameterGrid(grid))
    except (TypeError, ValueError) as error:
        raise DsubError(f"the grid must give a list of values for each name ({error})") from error
    if not any(settings):
        raise DsubError("the grid is empty; give at least one parameter with its values")
    candidates = [_candidate(check_classifier(model), own) for own in settings]
    with open_executor(model.n_jobs) as executor:
        training = open_training(*adopt(executor, X, y, sample_weight, groups))
        found = _search(executor, _Trial(training, candidates, scoring), assign_folds(training, cv))
        results = pd.DataFrame(
            {"params": settings, "score": found["mean_test_score"], "std": found["std_test_score"]}
        )
        results["rank"] = results["score"].round(12).rank(method="min", ascending=False).astype(int)
        best = int(results["rank"].idxmin())
        best_model = fit_rows(candidates[best], training, None) if refit else None
    ordered = results.sort_values("rank", kind="stable", ignore_index=True)
    return Tuning(ordered, settings[best], float(results["score"][best]), best_model)


def _candidate(model: SubspaceClassifier, settings: dict[str, Any]) -> SubspaceClassifier:
    """Checked now, so that a bad value does not end the search half way."""
    for name in settings:
        check_choice("a name in the grid", name.partition("__")[0], model.get_params(deep=False))
    candidate = clone(model).set_params(**clone(settings, safe=False))
    check_choice("voting", candidate.voting, VOTINGS)
    candidate._check_parameters()
    return candidate


class _Trial:
    """What all tasks share. dask-ml copies and hashes its estimator's parameters; this opts out of both."""

    def __init__(self, training: Training, candidates: list[SubspaceClassifier], scoring: str) -> None:
        self.training, self.scoring = training, scoring
        self.candidates = [clone(model).set_params(n_jobs=1, verbose=False) for model in candidates]
        self._token = uuid.uuid4().hex

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __dask_tokenize__(self) -> str:
        return self._token


class _OnRows(BaseEstimator):
    """One candidate, as an estimator whose `X` is a column of row numbers."""

    def __init__(self, trial: _Trial, candidate: int = 0) -> None:
        self.trial, self.candidate = trial, candidate

    def fit(self, X: np.ndarray, y: None = None) -> Self:
        self.model_ = fit_rows(self.trial.candidates[self.candidate], self.trial.training, X[:, 0])
        return self

    def score(self, X: np.ndarray, y: None = None) -> float:
        training = self.trial.training
        with open_executor(1) as executor:
            tally = tally_rows(executor, self.model_, training, X[:, 0])
        score = getattr(Evaluation.of([tally], list(training.classes), [], len(X)), self.trial.scoring)
        if score is None:
            raise DsubError("a fold has one class only, so it has no AUC; use fewer folds or another scoring")
        return score


def _search(executor: Executor, trial: _Trial, folds: np.ndarray) -> dict[str, Any]:
    scheduler = "threads" if executor.is_local else None
    if isinstance(trial.training.dataset.table, ClusterTable):
        scheduler = "synchronous"  # No one task can read a Dask collection, so each fit uses the cluster.
    search = GridSearchCV(
        _OnRows(trial),
        {"candidate": list(range(len(trial.candidates)))},
        cv=PredefinedSplit(folds),
        iid=False,
        refit=False,
        return_train_score=False,
        error_score="raise",
        scheduler=scheduler,
        n_jobs=executor.threads,
    )
    return search.fit(np.arange(len(folds))[:, None]).cv_results_
