"""Members of one numeric column, many at a time, for the `accuracy` measure.

Lines have the shape (columns, outputs, 2): a slope and an intercept on the standardised column.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dsub_dask.learners.linear.design import Labels, as_outputs
from dsub_dask.learners.linear.direct import LEAST_VARIANCE
from dsub_dask.learners.linear.newton import refine_lines, write_scores
from dsub_dask.methods.algebra import dot
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.moments import pooled, pure_variance, run_moments
from dsub_dask.methods.portable import logs
from dsub_dask.methods.target import Target
from dsub_dask.methods.terms import NUMERIC, standardise
from dsub_dask.methods.voting import best_classes

_CHUNK_ROWS = 512


@dataclass(frozen=True, eq=False)
class Half:
    """Some columns on the rows that they are trained on.

    Attributes
    ----------
    values : array of shape (columns, rows)
        As they came.
    centre, scale : arrays of shape (columns,)
    means : array of shape (classes present, columns)
        Of the standardised column, like `within`, its variance within the classes.
    """

    labels: Labels
    values: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    means: np.ndarray
    within: np.ndarray

    def standardised(self, values: np.ndarray) -> np.ndarray:
        result, numeric = np.empty_like(values), np.full(len(values), NUMERIC)
        standardise(values, np.arange(len(values) + 1), numeric, self.centre, self.scale, result)
        return result

    def ridge_lines(self, penalty: float) -> np.ndarray:
        labels, outputs = self.labels, slice(-len(self.labels.scored_classes), None)
        slopes = (2.0 * labels.totals[:, None] * self.means)[outputs] / (labels.target.total_weight + penalty)
        return _as_lines(slopes, labels.mean_signs[:, None])

    def lda_lines(self, variances: np.ndarray) -> np.ndarray:
        variances = variances.copy()
        for j in np.flatnonzero(variances <= LEAST_VARIANCE):
            variances[j] = pure_variance(np.ptp(self.means[:, j]), len(self.labels.target)) or np.inf
        slopes = self.means / variances
        intercepts = (
            logs(self.labels.totals / self.labels.target.total_weight)[:, None] - 0.5 * slopes * self.means
        )
        return _as_lines(as_outputs(slopes), as_outputs(intercepts))

    def refined(
        self, lines: np.ndarray, cost: float, hinge: bool, tolerance: float, max_iterations: int
    ) -> np.ndarray:
        """`lines`, moved to the optimum of a loss."""
        terms, signs, costs = self.standardised(self.values), self.labels.signs, cost * self.labels.weights
        refine_lines(lines, terms, signs, costs, hinge, tolerance, max_iterations)
        return lines


def _as_lines(slopes: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    lines = np.empty((slopes.shape[1], len(slopes), 2))
    lines[:, :, 0], lines[:, :, 1] = slopes.T, intercepts.T
    return lines


def line_accuracy(columns: Columns, target: Target, fit_lines: Callable[[Half], np.ndarray]) -> np.ndarray:
    """The `accuracy` measure of every column, read as a number."""
    rows, starts = target.half_class_rows
    halves = np.split(rows.astype(np.intp), [starts[target.n_classes]])
    labels = [Labels(target.take(half)) for half in halves]
    correct = np.empty((len(columns), 2))
    for span, tile in columns.tiles():
        moments = run_moments(tile, rows, starts, target.row_weights).reshape(len(tile), 2, -1, 3)
        values = [tile.take(half, axis=1) for half in halves]
        for tested, trained in enumerate([1, 0]):
            known, truth = labels[trained], labels[tested].target
            summary = _summarise(
                moments[:, trained].take(known.classes, axis=1), known.totals, known.target.total_weight
            )
            half = Half(known, values[trained], *summary)
            lines = fit_lines(half) if len(known.classes) > 1 else np.zeros((len(tile), 1, 2))
            terms = half.standardised(values[tested])
            correct[span, tested] = _correct_weight(
                lines, known.classes, terms, truth.codes, truth.row_weights
            )
    return target.mean_accuracy(correct)


@kernel
def _summarise(
    moments: np.ndarray, totals: np.ndarray, total: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The figures of a `Half`, from the moments (columns, classes, 3) of the values that are not null."""
    n_columns, n_classes, _ = moments.shape
    centre, scale = np.zeros(n_columns), np.zeros(n_columns)
    means, within = np.zeros((n_classes, n_columns)), np.zeros(n_columns)
    for j in range(n_columns):
        _, centre[j], squares = pooled(moments[j])
        if not squares / total > 0.0:
            continue
        scale[j] = 1.0 / np.sqrt(squares / total)
        for c in range(n_classes):
            known, gap = moments[j, c, 0], (moments[j, c, 1] - centre[j]) * scale[j]
            if known > 0.0:
                # The class's nulls sit at 0, `gap` away from the mean of its other rows.
                means[c, j] = gap * known / totals[c]
                within[j] += moments[j, c, 2] / squares + gap * means[c, j] * (totals[c] - known) / total
    return centre, scale, means, within


@kernel
def _correct_weight(
    lines: np.ndarray, classes: np.ndarray, terms: np.ndarray, codes: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    correct, scores = np.zeros(len(terms)), np.zeros((len(classes), _CHUNK_ROWS))
    votes, scratch = np.empty(_CHUNK_ROWS, np.int32), np.empty(_CHUNK_ROWS)
    for j in range(len(terms)):
        for start in range(0, len(codes), _CHUNK_ROWS):
            values, truth = terms[j, start : start + _CHUNK_ROWS], codes[start:]
            write_scores(lines[j], values, scores[len(classes) - lines.shape[1] :])
            best_classes(scores, votes[: len(values)], scratch)
            for i in range(len(values)):
                scratch[i] = classes[np.uint32(votes[i])] == truth[i]
            correct[j] += dot(scratch[: len(values)], weights[start:])
    return correct
