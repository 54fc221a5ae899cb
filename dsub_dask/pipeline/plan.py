"""How the work is cut into tasks. A plan follows the workers and their memory; no result depends on it."""

import math

import numpy as np

from dsub_dask.learners.base import Learner
from dsub_dask.pipeline.job import Job

_LARGEST_BLOCK_BYTES = 64 << 20
_SMALLEST_BLOCK_VALUES = 1 << 15
_BLOCKS_PER_SLOT = 2

# The share of a process's memory that the prepared columns may take if they are to be kept.
_KEPT_SHARE = 0.25


def column_blocks(job: Job, features: np.ndarray) -> list[np.ndarray]:
    """Cut `features` into runs that give every slot work and fit its memory."""
    if not len(features):
        return []
    executor, dataset = job.executor, job.training.dataset
    column_bytes = dataset.n_rows * int(dataset.item_bytes()[features].max())
    block_bytes = min(_LARGEST_BLOCK_BYTES, executor.memory // (12 * executor.threads))
    for_memory = math.ceil(len(features) / max(1, block_bytes // column_bytes))
    for_balance = min(
        _BLOCKS_PER_SLOT * executor.slots, len(features) * dataset.n_rows // _SMALLEST_BLOCK_VALUES
    )
    return np.array_split(features, min(len(features), max(for_memory, for_balance, 1)))


def keeps_columns(job: Job, learner: Learner, prepared: bool) -> bool:
    """Whether to hold every column from scoring until training, rather than read the selected ones again."""
    dataset, n_classes = job.training.dataset, job.training.target.n_classes
    item_bytes = int(dataset.item_bytes().max())
    each = (
        learner.prepared_bytes(dataset.n_rows, item_bytes, n_classes)
        if prepared
        else dataset.n_rows * item_bytes
    )
    return each * len(dataset.features) <= _KEPT_SHARE * job.executor.memory


def member_groups(job: Job, learner: Learner, n_members: int, alone: bool) -> list[list[int]]:
    """The members that each training task takes. With `alone`, memory allows no sharing."""
    n_groups = n_members if alone else min(n_members, learner.groups_per_slot * job.executor.slots)
    return [group.tolist() for group in np.array_split(np.arange(n_members), n_groups)]
