"""Fixed pseudo-random numbers: the same in every release of NumPy."""

import math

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


def spread_positions(first: int, count: int, size: int) -> np.ndarray:
    """Items `first` to ``first + count`` of a fixed cycle through ``range(size)``.

    The cycle steps by the golden ratio of `size`, so any stretch of it covers the range evenly.
    """
    step = int(size * 0.6180339887498949) + 1
    while math.gcd(step, size) != 1:
        step += 1
    return np.arange(first, first + count) % size * step % size


def _mix(state: np.ndarray) -> np.ndarray:
    state = (state + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)
