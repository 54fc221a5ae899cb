"""The first stage: read each block of columns once, screen it, score it, and keep what training needs."""

from dataclasses import dataclass
from enum import Enum, auto
from operator import attrgetter
from typing import Any, Self

import numpy as np

from dsub_dask.data.dataset import Dataset
from dsub_dask.data.screening import screen
from dsub_dask.learners.base import Learner
from dsub_dask.learners.predictor import Arrays
from dsub_dask.methods.quality import CustomMeasure, Measure, measure_columns
from dsub_dask.methods.target import Target
from dsub_dask.model.ensemble import Categories
from dsub_dask.model.features import Kind
from dsub_dask.pipeline.checkpoint import Checkpoint
from dsub_dask.pipeline.executor import Handle
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.plan import blocks_at_once, column_blocks
from dsub_dask.pipeline.reading import reading_call
from dsub_dask.pipeline.training import Piece

_CUSTOM_BLOCK_VALUES = 1 << 21


class Keep(Enum):
    """What stays on the workers for the training stage."""

    NOTHING = auto()
    COLUMNS = auto()
    PREPARED = auto()


@dataclass(frozen=True, eq=False)
class Findings:
    """What a block reports to the coordinating process. `features` are the usable ones of those `read`."""

    read: np.ndarray
    features: np.ndarray
    quality: np.ndarray
    categories: Categories
    left_out: dict[int, str]
    item_bytes: int

    @classmethod
    def of_entry(cls, facts: dict[str, Any], arrays: Arrays) -> Self:
        notes = dict(facts["categories"]), dict(facts["left_out"]), facts["item_bytes"]
        return cls(arrays["read"], arrays["features"], arrays["quality"], *notes)

    def save(self, checkpoint: Checkpoint) -> None:
        facts = {"categories": list(self.categories.items()), "left_out": list(self.left_out.items())}
        arrays = {"read": self.read, "features": self.features, "quality": self.quality}
        checkpoint.save(self.read[0], self.read[-1], facts | {"item_bytes": self.item_bytes}, arrays)


@dataclass(frozen=True, eq=False)
class _Surveyed(Piece):
    """What a block keeps, if anything, with its findings."""

    findings: Findings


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
        Each handle is the `Piece` that a block kept. Training empties the list.
    item_bytes : int
        The size of the widest value as it was read.
    """

    quality: np.ndarray
    categories: Categories
    left_out: dict[int, str]
    keep: Keep
    blocks: list[tuple[np.ndarray, Handle]]
    item_bytes: int = 8


def survey_features(job: Job, learner: Learner, measure: Measure | None, keep: Keep = Keep.NOTHING) -> Survey:
    dataset = job.training.dataset
    learner.check_classes(job.training.classes)
    # Nothing tells whether a user's function has changed, so its scores are never reused.
    checkpoint = Checkpoint()
    if not isinstance(measure, CustomMeasure):
        checkpoint = Checkpoint.of(job, "quality", measure, learner if measure == "accuracy" else None)
    restored = [Findings.of_entry(*entry) for entry in checkpoint.entries()]
    unread = dataset.readable()
    if restored:
        unread = np.setdiff1d(unread, np.concatenate([findings.read for findings in restored]))
        keep = Keep.NOTHING
    found, handles = _survey_blocks(
        job, _blocks(job, unread, learner, measure), (learner, measure, keep), checkpoint
    )

    quality = np.full(len(dataset.features), np.nan)
    categories: Categories = {}
    others = dataset.features.starts[:-1][dataset.features.kinds == Kind.OTHER]
    left_out = dict.fromkeys(others.tolist(), "it is nested or binary")
    for findings in restored + found:
        quality[findings.features] = findings.quality
        categories |= findings.categories
        left_out |= findings.left_out
    kept = [(f.features, handle) for f, handle in zip(found, handles, strict=True) if handle is not None]
    item_bytes = max((findings.item_bytes for findings in restored + found), default=1)
    return Survey(quality, categories, dict(sorted(left_out.items())), keep, kept, item_bytes)


def _blocks(job: Job, features: np.ndarray, learner: Learner, measure: Measure | None) -> list[np.ndarray]:
    if not isinstance(measure, CustomMeasure):
        return column_blocks(job, features, is_slow=measure == "accuracy" and not learner.summarises)
    # A user's function may round differently in blocks of another width, so the width is fixed.
    width = int(np.clip(_CUSTOM_BLOCK_VALUES // job.training.dataset.n_rows, 1, 1024))
    return [features[start : start + width] for start in range(0, len(features), width)]


def _survey_blocks(
    job: Job, blocks: list[np.ndarray], recipe: tuple[Learner, Measure | None, Keep], checkpoint: Checkpoint
) -> tuple[list[Findings], list[Handle]]:
    found: list[Any] = [None] * len(blocks)
    keeps = recipe[2] is not Keep.NOTHING

    def receive(index: int, result: Any) -> None:
        found[index] = result if keeps else result.findings
        found[index].save(checkpoint)

    shared = job.executor.share(recipe)
    handles = job.executor.start(
        "Scoring features",
        _survey_block,
        [reading_call(job, features, job.target, features, shared) for features in blocks],
        at_once=blocks_at_once(job, blocks),
        receive=receive,
        pick=attrgetter("findings") if keeps else None,
    )
    return found, handles


def _survey_block(
    dataset: Dataset, target: Target, features: np.ndarray, recipe: tuple[Learner, Measure | None, Keep]
) -> _Surveyed:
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
    findings = Findings(features, features[usable], quality, categories, left_out, block.values.itemsize)
    return _Surveyed(findings.features, columns if keep is Keep.COLUMNS else prepared, findings)
