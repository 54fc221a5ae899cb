"""The Bayesian information criterion (BIC) of a logistic regression on two classes."""

from dataclasses import dataclass

import numpy as np

from dsub_dask.methods.algebra import ROUNDING, add_product, cholesky, cholesky_solve, dot, gram
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.portable import exp, log
from dsub_dask.methods.rase.candidates import Candidates
from dsub_dask.methods.rase.criterion import Criterion, Sheet

_MOST_STEPS = 100

# Stop when a step promises less than this; a dimension costs log N, which is about a million times more.
_LEAST_GAIN = 1e-6


@dataclass(frozen=True, eq=False)
class LogisticBIC(Criterion):
    """The deviance plus log N for each dimension, with the row weights scaled to a mean of one.

    Attributes
    ----------
    penalty : float
        The learner's 1 / C. It keeps the fit finite where a candidate separates the classes.
    """

    penalty: float

    def prepare(self, columns: Columns) -> Sheet:
        return self.standardised(columns)

    def judge(self, sheet: Sheet, candidates: Candidates) -> np.ndarray:
        terms, dimensions = sheet.terms(candidates)
        n_rows, signs = float(len(self.target)), 2.0 * self.target.codes - 1.0
        weights = self.row_shares * n_rows
        deviances = _deviances(sheet.vectors, terms.picks, terms.sizes, signs, weights, self.penalty)
        return deviances + log(n_rows) * dimensions


@kernel
def _deviances(
    vectors: np.ndarray,
    picks: np.ndarray,
    sizes: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    penalty: float,
) -> np.ndarray:
    deviances = np.empty(len(picks))
    for n in range(len(picks)):
        # With each row multiplied by its sign, a product with the coefficients is the row's margin.
        design = np.empty((sizes[n] + 1, len(signs)))
        for i in range(len(signs)):
            design[0, i] = signs[i]
        for j in range(sizes[n]):
            term = np.uint64(picks[n, j])
            for i in range(len(signs)):
                design[j + 1, i] = vectors[term, i] * signs[i]
        deviances[n] = 2.0 * _least_loss(design, weights, penalty)
    return deviances


@kernel
def _least_loss(design: np.ndarray, weights: np.ndarray, penalty: float) -> float:
    """The log loss at the penalised optimum, by Newton's steps; one that gains nothing is halved."""
    size, n_rows = design.shape
    every, gradient = np.arange(size), np.empty(size)
    coefficients, step = np.zeros((1, size)), np.zeros((1, size))
    losses, pulls, curvature_roots = np.empty(n_rows), np.empty(n_rows), np.empty(n_rows)
    loss, objective, settled = np.inf, np.inf, False
    for _ in range(_MOST_STEPS):
        margins = np.zeros((1, n_rows))
        add_product(margins, coefficients, design, every)
        for i in range(n_rows):
            odds = exp(-abs(margins[0, i]))
            likelier = 1.0 / (1.0 + odds)
            losses[i] = log(1.0 + odds) + max(-margins[0, i], 0.0)
            pulls[i] = weights[i] * (odds * likelier if margins[0, i] > 0.0 else likelier)
            curvature_roots[i] = np.sqrt(weights[i] * odds) * likelier
        loss, slopes = dot(losses, weights), coefficients[0, 1:]
        reached = loss + 0.5 * penalty * dot(slopes, slopes)
        if settled:
            break
        if not reached <= objective:
            for j in range(size):
                step[0, j] *= 0.5
                coefficients[0, j] -= step[0, j]
            continue
        objective, hessian = reached, gram(design, every, curvature_roots)
        for j in range(size):
            own_penalty = penalty if j else 0.0
            hessian[j, j] += own_penalty
            step[0, j] = gradient[j] = dot(pulls, design[j]) - own_penalty * coefficients[0, j]
        cholesky(hessian, ROUNDING)
        cholesky_solve(hessian, step)
        settled = dot(gradient, step[0]) < _LEAST_GAIN
        for j in range(size):
            coefficients[0, j] += step[0, j]
    return loss
