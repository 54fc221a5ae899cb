"""Fixed pseudo-random numbers: the same in every release of NumPy."""

import numpy as np


def scramble(numbers: np.ndarray, *keys: int) -> np.ndarray:
    """A well-mixed uint64 for each of `numbers` (SplitMix64's mixer), in a stream chosen by `keys`."""
    stream = np.zeros(1, np.uint64)
    for key in keys:
        stream = _mix(stream + np.uint64(key % (1 << 64)))
    return _mix(np.asarray(numbers).astype(np.uint64) + stream)


def shuffled(count: int, *keys: int) -> np.ndarray:
    """A permutation of ``range(count)`` that depends on `keys` alone."""
    return np.argsort(scramble(np.arange(count), *keys))  # The mixer is one to one: no ties.


def _mix(state: np.ndarray) -> np.ndarray:
    state = (state + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)
