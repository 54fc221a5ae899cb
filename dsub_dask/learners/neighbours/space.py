"""The space in which rows are compared.

A point holds its terms in their own units, and only a difference is scaled. Equal differences then give
equal distances, which they would not after rounding each value to a standard score.
"""

import numpy as np

from dsub_dask.methods.columns import LARGEST_VALUE, Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.runs import run_starts
from dsub_dask.methods.terms import Terms, standardise

# A value is moved in to this many standard deviations, so that no product overflows even in float32.
FARTHEST = 1e12


def as_points(terms: Terms, columns: Columns) -> np.ndarray:
    """The unscaled terms of `columns`, float64 of shape (t, N), with the training mean for a null."""
    starts = run_starts(terms.counts)
    no_shift, no_scale, reach = np.zeros(len(terms)), np.ones(len(terms)), farthest_offsets(terms)
    points = np.empty((len(terms), columns.n_rows))
    for span, tile in columns.tiles():
        standardise(tile, starts[span.start :], terms.category, no_shift, no_scale, points)
        _fill_and_clip(tile, starts[span.start :], terms.centre, reach, points)
    return points


def farthest_offsets(terms: Terms) -> np.ndarray:
    """How far from its centre each term of a point may lie."""
    return FARTHEST / np.maximum(terms.scale, 1 / LARGEST_VALUE)


@kernel
def _fill_and_clip(
    tile: np.ndarray, starts: np.ndarray, centre: np.ndarray, reach: np.ndarray, points: np.ndarray
) -> None:
    for j in range(len(tile)):
        for term in range(starts[j], starts[j + 1]):
            column, values, mean = tile[j], points[term], centre[term]
            low, high = mean - reach[term], mean + reach[term]
            for i in range(len(column)):
                values[i] = min(max(values[i], low), high) if column[i] == column[i] else mean


@kernel
def gap(first: float, second: float, scale: float) -> float:
    """The distance between two values of one term, in standard deviations."""
    return abs(first - second) * scale
