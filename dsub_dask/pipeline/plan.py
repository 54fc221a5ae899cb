"""How columns are cut into tasks. A plan follows the workers and their memory; no result depends on it."""

import math

import numpy as np

from dsub_dask.pipeline.job import Job

_LARGEST_BLOCK_BYTES = 64 << 20
_SMALLEST_BLOCK_VALUES = 1 << 15
_BLOCKS_PER_SLOT = 2

# A worker reads and scores about this many values in the time that a scheduler spends on one block.
_VALUES_PER_SCHEDULED_BLOCK = 300_000

# A block is there as read, again without its unusable columns, and as prepared at up to twice that size.
_BLOCK_COPIES = 4

# For each row: what a process derives from the labels, and what a measure needs for the column in hand.
_LABEL_BYTES = 24
_SCORING_BYTES = 40

# A null turns small integers into float32, and only reading tells whether there is one.
NULLABLE_BYTES = 4


def task_room(job: Job) -> int:
    """The bytes that the tasks of one process may fill, beside the labels and the files' footers."""
    dataset, room = job.training.dataset, job.executor.room
    resident = _LABEL_BYTES * dataset.n_rows + dataset.table.overhead_bytes
    return max(room - resident, room // 8)


def tasks_at_once(job: Job, room: int, task_bytes: int) -> int:
    """How many such tasks one process can run together; one that is too large runs alone."""
    return max(1, min(job.executor.threads, room // max(1, task_bytes)))


def column_bytes(job: Job, features: np.ndarray) -> int:
    """The most that one of `features` can take in a block."""
    dataset = job.training.dataset
    return dataset.n_rows * int(dataset.item_bytes()[features].max(initial=NULLABLE_BYTES))


def block_width(room: int, bytes_each: int) -> int:
    """The columns that a task with `room` to itself reads at a time."""
    return max(1, min(_LARGEST_BLOCK_BYTES, room // _BLOCK_COPIES) // bytes_each)


def balanced_blocks(n_values: int, slots: int, is_local: bool, is_slow: bool) -> int:
    """The number of blocks that keeps `slots` busy. `is_slow` work takes far longer than the reading."""
    count = min(_BLOCKS_PER_SLOT * slots, n_values // _SMALLEST_BLOCK_VALUES)
    if not (is_local or is_slow):
        # The scheduler takes one task at a time. Past this count it would need longer than a block does.
        worthwhile = math.isqrt(n_values // _VALUES_PER_SCHEDULED_BLOCK)
        count = min(count, max(2, worthwhile if worthwhile < slots else worthwhile // slots * slots))
    return max(1, count)


def column_blocks(job: Job, features: np.ndarray, is_slow: bool = False) -> list[np.ndarray]:
    """Cut `features` into runs that give every slot work and fit its memory."""
    if not len(features):
        return []
    executor, dataset = job.executor, job.training.dataset
    width = block_width(_scoring_room(job) // executor.threads, column_bytes(job, features))
    for_balance = balanced_blocks(len(features) * dataset.n_rows, executor.slots, executor.is_local, is_slow)
    width = min(width, math.ceil(len(features) / for_balance))
    cuts = np.searchsorted(dataset.positions[features], dataset.table.preferred_cuts())
    # A block within one column shard opens one file, which is worth up to twice the tasks.
    runs = np.split(features, cuts) if len(cuts) * width < len(features) else [features]
    return [block for run in runs if len(run) for block in np.array_split(run, math.ceil(len(run) / width))]


def blocks_at_once(job: Job, blocks: list[np.ndarray]) -> int:
    """Fewer than the threads where single columns are too long to give every thread one."""
    widest = max(blocks, key=len, default=np.empty(0, np.int64))
    block_bytes = _BLOCK_COPIES * len(widest) * column_bytes(job, widest)
    return tasks_at_once(job, task_room(job), block_bytes + _SCORING_BYTES * job.training.dataset.n_rows)


def _scoring_room(job: Job) -> int:
    """Half, as the other may fill with the columns that are kept for training."""
    return task_room(job) // 2
