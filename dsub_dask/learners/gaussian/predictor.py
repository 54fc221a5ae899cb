"""Members that hold one Gaussian for each class, over their standardised terms."""

from typing import ClassVar

import numpy as np

from dsub_dask.learners.gaussian.distances import add_squares, project, whiten
from dsub_dask.learners.predictor import Arrays, Layout, Predictor
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.normal import log_density
from dsub_dask.methods.portable import logs
from dsub_dask.methods.runs import run_starts
from dsub_dask.methods.terms import standardise
from dsub_dask.methods.voting import add_softmax, best_classes

# The forms of a member's covariances.
DIAGONAL, FULL, LOW_RANK = range(3)

_PASS_ROWS = 64

# A distance that overflows counts as this, so that a class with a prior still beats one without.
_LARGEST_DISTANCE = 1e300


class GaussianPredictor(Predictor):
    """Reads these arrays. A class's score is ``log(prior) + height - distance``.

    term_counts : (slots,)
    term_category, term_centre, term_scale : (terms,)
        The `Terms` of each slot.
    means, steepness : (terms, C)
        They give a row's offsets from a class, ``u = (term - mean) * steepness``.
    priors, heights : (k, C)
    forms : (k,)
        The distance is ``|u|^2`` if `DIAGONAL`, ``|L^-1 u|^2`` if `FULL`, and
        ``|u|^2 - |L^-1 A u|^2`` if `LOW_RANK`.
    ranks : (k, C)
        The number of rows of L: 0 if `DIAGONAL` or the class is absent, else the member's terms if `FULL`.
    triangles : (the sum of rank (rank + 1) / 2,)
        Each lower triangle L, row by row.
    deviations : (any,)
    deviation_starts : (terms,)
        Where a `LOW_RANK` member finds a term's column of A, class after class. A is the training rows'
        scaled deviations from their class mean, so members share columns.
    """

    family: ClassVar[str] = "gaussian"

    def __init__(self, arrays: Arrays, layout: Layout) -> None:
        super().__init__(arrays, layout)
        by_class = layout.n_members, layout.n_classes
        counts, self._category = self.term_kinds("term_category", layout.slots)
        self._term_starts, n_terms = run_starts(counts), len(self._category)
        self._centre = self.array("term_centre", np.float64, n_terms)
        self._scale = self.array("term_scale", np.float64, n_terms)
        self._means = self.array("means", np.float64, n_terms, layout.n_classes)
        self._steepness = self.array("steepness", np.float64, n_terms, layout.n_classes)
        priors = self.array("priors", np.float64, *by_class)
        self.require((priors >= 0) & (priors <= 1) & priors.any(axis=1, keepdims=True), "priors")
        self._peaks = logs(priors) + self.array("heights", np.float64, *by_class)

        self._forms = self.array("forms", np.int64, layout.n_members)
        self.require((self._forms >= DIAGONAL) & (self._forms <= LOW_RANK), "forms")
        self._triangles = self.array("triangles", np.float64, None)
        self._ranks = ranks = self.array("ranks", np.int64, *by_class)
        self.require((ranks >= 0) & (ranks <= np.sqrt(2 * len(self._triangles))), "ranks")
        member_terms = np.diff(self._term_starts[layout.starts])
        low_rank, full_rank = self._forms == LOW_RANK, member_terms * (self._forms == FULL)
        self.require(low_rank[:, None] | (ranks == full_rank[:, None] * (priors > 0)), "ranks")
        self._triangle_starts = run_starts((ranks * (ranks + 1) // 2).ravel())
        self.require(self._triangle_starts[-1] == len(self._triangles), "triangles")

        self._deviations = self.array("deviations", np.float64, None)
        self._deviation_starts = starts = self.array("deviation_starts", np.int64, n_terms)
        lengths = np.repeat(ranks.sum(axis=1) * low_rank, member_terms)
        self.require((starts >= 0) & (starts <= len(self._deviations) - lengths), "deviation_starts")
        self.holds_rows = bool(low_rank.any())

    @property
    def tile_rows(self) -> int:
        # The triangles are fetched from memory once for each tile.
        return min(4096, super().tile_rows * (4 if np.any(self._forms == FULL) else 1))

    def vote(self, tile: np.ndarray, soft: bool) -> tuple[np.ndarray, np.ndarray]:
        return _vote(
            tile,
            self.layout.slots,
            self.layout.starts,
            (self._term_starts, self._category, self._centre, self._scale),
            (self._means, self._steepness, self._peaks),
            (self._forms, self._ranks, self._triangle_starts, self._triangles),
            (self._deviation_starts, self._deviations),
            soft,
        )


@kernel
def _vote(
    tile: np.ndarray,
    slots: np.ndarray,
    starts: np.ndarray,
    recipe: tuple[np.ndarray, ...],
    gaussians: tuple[np.ndarray, ...],
    factors: tuple[np.ndarray, ...],
    low_rank: tuple[np.ndarray, ...],
    soft: bool,
) -> tuple[np.ndarray, np.ndarray]:
    term_starts, category, centre, scale = recipe
    means, steepness, peaks = gaussians
    forms, ranks, triangle_starts, triangles = factors
    deviation_starts, deviations = low_rank
    n_members, n_classes = peaks.shape
    n_rows = tile.shape[1]
    votes, totals = np.empty((n_members, n_rows), np.int32), np.zeros((n_classes, n_rows))
    scores, best = np.empty((n_classes, _PASS_ROWS)), np.empty(_PASS_ROWS)
    for member in range(n_members):
        inputs = slots[starts[member] : starts[member + 1]]
        first, last = term_starts[starts[member]], term_starts[starts[member + 1]]
        own_starts = term_starts[starts[member] : starts[member + 1] + 1] - first
        n_terms, form = last - first, forms[member]
        raw, terms = np.zeros((len(inputs), _PASS_ROWS)), np.empty((n_terms, _PASS_ROWS))
        offsets = np.empty((0 if form == DIAGONAL else n_terms, _PASS_ROWS))
        for start in range(0, n_rows, _PASS_ROWS):
            width = min(_PASS_ROWS, n_rows - start)
            for j in range(len(inputs)):
                column = tile[inputs[j], start : start + width]
                for i in range(width):
                    raw[j, i] = column[i]
            standardise(raw, own_starts, category[first:last], centre[first:last], scale[first:last], terms)
            class_start = 0
            for c in range(n_classes):
                rank, distances = ranks[member, c], scores[c, :width]
                triangle = triangles[triangle_starts[member * n_classes + c] :]
                distances[:] = 0.0
                for t in range(n_terms):
                    mean, steep = means[first + t, c], steepness[first + t, c]
                    if form != FULL:
                        for i in range(width):
                            distances[i] -= log_density(terms[t, i], mean, steep, 0.0)
                    if form != DIAGONAL:
                        for i in range(width):
                            offsets[t, i] = (terms[t, i] - mean) * steep
                if form == FULL:
                    whiten(triangle, offsets[:rank], width)
                    add_squares(offsets[:rank], 1.0, distances)
                elif form == LOW_RANK:
                    of_class = deviations[class_start:]
                    projections = project(of_class, deviation_starts[first:last], rank, offsets, width)
                    whiten(triangle, projections, width)
                    add_squares(projections, -1.0, distances)
                    class_start += rank
                for i in range(width):
                    distance = distances[i] if abs(distances[i]) < _LARGEST_DISTANCE else _LARGEST_DISTANCE
                    scores[c, i] = peaks[member, c] - distance
            best_classes(scores, votes[member, start : start + width], best)
            if soft:
                add_softmax(scores, best, totals, start, width)
    return votes, totals
