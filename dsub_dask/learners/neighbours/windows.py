"""Class scores from a window round each query: a cube, or a Gaussian bell.

Every inner loop runs across queries, so each query's sums keep one order whatever its batch.
`points` and `queries` have the shape (t, rows); `terms` and `rows` say which part a member uses.
"""

import numpy as np

from dsub_dask.learners.neighbours.space import gap
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.portable import exp

# A pass compares this many terms of this many training rows with this many queries.
# The second is where the Gaussian sums are rescaled, so it shapes their last bits.
_PASS_TERMS = 8
_PASS_ROWS = 256
_PASS_QUERIES = 128


def steepness_of(bandwidth: float) -> float:
    """The factor of the squared distance in a Gaussian's exponent, kept finite."""
    return min(0.5 / bandwidth / bandwidth, 1e200)


@kernel
def _load_pass(source: np.ndarray, terms: np.ndarray, first: int, rows: np.ndarray, out: np.ndarray) -> None:
    """Copy one pass of terms, from `first` on, for `rows`. Zeros pad the last pass and add no distance."""
    for t in range(_PASS_TERMS):
        used = first + t < len(terms)
        values = source[terms[first + t] if used else 0]
        for i in range(len(rows)):
            out[t, i] = values[np.uint64(rows[i])] if used else 0.0


@kernel
def _write_distances(
    points: np.ndarray,
    scale: np.ndarray,
    terms: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    batch: np.ndarray,
    radius: float,
    distances: np.ndarray,
    in_reach: np.ndarray,
) -> None:
    """Write the distances (rows, batch): Chebyshev for a finite `radius`, else squared Euclidean.

    A row that no query has within the radius is dropped early, and marked so in `in_reach`.
    """
    stored, asked = np.empty((_PASS_TERMS, len(rows))), np.empty((_PASS_TERMS, len(batch)))
    factors = np.empty(_PASS_TERMS)
    for j in range(len(rows)):
        in_reach[j] = True
        for i in range(len(batch)):
            distances[j, i] = 0.0
    remaining = len(rows)
    for first in range(0, len(terms), _PASS_TERMS):
        _load_pass(points, terms, first, rows, stored)
        _load_pass(queries, terms, first, batch, asked)
        for t in range(_PASS_TERMS):
            factors[t] = scale[terms[min(first + t, len(terms) - 1)]]
        for j in range(len(rows)):
            if radius == np.inf:
                for i in range(len(batch)):
                    total = distances[j, i]
                    for t in range(_PASS_TERMS):
                        step = gap(asked[t, i], stored[t, j], factors[t])
                        total += step * step
                    distances[j, i] = total
            elif in_reach[j]:
                inside = 0
                for i in range(len(batch)):
                    widest = distances[j, i]
                    for t in range(_PASS_TERMS):
                        step = gap(asked[t, i], stored[t, j], factors[t])
                        widest = step if step > widest else widest
                    distances[j, i] = widest
                    inside += widest <= radius
                if inside == 0:
                    in_reach[j] = False
                    remaining -= 1
        if remaining == 0:
            return


@kernel
def cube_weights(
    points: np.ndarray,
    scale: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    terms: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    side: float,
    n_classes: int,
) -> np.ndarray:
    """Each class's weight inside the cube round each query, faces included, of shape (C, queries)."""
    radius = side / 2
    scores = np.zeros((n_classes, queries.shape[1]))
    distances, in_reach = np.empty((_PASS_ROWS, _PASS_QUERIES)), np.empty(_PASS_ROWS, np.bool_)
    for start in range(0, queries.shape[1], _PASS_QUERIES):
        batch = np.arange(start, min(start + _PASS_QUERIES, queries.shape[1]))
        for first in range(0, len(rows), _PASS_ROWS):
            chunk = rows[first : first + _PASS_ROWS]
            _write_distances(points, scale, terms, chunk, queries, batch, radius, distances, in_reach)
            for j in range(len(chunk)):
                if in_reach[j]:
                    sums, weight = scores[codes[chunk[j]], start:], weights[chunk[j]]
                    for i in range(len(batch)):
                        sums[i] += weight if distances[j, i] <= radius else 0.0
    return scores


@kernel
def relative_densities(
    points: np.ndarray,
    scale: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    terms: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    steepness: float,
    n_classes: int,
) -> np.ndarray:
    """Each class's density at each query, of shape (C, queries), up to a factor for each query.

    Exponents are taken relative to the nearest row so far, so the leading terms never underflow.
    """
    scores = np.zeros((n_classes, queries.shape[1]))
    distances, in_reach = np.empty((_PASS_ROWS, _PASS_QUERIES)), np.empty(_PASS_ROWS, np.bool_)
    nearest, earlier = np.empty(_PASS_QUERIES), np.empty(_PASS_QUERIES)
    for start in range(0, queries.shape[1], _PASS_QUERIES):
        batch = np.arange(start, min(start + _PASS_QUERIES, queries.shape[1]))
        for first in range(0, len(rows), _PASS_ROWS):
            chunk = rows[first : first + _PASS_ROWS]
            _write_distances(points, scale, terms, chunk, queries, batch, np.inf, distances, in_reach)
            for i in range(len(batch)):
                earlier[i] = nearest[i] if first else distances[0, i]
                nearest[i] = earlier[i]
            for j in range(len(chunk)):
                for i in range(len(batch)):
                    nearest[i] = distances[j, i] if distances[j, i] < nearest[i] else nearest[i]
            for c in range(n_classes):
                sums = scores[c, start:]
                for i in range(len(batch)):
                    sums[i] *= exp((nearest[i] - earlier[i]) * steepness)
            for j in range(len(chunk)):
                sums, weight = scores[codes[chunk[j]], start:], weights[chunk[j]]
                for i in range(len(batch)):
                    sums[i] += weight * exp((nearest[i] - distances[j, i]) * steepness)
    totals = np.zeros(n_classes)
    for row in rows:
        totals[codes[row]] += weights[row]
    for c in range(n_classes):
        for i in range(queries.shape[1]):
            scores[c, i] = scores[c, i] / totals[c] if totals[c] > 0.0 else 0.0
    return scores
