"""Which `knn` members share their dot products.

A team's terms are cut into parts, such that each member holds all of a part or none of it. A part's
products are then taken once for the whole team. The cut affects speed only, never a result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dsub_dask.methods.runs import run_starts

# The cost of writing a part's products, and of adding them for one member, counted in terms multiplied.
_PART_COST = 16
_USE_COST = 3

# These two bound a team's scratch memory.
_MAX_PARTS = 64
MAX_MEMBERS = 8

# A longer part is split: the rounding bound grows with the length of a float32 sum.
MAX_PART_TERMS = 1024


@dataclass(frozen=True, eq=False)
class Team:
    """Consecutive members with the same training rows.

    Attributes
    ----------
    members : range
    terms : int64 array
        The parts end to end.
    part_starts : int64 array of shape (parts + 1,)
    uses : float32 array of shape (members, parts)
        How often each member holds each term of the part.
    """

    members: range
    terms: np.ndarray
    part_starts: np.ndarray
    uses: np.ndarray


@dataclass(frozen=True, eq=False)
class _Cut:
    """Each term's part, each part's size, and each member's use of each part."""

    parts: np.ndarray
    sizes: np.ndarray
    uses: np.ndarray

    @classmethod
    def whole(cls, n_terms: int) -> Self:
        return cls(np.zeros(n_terms, np.int64), np.array([n_terms]), np.zeros((0, 1), np.int64))

    def with_member(self, terms: np.ndarray) -> Self:
        repeats = np.bincount(terms, minlength=len(self.parts))
        base = repeats.max() + 1
        keys = self.parts * base + repeats
        sizes = np.bincount(keys)
        present = np.flatnonzero(sizes)
        uses = np.vstack([self.uses[:, present // base], present % base])
        return type(self)((np.cumsum(sizes > 0) - 1)[keys], sizes[present], uses)

    @property
    def held(self) -> np.ndarray:
        """Whether any member holds each part."""
        return np.asarray(self.uses.any(axis=0))

    @property
    def cost(self) -> int:
        held = self.sizes[self.held]
        return int(held.sum() + _PART_COST * len(held) + _USE_COST * np.count_nonzero(self.uses))

    def team(self, first_member: int) -> Team:
        held = self.held
        terms = np.flatnonzero(held[self.parts])
        narrow = self.parts[terms].astype(np.min_scalar_type(len(held)))  # For NumPy's radix sort.
        terms = terms[np.argsort(narrow, kind="stable")]
        pieces = [
            (part, min(MAX_PART_TERMS, self.sizes[part] - start))
            for part in np.flatnonzero(held)
            for start in range(0, self.sizes[part], MAX_PART_TERMS)
        ]
        parts, sizes = np.array(pieces, np.int64).reshape(-1, 2).T
        uses = np.array(self.uses[:, parts], np.float32, order="C")
        return Team(range(first_member, first_member + len(uses)), terms, run_starts(sizes), uses)


def form_teams(member_terms: Sequence[np.ndarray], has_all_rows: np.ndarray, n_terms: int) -> Iterator[Team]:
    """Let each team grow for as long as that lowers its cost relative to its members working alone."""
    whole = _Cut.whole(n_terms)
    first, cut = 0, whole.with_member(member_terms[0])
    cost_apart = cut.cost
    for member in range(1, len(member_terms)):
        alone = whole.with_member(member_terms[member])
        if has_all_rows[first] and has_all_rows[member] and member - first < MAX_MEMBERS:
            joined = cut.with_member(member_terms[member])
            cheaper = joined.cost * cost_apart < cut.cost * (cost_apart + alone.cost)
            if cheaper and len(joined.sizes) <= _MAX_PARTS:
                cut, cost_apart = joined, cost_apart + alone.cost
                continue
        yield cut.team(first)
        first, cut, cost_apart = member, alone, alone.cost
    yield cut.team(first)
