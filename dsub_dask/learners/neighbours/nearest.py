"""The exact nearest rows, found through a float32 shortlist.

For a query q, standardised rows x are in the order of ``|x|²/2 - q·x``. BLAS estimates that in float32,
within ``tolerance * (|x|² + |q|²)/2`` in whatever order it adds. A row leaves the shortlist only when k
others are nearer for certain. If more than k remain, float64 distances summed in term order decide.
So BLAS has no say in the result.
"""

import numpy as np
import scipy.linalg  # noqa: F401  Numba's `np.dot` uses SciPy's BLAS, which must be loaded to be limited.

from dsub_dask.learners.neighbours.space import gap
from dsub_dask.methods.kernel import kernel

_CHUNK_ROWS = 256

# A shortlist has room for 2k rows and this many more.
_SPARE_PLACES = 32

_FLOAT32_ROUNDING = 2.0**-24
_UNDERFLOW_SLACK = 1e-20

# What one member's exact distances are taken from: (points, scale, its terms, queries).
type Space = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]

# For each query of one member: the listed rows, the floor of each one's estimate, how many are listed,
# and a heap of the k lowest ceilings so far.
type Shortlists = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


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
    # Half of the squared length of each query and each row of a chunk, part by part.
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

    capacity = 2 * k + _SPARE_PLACES
    listed = np.zeros((n_members, n_queries, capacity), np.int64)
    floors = np.empty((n_members, n_queries, capacity), np.float32)
    lengths = np.zeros((n_members, n_queries), np.int64)
    ceilings = np.full((n_members, n_queries, k), np.inf)
    stored = np.empty(longest * width, np.float32)
    products = np.empty((n_parts, n_queries * width), np.float32)
    for first in range(0, len(rows), width):
        chunk = rows[first : first + width]
        size = len(chunk)
        for part in range(n_parts):
            start, stop = part_starts[part], part_starts[part + 1]
            block = stored[: (stop - start) * size].reshape(stop - start, size)
            _gather(points, centre, scale, team_terms[start:stop], chunk, block, row_norms[part])
            np.dot(asked[start:stop].T, block, products[part, : n_queries * size].reshape(n_queries, size))
        for m in range(n_members):
            space = points, scale, member_terms[member_starts[m] : member_starts[m + 1]], queries
            shortlists = listed[m], floors[m], lengths[m], ceilings[m]
            _offer_chunk(chunk, products, row_norms, query_norms, uses[m], tolerance, space, shortlists)
            if first + width >= len(rows):
                _close_shortlists(space, shortlists)
    return listed[:, :, :k]


@kernel
def _offer_chunk(
    chunk: np.ndarray,
    products: np.ndarray,
    row_norms: np.ndarray,
    query_norms: np.ndarray,
    uses: np.ndarray,
    tolerance: float,
    space: Space,
    shortlists: Shortlists,
) -> None:
    """Add the rows of `chunk` that may be among a query's k nearest to one member's shortlists.

    A floor has the row's share of the error taken off. The query's share is the same for all rows, so
    it goes on the ceilings twice instead.
    """
    listed, floors, lengths, ceilings = shortlists
    size, capacity, k = len(chunk), listed.shape[1], ceilings.shape[1]
    own_row_norms, own_query_norms = _add_parts(row_norms, uses), _add_parts(query_norms, uses)
    offsets, estimates = np.empty(size, np.float32), np.empty(size, np.float32)
    for j in range(size):
        offsets[j] = own_row_norms[j] * (1.0 - tolerance)
    for query in range(len(listed)):
        for j in range(size):
            estimates[j] = offsets[j]
        at = np.uint64(query * size)
        for part in range(len(uses)):
            repeats = uses[part]
            if repeats > 0:
                for j in range(size):
                    estimates[j] -= repeats * products[part, at + np.uint64(j)]
        limit, hits = ceilings[query, 0], 0
        for j in range(size):  # This count vectorises, and usually spares the loop below.
            hits += estimates[j] <= limit
        if hits == 0:
            continue
        own_rows, own_floors, heap, length = listed[query], floors[query], ceilings[query], lengths[query]
        for j in range(size):
            if estimates[j] <= limit:
                own_rows[length], own_floors[length] = chunk[j], estimates[j]
                length += 1
                slack = 2.0 * tolerance * (own_row_norms[j] + own_query_norms[query]) + _UNDERFLOW_SLACK
                _keep_lowest(heap, estimates[j] + slack)
                if length == capacity:
                    length = _drop_distant(own_rows, own_floors, length, heap[0])
                    if 2 * length > capacity:
                        radius = _settle(space, query, own_rows[:length], own_floors, k)
                        length = k
                        if radius == 0.0:  # No later row can displace k copies of the query.
                            heap[0] = -np.inf
                limit = heap[0]
        lengths[query] = length


@kernel
def _close_shortlists(space: Space, shortlists: Shortlists) -> None:
    """Cut each shortlist to its k nearest rows."""
    listed, floors, lengths, ceilings = shortlists
    k = ceilings.shape[1]
    for query in range(len(listed)):
        length = lengths[query]
        if length > k:
            length = _drop_distant(listed[query], floors[query], length, ceilings[query, 0])
        if length > k:
            _settle(space, query, listed[query, :length], floors[query], k)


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
def _add_parts(by_part: np.ndarray, uses: np.ndarray) -> np.ndarray:
    sums = np.zeros(by_part.shape[1])
    for part in range(len(uses)):
        repeats = uses[part]
        if repeats > 0:
            for i in range(len(sums)):
                sums[i] += repeats * by_part[part, i]
    return sums


@kernel
def _keep_lowest(heap: np.ndarray, value: float) -> None:
    """Let `value` replace the highest of `heap`, which is its first, if it is lower."""
    if value < heap[0]:
        place, child = 0, 1
        while child < len(heap):
            child += heap[min(child + 1, len(heap) - 1)] > heap[child]
            if heap[child] <= value:
                break
            heap[place] = heap[child]
            place, child = child, 2 * child + 1
        heap[place] = value


@kernel
def _drop_distant(rows: np.ndarray, floors: np.ndarray, length: int, ceiling: float) -> int:
    """Close up the shortlist without the rows that lie above `ceiling`, and return its new length."""
    kept = 0
    for place in range(length):
        rows[kept], floors[kept] = rows[place], floors[place]
        kept += floors[place] <= ceiling
    return kept


@kernel
def _settle(space: Space, query: int, rows: np.ndarray, floors: np.ndarray, k: int) -> float:
    """Move the k nearest of the shortlist to its front, in order. Returns the k-th squared distance."""
    points, scale, terms, queries = space
    distances, lowest = np.zeros(len(rows)), np.full(k, np.inf)
    for term in terms:
        value, factor = queries[term, query], scale[term]
        for place in range(len(rows)):
            step = gap(value, points[term, np.uint64(rows[place])], factor)
            distances[place] += step * step
    for distance in distances:
        _keep_lowest(lowest, distance)
    radius = lowest[0]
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
