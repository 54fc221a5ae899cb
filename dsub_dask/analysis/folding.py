"""The steps of a cross-validation, which `evaluate` and `tune` share. Folds are row numbers, not copies."""

from typing import Any

import numpy as np
from sklearn.base import clone

from dsub_dask.data.dataset import Training
from dsub_dask.errors import DsubError, check_integer
from dsub_dask.estimators.base import SubspaceClassifier
from dsub_dask.methods.folds import dealt_folds
from dsub_dask.pipeline.executor import Executor
from dsub_dask.pipeline.holdout import Tally, tally_predictions

DEFAULT_FOLDS = 5


def check_classifier(model: Any) -> SubspaceClassifier:
    if not isinstance(model, SubspaceClassifier):
        raise DsubError(f"model must be one of this library's classifiers, not {type(model).__name__}")
    return model


def assign_folds(training: Training, cv: int) -> np.ndarray:
    """Each row's test fold."""
    groups = training.groups
    count, unit = (len(training.target), "rows") if groups is None else (len(np.unique(groups)), "groups")
    if check_integer("cv", cv, 2) > count:
        raise DsubError(f"{cv} folds need at least as many {unit}, but there are {count:,}; use fewer folds")
    return dealt_folds(training.target.codes, cv, groups)


def fit_rows(model: SubspaceClassifier, training: Training, rows: np.ndarray | None) -> SubspaceClassifier:
    """A fitted copy of `model`. `training` has no class weights yet: they follow from these rows alone."""
    part = training if rows is None else training.take_rows(rows)
    if np.count_nonzero(part.target.class_totals) < 2:
        raise DsubError("a fit would see only one class; use more rows or groups of the other classes")
    return clone(model).fit(part)


def tally_rows(executor: Executor, model: SubspaceClassifier, training: Training, rows: np.ndarray) -> Tally:
    part = training.take_rows(rows)
    return tally_predictions(executor, model.ensemble_, part.dataset.table, part.dataset.rows, part.target)
