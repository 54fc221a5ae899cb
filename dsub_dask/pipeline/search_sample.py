"""The search's first stage: read its rows once, and score every feature in every fold."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from dsub_dask.data.dataset import Dataset
from dsub_dask.data.screening import screen
from dsub_dask.learners.base import Learner
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.quality import CustomMeasure, Measure, measure_columns
from dsub_dask.methods.search import Split
from dsub_dask.methods.target import Target
from dsub_dask.pipeline.executor import Handle
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.plan import column_blocks

# The share of a process's memory that the sample may take if it is to be kept for the trials.
_KEPT_SHARE = 0.25

_CUSTOM_BLOCK_COLUMNS = 512


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that the search sees (None for all), their labels, and the folds among them."""

    rows: np.ndarray | None
    target: Target
    splits: list[Split]


@dataclass(frozen=True, eq=False)
class SampleSurvey:
    """The features that are usable in the sample, of some or all blocks.

    Attributes
    ----------
    features, n_categories : int64 arrays of shape (usable,)
    quality : float64 array of shape (scorers, folds, usable)
        Measured on each fold's training rows alone.
    """

    features: np.ndarray
    n_categories: np.ndarray
    quality: np.ndarray


# What a block's task returns: its survey, and the sample's values of its usable features if they are kept.
type SampleBlock = tuple[SampleSurvey, Columns | None]


def survey_sample(
    job: Job, sample: Sample, shared: Handle, measure: Measure | np.ndarray, scorers: list[Learner]
) -> tuple[SampleSurvey, list[tuple[np.ndarray, Handle]]]:
    """Also returns each `SampleBlock` with its usable features, unless memory is too short to keep them."""
    executor, dataset = job.executor, job.training.dataset
    readable = dataset.readable()
    if isinstance(measure, CustomMeasure):
        # A user's function may round differently in blocks of another width, so the width is fixed.
        blocks = np.split(readable, range(_CUSTOM_BLOCK_COLUMNS, len(readable), _CUSTOM_BLOCK_COLUMNS))
    else:
        blocks = column_blocks(job, readable, is_slow=True)
    sample_bytes = len(sample.target) * len(readable) * int(dataset.item_bytes().max())
    keep = sample_bytes <= _KEPT_SHARE * executor.memory
    recipe = executor.share((measure, scorers, keep))
    calls = [(job.reader(features), shared, features, recipe) for features in blocks]
    parts: list[Any] = [None] * len(calls)
    handles = executor.start(
        "Scoring in folds", _score_folds, calls, receive=parts.__setitem__, pick=itemgetter(0)
    )
    whole = SampleSurvey(
        *(np.concatenate([vars(part)[name] for part in parts], -1) for name in vars(parts[0]))
    )
    return whole, [(part.features, handle) for part, handle in zip(parts, handles, strict=True) if keep]


def _score_folds(
    dataset: Dataset, sample: Sample, features: np.ndarray, recipe: tuple[Any, list[Learner], bool]
) -> SampleBlock:
    measure, scorers, keep = recipe
    if sample.rows is not None:
        dataset = dataset.take_rows(sample.rows)
    block = dataset.read(features)
    usable, _ = screen(dataset, features, block)
    columns = block.columns() if usable.all() else block.columns().take(np.flatnonzero(usable))
    quality = np.empty((len(scorers), len(sample.splits), len(columns)))
    if isinstance(measure, np.ndarray):
        quality[:] = measure[features[usable]]
    elif len(columns):
        for fold, split in enumerate(sample.splits):
            trained, target = columns.take_rows(split.trained), sample.target.take(split.trained)
            for place, scorer in enumerate(scorers):
                quality[place, fold] = measure_columns(measure, trained, target, scorer)
    return SampleSurvey(features[usable], columns.n_categories, quality), columns if keep else None
