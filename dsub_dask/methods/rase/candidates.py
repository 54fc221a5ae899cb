"""A batch of candidate subspaces."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from dsub_dask.methods.runs import run_positions

PADDING = -1


@dataclass(frozen=True, eq=False)
class Candidates:
    """Subspaces of differing sizes.

    Attributes
    ----------
    picks : int64 array of shape (n, width)
        Each candidate's features in ascending order, then `PADDING`.
    sizes : int64 array of shape (n,)
    """

    picks: np.ndarray
    sizes: np.ndarray

    def __len__(self) -> int:
        return len(self.sizes)

    def take(self, which: np.ndarray | slice) -> Self:
        return type(self)(self.picks[which], self.sizes[which])

    def subspaces(self) -> list[np.ndarray]:
        return [row[:size] for row, size in zip(self.picks, self.sizes.tolist(), strict=True)]

    def distinct(self) -> tuple[Self, np.ndarray]:
        """The candidates without repeats, and each one's place among those."""
        rows = self.picks.view(f"V{self.picks.itemsize * self.picks.shape[1]}")[:, 0]
        _, firsts, places = np.unique(rows, return_index=True, return_inverse=True)
        return self.take(firsts), places

    def parts(self, n_picks: int) -> Iterator[tuple[np.ndarray, Self]]:
        """Runs of about `n_picks` picks: each one's features, and itself renumbered among those."""
        part_numbers = (np.cumsum(self.sizes) - self.sizes) // max(1, n_picks)
        for which in np.split(np.arange(len(self)), np.flatnonzero(np.diff(part_numbers)) + 1):
            part = self.take(which)
            filled = part.picks != PADDING
            features, part.picks[filled] = np.unique(part.picks[filled], return_inverse=True)
            yield features, part

    def totals(self, amounts: np.ndarray) -> np.ndarray:
        """The sum of `amounts`, a whole number for each feature, over each candidate."""
        return np.where(self.picks == PADDING, 0, amounts[self.picks]).sum(axis=1)

    def expanded(self, counts: np.ndarray) -> Self:
        """The same candidates as terms, where feature j has ``counts[j]`` consecutive ones."""
        sizes = self.totals(counts)
        picks = np.full((len(self), sizes.max()), PADDING, np.int64)
        filled = np.arange(picks.shape[1]) < sizes[:, None]
        picks[filled] = run_positions(counts, self.picks[self.picks != PADDING])
        return type(self)(picks, sizes)
