"""Draw candidates by weight. A candidate depends on (seed, iteration, member, candidate) alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dsub_dask.methods.hashing import scramble
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.portable import log
from dsub_dask.methods.rase.candidates import PADDING, Candidates
from dsub_dask.methods.runs import run_starts

C0 = 0.1

_STREAM = 7
_MOST_TICKETS = 1 << 28
_GUIDE_BITS = 14


def frequencies(subspaces: list[np.ndarray], n_features: int) -> np.ndarray:
    """The share of the members that hold each feature: the paper's eta."""
    return np.bincount(np.concatenate(subspaces), minlength=n_features) / len(subspaces)


def weights_from_frequencies(shares: np.ndarray) -> np.ndarray:
    """A share that chance could explain is replaced by a floor, so that every feature stays in reach."""
    n_features = len(shares)
    return np.where(shares * log(float(n_features)) >= C0, shares, C0 / n_features)


def weights_from_quality(quality: np.ndarray, max_size: int) -> np.ndarray:
    """``1 / (rank + max_size)``, with tied features at their mean rank; uniform if all are tied.

    Ranks suit any measure, and each tenfold of them gets about the same total. Weights in proportion
    to quality would let the chance scores of many columns outweigh a few good ones.
    """
    _, levels, ties = np.unique(-quality, return_inverse=True, return_counts=True)
    ranks = np.cumsum(ties) - (ties + 1) / 2
    return 1 / (ranks[levels] + max_size)


@dataclass(frozen=True, eq=False)
class Urn:
    """The draws of one iteration. Weights become whole tickets, so that taking some out is exact.

    Attributes
    ----------
    edges : int64 array of shape (d + 1,)
        Feature j holds the tickets from ``edges[j]`` to ``edges[j + 1]``.
    guide : int64 array
        The holder of every ``1 << shift``-th ticket; it narrows the search for any other.
    """

    edges: np.ndarray
    guide: np.ndarray
    shift: int
    max_size: int
    keys: tuple[int, ...]

    @classmethod
    def of(cls, weights: np.ndarray, max_size: int, seed: int, iteration: int) -> Self:
        edges = run_starts(np.ceil(weights / weights.max() * _MOST_TICKETS).astype(np.int64))
        total = int(edges[-1])
        shift = total.bit_length() - max(_GUIDE_BITS, len(weights).bit_length())
        tickets = np.minimum(np.arange((total >> shift) + 2) << shift, total - 1)
        guide = np.searchsorted(edges, tickets, side="right") - 1
        return cls(edges, guide, shift, max_size, (seed, _STREAM, iteration))

    def draw(self, members: np.ndarray, candidates: np.ndarray) -> Candidates:
        """For each pair: a size uniform on 1..`max_size`, then features by weight without replacement."""
        states = scramble(members << 32 | candidates, *self.keys)
        return Candidates(*_draw(states, self.edges, self.guide, self.shift, self.max_size))


@kernel
def _below(state: np.uint64, bound: int) -> int:
    return min(int(np.int64(state >> np.uint64(11)) * 2.0**-53 * bound), bound - 1)


@kernel
def _draw(
    states: np.ndarray, edges: np.ndarray, guide: np.ndarray, shift: int, max_size: int
) -> tuple[np.ndarray, np.ndarray]:
    picks, sizes = np.empty((len(states), max_size), np.int64), np.empty(len(states), np.int64)
    for n in range(len(states)):
        state, remaining = states[n], edges[-1]
        sizes[n] = 1 + _below(state, max_size)
        for k in range(max_size):
            picks[n, k] = PADDING
        for taken in range(sizes[n]):
            # Knuth's linear congruence; its high bits are good, and the start is a full hash.
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            # Count among the tickets that remain by stepping over those taken, lowest first. Rejecting
            # repeats would take very long once a few heavy features are out.
            ticket = _below(state, remaining)
            for k in range(taken):
                held = np.uint64(picks[n, k])
                first, end = edges[held], edges[held + np.uint64(1)]
                ticket += (end - first) * (ticket >= first)
            low, high = guide[ticket >> shift], guide[(ticket >> shift) + 1]
            while low < high:
                middle = (low + high + 1) >> 1
                low, high = (middle, high) if edges[middle] <= ticket else (low, middle - 1)
            remaining -= edges[low + 1] - edges[low]
            for k in range(taken):  # An insertion without branches.
                picks[n, k], low = min(picks[n, k], low), max(picks[n, k], low)
            picks[n, taken] = low
    return picks, sizes
