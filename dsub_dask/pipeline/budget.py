"""The memory that training takes: which columns stay, which members share a task, and what is refused."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dsub_dask.errors import DsubError
from dsub_dask.learners.base import Learner
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.memory import in_units
from dsub_dask.pipeline.plan import task_room, tasks_at_once

# Kept columns may take this share of a process's room. Picking out the inputs and joining them copies them.
_KEPT_SHARE = 0.3

# What is suggested leaves some slack, as free memory varies between runs.
_SUGGESTED_SHARE = 0.9

# Fewer values than this, summed over a group's members, are not worth a further task.
_SMALLEST_GROUP_WORK = 1 << 19

# A checkpoint saves a group when it ends, so with one the groups are smaller.
_CHECKPOINTED_GROUPS_PER_SLOT = 4


@dataclass(frozen=True, eq=False)
class Budget:
    """Estimates for one ensemble. Widths count terms where the learner expands text, else columns.

    Attributes
    ----------
    item_bytes : int
        The size of a value as read.
    width, n_inputs : int
        Of the largest subspace, and of all together.
    """

    job: Job
    learner: Learner
    sampling: RowSampling
    item_bytes: int
    n_members: int
    width: int
    n_inputs: int

    @classmethod
    def before_reading(cls, job: Job, learner: Learner, sampling: RowSampling) -> Self:
        """For one member that holds every feature, in the type that the table declares."""
        dataset = job.training.dataset
        n_features = len(dataset.features)
        return cls(job, learner, sampling, int(dataset.item_bytes().max()), 1, n_features, n_features)

    @cached_property
    def room(self) -> int:
        return task_room(self.job)

    @property
    def takes_all(self) -> bool:
        return self.sampling.takes_all(self._n_rows)

    @property
    def together(self) -> bool:
        """Whether all members go to one task."""
        return self.learner.trains_together and (self.takes_all or self.learner.shares_rows)

    @property
    def _n_rows(self) -> int:
        return len(self.job.training.target)

    def kept_bytes(self, n_columns: int) -> int:
        """Columns as they wait for training: prepared, unless each member will prepare its own rows."""
        if not self.takes_all:
            return n_columns * self._n_rows * self.item_bytes
        return self._prepared_bytes(self._n_rows, n_columns)

    def can_keep(self, n_columns: int) -> bool:
        """Whether the workers can hold `n_columns` between them, and each of them all the inputs."""
        share = _KEPT_SHARE * self.room
        return (
            self.kept_bytes(n_columns) <= share * self.job.executor.n_processes
            and self.kept_bytes(self.n_inputs) <= share
            and self.kept_bytes(self.n_inputs) + self.task_bytes(1, kept=True) <= self.room
        )

    def task_bytes(self, n_members: int, kept: bool = False) -> int:
        """The peak of a task that trains `n_members`, or all if they train together."""
        n_rows, learner = self._n_rows, self.learner
        union = self.n_inputs if self.together else min(self.n_inputs, n_members * self.width)
        if self.takes_all or self.together:
            prepared, training = self._prepared_bytes(n_rows, union), self._training_bytes(n_rows, union)
            if not self.together:
                training = min(training, n_members * self._training_bytes(n_rows, self.width))
            return prepared + max(prepared, training) + self._members_bytes(n_members, n_rows)
        sample = self.sampling.size(n_rows)
        held_rows = n_rows if kept else min(n_rows, n_members * sample)
        own = self._prepared_bytes(sample, self.width) + self._training_bytes(sample, self.width)
        row_lists = 32 * n_members * sample
        if learner.summarises and not kept:
            return n_members * own + row_lists + 2 * held_rows * self.item_bytes
        return (
            (union * held_rows + self.width * sample) * self.item_bytes
            + own
            + row_lists
            + self._members_bytes(n_members, sample)
        )

    def groups(self, members: Sequence[int], kept: bool) -> tuple[list[list[int]], int]:
        """Runs of consecutive `members`, as long as balance and memory allow, and how many run at once."""
        if self.together:
            return [list(members)], 1
        room = self.room - (self.kept_bytes(self.n_inputs) if kept else 0)
        at_once = tasks_at_once(self.job, room, self.task_bytes(1, kept))
        work = len(members) * self.width * self.sampling.size(self._n_rows)
        per_slot = min(self.learner.groups_per_slot, work // (self.job.executor.slots * _SMALLEST_GROUP_WORK))
        per_slot = max(per_slot, _CHECKPOINTED_GROUPS_PER_SLOT if self.job.checkpoint else 1)
        balanced = math.ceil(len(members) / (per_slot * at_once * self.job.executor.n_processes))
        size = max(1, _largest(balanced, lambda size: self.task_bytes(size, kept) <= room // at_once))
        groups = []
        for _, pairs in itertools.groupby(enumerate(members), lambda pair: pair[1] - pair[0]):
            run = [member for _, member in pairs]
            groups += [group.tolist() for group in np.array_split(run, math.ceil(len(run) / size))]
        return groups, at_once

    def check(self, n_features: int) -> None:
        """Refuse members that no worker can train. The largest holds `n_features`."""
        self.learner.check_size(self._n_rows, self.n_inputs)
        if self.task_bytes(1) <= self.room:
            return

        def fits(**changes: object) -> bool:
            return replace(self, **changes).task_bytes(1) <= _SUGGESTED_SHARE * self.room  # type: ignore[arg-type]

        def fits_features(count: int) -> bool:
            width = math.ceil(count * self.width / n_features)
            n_inputs = self.n_members * width  # Other subspaces may overlap less than these.
            return fits(width=width, n_inputs=n_inputs)

        local, fixes = self.job.executor.is_local, []
        if count := _largest(n_features, fits_features):
            fixes.append(f"max_features={count}")
        sample = self.sampling.size(self._n_rows)
        if count := _largest(
            sample - 1, lambda rows: fits(sampling=replace(self.sampling, max_samples=rows))
        ):
            fixes.append(f"max_samples={count}")
        who = f"the {self.learner.name!r} members" if self.together else f"one {self.learner.name!r} member"
        raise DsubError(
            f"training {who} on {sample:,} rows of {n_features:,} features needs about "
            f"{in_units(self.task_bytes(1))}, and {'this process' if local else 'a worker'} has "
            f"{in_units(self.room)} to spare; use {' or '.join([*fixes, 'more memory'])}"
        )

    def _prepared_bytes(self, n_rows: int, n_columns: int) -> int:
        n_classes = self.job.training.target.n_classes
        return n_columns * self.learner.prepared_bytes(n_rows, self.item_bytes, n_classes)

    def _members_bytes(self, n_members: int, n_rows: int) -> int:
        return n_members * self.learner.member_bytes(n_rows, self.width, self.job.training.target.n_classes)

    def _training_bytes(self, n_rows: int, n_columns: int) -> int:
        return self.learner.training_bytes(n_rows, n_columns, self.job.training.target.n_classes)


def _largest(limit: int, fits: Callable[[int], bool]) -> int:
    """The largest count up to `limit` that fits, or 0."""
    return bisect_left(range(1, limit + 1), True, key=lambda count: not fits(count))
