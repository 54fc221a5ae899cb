"""Newton's method for many members of one column each. A line is a slope and an intercept."""

import numpy as np

from dsub_dask.learners.linear.losses import (
    add_penalty,
    curvature,
    descend,
    intercept_curvature,
    is_settled,
    probability,
    write_residuals,
)
from dsub_dask.methods.algebra import ROUNDING, add_dots, cholesky, cholesky_solve, dot
from dsub_dask.methods.kernel import kernel


@kernel
def write_scores(lines: np.ndarray, values: np.ndarray, scores: np.ndarray) -> None:
    for c in range(len(lines)):
        slope, intercept, row = lines[c, 0], lines[c, 1], scores[c]
        for i in range(len(values)):
            row[i] = intercept + slope * values[i]


@kernel
def _write_hessian(
    values: np.ndarray,
    ones: np.ndarray,
    residuals: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    hinge: bool,
    scratch: np.ndarray,
    hessian: np.ndarray,
) -> None:
    """The upper triangle, in the order of flat lines. `scratch` has the shape (2 * outputs + 2, N)."""
    n_outputs, n_rows = signs.shape
    plain, weighted = scratch[2:], scratch[:2]
    hessian[:] = 0.0
    if n_outputs > 1:
        for c in range(n_outputs):
            by_value, by_one = plain[2 * c], plain[2 * c + 1]
            for i in range(n_rows):
                by_one[i] = probability(residuals[c, i], signs[c, i], costs[i])
            for i in range(n_rows):
                by_value[i] = by_one[i] * values[i]
        every = np.arange(2 * n_outputs)
        for at in range(2 * n_outputs - 2):
            row, later = weighted[0], at // 2 * 2 + 2
            for i in range(n_rows):
                row[i] = -costs[i] * plain[at, i]
            add_dots(hessian[at : at + 1, later:], weighted[:1], plain, every[later:])
    by_value, by_one = weighted[0], weighted[1]
    for c in range(n_outputs):
        for i in range(n_rows):
            by_one[i] = curvature(residuals[c, i], signs[c, i], costs[i], hinge)
        for i in range(n_rows):
            by_value[i] = by_one[i] * values[i]
        hessian[2 * c, 2 * c] = dot(by_value, values) + 1.0
        hessian[2 * c, 2 * c + 1] = dot(by_one, values)
        hessian[2 * c + 1, 2 * c + 1] = dot(by_one, ones) + intercept_curvature(hinge)


@kernel
def refine_lines(
    lines: np.ndarray,
    terms: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    hinge: bool,
    tolerance: float,
    max_iterations: int,
) -> None:
    """Newton's method. The hinge's outputs are separate problems; a softmax's are one."""
    n_outputs, n_rows = 1 if hinge else len(signs), len(costs)
    by_row = (n_outputs, n_rows)
    scores, change, residuals = np.zeros(by_row), np.zeros(by_row), np.zeros(by_row)
    gradient, direction = np.zeros((n_outputs, 2)), np.zeros((n_outputs, 2))
    hessian, scratch = np.zeros((2 * n_outputs, 2 * n_outputs)), np.zeros((2 * n_outputs + 2, n_rows))
    ones = np.ones(n_rows)
    for j in range(len(terms)):
        for first in range(0, len(signs), n_outputs):
            values, fit, own = terms[j], lines[j, first : first + n_outputs], signs[first : first + n_outputs]
            write_scores(fit, values, scores)
            write_residuals(scores, scores, 0.0, own, costs, hinge, residuals)
            for _ in range(max_iterations):
                for c in range(n_outputs):
                    gradient[c, 0], gradient[c, 1] = dot(residuals[c], values), dot(residuals[c], ones)
                add_penalty(gradient, fit, hinge)
                for c in range(n_outputs):
                    direction[c, 0], direction[c, 1] = -gradient[c, 0], -gradient[c, 1]
                _write_hessian(values, ones, residuals, own, costs, hinge, scratch, hessian)
                cholesky(hessian, ROUNDING)
                cholesky_solve(hessian, direction.reshape(1, 2 * n_outputs))
                slope = dot(gradient, direction)
                if is_settled(slope, fit, residuals, own, hinge, tolerance):
                    break
                write_scores(direction, values, change)
                descend(fit, direction, slope, scores, change, own, costs, hinge, residuals)
