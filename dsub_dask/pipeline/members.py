"""The training stage: from subspaces to a frozen predictor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsub_dask.data.binding import known_categories
from dsub_dask.data.dataset import Dataset
from dsub_dask.learners.base import Learner, Member
from dsub_dask.learners.predictor import Arrays, Layout, Predictor, join_arrays
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.methods.target import Target
from dsub_dask.model.ensemble import Categories
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.plan import keeps_columns, member_groups
from dsub_dask.pipeline.survey import Keep, Survey


@dataclass(frozen=True, eq=False)
class Course:
    """What every training task is told.

    Attributes
    ----------
    inputs : int64 array
        The features that the layout's slots point to.
    """

    learner: Learner
    inputs: np.ndarray
    layout: Layout
    sampling: RowSampling
    categories: Categories

    def members(self, group: list[int], codes: np.ndarray) -> tuple[np.ndarray, list[Member]]:
        """The inputs that a group holds, and its members with their columns counted among those."""
        starts = self.layout.starts
        subspaces = [self.layout.slots[starts[index] : starts[index + 1]] for index in group]
        held = np.unique(np.concatenate(subspaces))
        samples: Sequence[np.ndarray | None] = [None] * len(group)
        if not self.sampling.takes_all(len(codes)):
            samples = self.sampling.rows(codes, group, self.layout.n_members)
        return held, [
            Member(index, np.searchsorted(held, subspace), rows)
            for index, subspace, rows in zip(group, subspaces, samples, strict=True)
        ]


def what_to_keep(job: Job, learner: Learner, sampling: RowSampling) -> Keep:
    prepared = sampling.takes_all(len(job.training.target))
    if not keeps_columns(job, learner, prepared):
        return Keep.NOTHING
    return Keep.PREPARED if prepared else Keep.COLUMNS


def train_members(
    job: Job, learner: Learner, survey: Survey, subspaces: Sequence[np.ndarray], sampling: RowSampling
) -> tuple[np.ndarray, Predictor]:
    """Train one member on each subspace; return the ensemble's inputs and its predictor."""
    executor, target = job.executor, job.training.target
    flat = np.concatenate(subspaces)
    is_input = np.bincount(flat, minlength=len(survey.quality)) > 0
    inputs, places = np.flatnonzero(is_input), np.cumsum(is_input) - 1
    categories = {feature: names for feature, names in survey.categories.items() if is_input[feature]}
    n_categories = np.zeros(len(inputs), np.int64)
    n_categories[places[list(categories)]] = [len(names) for names in categories.values()]
    layout = Layout.of([places[subspace] for subspace in subspaces], n_categories, target.n_classes)
    learner.check_size(len(target), len(inputs), target.n_classes)

    course = executor.share(Course(learner, inputs, layout, sampling, categories))
    if learner.trains_together and (sampling.takes_all(len(target)) or learner.stores_rows):
        groups = [list(range(layout.n_members))]
    else:
        groups = member_groups(job, learner, layout.n_members, alone=survey.keep is Keep.NOTHING)
    if survey.keep is Keep.NOTHING:
        held = [np.unique(np.concatenate([subspaces[index] for index in group])) for group in groups]
        calls = [
            (job.reader(read), job.target, course, group) for read, group in zip(held, groups, strict=True)
        ]
        parts = executor.run("Training members", _read_and_train, calls)
    else:
        blocks = [(handle, np.flatnonzero(is_input[features])) for features, handle in survey.blocks]
        survey.blocks.clear()
        pieces = executor.start(None, _take_inputs, [block for block in blocks if len(block[1])])
        del blocks
        (joined,) = executor.start(None, _join_inputs, [(pieces,)])
        del pieces
        parts = executor.run(
            "Training members", _train_kept, [(joined, job.target, course, group) for group in groups]
        )
    return inputs, learner.freeze(join_arrays(parts), layout)


def _take_inputs(surveyed: tuple[Any, Any], places: np.ndarray) -> Any:
    kept = surveyed[1]
    return kept if len(places) == len(kept) else kept.take(places)


def _join_inputs(pieces: list[Any]) -> Any:
    return type(pieces[0]).join(pieces)


def _train_kept(kept: Any, target: Target, course: Course, group: list[int]) -> Arrays:
    held, members = course.members(group, target.codes)
    if 2 * len(held) > len(kept):  # A copy of most of the columns would only cost memory.
        members = [Member(member.index, held[member.columns], member.rows) for member in members]
    else:
        kept = kept.take(held)
    if members[0].rows is None:
        return course.learner.train(kept, target, members)
    return course.learner.train_on_samples(kept, target, members)


def _read_and_train(dataset: Dataset, target: Target, course: Course, group: list[int]) -> Arrays:
    held, members = course.members(group, target.codes)
    learner, features = course.learner, course.inputs[held]
    if members[0].rows is None:
        return learner.train(learner.prepare(_read(dataset, features, course, None), target), target, members)
    if learner.stores_rows:
        return learner.train_on_samples(_read(dataset, features, course, None), target, members)
    rows = np.unique(np.concatenate([member.rows for member in members if member.rows is not None]))
    members = [Member(member.index, member.columns, np.searchsorted(rows, member.rows)) for member in members]  # type: ignore[arg-type]
    return learner.train_on_samples(_read(dataset, features, course, rows), target.take(rows), members)


def _read(dataset: Dataset, features: np.ndarray, course: Course, rows: np.ndarray | None) -> Columns:
    block = dataset.read(features, rows)
    block.recode(known_categories(features, course.categories))
    return block.columns()
