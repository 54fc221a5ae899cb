"""The `accuracy` measure of fully grown trees, without growing them.

On one column such a tree gives a value the heaviest class at the nearest training value (the lower one,
if two are as near), and a null the heaviest class among the nulls.
"""

import numpy as np

from dsub_dask.learners.tree.rules import midpoint
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.sorting import KNOWN, entry_row
from dsub_dask.methods.voting import first_best


@kernel
def _label_runs(
    values: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    totals: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Give each of the sorted `values` the heaviest class of its run of equals. `totals` stays zero."""
    start = 0
    while start < len(values):
        stop = start + 1
        while stop < len(values) and values[stop] == values[start]:
            stop += 1
        heaviest = codes[rows[start]]
        if stop > start + 1:
            for row in rows[start:stop]:
                c = codes[row]
                totals[c] += weights[row]
            heaviest = first_best(totals)
            for c in range(len(totals)):
                totals[c] = 0.0
        for i in range(start, stop):
            labels[i] = heaviest
        start = stop


@kernel
def nearest_value_hits(
    tile: np.ndarray,
    entries: np.ndarray,
    spans: np.ndarray,
    halves: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
) -> np.ndarray:
    """The weight predicted correctly in each half, of shape (columns, 2).

    It is NaN where only one half has nulls or values: where those go depends on the tree's shape.
    """
    n_rows = tile.shape[1]
    correct = np.full((len(tile), 2), np.nan)
    values, rows = np.empty((2, n_rows)), np.empty((2, n_rows), np.uint32)
    others_before, labels = np.empty((2, n_rows), np.int64), np.empty(n_rows, np.int32)
    totals = np.zeros(n_classes)
    for j in range(len(tile)):
        column, order = tile[j], entries[j]
        seconds = known_seconds = 0
        for i in range(n_rows):
            row = entry_row(order, i)
            half = halves[row]
            at = np.uint64(seconds if half else i - seconds)
            values[half, at] = column[row] if i < spans[j, KNOWN] else np.inf
            rows[half, at], others_before[half, at] = row, i - np.int64(at)
            seconds += half
            known_seconds += half if i < spans[j, KNOWN] else 0
        sizes, known = (n_rows - seconds, seconds), (spans[j, KNOWN] - known_seconds, known_seconds)
        if min(known[0], known[1]) == 0 or (known[0] == sizes[0]) != (known[1] == sizes[1]):
            continue
        for half in range(2):
            trained, tested, tested_rows = values[1 - half, : sizes[1 - half]], values[half], rows[half]
            _label_runs(trained, rows[1 - half], codes, weights, totals, labels)
            last, total = known[1 - half] - 1, 0.0
            for i in range(sizes[half]):
                below = np.uint64(max(min(others_before[half, i] - 1, last), 0))
                above = np.uint64(min(others_before[half, i], last))
                nearest = above if tested[i] > midpoint(trained[below], trained[above]) else below
                label = labels[nearest if i < known[half] else np.uint64(last + 1)]
                total += weights[tested_rows[i]] * (label == codes[tested_rows[i]])
            correct[j, half] = total
    return correct
