"""The two losses that need iterations, and the search along a direction that their solvers share.

The objective is the rows' losses times their `costs`, plus half the squared coefficients. With `hinge`
the loss is the squared hinge, there is one output, and the intercept is penalised too. Otherwise it is
the log loss: of the logistic function for one output, and of the softmax for more. Scores, signs and
residuals (the loss's derivatives by the scores) have the shape (outputs, N).
"""

import numpy as np

from dsub_dask.methods.algebra import dot
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.portable import exp

# A step is taken once the objective's slope, as a share of its size at the start, lies between these.
_STEEPEST_FALL = -0.2
_STEEPEST_RISE = 0.01
_MAX_TRIALS = 50

_CACHED_ROWS = 512


@kernel
def write_residuals(
    scores: np.ndarray,
    change: np.ndarray,
    step: float,
    signs: np.ndarray,
    costs: np.ndarray,
    hinge: bool,
    residuals: np.ndarray,
) -> None:
    """The residuals at ``scores + step * change``."""
    n_outputs, n_rows = scores.shape
    if n_outputs > 1:
        _write_softmax_residuals(scores, change, step, signs, costs, residuals)
        return
    out, score, move, sign = residuals[0], scores[0], change[0], signs[0]
    if hinge:
        for i in range(n_rows):
            out[i] = -2.0 * costs[i] * sign[i] * max(1.0 - sign[i] * (score[i] + step * move[i]), 0.0)
    else:
        for i in range(n_rows):
            out[i] = -costs[i] * sign[i] / (1.0 + exp(sign[i] * (score[i] + step * move[i])))


@kernel
def _write_softmax_residuals(
    scores: np.ndarray,
    change: np.ndarray,
    step: float,
    signs: np.ndarray,
    costs: np.ndarray,
    residuals: np.ndarray,
) -> None:
    n_outputs, n_rows = scores.shape
    highest, sums = np.empty(_CACHED_ROWS), np.empty(_CACHED_ROWS)
    for low in range(0, n_rows, _CACHED_ROWS):
        rows, cost = range(min(_CACHED_ROWS, n_rows - low)), costs[low:]
        for i in rows:
            highest[i], sums[i] = -np.inf, 0.0
        for c in range(n_outputs):
            out, score, move = residuals[c, low:], scores[c, low:], change[c, low:]
            for i in rows:
                out[i] = score[i] + step * move[i]
                highest[i] = max(highest[i], out[i])
        for c in range(n_outputs):
            out = residuals[c, low:]
            for i in rows:
                out[i] = exp(out[i] - highest[i])
                sums[i] += out[i]
        for i in rows:
            sums[i] = 1.0 / sums[i]
        for c in range(n_outputs):
            out, sign = residuals[c, low:], signs[c, low:]
            for i in rows:
                out[i] = cost[i] * (out[i] * sums[i] - max(sign[i], 0.0))


@kernel
def probability(residual: float, sign: float, cost: float) -> float:
    """The probability of an output's class that gave this residual of the log loss."""
    return residual / cost + max(sign, 0.0)


@kernel
def curvature(residual: float, sign: float, cost: float, hinge: bool) -> float:
    """The loss's second derivative by one score."""
    size = abs(residual)
    return 2.0 * cost * (residual * sign < 0.0) if hinge else max(size * (1.0 - size / cost), 0.0)


@kernel
def intercept_curvature(hinge: bool) -> float:
    """The penalty's. A free intercept gets a little too, for when all rows are far from the boundary."""
    return 1.0 if hinge else 1e-9


@kernel
def penalised_dot(a: np.ndarray, b: np.ndarray, hinge: bool) -> float:
    """The inner product of two fits over the coefficients that are penalised."""
    total, length = 0.0, a.shape[1] if hinge else a.shape[1] - 1
    for c in range(len(a)):
        total += dot(a[c, :length], b[c])
    return total


@kernel
def add_penalty(gradient: np.ndarray, fit: np.ndarray, hinge: bool) -> None:
    for c in range(len(fit)):
        for j in range(fit.shape[1] if hinge else fit.shape[1] - 1):
            gradient[c, j] += fit[c, j]


@kernel
def is_settled(
    slope: float, fit: np.ndarray, residuals: np.ndarray, signs: np.ndarray, hinge: bool, tolerance: float
) -> bool:
    """Whether a Newton-like step with this slope would gain under `tolerance` squared of the objective.

    The summed size of the residuals stands in for the loss, and needs no logarithms.
    """
    return not -slope > tolerance * tolerance * (penalised_dot(fit, fit, hinge) - dot(residuals, signs))


@kernel
def descend(
    fit: np.ndarray,
    direction: np.ndarray,
    slope: float,
    scores: np.ndarray,
    change: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    hinge: bool,
    residuals: np.ndarray,
) -> float:
    """Move `fit`, `scores` and `residuals` to about the lowest point along `direction`; return the step.

    `slope` is the objective's at the start, and `change` that of the scores. The objective is convex, so
    this is a search for the root of its slope: by secants, kept away from the ends of the bracket.
    """
    linear, quadratic = penalised_dot(fit, direction, hinge), penalised_dot(direction, direction, hinge)
    low, low_share, high, high_share = 0.0, -1.0, np.inf, 0.0
    step = following = 1.0
    for _ in range(_MAX_TRIALS):
        step = following
        write_residuals(scores, change, step, signs, costs, hinge, residuals)
        share = (dot(residuals, change) + linear + step * quadratic) / -slope
        if _STEEPEST_FALL <= share <= _STEEPEST_RISE:
            break
        if share < 0.0:
            low, low_share = step, share
        else:
            high, high_share = step, share
        if high == np.inf:
            following = step / max(1.0 + share, 0.125)
        else:
            following = low + (high - low) * min(max(low_share / (low_share - high_share), 0.1), 0.9)
    for c in range(len(fit)):
        for j in range(fit.shape[1]):
            fit[c, j] += step * direction[c, j]
        for i in range(scores.shape[1]):
            scores[c, i] += step * change[c, i]
    return step
