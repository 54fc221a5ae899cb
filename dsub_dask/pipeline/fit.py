"""A whole fit: survey the features, choose subspaces in this process, train the members."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dsub_dask.errors import DsubError
from dsub_dask.learners.base import Learner
from dsub_dask.methods.quality import Measure
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.pipeline.budget import Budget
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.members import train_members, what_to_keep
from dsub_dask.pipeline.survey import Survey, survey_features

type Chooser = Callable[[np.ndarray], Sequence[np.ndarray] | np.ndarray]


def fit_ensemble(
    job: Job,
    learner: Learner,
    quality: Measure | np.ndarray | None,
    choose: Chooser,
    sampling: RowSampling,
    *,
    choosing_is_slow: bool = False,
) -> Ensemble:
    """Fit with the subspaces that `choose` makes of the features' quality (NaN where unusable).

    `quality` is a measure, ready scores, or None to learn only which features are usable.
    """
    n_inputs = None if choosing_is_slow else _check_members(job, learner, choose, sampling)
    keep = what_to_keep(job, learner, sampling, n_inputs)
    if isinstance(quality, np.ndarray):
        n_features = len(job.training.dataset.features)
        if quality.shape != (n_features,):
            raise DsubError(f"quality has the shape {quality.shape}, but there are {n_features:,} features")
        survey = survey_features(job, learner, None, keep)
        survey = replace(survey, quality=survey.quality + quality)
    else:
        survey = survey_features(job, learner, quality, keep)
    return train_ensemble(job, learner, survey, list(choose(survey.quality)), sampling)


def _check_members(job: Job, learner: Learner, choose: Chooser, sampling: RowSampling) -> int | None:
    """Refuse before any column is read what cannot be trained. Return a bound on the inputs, if it matters.

    A trial selection tells the members' size. It is skipped where even all features together would fit.
    """
    budget = Budget.before_reading(job, learner, sampling)
    n_features = budget.n_inputs
    with contextlib.suppress(DsubError):
        budget.check(n_features)
        if job.executor.is_local or budget.can_keep(n_features):
            return None
    quality, readable = np.full(n_features, np.nan), job.training.dataset.readable()
    quality[readable] = readable
    sizes = [len(subspace) for subspace in choose(quality)]
    replace(budget, n_members=len(sizes), width=max(sizes), n_inputs=max(sizes)).check(max(sizes))
    return min(n_features, sum(sizes))


def train_ensemble(
    job: Job, learner: Learner, survey: Survey, subspaces: Sequence[np.ndarray], sampling: RowSampling
) -> Ensemble:
    training = job.training
    features = training.dataset.features
    inputs, predictor = train_members(job, learner, survey, subspaces, sampling)
    left_out = dict(
        zip(features.labels(np.array(list(survey.left_out), np.int64)), survey.left_out.values(), strict=True)
    )
    return Ensemble(
        features,
        np.where(np.isnan(survey.quality), np.nan, survey.quality),  # One bit pattern for every NaN.
        inputs,
        {
            feature: survey.categories[feature]
            for feature in sorted(survey.categories.keys() & set(inputs.tolist()))
        },
        training.classes,
        training.target.priors,
        predictor,
        notes={"n_rows": len(training.target), "left_out": left_out},
    )
