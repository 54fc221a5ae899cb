"""Predict for a table in this process, and return the answers in memory."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dsub_dask.data.binding import bind
from dsub_dask.data.table import Table
from dsub_dask.methods.threads import one_blas_thread
from dsub_dask.model.ensemble import Ensemble

_BATCH_VALUES = 1 << 20
_FILE_BATCH_VALUES = 1 << 24

# With fewer (row, slot) pairs than this, starting threads costs more than it saves.
_THREADED_WORK = 1 << 20

# Each batch encodes a text column anew, mostly under the GIL, in the time of this many pairs.
_WORK_PER_TEXT = 1 << 17


def predict_table(
    ensemble: Ensemble, table: Table, threads: int, keep_votes: bool = False, model_name: str = "the model"
) -> tuple[np.ndarray, np.ndarray]:
    """The class shares (rows, C), and the members' votes (k, rows) or an empty array."""
    binding, layout, n_rows = bind(ensemble, table, model_name), ensemble.layout, table.n_rows
    shares = np.empty((n_rows, layout.n_classes))
    votes = np.empty((layout.n_members, n_rows if keep_votes else 0), np.int32)

    @one_blas_thread()
    def predict_batch(rows: slice) -> None:
        start = rows.start
        for block in table.scan(binding.positions, rows):
            binding.encode(block)
            ballot = ensemble.vote(block.values, keep_votes)
            stop = start + len(ballot.shares)
            shares[start:stop] = ballot.shares
            if ballot.votes is not None:
                votes[:, start:stop] = ballot.votes
            start = stop

    if n_rows * len(layout.slots) < _THREADED_WORK + _WORK_PER_TEXT * len(binding.categories):
        threads = 1
    values = _BATCH_VALUES if table.in_memory else _FILE_BATCH_VALUES
    largest = max(ensemble.predictor.tile_rows, table.scan_rows, values // layout.n_inputs)
    step = max(1, math.ceil(n_rows / threads / max(1, math.ceil(n_rows / threads / largest))))
    batches = [slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
    with one_blas_thread():
        if threads == 1:
            for rows in batches:
                predict_batch(rows)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(predict_batch, batches))
    return shares, votes


def answer(ensemble: Ensemble, shares: np.ndarray, votes: np.ndarray, wanted: str) -> np.ndarray:
    """The "labels", "shares" or "votes" in the results of `predict_table`, with one row for each row."""
    if wanted == "labels":
        return ensemble.classes[shares.argmax(axis=1)]
    return shares if wanted == "shares" else votes.T
