"""Test an ensemble on labelled rows. Tasks return counts, so no process holds every prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import logit

from dsub_dask.data.binding import Binding, bind
from dsub_dask.data.table import Table
from dsub_dask.methods.runs import run_starts
from dsub_dask.methods.target import Target
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.pipeline.collections import ClusterTable
from dsub_dask.pipeline.executor import Executor, Handle, ThreadExecutor

_BATCH_VALUES = 1 << 23

# Above this many probabilities, near ones are counted together, in about ten thousand steps.
_EXACT_SCORES = 1 << 22
_STEPS_PER_UNIT = 1024


@dataclass(frozen=True, eq=False)
class Tally:
    """The summed weight of the rows with each outcome.

    Attributes
    ----------
    pairs : array of shape (3, m)
        True class, predicted class and weight.
    scores : list of arrays of shape (3, m)
        For each of the model's classes: the distinct scores in ascending order, the weight of the class's
        rows that got each, and that of the other rows.
    """

    pairs: np.ndarray
    scores: list[np.ndarray]

    @property
    def accuracy(self) -> float:
        true, predicted, weights = self.pairs
        return float(np.average(true == predicted, weights=weights))


@dataclass(frozen=True, eq=False)
class _Exam:
    ensemble: Ensemble
    binding: Binding
    rounded: bool


@dataclass(frozen=True, eq=False)
class _Batch:
    rows: slice | np.ndarray
    target: Target


def tally_predictions(
    executor: Executor, ensemble: Ensemble, table: Table, rows: np.ndarray | None, target: Target
) -> Tally:
    """Predict the ascending `rows` of `table`, whose labels are `target`, coded as the model's classes."""
    n_classes = len(ensemble.classes)
    exam = _Exam(ensemble, bind(ensemble, table), len(target) * n_classes > _EXACT_SCORES)
    parts: Sequence[Handle]
    if isinstance(table, ClusterTable):
        parts, sizes = table.partitions, table.sizes
    else:
        if table.in_memory and not executor.is_local:
            executor = ThreadExecutor(1, executor.verbose)
        parts, sizes = [executor.share(table)], [table.n_rows]

    # The batches do not follow the workers, because weights are summed within each.
    step = max(table.scan_rows * len(target) // table.n_rows, _BATCH_VALUES // ensemble.layout.n_inputs)
    step = max(ensemble.predictor.tile_rows, min(step, _BATCH_VALUES // n_classes))
    starts = run_starts(np.array(sizes))
    firsts = starts if rows is None else np.searchsorted(rows, starts)
    shared, calls = executor.share(exam), []
    for part, start, first, stop in zip(
        parts, starts.tolist(), firsts.tolist(), firsts[1:].tolist(), strict=False
    ):
        for low in range(first, stop, step):
            high = min(low + step, stop)
            own = slice(low - start, high - start) if rows is None else rows[low:high] - start
            calls.append((shared, part, _Batch(own, target.take(np.arange(low, high)))))
    tallies = executor.run("Testing", _tally_batch, calls)
    by_class = zip(*(tally.scores for tally in tallies), strict=True)
    scores = [np.vstack(_totals(*np.hstack(own))) for own in by_class]
    return Tally(np.hstack([tally.pairs for tally in tallies]), scores)


def _tally_batch(exam: _Exam, table: Table, batch: _Batch) -> Tally:
    parts, target = [], batch.target
    for block in table.scan(exam.binding.positions, batch.rows):
        exam.binding.encode(block)
        parts.append(exam.ensemble.vote(block.values).shares)
    shares = np.concatenate(parts)
    keys = target.codes.astype(np.int64) * target.n_classes + shares.argmax(axis=1)
    pairs, weights = _totals(keys, target.row_weights)
    if exam.rounded:  # The steps are finest near 0 and 1, where confident models put most rows.
        shares = np.round(np.arcsinh(logit(shares).clip(-1e3, 1e3)) * _STEPS_PER_UNIT)
    scores = [
        np.vstack(
            _totals(
                column, target.row_weights * (target.codes == c), target.row_weights * (target.codes != c)
            )
        )
        for c, column in enumerate(shares.T)
    ]
    return Tally(np.vstack([*np.divmod(pairs, target.n_classes), weights]), scores)


def _totals(keys: np.ndarray, *weights: np.ndarray) -> list[np.ndarray]:
    """The distinct keys, and for each of `weights` its sum by key."""
    distinct, places = np.unique(keys, return_inverse=True)
    return [distinct, *(np.bincount(places, own) for own in weights)]
