"""Sort each column once, into compact entries that every later step can scan."""

import numpy as np

from dsub_dask.methods.kernel import kernel

# The columns of a `spans` array: non-null values end at KNOWN, and the commonest one is this run.
KNOWN, MODE_START, MODE_STOP = range(3)

_MOVES_PER_ROW = 4


def entry_type(n_rows: int) -> type:
    """An entry holds a rank in its high half and a row number in its low half."""
    return np.uint32 if n_rows <= 1 << 16 else np.uint64


@kernel
def entry_row(entries: np.ndarray, i: int) -> np.uint64:
    return np.uint64(entries[i]) & np.uint64((1 << 4 * entries.itemsize) - 1)


@kernel
def entry_rank(entries: np.ndarray, i: int) -> np.uint64:
    return np.uint64(entries[i]) >> np.uint64(4 * entries.itemsize)


def sort_columns(tile: np.ndarray, entries: np.ndarray, spans: np.ndarray) -> None:
    """Fill `entries` (like `tile`) in order of value, then row; nulls come last. Equal values share a rank.

    NumPy sorts integers several times faster than it argsorts, so each row's number replaces the last
    bits of its value. The few values that only those bits told apart are put right afterwards.
    """
    row_mask = np.uint64((1 << (tile.shape[1] - 1).bit_length()) - 1)
    keys = _sort_keys(tile, row_mask)
    keys.sort(axis=1)
    for j in np.flatnonzero(~_rank(tile, keys, row_mask, entries, spans)):
        one = slice(j, j + 1)
        keys[j] = np.argsort(tile[j], kind="stable")
        _rank(tile[one], keys[one], row_mask, entries[one], spans[one])


@kernel
def _sort_keys(tile: np.ndarray, row_mask: np.uint64) -> np.ndarray:
    keys = np.empty(tile.shape, np.uint64)
    for j in range(len(tile)):
        for i in range(tile.shape[1]):
            value = tile[j, i] + 0.0 if tile[j, i] == tile[j, i] else np.inf  # -0.0 becomes 0.0
            bits = np.float64(value).view(np.int64)
            ordered = np.uint64(bits ^ (bits >> 63 | np.int64(-1) << 63))
            keys[j, i] = ordered & ~row_mask | np.uint64(i)
    return keys


@kernel
def _rank(
    tile: np.ndarray, keys: np.ndarray, row_mask: np.uint64, entries: np.ndarray, spans: np.ndarray
) -> np.ndarray:
    """Write entries from nearly sorted keys; False for a column that is too far from sorted."""
    n_rows = tile.shape[1]
    done = np.zeros(len(tile), np.bool_)
    values = np.empty(n_rows)
    for j in range(len(tile)):
        column, order = tile[j], keys[j]
        moves = 0
        for i in range(n_rows):
            key = order[i]
            value, at = column[key & row_mask], i
            while at > 0 and values[at - 1] > value and moves <= _MOVES_PER_ROW * n_rows:
                values[at], order[at] = values[at - 1], order[at - 1]
                at -= 1
                moves += 1
            values[at], order[at] = value, key
        if moves > _MOVES_PER_ROW * n_rows:
            continue
        known = n_rows
        while known > 0 and values[known - 1] != values[known - 1]:
            known -= 1
        rank = run_start = mode_start = mode_stop = 0
        for i in range(n_rows):
            if 0 < i <= known and values[i] != values[i - 1]:
                rank += 1
                run_start = i
            if i < known and i + 1 - run_start > mode_stop - mode_start:
                mode_start, mode_stop = run_start, i + 1
            entries[j, i] = np.uint64(rank) << np.uint64(4 * entries.itemsize) | order[i] & row_mask
        spans[j, KNOWN], spans[j, MODE_START], spans[j, MODE_STOP] = known, mode_start, mode_stop
        done[j] = True
    return done
