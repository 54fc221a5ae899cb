"""Subspaces drawn at random (Ho, 1998)."""

import numpy as np

from dsub_dask.methods.hashing import scramble

_FEATURE_STREAM = 2


def draw_subspaces(
    usable_features: np.ndarray, n_estimators: int, n: int, seed: int, with_replacement: bool = False
) -> np.ndarray:
    """`n` ascending features for each member. A member's draw depends only on `seed` and its index."""
    d = len(usable_features)
    drawn = np.empty((n_estimators, n), np.int64)
    for member in range(n_estimators):
        keys = scramble(np.arange(n if with_replacement else d), seed, _FEATURE_STREAM, member)
        drawn[member] = keys % np.uint64(d) if with_replacement else np.argpartition(keys, n - 1)[:n]
    return usable_features[np.sort(drawn, axis=1)]
