"""Weighted means and variances of one column, summed in row order."""

import numpy as np

from dsub_dask.methods.kernel import kernel


@kernel
def moments(column: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """The weight, mean and summed squared deviation of the non-null values in `rows` (uint32)."""
    origin = np.nan  # Sums are taken round a value of the column, so an offset costs no precision.
    for row in rows:
        origin = column[row]
        if origin == origin:
            break
    total = first = second = 0.0
    for row in rows:
        deviation = column[row] - origin
        if deviation == deviation:
            weighted = weights[row] * deviation
            total += weights[row]
            first += weighted
            second += weighted * deviation
    if total == 0.0:
        return 0.0, 0.0, 0.0
    return total, origin + first / total, max(second - first * (first / total), 0.0)


@kernel
def pooled(parts: np.ndarray) -> tuple[float, float, float]:
    """The moments of a union, from one row of (weight, mean, summed squared deviation) for each part."""
    total = mean = squares = 0.0
    for part in range(len(parts)):
        weight = parts[part, 0]
        if weight > 0.0:
            gap = parts[part, 1] - mean
            share = weight / (total + weight)
            squares += parts[part, 2] + gap * share * total * gap
            mean += gap * share
            total += weight
    return total, mean, squares


@kernel
def run_moments(tile: np.ndarray, rows: np.ndarray, starts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`moments` of each column in each run of `rows`, of shape (columns, runs, 3)."""
    result = np.empty((len(tile), len(starts) - 1, 3))
    for j in range(len(tile)):
        for run in range(len(starts) - 1):
            total, mean, squares = moments(tile[j], rows[starts[run] : starts[run + 1]], weights)
            result[j, run, 0] = total
            result[j, run, 1] = mean
            result[j, run, 2] = squares
    return result


@kernel
def pure_variance(spread: float, n_rows: int) -> float:
    """Stands in for the variance of a standardised term that is constant within each class.

    Dropping the term would lose a perfect separator, and trusting it fully would let a chance one in a few
    rows decide. So one row is taken to lie across the `spread` of the means. 0 if there is none.
    """
    return spread * spread / n_rows if abs(spread) > 1e-6 else 0.0
