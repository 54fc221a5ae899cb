"""The tasks that train members, from columns that were kept or that they read again."""

from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np

from dsub_dask.data.binding import known_categories
from dsub_dask.data.dataset import Dataset
from dsub_dask.learners.base import Learner, Member
from dsub_dask.learners.predictor import Arrays, Layout, join_arrays
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.runs import union
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.methods.target import Target
from dsub_dask.model.ensemble import Categories


@dataclass(frozen=True, eq=False)
class Piece:
    """Some ascending features, with their `Columns` or what the learner prepared of them."""

    features: np.ndarray
    values: Any

    @staticmethod
    def join(pieces: Sequence[Piece]) -> Piece:
        values = type(pieces[0].values).join([piece.values for piece in pieces])
        return Piece(np.concatenate([piece.features for piece in pieces]), values)

    def only(self, wanted: np.ndarray) -> Piece:
        """Those of its features that are among the ascending `wanted`."""
        nearest = wanted[np.searchsorted(wanted, self.features).clip(max=len(wanted) - 1)]
        places = np.flatnonzero(nearest == self.features)
        if len(places) == len(self.features):
            return self
        return Piece(self.features[places], self.values.take(places))

    def __sizeof__(self) -> int:
        """Dask places tasks and spills results by this."""
        return _array_bytes(self)


def _array_bytes(value: Any) -> int:
    return (
        sum(map(_array_bytes, vars(value).values())) if is_dataclass(value) else getattr(value, "nbytes", 0)
    )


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

    def subspace(self, index: int) -> np.ndarray:
        starts = self.layout.starts
        return self.inputs[self.layout.slots[starts[index] : starts[index + 1]]]

    def features(self, group: list[int]) -> np.ndarray:
        """The ascending features that the members of `group` hold."""
        return union(*map(self.subspace, group))

    def members(self, group: list[int], features: np.ndarray, target: Target) -> list[Member]:
        """The members of `group`, with their columns counted among `features`."""
        samples: Sequence[np.ndarray | None] = [None] * len(group)
        if not self.sampling.takes_all(len(target)):
            samples = self.sampling.rows(target.codes, group, self.layout.n_members)
        return [
            Member(index, np.searchsorted(features, self.subspace(index)), rows)
            for index, rows in zip(group, samples, strict=True)
        ]

    def read(self, dataset: Dataset, features: np.ndarray, rows: np.ndarray | None = None) -> Columns:
        block = dataset.read(features, rows)
        block.recode(known_categories(features, self.categories))
        return block.columns()


def take_inputs(piece: Piece, course: Course) -> Piece:
    return piece.only(course.inputs)


def read_inputs(dataset: Dataset, target: Target, course: Course, features: np.ndarray) -> Piece:
    columns = course.read(dataset, features)
    takes_all = course.sampling.takes_all(len(target))
    return Piece(features, course.learner.prepare(columns, target) if takes_all else columns)


def train_on_pieces(pieces: list[Piece], target: Target, course: Course, group: list[int]) -> Arrays:
    features = course.features(group)
    # Members that train together store a figure for every column that they are given.
    if (
        len(pieces) == 1
        and 2 * len(features) > len(pieces[0].features)
        and not course.learner.trains_together
    ):
        piece = pieces[0]  # A copy of most of the columns would only cost memory.
    else:
        piece = Piece.join([piece.only(features) for piece in pieces])
    members = course.members(group, piece.features, target)
    train = course.learner.train if members[0].rows is None else course.learner.train_on_samples
    return train(piece.values, target, members)


def read_and_train(dataset: Dataset, target: Target, course: Course, group: list[int], width: int) -> Arrays:
    """`width` is the number of columns to read at a time where the learner needs no more together."""
    learner, features = course.learner, course.features(group)
    if course.sampling.takes_all(len(target)) or learner.shares_rows:
        return train_on_pieces([read_inputs(dataset, target, course, features)], target, course, group)
    members = course.members(group, features, target)
    is_sampled = np.zeros(len(target), bool)
    for member in members:
        is_sampled[member.rows] = True
    rows = np.flatnonzero(is_sampled)
    members = [replace(member, rows=np.searchsorted(rows, _rows(member))) for member in members]
    sample = target.take(rows)
    if not learner.summarises:
        return learner.train_on_samples(course.read(dataset, features, rows), sample, members)

    targets = [sample.take(_rows(member)) for member in members]
    summaries: list[list[Piece]] = [[] for _ in members]
    for start in range(0, len(features), width):
        columns = course.read(dataset, features[start : start + width], rows)
        for member, own_target, pieces in zip(members, targets, summaries, strict=True):
            own = np.unique(member.columns[(member.columns >= start) & (member.columns < start + width)])
            if len(own):
                values = columns.take(own - start).take_rows(_rows(member))
                pieces.append(Piece(own, learner.prepare(values, own_target)))
    parts = []
    for member, own_target, pieces in zip(members, targets, summaries, strict=True):
        whole = Piece.join(pieces)
        prepared = whole.values.take(np.searchsorted(whole.features, member.columns))
        parts.append(learner.train(prepared, own_target, [member.alone()]))
    return join_arrays(parts)


def _rows(member: Member) -> np.ndarray:
    assert member.rows is not None
    return member.rows
