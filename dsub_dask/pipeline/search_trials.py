"""The search's second stage: train some members in a fold, and collect their votes on its held-out rows.

A member's votes do not depend on which others share its task, so the cut may follow workers and memory.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dsub_dask.data.dataset import Dataset
from dsub_dask.errors import DsubError
from dsub_dask.learners.base import Learner, Member
from dsub_dask.learners.predictor import Layout
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.runs import union
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.pipeline.executor import Handle
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.search_sample import Sample, SampleBlock

# The bytes that a value takes while it is trained on (raw, cut by fold, prepared and as float64), and the
# share of a thread's memory that one task's values may take.
_BYTES_PER_VALUE = 40
_TASK_SHARE = 0.25
_LARGEST_TASK_VALUES = 1 << 23

# Less work than this, in values trained on by one member or another, is not worth a task of its own.
_SMALLEST_TASK_WORK = 1 << 20


@dataclass(frozen=True, eq=False)
class Trial:
    """Some members of one candidate in one fold.

    Attributes
    ----------
    members : int64 array of shape (m,)
        Their places in the whole ensemble.
    subspaces : int64 array of shape (m, n)
    """

    candidate: int
    fold: int
    learner: Learner
    members: np.ndarray
    subspaces: np.ndarray


@dataclass(frozen=True, eq=False)
class Bench:
    """What all trials of one search run on. `blocks` is empty if the sample has to be read again."""

    job: Job
    sample: Sample
    shared: Handle
    blocks: list[tuple[np.ndarray, Handle]]
    sampling: RowSampling
    n_members: int

    def votes(self, title: str, trials: list[Trial]) -> dict[tuple[int, int], np.ndarray | None]:
        """By (candidate, fold): votes of shape (members, held-out rows), or None if the learner refused."""
        tasks, calls = self._tasks(trials), []
        for task in tasks:
            features = union(*(trial.subspaces for trial in task))
            holding = [handle for held, handle in self.blocks if len(_among(features, held))]
            source = holding or self.job.reader(features)
            calls.append((source, self.shared, features, task, self.sampling, self.n_members))
        # Small trials are mostly Python, so threads would only take the GIL from each other.
        work = sum(trial.subspaces.size for trial in trials) * len(self.sample.target)
        at_once = 1 if work < 2 * _SMALLEST_TASK_WORK else None
        parts, found = defaultdict(list), self.job.executor.run(title, _run_trials, calls, at_once=at_once)
        for task, results in zip(tasks, found, strict=True):
            for trial, votes in zip(task, results, strict=True):
                parts[trial.candidate, trial.fold].append(votes)
        return {
            key: None if any(votes is None for votes in own) else np.concatenate(own)
            for key, own in parts.items()
        }

    def _tasks(self, trials: list[Trial]) -> list[list[Trial]]:
        """Trials of one fold share a task, and so reads and sorts, as far as memory and balance allow."""
        executor, n_rows = self.job.executor, len(self.sample.target)
        fitting = _TASK_SHARE * executor.memory / executor.threads / _BYTES_PER_VALUE
        most_columns = int(min(fitting, _LARGEST_TASK_VALUES)) // n_rows
        n_slots = sum(trial.subspaces.size for trial in trials)
        # Reading again costs more than an idle thread does.
        n_wanted = executor.slots * (3 if self.blocks else 1) if executor.slots > 1 else 1
        most_slots = max(n_slots // n_wanted, _SMALLEST_TASK_WORK // n_rows)
        tasks: list[list[Trial]] = []
        held, slots = np.empty(0, np.int64), 0
        for trial in _cut(trials, most_columns, most_slots):
            held, slots = union(held, trial.subspaces), slots + trial.subspaces.size
            if not tasks or tasks[-1][0].fold != trial.fold or len(held) > most_columns or slots > most_slots:
                tasks.append([])
                held, slots = union(trial.subspaces), trial.subspaces.size
            tasks[-1].append(trial)
        return tasks


def _cut(trials: list[Trial], most_columns: int, most_slots: int) -> Iterator[Trial]:
    """Halve each trial until it is small enough, or down to one member."""
    for trial in trials:
        size = trial.subspaces.size
        fits = size <= most_slots and (size <= most_columns or len(union(trial.subspaces)) <= most_columns)
        if fits or len(trial.members) == 1:
            yield trial
            continue
        halves = zip(np.array_split(trial.members, 2), np.array_split(trial.subspaces, 2), strict=True)
        parts = [replace(trial, members=members, subspaces=subspaces) for members, subspaces in halves]
        yield from _cut(parts, most_columns, most_slots)


def _among(features: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Those of the ascending `features` that lie in a block, which holds a run of the usable ones."""
    if not len(held):
        return held
    return features[np.searchsorted(features, held[0]) : np.searchsorted(features, held[-1], "right")]


def _sample_columns(source: Dataset | list[SampleBlock], sample: Sample, features: np.ndarray) -> Columns:
    if isinstance(source, Dataset):
        return source.read(features, sample.rows).columns()
    return Columns.join(
        [
            columns.take(np.searchsorted(survey.features, _among(features, survey.features)))
            for survey, columns in source
            if columns is not None
        ]
    )


def _run_trials(
    source: Dataset | list[SampleBlock],
    sample: Sample,
    features: np.ndarray,
    trials: list[Trial],
    sampling: RowSampling,
    n_members: int,
) -> list[np.ndarray | None]:
    """The `trials` are all of one fold."""
    split = sample.splits[trials[0].fold]
    columns = _sample_columns(source, sample, features)
    trained, tested = columns.take_rows(split.trained), columns.take_rows(split.tested)
    del columns
    target = sample.target.take(split.trained)
    results: list[np.ndarray | None] = []
    prepared_by, prepared, own = None, None, features
    for trial in trials:
        learner = trial.learner
        held, slots = np.unique(trial.subspaces, return_inverse=True)
        subspaces, places = list(slots.reshape(trial.subspaces.shape)), np.searchsorted(features, held)
        members = [Member(int(index), slots) for index, slots in zip(trial.members, subspaces, strict=True)]
        try:
            if sampling.takes_all(len(target)):
                if prepared_by != learner.name:
                    alike = [other.subspaces for other in trials if other.learner.name == learner.name]
                    own = union(*alike)
                    prepared = learner.prepare(trained.take(np.searchsorted(features, own)), target)
                    prepared_by = learner.name
                assert prepared is not None
                arrays = learner.train(prepared.take(np.searchsorted(own, held)), target, members)
            else:
                drawn = sampling.rows(target.codes, trial.members.tolist(), n_members)
                members = [replace(member, rows=rows) for member, rows in zip(members, drawn, strict=True)]
                arrays = learner.train_on_samples(trained.take(places), target, members)
            layout = Layout.of(subspaces, trained.n_categories[places], target.n_classes)
            results.append(learner.trial_votes(arrays, layout, tested.take(places)))
        except Exception as error:
            if not (isinstance(error, DsubError) or learner.is_refusal(error)):
                raise
            # A user's estimator may need more rows than a fold has, or more features than a small subspace.
            # If it cannot be fitted at all, the final fit says why.
            results.append(None)
    return results
