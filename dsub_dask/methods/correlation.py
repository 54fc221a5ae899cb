"""Absolute Pearson correlation of each column with the class codes."""

import numpy as np

from dsub_dask.methods.columns import Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.moments import pooled, run_moments
from dsub_dask.methods.target import Target
from dsub_dask.methods.terms import Terms


def correlation(columns: Columns, target: Target) -> np.ndarray:
    """A null takes the column's mean; a text column scores as its best indicator."""
    scores = np.empty(len(columns))
    for span, tile in columns.tiles():
        scores[span] = _of_numbers(tile, target)
    for j in np.flatnonzero(columns.n_categories):
        text = columns.take(slice(j, j + 1))
        scores[j] = _of_numbers(Terms.learn(text, target).apply(text), target).max()
    return scores


def _of_numbers(tile: np.ndarray, target: Target) -> np.ndarray:
    return _from_moments(run_moments(tile, *target.half_class_rows, target.row_weights), target.class_totals)


@kernel
def _from_moments(moments: np.ndarray, class_totals: np.ndarray) -> np.ndarray:
    """`moments` has one run for each class in each half."""
    n_classes = len(class_totals)
    labels = np.zeros((n_classes, 3))
    for c in range(n_classes):
        labels[c, 0], labels[c, 1] = class_totals[c], c
    _, label_mean, label_squares = pooled(labels)
    scores = np.zeros(len(moments))
    for j in range(len(moments)):
        _, mean, squares = pooled(moments[j])
        covariance = 0.0
        for run in range(moments.shape[1]):
            covariance += moments[j, run, 0] * (moments[j, run, 1] - mean) * (run % n_classes - label_mean)
        if squares > 0.0 and label_squares > 0.0:
            scores[j] = min(1.0, abs(covariance) / np.sqrt(squares) / np.sqrt(label_squares))
    return scores
