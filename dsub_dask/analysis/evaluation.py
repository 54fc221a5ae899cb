"""Measure a model on labelled data, or its settings by cross-validation."""

import os
from typing import Any

import numpy as np
from sklearn.base import clone

from dsub_dask.analysis.folding import DEFAULT_FOLDS, assign_folds, check_classifier, fit_rows, tally_rows
from dsub_dask.analysis.metrics import Evaluation
from dsub_dask.data.dataset import Training, open_table, open_training
from dsub_dask.data.table import Table
from dsub_dask.data.truth import read_truth
from dsub_dask.errors import DsubError
from dsub_dask.estimators.base import SubspaceClassifier
from dsub_dask.estimators.loading import load
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.model.summary import class_labels
from dsub_dask.pipeline.collections import adopt
from dsub_dask.pipeline.executor import Executor, open_executor
from dsub_dask.pipeline.holdout import tally_predictions
from dsub_dask.pipeline.progress import progress_bar
from dsub_dask.storage.paths import PathLike


def evaluate(
    model: SubspaceClassifier | PathLike,
    X: Any,
    y: Any,
    *,
    cv: int | None = None,
    groups: Any = None,
    sample_weight: Any = None,
) -> Evaluation:
    """Accuracy, balanced accuracy, AUC, per-class figures and the confusion matrix, beside a baseline.

    It runs where a fit would: on the active `distributed.Client`, else on the model's `n_jobs` threads.

    Parameters
    ----------
    model : classifier or path
        A fitted or saved model is tested on all rows. One that is not fitted is cross-validated. It is
        never changed.
    X, y
        As in `fit`.
    cv : int, optional
        Cross-validate the model's settings with this many stratified folds; 5 if it is not fitted.
    groups : array or str, optional
        Rows with one value stay in one fold.
    sample_weight : array or str, optional
        Weights for the figures, and for each fold's fit.
    """
    model = check_classifier(load(model) if isinstance(model, str | os.PathLike) else model)
    is_test = cv is None and hasattr(model, "ensemble_")
    if is_test and groups is not None:
        raise DsubError("groups apply only to cross-validation; give a number of folds, or leave them out")
    with open_executor(model.n_jobs, model.verbose and is_test) as executor:
        X, y, sample_weight, groups = adopt(executor, X, y, sample_weight, groups)
        if is_test:
            return _test(executor, model.ensemble_, open_table(X, by_rows=True), y, sample_weight)
        training = open_training(X, y, sample_weight, groups)
        return _cross_validate(executor, model, training, DEFAULT_FOLDS if cv is None else cv)


def _cross_validate(executor: Executor, model: SubspaceClassifier, training: Training, cv: int) -> Evaluation:
    folds, tallies = assign_folds(training, cv), []
    quiet = clone(model).set_params(verbose=False)
    with progress_bar("Folds", cv, model.verbose) as advance:
        for fold in range(cv):
            fitted = fit_rows(quiet, training, np.flatnonzero(folds != fold))
            tallies.append(tally_rows(executor, fitted, training, np.flatnonzero(folds == fold)))
            advance()
    return Evaluation.of(tallies, class_labels(training.classes), [], len(folds))


def _test(executor: Executor, ensemble: Ensemble, table: Table, y: Any, sample_weight: Any) -> Evaluation:
    truth, classes = read_truth(table, ensemble.classes, y, sample_weight), class_labels(ensemble.classes)
    if truth.target.codes.min() >= len(classes):
        raise DsubError(
            f"{truth.what} holds none of the model's classes: it has {truth.unseen[:3]}, "
            f"the model {classes[:3]}; name another column, or recode it"
        )
    tally = tally_predictions(executor, ensemble, table, truth.rows, truth.target)
    return Evaluation.of([tally], classes, truth.unseen, len(truth.target))
