"""The training stage: find the members' columns, cut the members into tasks, and freeze the results."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dsub_dask.learners.base import Learner
from dsub_dask.learners.predictor import Arrays, Layout, Predictor, join_arrays
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.methods.terms import MAX_INDICATORS
from dsub_dask.methods.threads import one_blas_thread
from dsub_dask.pipeline.budget import Budget
from dsub_dask.pipeline.checkpoint import Checkpoint
from dsub_dask.pipeline.executor import Call, Handle
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.plan import NULLABLE_BYTES, block_width, blocks_at_once, column_blocks
from dsub_dask.pipeline.reading import reading_call
from dsub_dask.pipeline.survey import Keep, Survey
from dsub_dask.pipeline.training import (
    Course,
    Piece,
    read_and_train,
    read_inputs,
    take_inputs,
    train_on_pieces,
)


def what_to_keep(job: Job, learner: Learner, sampling: RowSampling, n_inputs: int | None = None) -> Keep:
    """What scoring should leave on the workers, if the members will hold at most `n_inputs` features."""
    budget = Budget.before_reading(job, learner, sampling)
    n_features = budget.n_inputs
    budget = replace(
        budget, item_bytes=max(budget.item_bytes, NULLABLE_BYTES), width=1, n_inputs=n_inputs or n_features
    )
    if not budget.can_keep(n_features):
        return Keep.NOTHING
    return Keep.PREPARED if budget.takes_all else Keep.COLUMNS


def train_members(
    job: Job, learner: Learner, survey: Survey, subspaces: Sequence[np.ndarray], sampling: RowSampling
) -> tuple[np.ndarray, Predictor]:
    """Train one member on each subspace; return the ensemble's inputs and its predictor."""
    is_input = np.bincount(np.concatenate(subspaces), minlength=len(survey.quality)) > 0
    inputs, places = np.flatnonzero(is_input), np.cumsum(is_input) - 1
    categories = {feature: names for feature, names in survey.categories.items() if is_input[feature]}
    n_categories = np.zeros(len(inputs), np.int64)
    n_categories[places[list(categories)]] = [len(names) for names in categories.values()]
    layout = Layout.of(
        [places[subspace] for subspace in subspaces], n_categories, job.training.target.n_classes
    )
    course = Course(learner, inputs, layout, sampling, categories)

    terms = n_categories.clip(1, MAX_INDICATORS + 1 if learner.expands_text else 1)
    width = int(np.add.reduceat(terms[layout.slots], layout.starts[:-1]).max())
    budget = Budget(job, learner, sampling, survey.item_bytes, layout.n_members, width, int(terms.sum()))
    budget.check(int(layout.sizes.max()))

    checkpoint = Checkpoint.of(job, "members", learner, sampling, inputs, layout.slots, layout.sizes)
    parts, untrained = _restore(checkpoint, layout.n_members)
    if untrained:
        parts |= _train(budget, survey, course, untrained, checkpoint)
    with one_blas_thread():
        return inputs, learner.freeze(join_arrays([parts.pop(first) for first in sorted(parts)]), layout)


def _restore(checkpoint: Checkpoint, n_members: int) -> tuple[dict[int, Arrays], list[int]]:
    """The saved groups by their first member, and the members that are in none."""
    parts, trained = {}, np.zeros(n_members, bool)
    for facts, arrays in checkpoint.entries():
        if not trained[facts["members"]].any():  # Runs with other workers cut other groups.
            parts[facts["members"][0]] = arrays
            trained[facts["members"]] = True
    return parts, np.flatnonzero(~trained).tolist()


def _train(
    budget: Budget, survey: Survey, course: Course, members: list[int], checkpoint: Checkpoint
) -> dict[int, Arrays]:
    job = budget.job
    shared = job.executor.share(course)
    pieces = _input_pieces(budget, survey, course, shared, course.features(members))
    groups, at_once = budget.groups(members, kept=bool(pieces))
    calls: list[Call] = []
    for group in groups:
        if pieces:
            calls.append((_pieces_for(pieces, course, group), job.target, shared, group))
        else:
            n_rows = len(job.training.target)
            held_rows = min(n_rows, len(group) * course.sampling.size(n_rows))
            width = block_width(budget.room // at_once, held_rows * budget.item_bytes)
            calls.append(reading_call(job, course.features(group), job.target, shared, group, width))
    parts = {}

    def receive(index: int, arrays: Arrays) -> None:
        group = groups[index]
        parts[group[0]] = arrays
        checkpoint.save(group[0], group[-1], {"members": group}, arrays)

    task = train_on_pieces if pieces else read_and_train
    # Placed all at once, too many tasks would go where the pieces first lie.
    job.executor.start("Training members", task, calls, at_once=at_once, receive=receive, paced=bool(pieces))
    return parts


def _input_pieces(
    budget: Budget, survey: Survey, course: Course, shared: Handle, needed: np.ndarray
) -> list[tuple[int, Handle]]:
    """Pieces that hold the `needed` features, each with its first; none if each task is to read its own."""
    job, executor = budget.job, budget.job.executor
    blocks = [(features, handle) for features, handle in survey.blocks if len(features)]
    survey.blocks.clear()
    fits = budget.can_keep(budget.n_inputs) or (budget.together and course.learner.summarises)
    if blocks and fits and survey.keep is (Keep.PREPARED if budget.takes_all else Keep.COLUMNS):
        used = _holders([int(features[0]) for features, _ in blocks], needed)
        firsts = [int(blocks[index][0][0]) for index in used]
        handles = [blocks[index][1] for index in used]
        blocks.clear()
        if not course.learner.summarises or survey.keep is Keep.COLUMNS:  # Summaries cost less than a task.
            handles = executor.derive(take_inputs, [(handle, shared) for handle in handles])
    # On a cluster, reading a group's columns costs less than sending every worker all of them.
    elif fits and (budget.together or (executor.is_local and budget.takes_all)):
        blocks.clear()
        runs = column_blocks(job, needed)
        firsts = [int(run[0]) for run in runs]
        calls = [reading_call(job, run, job.target, shared, run) for run in runs]
        handles = executor.start("Reading inputs", read_inputs, calls, at_once=blocks_at_once(job, runs))
    else:
        return []
    if not executor.is_local:
        return list(zip(firsts, handles, strict=True))
    job.training.dataset.table.release()  # The join is a fit's peak.
    # Threads share one join, of which a group that holds most inputs needs no copy.
    return [(0, Piece.join(handles))]


def _pieces_for(pieces: list[tuple[int, Handle]], course: Course, group: list[int]) -> list[Handle]:
    firsts = [first for first, _ in pieces]
    used = [0] if len(pieces) == 1 else _holders(firsts, course.features(group))
    return [pieces[index][1] for index in used]


def _holders(firsts: list[int], features: np.ndarray) -> list[int]:
    """Which of the runs that start at `firsts` contain any of `features`."""
    return np.unique(np.searchsorted(firsts, features, side="right") - 1).tolist()
