"""Each output's own block of the Hessian, factored. It steers the descent, and need not be exact."""

import numpy as np

from dsub_dask.learners.linear.losses import curvature, intercept_curvature
from dsub_dask.methods.algebra import ROUNDING, add_dots, cholesky, dot, gram, padded_length
from dsub_dask.methods.kernel import kernel

# From this many outputs on, their blocks are nearly the whole Hessian, and few rows weigh much in each.
MANY_OUTPUTS = 16

# A row is heavy if its curvature is this many times the mean.
_HEAVY = 2.0

_CHUNK_ROWS = 4096


@kernel
def shaped(buffer: np.ndarray, n_outputs: int, size: int) -> np.ndarray:
    """A member's part of a row that is long enough for the largest member."""
    return buffer[: n_outputs * size].reshape(n_outputs, size)


@kernel
def write_factor(matrix: np.ndarray, multiple: float, hinge: bool, out: np.ndarray) -> None:
    """Write to the flat `out` the factor of the Hessian whose loss part is ``multiple * matrix``."""
    size = len(matrix)
    factor = shaped(out, size, size)
    for i in range(size):
        for j in range(size):
            factor[i, j] = multiple * matrix[i, j]
        factor[i, i] += 1.0 if i < size - 1 else intercept_curvature(hinge)
    cholesky(factor, ROUNDING)


@kernel
def write_factors(
    design: np.ndarray,
    picks: np.ndarray,
    residuals: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    hinge: bool,
    matrix: np.ndarray,
    factors: np.ndarray,
) -> None:
    """The factors at `residuals`. `matrix` is the Gram matrix with `costs` as the rows' weights."""
    curvatures = np.empty(signs.shape)
    for c in range(len(signs)):
        for i in range(len(costs)):
            curvatures[c, i] = curvature(residuals[c, i], signs[c, i], costs[i], hinge)
    if len(signs) >= MANY_OUTPUTS:
        for c, hessian in enumerate(_rough_grams(design, picks, curvatures, costs, matrix)):
            write_factor(hessian, 1.0, hinge, factors[c])
        return
    for c, roots in enumerate(curvatures):
        for i in range(len(roots)):
            roots[i] = np.sqrt(roots[i])
        write_factor(gram(design, picks, roots), 1.0, hinge, factors[c])


@kernel
def _rough_grams(
    design: np.ndarray, picks: np.ndarray, weights: np.ndarray, costs: np.ndarray, matrix: np.ndarray
) -> np.ndarray:
    """A Gram matrix for each row of `weights`, in which all but the heavy rows weigh alike."""
    n_outputs, n_rows, size = len(weights), len(costs), len(picks)
    result, floors, levels = np.empty((n_outputs, size, size)), np.empty(n_outputs), np.empty(n_outputs)
    ones, is_light = np.ones(n_rows), np.empty(n_rows)
    for c in range(n_outputs):
        floor = floors[c] = _HEAVY * dot(weights[c], ones) / dot(costs, ones)
        for i in range(n_rows):
            is_light[i] = weights[c, i] <= floor * costs[i]
        level = dot(weights[c], is_light) / dot(costs, is_light)
        levels[c] = level if level < floor else floor  # Also for NaN, once all weights have underflowed.
        for i in range(size):
            for j in range(size):
                result[c, i, j] = levels[c] * matrix[i, j]
    rows, roots = np.empty(_CHUNK_ROWS, np.uint64), np.empty(_CHUNK_ROWS)
    heavy, every = np.empty((size, padded_length(min(n_rows, _CHUNK_ROWS)))), np.arange(size)
    for low in range(0, n_rows, _CHUNK_ROWS):
        for c in range(n_outputs):
            n_heavy = 0
            for row in range(np.uint64(low), np.uint64(min(low + _CHUNK_ROWS, n_rows))):
                rows[np.uint64(n_heavy)] = row
                n_heavy += weights[c, row] > floors[c] * costs[row]
            for i in range(n_heavy):
                roots[i] = np.sqrt(weights[c, rows[i]] - levels[c] * costs[rows[i]])
            for j in range(size):
                term = design[picks[j]]
                for i in range(n_heavy):
                    heavy[j, i] = term[rows[i]] * roots[i]
            for j in range(0, size, 2):  # Only the upper triangle is read.
                add_dots(result[c, j : j + 2, j:], heavy[j : j + 2, :n_heavy], heavy, every[j:])
    return result
