"""The vote share above which the second of two classes is predicted."""

import numpy as np

from dsub_dask.methods.target import Target


def best_threshold(shares: np.ndarray, target: Target) -> float:
    """The threshold on the second class's `shares` with the least weighted error.

    The error is constant between neighbouring shares. One half is kept if it is among the best;
    otherwise the answer is the middle of the best interval that is nearest to one half.
    """
    levels, places = np.unique(np.append(shares, 0.0), return_inverse=True)
    # Raising the threshold to a level turns that level's rows into predictions of the first class.
    changes = np.where(target.codes == 1, target.row_weights, -target.row_weights)
    errors = np.cumsum(np.bincount(places[:-1], changes, len(levels)))
    best = errors <= errors.min() + 1e-12 * target.class_totals.max()
    if best[np.searchsorted(levels, 0.5, side="right") - 1]:
        return 0.5
    ends = np.append(levels[1:], 1.0)
    middles = (levels + ends) / 2
    middles = np.where(middles < ends, middles, levels)[best]
    return float(middles[np.argmin(np.abs(middles - 0.5))])
