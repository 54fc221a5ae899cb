"""The SVM of a member with about as many terms as rows or more, where descent needs many steps.

Given the rows inside the margin, the fit is a ridge fit to those alone. Guessing them from the last fit
nearly always settles within a few rounds, and is then exact.
"""

import numpy as np

from dsub_dask.learners.linear.design import dots
from dsub_dask.learners.linear.direct import solve_penalised
from dsub_dask.methods.algebra import row_gram
from dsub_dask.methods.kernel import kernel

_MOST_ROUNDS = 25


def fit_by_margins(
    design: np.ndarray, picks: np.ndarray, signs: np.ndarray, costs: np.ndarray, max_iterations: int
) -> np.ndarray | None:
    """A fit of shape (outputs, terms + 1), or None if the guesses do not settle."""
    picks, roots = np.append(picks, len(design) - 1), np.sqrt(2 * costs)
    products, every = row_gram(design, picks, roots), np.arange(len(costs))
    duals = np.zeros(signs.shape)
    for own_signs, own_duals in zip(signs, duals[:, None], strict=True):
        inside, targets = every, (own_signs * roots)[None]
        for _ in range(min(max_iterations, _MOST_ROUNDS)):
            own_duals[:] = 0.0
            own_duals[:, inside] = solve_penalised(
                _submatrix(products, inside), 1.0, targets.take(inside, axis=1)
            )
            guess, inside = inside, np.flatnonzero(own_signs * dots(own_duals, products, every) < roots)
            if np.array_equal(guess, inside):
                break
        else:
            return None
    return dots(duals * roots, design, picks)


@kernel
def _submatrix(matrix: np.ndarray, picks: np.ndarray) -> np.ndarray:
    result = np.empty((len(picks), len(picks)))
    for i in range(len(picks)):
        row = matrix[picks[i]]
        for j in range(len(picks)):
            result[i, j] = row[np.uint64(picks[j])]
    return result
