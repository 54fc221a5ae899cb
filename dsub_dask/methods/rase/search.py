"""Find each member's best candidate."""

from collections.abc import Callable

import numpy as np

from dsub_dask.methods.rase.candidates import Candidates
from dsub_dask.methods.rase.draws import Urn

_BATCH_PICKS = 1 << 17


def best_subspaces(
    urn: Urn, members: np.ndarray, n_candidates: int, judge: Callable[[Candidates], np.ndarray]
) -> list[np.ndarray]:
    """For each of `members`, the candidate that `judge` gives the lowest value; the first on a tie."""
    values = np.empty(len(members) * n_candidates)
    step = max(1, _BATCH_PICKS // urn.max_size)
    for start in range(0, len(values), step):
        places, candidates = np.divmod(np.arange(start, min(start + step, len(values))), n_candidates)
        values[start : start + step] = judge(urn.draw(members[places], candidates))
    values[np.isnan(values)] = np.inf
    # Drawing the winners again is cheaper than keeping every candidate.
    return urn.draw(members, values.reshape(len(members), n_candidates).argmin(axis=1)).subspaces()
