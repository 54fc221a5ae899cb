"""The first stage: read each block of columns once, screen it, score it, and keep what training needs."""

from dataclasses import dataclass
from enum import Enum, auto
from operator import itemgetter
from typing import Any

import numpy as np

from dsub_dask.data.dataset import Dataset
from dsub_dask.data.screening import screen
from dsub_dask.learners.base import Learner
from dsub_dask.methods.quality import CustomMeasure, Measure, measure_columns
from dsub_dask.methods.target import Target
from dsub_dask.model.ensemble import Categories
from dsub_dask.model.features import Kind
from dsub_dask.pipeline.executor import Handle
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.plan import column_blocks

_CUSTOM_BLOCK_VALUES = 1 << 21


class Keep(Enum):
    """What stays on the workers for the training stage."""

    NOTHING = auto()
    COLUMNS = auto()
    PREPARED = auto()


@dataclass(frozen=True, eq=False)
class Findings:
    """What a block reports to the coordinating process. `features` are its usable ones."""

    features: np.ndarray
    quality: np.ndarray
    categories: Categories
    left_out: dict[int, str]


@dataclass(frozen=True, eq=False)
class Survey:
    """The findings of all blocks.

    Attributes
    ----------
    quality : float64 array of shape (d,)
        NaN for a feature that is not usable; 0 for the others if nothing was measured.
    left_out : dict
        Why each feature that is neither usable nor constant was left out.
    blocks : list of (features, handle)
        Each handle is a pair of the block's findings and what it kept.
    """

    quality: np.ndarray
    categories: Categories
    left_out: dict[int, str]
    keep: Keep
    blocks: list[tuple[np.ndarray, Handle]]


def survey_features(job: Job, learner: Learner, measure: Measure | None, keep: Keep = Keep.NOTHING) -> Survey:
    dataset = job.training.dataset
    readable = dataset.readable()
    if isinstance(measure, CustomMeasure):
        # A user's function may round differently in blocks of another width, so the width is fixed.
        width = int(np.clip(_CUSTOM_BLOCK_VALUES // dataset.n_rows, 1, 1024))
        blocks = [readable[start : start + width] for start in range(0, len(readable), width)]
    else:
        blocks = column_blocks(job, readable)
    recipe = job.executor.share((learner, measure, keep))
    calls = [(job.reader(features), job.target, features, recipe) for features in blocks]
    handles = job.executor.start("Scoring features", _survey_block, calls)

    quality = np.full(len(dataset.features), np.nan)
    categories: Categories = {}
    others = dataset.features.starts[:-1][dataset.features.kinds == Kind.OTHER]
    left_out = dict.fromkeys(others.tolist(), "it is nested or binary")
    kept = []
    for findings, handle in zip(job.executor.gather(handles, itemgetter(0)), handles, strict=True):
        quality[findings.features] = findings.quality
        categories |= findings.categories
        left_out |= findings.left_out
        if keep is not Keep.NOTHING:
            kept.append((findings.features, handle))
    return Survey(quality, categories, dict(sorted(left_out.items())), keep, kept)


def _survey_block(
    dataset: Dataset, target: Target, features: np.ndarray, recipe: tuple[Learner, Measure | None, Keep]
) -> tuple[Findings, Any]:
    learner, measure, keep = recipe
    block = dataset.read(features)
    usable, left_out = screen(dataset, features, block)
    categories = {
        int(features[at]): names.to_pylist() for at, names in block.categories.items() if usable[at]
    }
    columns = block.columns() if usable.all() else block.columns().take(np.flatnonzero(usable))
    quality, prepared = np.zeros(len(columns)), None
    if len(columns) and keep is Keep.PREPARED:
        prepared = learner.prepare(columns, target)
    if len(columns) and measure is not None:
        quality = measure_columns(measure, columns, target, learner, prepared)
    return Findings(
        features[usable], quality, categories, left_out
    ), columns if keep is Keep.COLUMNS else prepared
