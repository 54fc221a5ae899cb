"""Measure a model on labelled data, or its settings by cross-validation."""

import os
from typing import Any

import numpy as np
from sklearn.base import clone

from dsub_dask.analysis.folding import DEFAULT_FOLDS, assign_folds, check_classifier, fit_rows, tally_rows
from dsub_dask.analysis.metrics import Evaluation
from dsub_dask.data.dataset import Training, open_table, open_training, read_vector
from dsub_dask.data.labels import distinct_codes, row_weights
from dsub_dask.data.table import Table
from dsub_dask.errors import DsubError
from dsub_dask.estimators.base import SubspaceClassifier
from dsub_dask.estimators.loading import load
from dsub_dask.limits import MAX_CLASSES
from dsub_dask.methods.target import Target
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.model.file import PathLike
from dsub_dask.model.summary import class_labels
from dsub_dask.pipeline.collections import adopt
from dsub_dask.pipeline.executor import Executor, open_executor
from dsub_dask.pipeline.holdout import tally_predictions
from dsub_dask.pipeline.progress import progress_bar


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
    if not table.n_rows:
        raise DsubError(f"{table.origin} has no rows to evaluate on")
    column, what = read_vector(table, y, "the label", "y")
    labels, codes = distinct_codes(column, what)
    if len(labels) > MAX_CLASSES:
        raise DsubError(f"{what} has {len(labels):,} distinct values, too many for classes; is it the label?")
    places, unseen = _match_labels(labels, ensemble.classes, what)
    target, rows = Target(places[codes], len(ensemble.classes) + len(unseen)), None
    if sample_weight is not None:
        weights = row_weights(*read_vector(table, sample_weight, "the weight", "sample_weight"))
        if not len(rows := np.flatnonzero(weights)):
            raise DsubError("every sample weight is zero; at least one must be above zero")
        target = Target(target.codes, target.n_classes, weights).take(rows)
    tally = tally_predictions(executor, ensemble, table, rows, target)
    return Evaluation.of([tally], class_labels(ensemble.classes), unseen, len(target))


def _match_labels(labels: np.ndarray, classes: np.ndarray, what: str) -> tuple[np.ndarray, list[Any]]:
    """Each label's place among the classes followed by the unseen labels, and those."""
    is_text = [values.dtype.kind in "OU" for values in (labels, classes)]
    if labels.dtype.kind == classes.dtype.kind == "M":
        keys = [
            values.astype(np.promote_types(labels.dtype, classes.dtype)).tolist()
            for values in (labels, classes)
        ]
    elif is_text[0] == is_text[1]:
        keys = [class_labels(labels), class_labels(classes)]  # In Python 1, 1.0 and True are one key.
    else:
        keys = [[_written(value) for value in class_labels(values)] for values in (labels, classes)]
    known = {key: place for place, key in enumerate(keys[1])}
    places = np.array([known.get(key, -1) for key in keys[0]], np.int32)
    if (places < 0).all():
        raise DsubError(
            f"{what} holds none of the model's classes: it has {class_labels(labels[:3])}, "
            f"the model {class_labels(classes[:3])}; name another column, or recode it"
        )
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise DsubError(f"{what} is continuous, so it cannot hold classes; name another column")
    unseen = np.flatnonzero(places < 0)
    places[unseen] = len(classes) + np.arange(len(unseen))
    return places, class_labels(labels[unseen])


def _written(label: Any) -> str:
    """A number or boolean as the text of a partition folder gives it."""
    text = str(label).removesuffix(".0")
    return {"true": "1", "false": "0"}.get(text.lower(), text)
