"""Greedy selection of subspaces by quality and diversity.

Candidates with the same `count` (the subspaces that hold them) and the same `near` differ only in
quality, so only the best of each such group can win. Features are therefore numbered by falling quality
and kept in bitsets, one for each count and one for each subspace: a group's best is its first set bit.
"""

import numpy as np
from numpy.typing import ArrayLike

from dsub_dask.errors import DsubError, check_number
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.sizes import check_member_count, subspace_size
from dsub_dask.methods.vectors import trailing_zeros

# The columns of the `levels` array, which has one row for each count.
_SIZE, _FIRST_WORD, _LAST_WORD = range(3)


def select_subspaces(
    quality: ArrayLike, n_estimators: int = 50, max_features: int | float | str = 10, alpha: float = 0.5
) -> np.ndarray:
    """Fill subspaces greedily, in turns, trading each feature's quality against diversity.

    Parameters
    ----------
    quality : array of shape (d,)
        Higher is better. A feature with NaN is never chosen.
    n_estimators : int
        The number of subspaces, k.
    max_features : int, float or {"auto", "sqrt", "log2"}
        The size of each, n: a count, or a share or formula of the usable features.
    alpha : float
        The weight of quality, from 0 to 1.

    Returns
    -------
    int64 array of shape (k, n)
        Each subspace's features in order of insertion. A smaller n gives prefixes of these rows.

    Examples
    --------
    >>> select_subspaces([0.9, 0.8, 0.7, 0.1], n_estimators=2, max_features=2, alpha=0.5).tolist()
    [[0, 2], [1, 0]]
    """
    k, alpha = check_member_count(n_estimators), check_number("alpha", alpha, 0, 1)
    scores = np.asarray(quality, np.float64)
    if scores.ndim != 1 or (np.abs(scores) > 1e300).any():
        raise DsubError("quality must hold one finite number, or NaN, for each feature")
    features = np.flatnonzero(scores == scores)
    n = subspace_size(max_features, len(features))
    if alpha > 0 or k == 1:
        features = features[np.argsort(-scores[features], kind="stable")]
    if k == 1:
        return features[None, :n]
    return features[_select(scores[features] * (alpha > 0), features, k, n, alpha)]


@kernel
def _first_candidate(
    by_count: np.ndarray,
    held: np.ndarray,
    count: int,
    own: int,
    closest: np.ndarray,
    n_closest: int,
    near: bool,
    first_word: int,
    last_word: int,
) -> int:
    """The best feature with `count` outside subspace `own` and inside (or outside) the closest; else -1."""
    for word in range(first_word, last_word + 1):
        candidates = by_count[count, word] & ~held[word, own]
        if candidates:
            shared = np.uint64(0)
            for other in range(n_closest):
                shared |= held[word, closest[other]]
            candidates &= shared if near else ~shared
            if candidates:
                return 64 * word + trailing_zeros(candidates)
    return -1


@kernel
def _score(quality: float, penalty: int, ranges: tuple[float, float, int, int], alpha: float) -> float:
    worst, best, least, most = ranges
    scaled_quality = (quality - worst) / (best - worst) if best > worst else 0.5
    diversity = (most - penalty) / (most - least) if most > least else 0.5
    return alpha * scaled_quality + (1 - alpha) * diversity


@kernel
def _holds(held: np.ndarray, subspace: int, feature: int) -> np.int32:
    return np.int32(held[feature >> 6, subspace] >> np.uint64(feature & 63) & np.uint64(1))


@kernel
def _select(quality: np.ndarray, column: np.ndarray, k: int, n: int, alpha: float) -> np.ndarray:
    """Select among features numbered by falling `quality`; ties go to the lowest `column`."""
    d = len(quality)
    n_words = (d + 63) // 64
    chosen = np.empty((k, n), np.int64)
    held = np.zeros((n_words, k), np.uint64)
    by_count = np.zeros((k + 1, n_words), np.uint64)
    for feature in range(d):
        by_count[0, feature >> 6] |= np.uint64(1) << np.uint64(feature & 63)
    levels = np.zeros((k + 1, 3), np.int64)
    levels[0, _SIZE], levels[0, _LAST_WORD] = d, n_words - 1
    held_at_count = np.zeros((k + 1, k), np.int32)
    overlap = np.zeros((k, k), np.int32)
    best_free, worst_free = np.zeros(k, np.int64), np.full(k, d - 1)
    closest, open_counts = np.empty(k, np.int64), np.empty(k + 1, np.int64)
    lowest_count = highest_count = 0

    for size in range(1, n + 1):
        for own in range(k):
            overlap[own, own] = -1
            largest = np.int32(0)
            for other in range(k):
                largest = max(largest, overlap[own, other])
            n_closest = n_open = 0
            for other in range(k):
                closest[n_closest] = other
                n_closest += overlap[own, other] == largest
            for count in range(lowest_count, highest_count + 1):
                open_counts[n_open] = count
                n_open += levels[count, _SIZE] > held_at_count[count, own]

            # A candidate's penalty is count * size, plus k - 1 if it lies in a closest subspace.
            least, most = open_counts[0] * size + k - 1, open_counts[n_open - 1] * size
            for near in (False, True):
                for i in range(n_open):
                    count = open_counts[n_open - 1 - i if near else i]
                    penalty = count * size + (k - 1) * near
                    if (penalty <= most or count == 0) if near else penalty >= least:
                        break
                    first, last = levels[count, _FIRST_WORD], levels[count, _LAST_WORD]
                    if (
                        _first_candidate(by_count, held, count, own, closest, n_closest, near, first, last)
                        >= 0
                    ):
                        least, most = (least, penalty) if near else (penalty, most)
                        break
            while _holds(held, own, best_free[own]):
                best_free[own] += 1
            while _holds(held, own, worst_free[own]):
                worst_free[own] -= 1
            ranges = (quality[worst_free[own]], quality[best_free[own]], least, most)

            top, winner, winner_count = -1.0, 0, 0
            for i in range(n_open):
                count = open_counts[i]
                first, last = levels[count, _FIRST_WORD], levels[count, _LAST_WORD]
                ceiling = quality[64 * first + trailing_zeros(by_count[count, first])]
                for near in (False, True):
                    penalty = count * size + (k - 1) * near
                    if penalty > most or _score(ceiling, penalty, ranges, alpha) < top:
                        break
                    if penalty < least:
                        continue
                    found = _first_candidate(
                        by_count, held, count, own, closest, n_closest, near, first, last
                    )
                    score = _score(quality[found], penalty, ranges, alpha) if found >= 0 else -2.0
                    if score > top or (score == top and column[found] < column[winner]):
                        top, winner, winner_count = score, found, count

            chosen[own, size - 1] = winner
            word, bit = winner >> 6, np.uint64(1) << np.uint64(winner & 63)
            for other in range(k):
                shares = _holds(held, other, winner)
                overlap[own, other] += shares
                overlap[other, own] += shares
                held_at_count[winner_count, other] -= shares
                held_at_count[winner_count + 1, other] += shares
            held[word, own] |= bit
            held_at_count[winner_count + 1, own] += 1
            _raise_count(by_count, levels, winner_count, word, bit)
            lowest_count += levels[lowest_count, _SIZE] == 0
            highest_count = max(highest_count, winner_count + 1)
    return chosen


@kernel
def _raise_count(by_count: np.ndarray, levels: np.ndarray, count: int, word: int, bit: np.uint64) -> None:
    """Move a feature to the next count's bitset, and keep both sets' bounds tight."""
    by_count[count, word] &= ~bit
    levels[count, _SIZE] -= 1
    if levels[count, _SIZE]:
        while not by_count[count, levels[count, _FIRST_WORD]]:
            levels[count, _FIRST_WORD] += 1
        while not by_count[count, levels[count, _LAST_WORD]]:
            levels[count, _LAST_WORD] -= 1
    above = count + 1
    was_empty = levels[above, _SIZE] == 0
    by_count[above, word] |= bit
    levels[above, _SIZE] += 1
    levels[above, _FIRST_WORD] = word if was_empty else min(word, levels[above, _FIRST_WORD])
    levels[above, _LAST_WORD] = word if was_empty else max(word, levels[above, _LAST_WORD])
