"""What the search asks of a criterion, and the form in which a criterion gets its columns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from dsub_dask.methods.algebra import dot
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.moments import pure_variance
from dsub_dask.methods.rase.candidates import Candidates
from dsub_dask.methods.target import Target
from dsub_dask.methods.terms import Terms

# A standardised term with no more variance than this is constant.
LEAST_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class Sheet:
    """Some features, as a criterion prepared them.

    Attributes
    ----------
    vectors : float64 array of shape (t, any)
        One for each term.
    counts, n_categories : int64 arrays of shape (d,)
        The terms and the categories of each feature.
    table : float64 array of shape (runs, t, t), or empty
        What `products` gives for all the terms. It saves time and changes no bit.
    """

    vectors: np.ndarray
    counts: np.ndarray
    n_categories: np.ndarray
    table: np.ndarray = field(default_factory=lambda: np.empty((0, 0, 0)))

    def terms(self, candidates: Candidates) -> tuple[Candidates, np.ndarray]:
        """The candidates as terms, and the dimensions of each. A text column's indicators sum to one."""
        if len(self.vectors) == len(self.counts):
            return candidates, candidates.sizes
        return candidates.expanded(self.counts), candidates.totals(np.maximum(self.counts - 1, 1))


@dataclass(frozen=True, eq=False)
class Criterion(ABC):
    """Judges subspaces; lower is better. A value depends on the candidate's own columns alone."""

    target: Target

    #: Whether judging a candidate costs much more than finding out that it is a repeat.
    is_costly: ClassVar[bool] = True

    @property
    def bounds(self) -> np.ndarray:
        """Where the runs of a vector start and end whose `products` the criterion takes, if any."""
        return np.zeros(1, np.int64)

    @abstractmethod
    def prepare(self, columns: Columns) -> Sheet:
        """Do the work on single columns, once for all candidates."""

    @abstractmethod
    def judge(self, sheet: Sheet, candidates: Candidates) -> np.ndarray:
        """The value of each candidate, whose picks count the features of `sheet`."""

    @cached_property
    def row_shares(self) -> np.ndarray:
        """The row weights scaled to sum to one."""
        return self.target.row_weights / self.target.total_weight

    def standardised(self, columns: Columns) -> Sheet:
        terms = Terms.learn(columns, self.target)
        return Sheet(terms.apply(columns), terms.counts, columns.n_categories)


@kernel
def products(vectors: np.ndarray, bounds: np.ndarray, table: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """The inner products of the ascending `picks` over each run, as upper triangles (runs, n, n)."""
    size = len(picks)
    result = np.zeros((len(bounds) - 1, size, size))
    for run in range(len(result)):
        start, stop = bounds[run], bounds[run + 1]
        for i in range(size):
            if len(table):
                known, later, out = table[run, picks[i]], picks[i:], result[run, i, i:]
                for j in range(len(later)):
                    out[j] = known[np.uint64(later[j])]
            else:
                left = vectors[picks[i], start:stop]
                for j in range(i, size):
                    result[run, i, j] = dot(left, vectors[picks[j], start:stop])
    return result


@kernel
def lifted(variance: float, spread: float, n_rows: int) -> float:
    """A variance within the classes, unless it is only rounding error. `spread` is that of their means."""
    return variance if variance > LEAST_VARIANCE else pure_variance(spread, n_rows)
