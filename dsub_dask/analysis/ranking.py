"""Order all features by their quality, or by a model's reliance on them."""

from typing import Any

import numpy as np
import pandas as pd

from dsub_dask.data.dataset import open_training
from dsub_dask.estimators.parameters import as_learner
from dsub_dask.estimators.quality import measure_features
from dsub_dask.pipeline.collections import adopt
from dsub_dask.pipeline.executor import open_executor
from dsub_dask.pipeline.job import Job
lazy from dsub_dask.analysis.folding import check_classifier, fit_rows
lazy from dsub_dask.estimators.base import SubspaceClassifier


def rank(
    X: Any,
    y: Any,
    quality: Any = "mutual_info",
    estimator: Any = "tree",
    *,
    model: SubspaceClassifier | None = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    groups: Any = None,
    n_jobs: int | None = -1,
    verbose: bool = False,
) -> pd.DataFrame:
    """Rank every feature, the best first; equal scores keep the columns' order.

    Parameters
    ----------
    X, y, quality, estimator, sample_weight, class_weight, n_jobs, verbose
        As in `feature_quality`.
    model : classifier, optional
        Rank by the `feature_importances_` of a fitted copy of this, with its own parameters, instead.
    groups : array or str, optional
        As in `fit`.

    Returns
    -------
    DataFrame
        `rank`, `feature`, `position` (among the inputs, with lists expanded) and `score`. Features
        that are not usable come last, without a rank or a score.
    """
    learner = as_learner(estimator)
    with open_executor(n_jobs, verbose) as executor:
        training = open_training(*adopt(executor, X, y, sample_weight, groups))
        if model is not None:
            fitted = fit_rows(check_classifier(model), training, None)
            scores = np.where(np.isnan(fitted.ensemble_.quality), np.nan, fitted.feature_importances_)
        else:
            scores = measure_features(Job(training.weighted(class_weight), executor), quality, learner)
    order = np.argsort(-scores, kind="stable")
    ranks = pd.Series(np.arange(1, len(order) + 1), dtype="Int64").mask(np.isnan(scores[order]))
    names = training.dataset.features.labels(order)
    return pd.DataFrame({"rank": ranks, "feature": names, "position": order, "score": scores[order]})
