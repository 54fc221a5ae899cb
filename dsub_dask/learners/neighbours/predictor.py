"""Members that score a row by the training rows around it."""

from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property
from typing import ClassVar

import numpy as np

from dsub_dask.learners.neighbours.nearest import nearest_rows, neighbour_weights, shortlist_bytes
from dsub_dask.learners.neighbours.space import as_points, farthest_offsets
from dsub_dask.learners.neighbours.teams import MAX_MEMBERS, Team, form_teams
from dsub_dask.learners.neighbours.windows import cube_weights, relative_densities, steepness_of
from dsub_dask.learners.predictor import Arrays, Layout, Predictor
from dsub_dask.methods.columns import LARGEST_VALUE, Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.runs import run_starts
from dsub_dask.methods.terms import Terms
from dsub_dask.methods.voting import ABSTAIN, best_classes

# Each tile reads all stored rows, so tiles are long, as far as their terms and shortlists fit the bytes.
_TILE_ROWS = 512
_TILE_BYTES = 64 << 20


class Rule(IntEnum):
    """How the rows round a query become class scores. The values are part of the model file."""

    NEAREST = 0
    CUBE = 1
    GAUSSIAN = 2


class NeighboursPredictor(Predictor):
    """Reads these arrays.

    rule : (1,)
        A `Rule`.
    extent : (1,)
        The number of neighbours, the cube's side or the bandwidth.
    term_counts : (inputs,)
    term_category, term_centre, term_scale : (terms,)
        With `term_counts`, the `Terms` of the inputs.
    points : (terms, N)
        The training rows, as `as_points` gives them.
    codes, weights : (N,)
    sample_sizes : (k,)
        The length of each member's run in `sample_rows`; 0 for a member that has all rows.
    sample_rows : (the sum of `sample_sizes`,)
        A row may repeat in a run.
    """

    family: ClassVar[str] = "neighbours"
    holds_rows = True

    def __init__(self, arrays: Arrays, layout: Layout) -> None:
        super().__init__(arrays, layout)
        rule = int(self.array("rule", np.int64, 1)[0])
        self.require(rule in list(Rule), "rule")
        self._rule = Rule(rule)
        self._extent = float(self.array("extent", np.float64, 1)[0])
        self.require(self._extent > 0, "extent")
        self.require(self._rule != Rule.NEAREST or self._extent.is_integer(), "extent")

        self._terms = self._read_terms()
        self._points = self._read_points()
        n_rows = self._points.shape[1]
        self._codes = self.array("codes", np.int32, n_rows)
        self.require((self._codes >= 0) & (self._codes < layout.n_classes), "codes")
        self._weights = self.array("weights", np.float64, n_rows)
        self.require(self._weights > 0, "weights")
        self._member_rows = self._read_samples(n_rows)

        self._slot_terms = self._terms.positions(layout.slots)
        self._term_starts = run_starts(self._terms.counts[layout.slots])[layout.starts]
        self._member_terms = np.split(self._slot_terms, self._term_starts[1:-1])

    def _read_terms(self) -> Terms:
        counts, category = self.term_kinds("term_category", np.arange(self.layout.n_inputs))
        n_terms = len(category)
        centre = self.array("term_centre", np.float64, n_terms)
        self.require(np.abs(centre) <= 2 * LARGEST_VALUE, "term_centre")
        scale = self.array("term_scale", np.float64, n_terms)
        self.require(scale >= 0, "term_scale")
        return Terms(counts, category, centre, scale)

    def _read_points(self) -> np.ndarray:
        points = self.array("points", np.float64, len(self._terms), None)
        self.require(points.size > 0, "points")
        centre, reach = self._terms.centre, farthest_offsets(self._terms)
        self.require(points.min(axis=1) >= centre - reach, "points")
        self.require(points.max(axis=1) <= centre + reach, "points")
        return points

    def _read_samples(self, n_rows: int) -> list[np.ndarray]:
        rows = self.array("sample_rows", np.int64, None)
        self.require((rows >= 0) & (rows < n_rows), "sample_rows")
        sizes = self.array("sample_sizes", np.int64, self.layout.n_members)
        self.require((sizes >= 0) & (sizes <= len(rows)), "sample_sizes")
        self.require(sizes.sum() == len(rows), "sample_sizes")
        all_rows = np.arange(n_rows)
        return [run if len(run) else all_rows for run in np.split(rows, run_starts(sizes)[1:-1])]

    @cached_property
    def _teams(self) -> list[Team]:
        return list(form_teams(self._member_terms, self.arrays["sample_sizes"] == 0, len(self._terms)))

    @property
    def tile_rows(self) -> int:
        row_bytes = 12 * len(self._terms)  # Once as float64, once as float32.
        if self._rule == Rule.NEAREST:
            n_neighbors = min(int(self._extent), max(map(len, self._member_rows)))
            row_bytes += MAX_MEMBERS * shortlist_bytes(n_neighbors)
        fitting = max(1, min(_TILE_BYTES // row_bytes, _TILE_ROWS))
        return fitting // 16 * 16 or fitting

    def vote(self, tile: np.ndarray, soft: bool) -> tuple[np.ndarray, np.ndarray]:
        n_rows, step = tile.shape[1], self.tile_rows
        votes = np.empty((self.layout.n_members, n_rows), np.int32)
        totals = np.zeros((self.layout.n_classes, n_rows))
        member_scores = self._nearest_scores if self._rule == Rule.NEAREST else self._window_scores
        for start in range(0, n_rows, step):
            queries = as_points(self._terms, Columns(tile[:, start : start + step], self.layout.n_categories))
            for member, scores in enumerate(member_scores(queries)):
                _cast_votes(scores, votes[member, start : start + step], totals, start)
        return votes, totals

    def _nearest_scores(self, queries: np.ndarray) -> Iterator[np.ndarray]:
        for team in self._teams:
            rows = self._member_rows[team.members.start]
            for neighbours in nearest_rows(
                self._points,
                self._terms.centre,
                self._terms.scale,
                rows,
                queries,
                team.terms,
                team.part_starts,
                team.uses,
                self._slot_terms,
                self._term_starts[team.members.start :],
                min(int(self._extent), len(rows)),
            ):
                yield neighbour_weights(
                    np.ascontiguousarray(neighbours), self._codes, self._weights, self.layout.n_classes
                )

    def _window_scores(self, queries: np.ndarray) -> Iterator[np.ndarray]:
        stored = self._points, self._terms.scale, self._codes, self._weights
        n_classes = self.layout.n_classes
        for terms, rows in zip(self._member_terms, self._member_rows, strict=True):
            if self._rule == Rule.CUBE:
                yield cube_weights(*stored, terms, rows, queries, self._extent, n_classes)
            else:
                yield relative_densities(*stored, terms, rows, queries, steepness_of(self._extent), n_classes)


@kernel
def _cast_votes(scores: np.ndarray, votes: np.ndarray, totals: np.ndarray, start: int) -> None:
    """Write one member's votes and add its shares to `totals`. Where no class scores, it abstains."""
    best_classes(scores, votes, np.empty(len(votes)))
    for i in range(len(votes)):
        total = 0.0
        for c in range(len(scores)):
            total += scores[c, i]
        if total > 0.0:
            for c in range(len(scores)):
                totals[c, start + i] += scores[c, i] / total
        else:
            votes[i] = ABSTAIN
