"""The Gram matrices of overlapping subspaces, with shared entries computed once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dsub_dask.methods.algebra import gram, gram_top
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.runs import run_starts

# Fewer products than this take less time than finding out which to share.
_LEAST_SHARED_WORK = 1 << 21


def grams(design: np.ndarray, subspaces: Sequence[np.ndarray], scales: np.ndarray) -> Iterator[np.ndarray]:
    """A fresh Gram matrix for each subspace. The entries of a core of terms are computed once for all.

    The core is every term, those that most subspaces hold, or none: whichever is least work. All give
    the same bits.
    """
    if sum(len(picks) ** 2 for picks in subspaces) * len(scales) < _LEAST_SHARED_WORK:
        yield from (gram(design, picks, scales) for picks in subspaces)
        return
    every = np.concatenate(subspaces)
    holders, starts = np.bincount(every), run_starts(np.array(list(map(len, subspaces))))
    n_used = np.count_nonzero(holders)

    def work(in_core: np.ndarray) -> int:
        rests = np.diff(run_starts(~in_core[every])[starts])
        return _gram_work(np.count_nonzero(in_core), n_used) + _gram_work(rests, rests).sum()

    in_core = min((holders > fewest for fewest in (len(every), len(subspaces) // 2, 0)), key=work)
    order = np.concatenate([np.flatnonzero(in_core), np.flatnonzero(~in_core & (holders > 0))])
    places, height = np.zeros(len(holders), np.int64), int(np.count_nonzero(in_core))
    places[order] = np.arange(n_used)
    shared = gram_top(design, order, scales, height) if height else None
    for picks in subspaces:
        own = gram(design, picks[~in_core[picks]], scales)
        yield own if shared is None else _merged(shared, places[picks], own)


def _gram_work(height: Any, width: Any) -> Any:
    """Twice the products of `gram_top`. Copying a term into its panels costs about as much as 32 of them."""
    return height * (2 * width - height) + 64 * width * (height > 0)


@kernel
def _merged(shared: np.ndarray, places: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The Gram matrix of the terms at `places`: the core's entries from `shared`, the others from `own`."""
    result, rest = np.empty((len(places), len(places))), np.flatnonzero(places >= len(shared))
    for term in np.flatnonzero(places < len(shared)):
        row = shared[places[term]]
        for j in range(len(places)):
            result[term, j] = row[np.uint64(places[j])]
        for other in rest:
            result[other, term] = result[term, other]
    for i in range(len(rest)):
        for j in range(len(rest)):
            result[rest[i], rest[j]] = own[i, j]
    return result
