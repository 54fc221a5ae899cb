"""Lists of unequal length, kept end to end in one array."""

import numpy as np


def run_starts(counts: np.ndarray) -> np.ndarray:
    """Where each run of the given lengths starts, with the end appended."""
    starts = np.zeros(len(counts) + 1, np.int64)  # In half the time of `np.cumulative_sum`.
    counts.cumsum(out=starts[1:])
    return starts


def ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """``range(first, first + count)`` for each pair, end to end."""
    starts = run_starts(counts)
    return np.repeat(firsts - starts[:-1], counts) + np.arange(starts[-1])


def run_positions(counts: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The positions that the chosen `runs` cover, where run i has the length ``counts[i]``."""
    return ranges(run_starts(counts)[runs], counts[runs])


def union(*arrays: np.ndarray) -> np.ndarray:
    """The distinct values in ascending order. `np.unique` hashes, which takes several times as long."""
    values = np.sort(np.concatenate(arrays, axis=None))
    return values[np.diff(values, prepend=values[:1] - 1) != 0]


def rows_by_class(codes: np.ndarray) -> list[np.ndarray]:
    """The ascending row numbers of each class code, up to the highest one present."""
    rows, starts = group_rows(codes, int(codes.max()) + 1)
    return np.split(rows, starts[1:-1])


def group_rows(keys: np.ndarray, n_keys: int) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers ordered by key, and where each key's run starts (with the end appended)."""
    narrow = keys.astype(np.min_scalar_type(n_keys))  # NumPy radix-sorts keys of up to 16 bits.
    rows = np.argsort(narrow, kind="stable").astype(np.uint32)
    return rows, run_starts(np.bincount(keys, minlength=n_keys))
