"""Mutual information of the label and each binned column, less what chance alone would give."""

import numpy as np

from dsub_dask.methods.columns import Columns
from dsub_dask.methods.hashing import spread_positions
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.portable import log, ordered_sum
from dsub_dask.methods.target import Target

# Bin edges come from at most this many rows, spread evenly by a fixed rule.
EDGE_ROWS = 2048

_CHUNK_ROWS = 512
_MEMO_SIZE = 4096
_NORMAL_FROM = 64.0


def bin_count(n_rows: int, n_classes: int) -> int:
    return int(np.clip(np.sqrt(n_rows / n_classes) / 2, 2, 32))


def mutual_info(columns: Columns, target: Target) -> np.ndarray:
    """In nats, never negative."""
    n_rows = len(target)
    class_rows = np.bincount(target.codes, minlength=target.n_classes)
    n_bins = bin_count(n_rows, int(np.count_nonzero(class_rows)))
    sampled = np.sort(spread_positions(0, min(n_rows, EDGE_ROWS), n_rows))
    labels = (target.codes.astype(np.uint16), target.weights, class_rows, _chance_factor(target, class_rows))
    memo = np.full((_MEMO_SIZE, 2), -1.0)
    scores = np.empty(len(columns))
    # Values are only compared, so float32 gives the same bins where it holds them, with twice the lanes.
    for span, tile in columns.tiles(narrow=True):
        bins = np.empty(_CHUNK_ROWS, f"i{tile.itemsize}")
        sample = np.take(tile, sampled, axis=1)
        sample.sort(axis=1)
        scores[span] = _scores(tile, sample, columns.n_categories[span], n_bins, *labels, memo, bins)
    return scores


def _chance_factor(target: Target, class_rows: np.ndarray) -> float:
    """How much uneven weights raise the information that chance gives, to first order."""
    present = class_rows > 0
    if target.weights is None or present.sum() < 2:
        return 1.0
    relative = target.weights / target.class_totals[target.codes]
    inverse_effective_rows = np.bincount(target.codes, relative * relative, target.n_classes)
    spread = ordered_sum(target.priors * (1 - target.priors) * inverse_effective_rows)
    return float(spread * len(target) / (present.sum() - 1))


@kernel
def _bin_edges(sample: np.ndarray, n_bins: int, edges: np.ndarray) -> int:
    """Write the values that start a bin, given a sorted sample with its nulls last; return their number.

    A value that fills half a bin gets a bin to itself, so it cannot swallow its rare neighbours.
    """
    size = len(sample)
    while size > 0 and sample[size - 1] != sample[size - 1]:
        size -= 1
    n_edges, quantile, start = 0, 1, 0
    while start < size:
        stop = start + 1
        while stop < size and sample[stop] == sample[start]:
            stop += 1
        common = stop - start > 1 and 2 * n_bins * (stop - start) >= size
        if common or quantile * size < stop * n_bins:
            edges[n_edges] = sample[start]
            edges[n_edges + 1] = np.nextafter(sample[start], sample.dtype.type(np.inf))
            n_edges += 1 + common
            while quantile * size < stop * n_bins:
                quantile += 1
        start = stop
    return n_edges


@kernel
def _find_bins(values: np.ndarray, edges: np.ndarray, n_edges: int, bins: np.ndarray) -> None:
    """Number the bins from 1, with 0 for nulls. Comparing with every edge vectorises; a search does not."""
    for i in range(len(values)):
        bins[i] = values[i] == values[i]
    for pad in range(3):
        edges[n_edges + pad] = np.inf
    for first in range(0, n_edges, 4):
        a, b, c, d = edges[first], edges[first + 1], edges[first + 2], edges[first + 3]
        for i in range(len(values)):
            value = values[i]
            bins[i] += (
                np.int64(value >= a) + np.int64(value >= b) + np.int64(value >= c) + np.int64(value >= d)
            )


@kernel
def _x_log_x(x: float) -> float:
    return x * log(x) if x > 0.0 else 0.0


@kernel
def _expected_x_log_x(drawn: int, marked: int, n_rows: int) -> float:
    """The mean of x log x, where x counts the `marked` rows among `drawn` taken at random."""
    mean = drawn * (marked / n_rows)
    if mean >= _NORMAL_FROM:
        variance = mean * (1 - marked / n_rows) * (n_rows - drawn) / (n_rows - 1)
        return _x_log_x(mean) + variance / (2 * mean)
    # The hypergeometric probabilities, outward from the mean, each from its neighbour.
    rest, centre = n_rows - drawn - marked, max(int(mean), drawn + marked - n_rows)
    total, weighted = 1.0, _x_log_x(float(centre))
    for step in (1, -1):
        x, probability = float(centre), 1.0
        while probability > 1e-13:
            if step > 0:
                probability *= (drawn - x) * (marked - x) / ((x + 1) * (rest + x + 1))
            else:
                probability *= x * (rest + x) / ((drawn - x + 1) * (marked - x + 1))
            x += step
            total += probability
            weighted += probability * _x_log_x(x)
    return weighted / total


@kernel
def _information(table: np.ndarray, class_totals: np.ndarray) -> float:
    """The mutual information of a table of weights, of shape (bins, C)."""
    total = information = 0.0
    for c in range(table.shape[1]):
        class_totals[c] = 0.0
    for b in range(len(table)):
        in_bin = 0.0
        for c in range(table.shape[1]):
            in_bin += table[b, c]
            class_totals[c] += table[b, c]
            information += _x_log_x(table[b, c])
        information -= _x_log_x(in_bin)
        total += in_bin
    for c in range(table.shape[1]):
        information -= _x_log_x(class_totals[c])
    return (information + _x_log_x(total)) / total


@kernel
def _chance(bin_rows: np.ndarray, class_rows: np.ndarray, n_rows: int, memo: np.ndarray) -> float:
    """The mean information over all shuffles of the labels. A bin's part depends only on its size."""
    chance = _x_log_x(float(n_rows))
    for rows in class_rows:
        chance -= _x_log_x(float(rows))
    for size in bin_rows:
        slot = size % len(memo)
        if memo[slot, 0] != size:
            memo[slot, 0], memo[slot, 1] = size, -_x_log_x(float(size))
            for rows in class_rows:
                memo[slot, 1] += _expected_x_log_x(size, rows, n_rows)
        chance += memo[slot, 1]
    return chance / n_rows


@kernel
def _scores(
    tile: np.ndarray,
    sample: np.ndarray,
    n_categories: np.ndarray,
    n_bins: int,
    codes: np.ndarray,
    weights: np.ndarray | None,
    class_rows: np.ndarray,
    chance_factor: float,
    memo: np.ndarray,
    bins: np.ndarray,
) -> np.ndarray:
    n_rows, n_classes = tile.shape[1], len(class_rows)
    edges = np.empty(5 * n_bins + 8, tile.dtype)
    most = len(edges)
    for count in n_categories:
        most = max(most, count + 1)
    counts, table = np.empty((most, n_classes), np.int64), np.empty((most, n_classes))
    bin_rows, class_totals, scores = np.empty(most, np.int64), np.empty(n_classes), np.empty(len(tile))
    for j in range(len(tile)):
        n_edges = 0 if n_categories[j] else _bin_edges(sample[j], n_bins, edges)
        used = n_categories[j] + 1 if n_categories[j] else n_edges + 2
        for b in range(used):
            for c in range(n_classes):
                counts[b, c], table[b, c] = 0, 0.0
        for start in range(0, n_rows, _CHUNK_ROWS):
            values, labels = tile[j, start : start + _CHUNK_ROWS], codes[start : start + _CHUNK_ROWS]
            if n_categories[j]:
                for i in range(len(values)):
                    bins[i] = int(values[i]) + 1 if values[i] == values[i] else 0
            else:
                _find_bins(values, edges, n_edges, bins)
            for i in range(len(values)):
                counts[np.uint64(bins[i]), labels[i]] += 1
                if weights is not None:
                    table[np.uint64(bins[i]), labels[i]] += weights[start + i]
        for b in range(used):
            bin_rows[b] = 0
            for c in range(n_classes):
                bin_rows[b] += counts[b, c]
                if weights is None:
                    table[b, c] = counts[b, c]
        excess = _information(table[:used], class_totals)
        excess -= chance_factor * _chance(bin_rows[:used], class_rows, n_rows, memo)
        scores[j] = excess if excess > 1e-12 else 0.0  # Rounding must not rank columns that tell nothing.
    return scores
