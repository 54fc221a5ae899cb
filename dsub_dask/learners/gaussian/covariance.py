"""Class covariances of the columns that a group of members holds, and each member's factors of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dsub_dask.learners.gaussian.arrays import between_class_share, log_height, member_arrays
from dsub_dask.learners.gaussian.predictor import FULL, LOW_RANK
from dsub_dask.learners.predictor import Arrays
from dsub_dask.methods.algebra import ROUNDING, cholesky, row_gram
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.grams import grams
from dsub_dask.methods.moments import run_moments
from dsub_dask.methods.portable import log
from dsub_dask.methods.target import Target
from dsub_dask.methods.terms import Terms


@dataclass(frozen=True)
class Shrinkage:
    """How far covariances move towards the identity: `usual`, or `singular` if a variance is within `tol`."""

    usual: float
    singular: float
    tol: float


class ClassScatter:
    """Each class's standardised terms, less their means."""

    def __init__(self, columns: Columns, target: Target) -> None:
        self._terms = Terms.learn(columns, target)
        self._priors = target.priors
        self._present = np.flatnonzero(target.class_totals)
        self._means = np.zeros((len(self._terms), target.n_classes))
        self._deviations, self._scales = [], []
        for c in self._present:
            rows = np.flatnonzero(target.codes == c)
            values, weights = self._terms.apply(columns.take_rows(rows)), target.row_weights[rows]
            one_run = np.arange(len(rows), dtype=np.uint32), np.array([0, len(rows)])
            self._means[:, c] = run_moments(values, *one_run, weights)[:, 0, 1]
            values -= self._means[:, c, None]
            self._deviations.append(values)
            self._scales.append(np.sqrt(weights / target.class_totals[c]))
        self._class_sizes = [len(scales) for scales in self._scales]

    def fit(self, subspaces: Sequence[np.ndarray], shrinkage: Shrinkage) -> list[Arrays]:
        positions = [self._terms.positions(subspace) for subspace in subspaces]
        largest = max(self._class_sizes)
        full = [chosen for chosen in positions if len(chosen) < largest]
        by_class = [
            grams(values, full, scales) for values, scales in zip(self._deviations, self._scales, strict=True)
        ]
        return [
            self._fit_full(subspace, chosen, list(map(next, by_class)), shrinkage)
            if len(chosen) < largest
            else self._fit_low_rank(subspace, chosen, shrinkage)
            for subspace, chosen in zip(subspaces, positions, strict=True)
        ]

    def _fit_full(
        self, subspace: np.ndarray, chosen: np.ndarray, covariances: list[np.ndarray], shrinkage: Shrinkage
    ) -> Arrays:
        kept = every = np.ones(len(chosen), bool)
        factors = self._regular_factors(covariances, kept, shrinkage)
        if factors is None and not (kept := self._independent(chosen, covariances, shrinkage.tol)).all():
            factors = self._regular_factors(covariances, kept, shrinkage)
        if factors is None:
            kept, share = every, shrinkage.singular
            factors = [_factor(matrix * (1.0 - share), share, 0.0) for matrix in covariances]
        return self._member(subspace, chosen, FULL, kept * np.sqrt(0.5), factors, 0.0)

    def _regular_factors(
        self, covariances: list[np.ndarray], kept: np.ndarray, shrinkage: Shrinkage
    ) -> list[np.ndarray] | None:
        """Each class's L with the identity in place of the terms not `kept`, or None if one is singular."""
        # Rounding can lift a zero pivot above the tolerance, so too few rows are caught by counting.
        if shrinkage.usual <= shrinkage.tol and kept.sum() >= min(self._class_sizes):
            return None
        factors = []
        for covariance in covariances:
            matrix = covariance * (1.0 - shrinkage.usual)
            matrix[~kept] = matrix[:, ~kept] = 0.0
            factors.append(_factor(matrix, np.where(kept, shrinkage.usual, 1.0), ROUNDING))
            if not np.all(factors[-1].diagonal() ** 2 > shrinkage.tol):
                return None
        return factors

    def _independent(self, chosen: np.ndarray, covariances: list[np.ndarray], tol: float) -> np.ndarray:
        """Which terms are neither constant nor, over all rows, a combination of those before them."""
        total = np.zeros_like(covariances[0])
        for c, covariance in zip(self._present, covariances, strict=True):
            total += self._priors[c] * (covariance + np.outer(self._means[chosen, c], self._means[chosen, c]))
        return _factor(total, 0.0, tol).diagonal() > 0.0

    def _fit_low_rank(self, subspace: np.ndarray, chosen: np.ndarray, shrinkage: Shrinkage) -> Arrays:
        """By Woodbury, ``r I + A'A`` has the inverse ``(I - A' (r I + A A')^-1 A) / r``."""
        share = shrinkage.usual if shrinkage.usual > shrinkage.tol else shrinkage.singular
        factors, blocks = [], []
        for values, scales in zip(self._deviations, self._scales, strict=True):
            shrunk = scales * np.sqrt(1.0 - share)
            factors.append(_factor(row_gram(values, chosen, shrunk), share, 0.0))
            blocks.append(values[chosen] * shrunk)
        log_rest = (len(chosen) - np.array(self._class_sizes)) * log(share)
        steepness = np.full(len(chosen), np.sqrt(0.5 / share))
        return self._member(subspace, chosen, LOW_RANK, steepness, factors, log_rest, np.hstack(blocks))

    def _member(
        self,
        subspace: np.ndarray,
        chosen: np.ndarray,
        form: int,
        steepness: np.ndarray,
        factors: list[np.ndarray],
        log_rest: np.ndarray | float,
        deviations: np.ndarray | None = None,
    ) -> Arrays:
        """`log_rest` is the part of each class's log determinant that its factor does not hold."""
        n_classes = len(self._priors)
        heights, by_class = np.zeros(n_classes), [np.empty((0, 0))] * n_classes
        for c, factor in zip(self._present, factors, strict=True):
            heights[c], by_class[c] = log_height(factor), factor
        heights[self._present] -= 0.5 * log_rest
        means = self._means[chosen]
        return member_arrays(
            self._terms.take(subspace),
            means,
            np.repeat(steepness[:, None], n_classes, axis=1),
            self._priors,
            heights,
            between_class_share(means, self._priors) * (steepness > 0.0),
            form,
            by_class,
            deviations,
        )


def _factor(matrix: np.ndarray, added: np.ndarray | float, tolerance: float) -> np.ndarray:
    """The lower Cholesky factor of `matrix`, which is overwritten, with `added` on its diagonal."""
    matrix.flat[:: len(matrix) + 1] += added
    cholesky(matrix, tolerance)
    return matrix.T
