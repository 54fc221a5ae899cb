"""The labels and weights of the training rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dsub_dask.methods.folds import stratified_folds
from dsub_dask.methods.portable import ordered_sum
from dsub_dask.methods.runs import group_rows
from dsub_dask.methods.voting import ABSTAIN


@dataclass(frozen=True, eq=False)
class Target:
    """What is to be learned. Derived arrays are computed once and shared by all tasks of a process.

    Attributes
    ----------
    codes : int32 array of shape (N,)
        Each row's position among the sorted classes. In a subset of rows a class may be absent.
    n_classes : int
    weights : float64 array of shape (N,), or None
        Above zero: rows without weight are dropped before a target is made.
    """

    codes: np.ndarray
    n_classes: int
    weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), (self.codes, self.n_classes, self.weights)

    def take(self, rows: np.ndarray) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return type(self)(self.codes[rows], self.n_classes, weights)

    @cached_property
    def row_weights(self) -> np.ndarray:
        """`weights`, or ones."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @cached_property
    def class_totals(self) -> np.ndarray:
        """The summed weight of each class."""
        return np.bincount(self.codes, self.weights, self.n_classes).astype(np.float64)

    @cached_property
    def total_weight(self) -> float:
        return float(ordered_sum(self.class_totals))

    @cached_property
    def priors(self) -> np.ndarray:
        return self.class_totals / self.total_weight

    @cached_property
    def halves(self) -> np.ndarray:
        """Each row's fold (uint8, 0 or 1) in the `accuracy` measure."""
        return stratified_folds(self.codes, 2)

    @cached_property
    def half_rows(self) -> list[np.ndarray]:
        """The ascending rows of each half."""
        return [np.flatnonzero(self.halves == half) for half in range(2)]

    @cached_property
    def half_totals(self) -> np.ndarray:
        """The summed weight of each class in each half, of shape (2, C)."""
        totals = np.bincount(self._half_and_class(), self.weights, 2 * self.n_classes)
        return totals.astype(np.float64).reshape(2, self.n_classes)

    @cached_property
    def half_class_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows (uint32) ordered by half, then class; run ``half * C + class`` starts at the second."""
        return group_rows(self._half_and_class(), 2 * self.n_classes)

    def settle(self, votes: np.ndarray) -> np.ndarray:
        """`votes` with the heaviest class wherever a member abstains."""
        return np.where(votes == ABSTAIN, np.argmax(self.class_totals), votes)

    def mean_accuracy(self, correct: np.ndarray) -> np.ndarray:
        """The `accuracy` measure, from the weight predicted correctly in each half, of shape (d, 2)."""
        totals = ordered_sum(self.half_totals, 1)
        return (correct[:, 0] / totals[0] + correct[:, 1] / totals[1]) / 2

    def _half_and_class(self) -> np.ndarray:
        return self.halves.astype(np.int32) * self.n_classes + self.codes
