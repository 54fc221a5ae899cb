"""Votes from one numeric column, for the `accuracy` measure. On a line, sorting finds the neighbours.

Each `LineVotes` kernel takes the training half's ascending `values` with their `rows`, equal values in
row order, and returns a vote for each of the ascending `queries`.
"""

from collections.abc import Callable

import numpy as np

from dsub_dask.learners.neighbours.space import as_points, gap
from dsub_dask.learners.neighbours.windows import relative_densities
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.portable import exp, ordered_sum
from dsub_dask.methods.sorting import entry_row, entry_type, sort_columns
from dsub_dask.methods.target import Target
from dsub_dask.methods.terms import Terms
from dsub_dask.methods.voting import ABSTAIN, best_classes, first_best

# A box of training values is one bandwidth wide, and reaches this many bandwidths from its middle. With
# these, a class's mean bell is within 1e-11 of the truth; classes nearer than the margin are redone.
_SERIES_TERMS = 16
_BOX_REACH = 8.5
_SAFE_MARGIN = 1e-9

_CHUNK_QUERIES = 256

# (values, rows, codes, weights, scale, queries, extent, n_classes) -> votes
type LineVotes = Callable[
    [np.ndarray, np.ndarray, np.ndarray, np.ndarray, float, np.ndarray, float, int], np.ndarray
]


def line_accuracy(columns: Columns, target: Target, line_votes: LineVotes, extent: float) -> np.ndarray:
    """The `accuracy` measure of each column, all taken as numeric."""
    half_rows = target.half_rows
    targets = [target.take(rows) for rows in half_rows]
    correct = np.empty((len(columns), 2))
    for span, tile in columns.tiles():
        blocks = [Columns.numeric(tile).take_rows(rows) for rows in half_rows]
        terms = [Terms.learn(*half) for half in zip(blocks, targets, strict=True)]
        lines = [_sorted_with_rows(as_points(*half)) for half in zip(terms, blocks, strict=True)]
        for tested, trained in (0, 1), (1, 0):
            (values, rows), sample, truth = lines[trained], targets[trained], targets[tested]
            queries, query_rows = _sorted_again(as_points(terms[trained], blocks[tested]), lines[tested][1])
            votes = np.empty(queries.shape, np.int32)
            labels = sample.codes, sample.row_weights
            for j, scale in enumerate(terms[trained].scale):
                votes[j] = line_votes(
                    values[j], rows[j], *labels, scale, queries[j], extent, target.n_classes
                )
            hits = (sample.settle(votes) == truth.codes[query_rows]) * truth.row_weights[query_rows]
            correct[span, tested] = ordered_sum(hits, 1)
    return target.mean_accuracy(correct)


def _sorted_with_rows(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    entries: np.ndarray = np.empty(points.shape, entry_type(points.shape[1]))
    sort_columns(points, entries, np.empty((len(points), 3), np.int64))
    return _unpacked(points, entries)


def _sorted_again(points: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reuse a half's order as training rows. It fails only where nulls now take the other half's mean."""
    values, rows = np.take_along_axis(points, rows, axis=1), rows.copy()
    moved = np.flatnonzero((values[:, 1:] < values[:, :-1]).any(axis=1))
    values[moved], rows[moved] = _sorted_with_rows(points[moved])
    return values, rows


@kernel
def _unpacked(points: np.ndarray, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, rows = np.empty(points.shape), np.empty(points.shape, np.int64)
    for j in range(len(points)):
        for place in range(points.shape[1]):
            row = entry_row(entries[j], place)
            values[j, place], rows[j, place] = points[j, row], row
    return values, rows


@kernel
def nearest_votes(
    values: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    scale: float,
    queries: np.ndarray,
    n_neighbors: float,
    n_classes: int,
) -> np.ndarray:
    """A query's neighbours are a window of places. Its start follows from comparisons, without a branch."""
    n_rows, n_near = len(values), int(min(n_neighbors, len(values)))
    # The row at each place, for queries to its right and to its left: equal values go earliest row first.
    place_rows, run = np.empty((n_rows, 2), np.uint32), 0
    for stop in range(1, n_rows + 1):
        if stop == n_rows or values[stop] != values[run]:
            for place in range(run, stop):
                place_rows[place, 0], place_rows[place, 1] = rows[run + stop - 1 - place], rows[place]
            run = stop
    votes, scores = np.empty(len(queries), np.int32), np.empty((n_classes, _CHUNK_QUERIES))
    best, split = np.empty(_CHUNK_QUERIES), 0
    for start in range(0, len(queries), _CHUNK_QUERIES):
        chunk = queries[start : start + _CHUNK_QUERIES]
        scores[:] = 0.0
        for i, query in enumerate(chunk):
            if i > 0 and query == chunk[i - 1]:
                for c in range(n_classes):
                    scores[c, i] = scores[c, i - 1]
                continue
            while split < n_rows and values[split] < query:
                split += 1
            first = max(0, split - n_near)
            for place in range(first, min(split, n_rows - n_near)):
                left, right = np.uint64(place), np.uint64(place + n_near)
                below, above = gap(query, values[left], scale), gap(query, values[right], scale)
                first += (above < below) | ((above == below) & (place_rows[right, 1] < place_rows[left, 0]))
            for place in range(first, first + n_near):
                row = place_rows[np.uint64(place), np.uint64(place >= split)]
                scores[np.uint32(codes[row]), i] += weights[row]
        best_classes(scores, votes[start : start + len(chunk)], best)
    return votes


@kernel
def cube_votes(
    values: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    scale: float,
    queries: np.ndarray,
    side: float,
    n_classes: int,
) -> np.ndarray:
    """Slide the window along the queries, keeping each class's weight inside it."""
    votes = np.empty(len(queries), np.int32)
    scores, counts = np.zeros(n_classes), np.zeros(n_classes, np.int64)
    is_exact = (weights == np.floor(weights)).all()
    first = stop = 0
    for i, query in enumerate(queries):
        before = first + stop
        while stop < len(values) and (values[stop] < query or gap(query, values[stop], scale) <= side / 2):
            c = codes[rows[stop]]
            counts[c] += 1
            scores[c] += weights[rows[stop]]
            stop += 1
        while first < stop and gap(query, values[first], scale) > side / 2:
            c = codes[rows[first]]
            counts[c] -= 1
            scores[c] = scores[c] - weights[rows[first]] if counts[c] else 0.0  # Leave no rounding behind.
            first += 1
        may_drift = not is_exact and first + stop > before
        if may_drift and _has_rival(scores, scores[first_best(scores)] * (1.0 - _SAFE_MARGIN)):
            # Sliding leaves rounding behind, which must not decide a tie.
            scores[:] = 0.0
            for row in rows[first:stop]:
                scores[codes[row]] += weights[row]
        votes[i] = first_best(scores) if first < stop else ABSTAIN
    return votes


@kernel
def _has_rival(scores: np.ndarray, least: float) -> bool:
    """Whether a class beside the best is not below `least`."""
    n_close = 0
    for score in scores:
        n_close += not score < least
    return n_close > 1


@kernel
def gaussian_votes(
    values: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    scale: float,
    queries: np.ndarray,
    steepness: float,
    n_classes: int,
) -> np.ndarray:
    """Vote by a series for the densities, and by the full sums where its error could change the class."""
    per_bandwidth = scale * np.sqrt(2.0 * steepness)
    densities = _series_densities(values, rows, codes, weights, per_bandwidth, queries, n_classes)
    votes, scores = np.empty(len(queries), np.int32), np.empty(n_classes)
    doubts, n_doubts = np.empty(len(queries)), 0
    doubt_of = np.full(len(queries), -1)
    for i in range(len(queries)):
        for c in range(n_classes):
            scores[c] = densities[c, i]
        votes[i] = first_best(scores)
        if _has_rival(scores, scores[votes[i]] - _SAFE_MARGIN):
            if n_doubts == 0 or gap(queries[i], doubts[n_doubts - 1], scale) > 0.0:
                doubts[n_doubts] = queries[i]
                n_doubts += 1
            doubt_of[i] = n_doubts - 1
    if n_doubts:
        points = np.empty((1, len(rows)))
        for place in range(len(rows)):
            points[0, rows[place]] = values[place]
        asked, all_rows = doubts[:n_doubts].reshape(1, n_doubts), np.arange(len(rows))
        exact = relative_densities(
            points, np.full(1, scale), codes, weights, np.arange(1), all_rows, asked, steepness, n_classes
        )
        for i in range(len(queries)):
            if doubt_of[i] >= 0:
                for c in range(n_classes):
                    scores[c] = exact[c, doubt_of[i]]
                votes[i] = first_best(scores)
    return votes


@kernel
def _series_densities(
    values: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    per_bandwidth: float,
    queries: np.ndarray,
    n_classes: int,
) -> np.ndarray:
    """Each class's mean bell at each query, of shape (C, queries).

    With a query at a and a value at b bandwidths from a box's middle, the bell is
    ``exp(-a²/2) exp(-b²/2) exp(ab)``. The power series of the last factor lets a box be summed once.
    """
    densities, totals = np.zeros((n_classes, len(queries))), np.zeros(n_classes)
    for row in rows:
        totals[codes[row]] += weights[row]
    inverse_factorials = np.ones(_SERIES_TERMS)
    for power in range(1, _SERIES_TERMS):
        inverse_factorials[power] = inverse_factorials[power - 1] / power
    series = np.zeros((n_classes, _SERIES_TERMS))
    offsets, bells = np.empty(len(queries)), np.empty(len(queries))
    place = first = stop = 0
    while place < len(values):
        edge, box_start = values[place], place
        while place < len(values) and (place == box_start or gap(values[place], edge, per_bandwidth) <= 1.0):
            row, b = rows[place], gap(values[place], edge, per_bandwidth) - 0.5
            c = codes[row]
            term = weights[row] / totals[c] * exp(-0.5 * b * b)
            for power in range(_SERIES_TERMS):
                series[c, power] += term * inverse_factorials[power]
                term *= b
            place += 1
        while stop < len(queries) and (queries[stop] - edge) * per_bandwidth - 0.5 <= _BOX_REACH:
            stop += 1
        while first < stop and (queries[first] - edge) * per_bandwidth - 0.5 < -_BOX_REACH:
            first += 1
        reached = queries[first:stop]
        for i in range(len(reached)):
            offsets[i] = (reached[i] - edge) * per_bandwidth - 0.5
            bells[i] = exp(-0.5 * offsets[i] * offsets[i])
        for c in range(n_classes):
            if series[c, 0] > 0.0:
                sums = densities[c, first:stop]
                for i in range(len(reached)):
                    polynomial = 0.0
                    for power in range(_SERIES_TERMS):
                        polynomial = polynomial * offsets[i] + series[c, _SERIES_TERMS - 1 - power]
                    sums[i] += bells[i] * polynomial
                for power in range(_SERIES_TERMS):
                    series[c, power] = 0.0
    return densities
