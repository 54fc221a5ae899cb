"""Score features without fitting a model."""

from typing import Any

import numpy as np

from dsub_dask.data.dataset import open_training
from dsub_dask.errors import DsubError
from dsub_dask.estimators.parameters import as_learner, as_measure
from dsub_dask.learners.base import Learner
from dsub_dask.pipeline.collections import adopt
from dsub_dask.pipeline.executor import open_executor
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.survey import survey_features


def feature_quality(
    X: Any,
    y: Any,
    quality: Any = "mutual_info",
    estimator: Any = "tree",
    *,
    sample_weight: Any = None,
    class_weight: Any = None,
    n_jobs: int | None = -1,
    verbose: bool = False,
) -> np.ndarray:
    """Score each feature alone, as a fit does.

    Parameters
    ----------
    X, y, sample_weight
        As in `DeterministicSubspaceClassifier.fit`.
    quality : {"mutual_info", "accuracy", "correlation"} or callable
    estimator : str, learner or scikit-learn classifier
        The learner whose accuracy is measured; the other measures ignore it.
    class_weight, n_jobs, verbose
        As in `DeterministicSubspaceClassifier`.

    Returns
    -------
    float64 array of shape (d,)
        By input position, with lists expanded; NaN for a feature that is not usable.
    """
    learner = as_learner(estimator)
    with open_executor(n_jobs, verbose) as executor:
        training = open_training(*adopt(executor, X, y, sample_weight, None))
        return measure_features(Job(training.weighted(class_weight), executor), quality, learner)


def measure_features(job: Job, quality: Any, learner: Learner) -> np.ndarray:
    if isinstance(measure := as_measure(quality, job.training.classes), np.ndarray):
        raise DsubError("quality must name a measure or be a function; an array is the result already")
    return survey_features(job, learner, measure).quality
