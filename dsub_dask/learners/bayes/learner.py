"""The `nb` learner. All it needs of a column is a few statistics, taken once for all members."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from dsub_dask.errors import check_positive
from dsub_dask.learners.base import Learner, Member
from dsub_dask.learners.predictor import Arrays
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.moments import pooled, run_moments
from dsub_dask.methods.normal import correct_weight
from dsub_dask.methods.portable import log, logs, ordered_sum
from dsub_dask.methods.runs import run_positions, run_starts
from dsub_dask.methods.target import Target


@dataclass(frozen=True, eq=False)
class Statistics:
    """Per-class figures of each column, kept by half so that the `accuracy` measure can use them too.

    Attributes
    ----------
    moments : float64 array of shape (d, 2, C, 3)
    n_categories : int64 array of shape (d,)
    frequencies : float64 array of shape (all categories, C)
    """

    moments: np.ndarray
    n_categories: np.ndarray
    frequencies: np.ndarray

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        parts = ((block.moments, block.n_categories, block.frequencies) for block in blocks)
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.moments)

    def take(self, columns: np.ndarray) -> Self:
        categories = run_positions(self.n_categories, columns)
        return type(self)(self.moments[columns], self.n_categories[columns], self.frequencies[categories])


@dataclass
class NaiveBayes(Learner):
    """Naive Bayes. A null or unseen category is skipped for its row.

    Parameters
    ----------
    var_smoothing : float, default=1e-9
        The share of a column's own variance that is added to each class's.
    category_smoothing : float, default=1.0
        The count added to each category of a text column in each class.
    """

    var_smoothing: float = 1e-9
    category_smoothing: float = 1.0

    name: ClassVar[str] = "nb"
    family: ClassVar[str] = "bayes"
    trains_together: ClassVar[bool] = True

    @property
    def expands_text(self) -> bool:
        return False

    def check(self) -> None:
        check_positive("var_smoothing", self.var_smoothing)
        check_positive("category_smoothing", self.category_smoothing)

    def prepared_bytes(self, n_rows: int, item_bytes: int, n_classes: int) -> int:
        return 48 * n_classes + 8

    def training_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        return 48 * n_classes * n_columns

    def prepare(self, columns: Columns, target: Target) -> Statistics:
        moments = np.empty((len(columns), 2 * target.n_classes, 3))
        for span, tile in columns.tiles(narrow=True):
            moments[span] = run_moments(tile, *target.half_class_rows, target.row_weights)
        frequencies = [np.empty((0, target.n_classes))] + [
            _frequencies(columns.values[j], columns.n_categories[j], target)
            for j in np.flatnonzero(columns.n_categories)
        ]
        by_half = moments.reshape(len(columns), 2, target.n_classes, 3)
        return Statistics(by_half, columns.n_categories, np.concatenate(frequencies))

    def train(self, prepared: Statistics, target: Target, members: Sequence[Member]) -> Arrays:
        gaussians, importance = _fit_gaussians(prepared.moments, float(self.var_smoothing))
        category_logs = np.empty_like(prepared.frequencies)
        starts = run_starts(prepared.n_categories)
        for j in np.flatnonzero(prepared.n_categories):
            frequencies = prepared.frequencies[starts[j] : starts[j + 1]]
            category_logs[starts[j] : starts[j + 1]] = self._category_logs(frequencies)
            gaussians[j] = 0.0
            importance[j] = _association(frequencies)
        slot_factors = np.concatenate([member.columns for member in members]).astype(np.int64)
        return {
            "gaussians": gaussians,
            "category_logs": category_logs,
            "slot_factors": slot_factors,
            "member_factors": np.array([len(prepared)] + [0] * (len(members) - 1), np.int64),
            "priors": np.tile(target.priors, (len(members), 1)),
            "importances": importance[slot_factors],
        }

    def numeric_accuracy(self, columns: Columns, target: Target, prepared: Statistics | None) -> np.ndarray:
        rows, starts = target.half_class_rows
        log_totals = logs(target.half_totals)
        weights = target.row_weights[rows]
        correct = np.empty((len(columns), 2))
        for span, tile in columns.tiles(narrow=True):
            if prepared is None:
                moments = run_moments(tile, rows, starts, target.row_weights).reshape(len(tile), 2, -1, 3)
            else:
                moments = prepared.moments[span]
            for half in range(2):
                trained = np.ascontiguousarray(moments[:, 1 - half : 2 - half])
                gaussians, _ = _fit_gaussians(trained, float(self.var_smoothing))
                correct[span, half] = correct_weight(
                    tile, gaussians, log_totals[1 - half], rows, starts[half * target.n_classes :], weights
                )
        return target.mean_accuracy(correct)

    def _category_logs(self, frequencies: np.ndarray) -> np.ndarray:
        """Log frequencies; 0 for a category that these rows lack, which skips it as unseen."""
        seen = np.count_nonzero(frequencies, axis=1) > 0
        totals = ordered_sum(frequencies) + self.category_smoothing * max(1, seen.sum())
        return logs((frequencies + self.category_smoothing) / totals) * seen[:, None] + 0.0


def _frequencies(codes: np.ndarray, n_categories: int, target: Target) -> np.ndarray:
    known = codes == codes
    cells = codes[known].astype(np.int64) * target.n_classes + target.codes[known]
    totals = np.bincount(cells, target.row_weights[known], n_categories * target.n_classes)
    return totals.astype(np.float64).reshape(n_categories, target.n_classes)


def _association(frequencies: np.ndarray) -> float:
    """Cramér's V squared: for two classes, the share of variance explained, as for a numeric column."""
    table = frequencies[frequencies.any(axis=1)][:, frequencies.any(axis=0)]
    if min(table.shape) < 2:
        return 0.0
    margins = ordered_sum(table, 1)[:, None] * ordered_sum(table)
    return max(0.0, ordered_sum((table * table / margins).ravel()) - 1.0) / (min(table.shape) - 1)


@kernel
def _fit_gaussians(moments: np.ndarray, smoothing: float) -> tuple[np.ndarray, np.ndarray]:
    """Each column's (mean, steepness, log height) by class, and the variance share between classes.

    `moments` has the shape (d, parts, C, 3). A constant column gets zeros, which skip it.
    """
    n_columns, n_parts, n_classes, _ = moments.shape
    gaussians = np.zeros((n_columns, n_classes, 3))
    explained = np.zeros(n_columns)
    by_class, parts = np.empty((n_classes, 3)), np.empty((n_parts, 3))
    for j in range(n_columns):
        within = 0.0
        for c in range(n_classes):
            for part in range(n_parts):
                for figure in range(3):
                    parts[part, figure] = moments[j, part, c, figure]
            by_class[c, 0], by_class[c, 1], by_class[c, 2] = pooled(parts)
            within += by_class[c, 2]
        total, mean, squares = pooled(by_class)
        variance = squares / total
        if not smoothing * variance > 1e-300:
            continue
        explained[j] = max(0.0, 1.0 - within / squares)
        for c in range(n_classes):
            # A class with only nulls here takes the column's own distribution.
            known = by_class[c, 0] > 0.0
            own = (by_class[c, 2] / by_class[c, 0] if known else variance) + smoothing * variance
            gaussians[j, c, 0] = by_class[c, 1] if known else mean
            gaussians[j, c, 1] = np.sqrt(0.5 / own)
            gaussians[j, c, 2] = -0.5 * log(own / variance)
    return gaussians, explained
