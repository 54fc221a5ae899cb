"""Ridge and LDA, which are each one linear system.

A fit has the shape (outputs, terms + 1); its last column holds the intercepts.
"""

from collections.abc import Sequence

import numpy as np

from dsub_dask.learners.linear.design import Labels, as_outputs, dots
from dsub_dask.methods.algebra import ROUNDING, add_product, cholesky, cholesky_solve, gram, row_gram
from dsub_dask.methods.grams import grams
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.moments import moments, pure_variance
from dsub_dask.methods.portable import logs, ordered_sum
from dsub_dask.methods.runs import group_rows

# A standardised term with less variance within the classes than this is constant in each of them.
LEAST_VARIANCE = 1e-20


def fit_ridge(
    design: np.ndarray, subspaces: Sequence[np.ndarray], labels: Labels, penalties: Sequence[float]
) -> list[np.ndarray]:
    """The terms are centred, so the intercepts are the means of the signs."""
    n_rows, roots = design.shape[1], np.sqrt(labels.weights)
    centred = (labels.signs - labels.mean_signs[:, None]) * roots
    tall = [picks for picks in subspaces if len(picks) <= n_rows]
    matrices = grams(design, tall, roots)
    products = dots(centred * roots, design, np.arange(len(design) if tall else 0))
    fits = []
    for picks, penalty in zip(subspaces, penalties, strict=True):
        if len(picks) <= n_rows:
            slopes = solve_penalised(next(matrices), penalty, products.take(picks, axis=1))
        else:
            duals = solve_penalised(row_gram(design, picks, roots), penalty, centred.copy())
            slopes = dots(duals * roots, design, picks)
        fits.append(np.column_stack([slopes, labels.mean_signs]))
    return fits


@kernel
def solve_penalised(matrix: np.ndarray, penalty: float, vectors: np.ndarray) -> np.ndarray:
    for i in range(len(matrix)):
        matrix[i, i] += penalty
    cholesky(matrix, ROUNDING)
    cholesky_solve(matrix, vectors)
    return vectors


def fit_lda(
    design: np.ndarray, subspaces: Sequence[np.ndarray], labels: Labels, tolerance: float
) -> list[np.ndarray]:
    """Overwrites `design`. A singular covariance takes its pseudo-inverse, as in scikit-learn."""
    rows, starts = group_rows(np.searchsorted(labels.classes, labels.target.codes), len(labels.classes))
    means, scales, is_pure = _to_residuals(design, rows, starts, labels.weights, labels.target.total_weight)
    roots, log_priors = (
        np.sqrt(labels.weights / labels.target.total_weight),
        logs(labels.totals / labels.target.total_weight),
    )
    most_rank = design.shape[1] - len(labels.classes)
    matrices = grams(design, [picks for picks in subspaces if len(picks) <= most_rank], roots)
    fits = []
    for picks in subspaces:
        own_means, pure = means.take(picks, axis=1), is_pure[picks]
        if len(picks) <= most_rank:
            slopes = _least_norm(next(matrices), own_means, tolerance, 1)
            # Such a term is independent of the others. Among more terms than rows it is often chance.
            slopes[:, pure] = own_means[:, pure]
        else:
            # For the residuals A, the pseudo-inverse of A A' is A pinv(A' A)^2 A'.
            projected = np.zeros((len(means), len(roots)))
            add_product(projected, own_means, design, picks)
            duals = _least_norm(_residual_kernel(design, picks, roots), projected * roots, tolerance, 2)
            slopes = dots(duals * roots, design, picks)
        intercepts = log_priors - 0.5 * ordered_sum(slopes * own_means, 1)
        fits.append(as_outputs(np.column_stack([slopes * scales[picks], intercepts])))
    return fits


def _residual_kernel(design: np.ndarray, picks: np.ndarray, roots: np.ndarray) -> np.ndarray:
    """A row that is its class's mean leaves only rounding error, which must not count as a direction."""
    matrix = row_gram(design, picks, roots)
    at_mean = np.flatnonzero(matrix.diagonal() < LEAST_VARIANCE * roots * roots)
    matrix[at_mean, at_mean] = 0.0
    return matrix


@kernel
def _to_residuals(
    design: np.ndarray, rows: np.ndarray, starts: np.ndarray, weights: np.ndarray, total: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Take out the class means and scale to unit variance.

    Return the scaled means (C, t), the scales, and which terms are constant in each class.
    """
    n_classes = len(starts) - 1
    means, scales = np.empty((n_classes, len(design))), np.empty(len(design))
    is_pure = np.empty(len(design), np.bool_)
    for j in range(len(design)):
        term, within = design[j], 0.0
        for c in range(n_classes):
            _, means[c, j], squares = moments(term, rows[starts[c] : starts[c + 1]], weights)
            within += squares / total
        is_pure[j] = within <= LEAST_VARIANCE
        if is_pure[j]:
            within = pure_variance(means[:, j].max() - means[:, j].min(), len(term))
        scales[j] = 1.0 / np.sqrt(within) if within > 0.0 else 0.0
        scale = 0.0 if is_pure[j] else scales[j]
        for c in range(n_classes):
            mean = means[c, j]
            for row in rows[starts[c] : starts[c + 1]]:
                term[row] = (term[row] - mean) * scale
            means[c, j] = mean * scales[j]
    return means, scales, is_pure


def _least_norm(matrix: np.ndarray, vectors: np.ndarray, tolerance: float, power: int) -> np.ndarray:
    """``vectors @ pinv(matrix) ** power``; `matrix` is overwritten with its factor U."""
    size, vectors = len(matrix), vectors.copy()
    if cholesky(matrix, tolerance) == size:
        for _ in range(power):
            cholesky_solve(matrix, vectors)
        return vectors
    # With the rows of U that are not zero, pinv(U' U) is U' inv(U U')^2 U, and its square has a cube.
    kept = np.flatnonzero(matrix.diagonal())
    inner = gram(matrix, kept, np.ones(size))
    cholesky(inner, ROUNDING)
    reduced = dots(vectors, matrix, kept)
    for _ in range(power + 1):
        cholesky_solve(inner, reduced)
    result = np.zeros_like(vectors)
    add_product(result, reduced, matrix, kept)
    return result
