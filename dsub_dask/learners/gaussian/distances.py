"""The steps of a squared Mahalanobis distance, on a panel: one row for each term, one lane for each point."""

import numpy as np

from dsub_dask.methods.algebra import add_product
from dsub_dask.methods.kernel import kernel

_SOLVED_AT_ONCE = 4
_PROJECTED_AT_ONCE = 64


@kernel
def whiten(triangle: np.ndarray, panel: np.ndarray, width: int) -> None:
    """Solve ``L x = panel`` in place, where `triangle` holds the rows of the lower triangle L end to end."""
    size = len(panel)
    negated, every = np.empty((_SOLVED_AT_ONCE, size)), np.arange(size)
    for first in range(0, size, _SOLVED_AT_ONCE):
        last = min(first + _SOLVED_AT_ONCE, size)
        for o in range(first, last):
            row, copy = triangle[o * (o + 1) // 2 :], negated[o - first]
            for j in range(o + 1):
                copy[j] = -row[j]
        add_product(panel[first:last, :width], negated, panel, every[:first])
        for o in range(first, last):
            solved = panel[o]
            for j in range(first, o):
                known, factor = panel[j], negated[o - first, j]
                for i in range(width):
                    solved[i] += factor * known[i]
            inverse = -1.0 / negated[o - first, o]
            for i in range(width):
                solved[i] *= inverse


@kernel
def project(values: np.ndarray, starts: np.ndarray, rank: int, panel: np.ndarray, width: int) -> np.ndarray:
    """``A @ panel``, where column t of A is the `rank` of the `values` from ``starts[t]`` on."""
    result = np.zeros((rank, panel.shape[1]))
    gathered = np.empty((_PROJECTED_AT_ONCE, rank))
    for first in range(0, len(starts), _PROJECTED_AT_ONCE):
        terms = np.arange(first, min(first + _PROJECTED_AT_ONCE, len(starts)))
        for t in range(len(terms)):
            column, copy = values[starts[first + t] :], gathered[t]
            for r in range(rank):
                copy[r] = column[r]
        add_product(result[:, :width], gathered.T, panel, terms)
    return result


@kernel
def add_squares(panel: np.ndarray, sign: float, sums: np.ndarray) -> None:
    for j in range(len(panel)):
        for i in range(len(sums)):
            sums[i] += sign * (panel[j, i] * panel[j, i])
