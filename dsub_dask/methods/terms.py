"""Columns as standardised numbers, for the methods that take a value as a magnitude.

A numeric column is one term. A text column is one indicator term for each of its common categories and
one for all the others. A null takes the training mean, which is 0 once standardised.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dsub_dask.methods.columns import Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.moments import moments
from dsub_dask.methods.runs import run_positions, run_starts
from dsub_dask.methods.target import Target

MAX_INDICATORS = 32

# Values of `Terms.category` that are not a category's code.
NUMERIC = -1
POOLED = -2


@dataclass(frozen=True, eq=False)
class Terms:
    """The recipe that turns columns into terms. A column's terms depend on that column alone.

    Attributes
    ----------
    counts : int64 array of shape (d,)
        The number of terms of each column.
    category : int64 array of shape (t,)
        `NUMERIC`, the code that the term indicates, or `POOLED` (always a column's last term).
    centre, scale : float64 arrays of shape (t,)
        A term is ``(value - centre) * scale``; `scale` is 0 where it is constant.
    """

    counts: np.ndarray
    category: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def learn(cls, columns: Columns, target: Target) -> Self:
        indicated = {
            int(j): _indicated_categories(columns.values[j], target.row_weights)
            for j in np.flatnonzero(columns.n_categories)
        }
        counts = np.ones(len(columns), np.int64)
        counts[list(indicated)] = [len(codes) for codes in indicated.values()]
        starts = run_starts(counts)
        category = np.full(starts[-1], NUMERIC, np.int64)
        for j, codes in indicated.items():
            category[starts[j] : starts[j + 1]] = codes
        centre, scale = np.empty(starts[-1]), np.empty(starts[-1])
        rows = np.arange(len(target), dtype=np.uint32)
        total = target.total_weight
        for span, tile in columns.tiles():
            _learn_scaling(
                tile, starts[span.start :], category, rows, target.row_weights, total, centre, scale
            )
        return cls(counts, category, centre, scale)

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        parts = ((block.counts, block.category, block.centre, block.scale) for block in blocks)
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.category)

    def positions(self, columns: np.ndarray) -> np.ndarray:
        """The positions of the terms of `columns`, in that order."""
        return run_positions(self.counts, columns)

    def take(self, columns: np.ndarray) -> Self:
        terms = self.positions(columns)
        return type(self)(self.counts[columns], self.category[terms], self.centre[terms], self.scale[terms])

    def apply(self, columns: Columns, n_ones: int = 0) -> np.ndarray:
        """The standardised terms of `columns` and then `n_ones` terms of ones; float64 (terms, N)."""
        starts = run_starts(self.counts)
        result = np.empty((len(self) + n_ones, columns.n_rows))
        result[len(self) :] = 1.0
        for span, tile in columns.tiles():
            standardise(tile, starts[span.start :], self.category, self.centre, self.scale, result)
        return result


def _indicated_categories(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The heaviest categories (the first in sorted order on a tie), then `POOLED` if others remain."""
    known = codes == codes
    totals = np.bincount(codes[known].astype(np.int64), weights[known])
    present = np.count_nonzero(totals)
    common = np.sort(np.argsort(-totals, kind="stable")[: min(present, MAX_INDICATORS)])
    return common if 0 < present <= MAX_INDICATORS else np.append(common, POOLED)


@kernel
def _indicate(column: np.ndarray, category: np.ndarray, term: int, out: np.ndarray) -> None:
    """Write one indicator of a text column, whose terms are `category`; nulls stay NaN."""
    pooled = category[term] == POOLED
    for i in range(len(column)):
        out[i] = np.float64(pooled) if column[i] == column[i] else np.nan
    for common in range(0 if pooled else term, term if pooled else term + 1):
        code = np.float64(category[common])
        for i in range(len(column)):
            out[i] = np.float64(not pooled) if column[i] == code else out[i]


@kernel
def _learn_scaling(
    tile: np.ndarray,
    starts: np.ndarray,
    category: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    total: float,
    centre: np.ndarray,
    scale: np.ndarray,
) -> None:
    indicator = np.empty(tile.shape[1])
    for j in range(len(tile)):
        for term in range(starts[j], starts[j + 1]):
            values = tile[j]
            if category[term] != NUMERIC:
                _indicate(values, category[starts[j] : starts[j + 1]], term - starts[j], indicator)
                values = indicator
            _, centre[term], squares = moments(values, rows, weights)
            scale[term] = 1.0 / np.sqrt(squares / total) if squares / total > 0.0 else 0.0


@kernel
def standardise(
    tile: np.ndarray,
    starts: np.ndarray,
    category: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the terms of column j of `tile` to the rows ``starts[j]:starts[j + 1]`` of `out`."""
    for j in range(len(tile)):
        for term in range(starts[j], starts[j + 1]):
            values, result = tile[j], out[term]
            if category[term] != NUMERIC:
                _indicate(values, category[starts[j] : starts[j + 1]], term - starts[j], result)
                values = result
            shift, factor = centre[term], scale[term]
            for i in range(len(values)):
                result[i] = (values[i] - shift) * factor if values[i] == values[i] else 0.0
