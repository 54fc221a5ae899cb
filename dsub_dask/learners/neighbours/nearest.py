"""The exact nearest rows, found through a float32 shortlist.

For a query q, standardised rows x are in the order of ``|x|²/2 - q·x``. BLAS estimates that in float32,
within ``tolerance * (|x|² + |q|²)/2`` in whatever order it adds. A row leaves the shortlist only when k
others are nearer for certain. If more than k remain, float64 distances summed in term order decide.
So BLAS has no say in the result.
"""

import numpy as np

from dsub_dask.learners.neighbours.space import gap
from dsub_dask.methods.kernel import kernel

_CHUNK_ROWS = 256

# A shortlist has room for 2k rows and this many more.
_SPARE_PLACES = 32

_FLOAT32_ROUNDING = 2.0**-24
_UNDERFLOW_SLACK = 1e-20


def shortlist_bytes(n_neighbors: int) -> int:
    """The scratch memory for one query of one member."""
    return 8 * n_neighbors + 12 * (2 * n_neighbors + _SPARE_PLACES)


@kernel
def nearest_rows(
    points: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    rows: np.ndarray,
    queries: np.ndarray,
    team_terms: np.ndarray,
    part_starts: np.ndarray,
    uses: np.ndarray,
    member_terms: np.ndarray,
    member_starts: np.ndarray,
    k: int,
) -> np.ndarray:
    """The k nearest of `rows` for one `Team`, in the order of `rows`, of shape (members, queries, k).

    Member m's terms are ``member_terms[member_starts[m]:member_starts[m + 1]]``; k is at most ``len(rows)``.
    """
    n_members, n_parts = uses.shape
    n_queries, width = queries.shape[1], min(_CHUNK_ROWS, len(rows))
    asked = np.empty((len(team_terms), n_queries), np.float32)
    query_norms, row_norms = np.empty((n_parts, n_queries)), np.empty((n_parts, width))
    all_queries, longest = np.arange(n_queries), 0
    for part in range(n_parts):
        start, stop = part_starts[part], part_starts[part + 1]
        terms = team_terms[start:stop]
        _gather(queries, centre, scale, terms, all_queries, asked[start:stop], query_norms[part])
        longest = max(longest, stop - start)

    # One rounding for each term of a part, three for each part added, and a few for the conversions.
    roundings = (longest + 3 * n_parts + 16) * _FLOAT32_ROUNDING
    tolerance = roundings / (1.0 - roundings)
    query_slack = np.empty((n_members, n_queries))
    for member in range(n_members):
        _add_parts(query_norms, uses[member], query_slack[member])

    capacity = 2 * k + _SPARE_PLACES
    listed = np.zeros((n_members, n_queries, capacity), np.int64)
    floors = np.empty((n_members, n_queries, capacity), np.float32)
    ceilings = np.full((n_members, n_queries, k), np.inf)
    lengths = np.zeros((n_members, n_queries), np.int64)
    stored = np.empty(longest * width, np.float32)
    products = np.empty((n_parts, n_queries * width), np.float32)
    norms, offsets, estimates = np.empty(width), np.empty(width, np.float32), np.empty(width, np.float32)
    for first in range(0, len(rows), width):
        chunk = rows[first : first + width]
        size = len(chunk)
        for part in range(n_parts):
            start, stop = part_starts[part], part_starts[part + 1]
            block = stored[: (stop - start) * size].reshape(stop - start, size)
            _gather(points, centre, scale, team_terms[start:stop], chunk, block, row_norms[part])
            np.dot(asked[start:stop].T, block, products[part, : n_queries * size].reshape(n_queries, size))
        for member in range(n_members):
            terms = member_terms[member_starts[member] : member_starts[member + 1]]
            _add_parts(row_norms, uses[member], norms)
            for j in range(size):
                offsets[j] = norms[j] * (1.0 - tolerance)
            for query in range(n_queries):
                # An estimate is a floor: the row's own slack is taken off it. The query's slack is the
                # same for all rows, so it goes on the ceilings twice instead.
                for j in range(size):
                    estimates[j] = offsets[j]
                at = np.uint64(query * size)
                for part in range(n_parts):
                    repeats = uses[member, part]
                    if repeats > 0:
                        for j in range(size):
                            estimates[j] -= repeats * products[part, at + np.uint64(j)]
                limit, hits = ceilings[member, query, k - 1], 0
                for j in range(size):
                    hits += estimates[j] <= limit
                if hits == 0:
                    continue
                own_rows, own_floors = listed[member, query], floors[member, query]
                own_ceilings, length = ceilings[member, query], lengths[member, query]
                for j in range(size):
                    if estimates[j] <= limit:
                        own_rows[length], own_floors[length] = chunk[j], estimates[j]
                        length += 1
                        slack = 2.0 * tolerance * (norms[j] + query_slack[member, query]) + _UNDERFLOW_SLACK
                        _keep_lowest(own_ceilings, estimates[j] + slack)
                        if length == capacity:
                            length = _drop_distant(own_rows, own_floors, length, own_ceilings[k - 1])
                            if 2 * length > capacity:
                                radius = _settle(
                                    points, scale, terms, queries, query, own_rows[:length], own_floors, k
                                )
                                length = k
                                if radius == 0.0:  # No later row can displace k copies of the query.
                                    own_ceilings[k - 1] = -np.inf
                        limit = own_ceilings[k - 1]
                lengths[member, query] = length

    for member in range(n_members):
        terms = member_terms[member_starts[member] : member_starts[member + 1]]
        for query in range(n_queries):
            own_rows, own_floors, length = (
                listed[member, query],
                floors[member, query],
                lengths[member, query],
            )
            if length > k:
                length = _drop_distant(own_rows, own_floors, length, ceilings[member, query, k - 1])
            if length > k:
                _settle(points, scale, terms, queries, query, own_rows[:length], own_floors, k)
    return listed[:, :, :k]


@kernel
def neighbour_weights(
    neighbours: np.ndarray, codes: np.ndarray, weights: np.ndarray, n_classes: int
) -> np.ndarray:
    """Each class's weight among `neighbours` (queries, k), of shape (C, queries)."""
    scores = np.zeros((n_classes, len(neighbours)))
    for query in range(len(neighbours)):
        for place in range(neighbours.shape[1]):
            row = neighbours[query, place]
            scores[codes[row], query] += weights[row]
    return scores


@kernel
def _gather(
    points: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    terms: np.ndarray,
    rows: np.ndarray,
    block: np.ndarray,
    half_norms: np.ndarray,
) -> None:
    """Write the standardised `terms` of `rows` to the float32 `block`, and half of their squared lengths."""
    consecutive = True
    for j in range(len(rows)):
        half_norms[j] = 0.0
        consecutive &= rows[j] == rows[0] + j
    first = np.uint64(rows[0])
    for t in range(len(terms)):
        term = terms[t]
        shift, factor = centre[term], scale[term]
        if consecutive:
            for j in range(len(rows)):
                block[t, j] = (points[term, first + np.uint64(j)] - shift) * factor
        else:
            for j in range(len(rows)):
                block[t, j] = (points[term, np.uint64(rows[j])] - shift) * factor
        for j in range(len(rows)):
            half_norms[j] += 0.5 * np.float64(block[t, j]) * np.float64(block[t, j])


@kernel
def _add_parts(by_part: np.ndarray, uses: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = 0.0
    for part in range(len(uses)):
        if uses[part] > 0:
            for i in range(len(out)):
                out[i] += uses[part] * by_part[part, i]


@kernel
def _keep_lowest(lowest: np.ndarray, value: float) -> None:
    """Put `value` into the ascending `lowest`, if it is below the last, which then drops out."""
    place = len(lowest) - 1
    if value < lowest[place]:
        while place > 0 and value < lowest[place - 1]:
            lowest[place] = lowest[place - 1]
            place -= 1
        lowest[place] = value


@kernel
def _drop_distant(rows: np.ndarray, floors: np.ndarray, length: int, ceiling: float) -> int:
    """Close up the shortlist without the rows that lie above `ceiling`, and return its new length."""
    kept = 0
    for place in range(length):
        rows[kept], floors[kept] = rows[place], floors[place]
        kept += floors[place] <= ceiling
    return kept


@kernel
def _settle(
    points: np.ndarray,
    scale: np.ndarray,
    terms: np.ndarray,
    queries: np.ndarray,
    query: int,
    rows: np.ndarray,
    floors: np.ndarray,
    k: int,
) -> float:
    """Move the k nearest of the shortlist to its front, in order. Returns the k-th squared distance."""
    distances, lowest = np.zeros(len(rows)), np.full(k, np.inf)
    for term in terms:
        value, factor = queries[term, query], scale[term]
        for place in range(len(rows)):
            step = gap(value, points[term, np.uint64(rows[place])], factor)
            distances[place] += step * step
    for distance in distances:
        _keep_lowest(lowest, distance)
    radius = lowest[k - 1]
    places_at_radius = kept = 0
    for distance in lowest:
        places_at_radius += distance == radius
    for place in range(len(rows)):
        tied = distances[place] == radius
        if distances[place] < radius or (tied and places_at_radius > 0):
            rows[kept], floors[kept] = rows[place], floors[place]
            kept += 1
            places_at_radius -= tied
    return radius
