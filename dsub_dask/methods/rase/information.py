"""The ratio information criterion (RIC) of two Gaussian classes, with one covariance or with two.

A term that is constant, or follows from those before it, adds nothing to the divergence but is still
charged for, so a candidate never gains from one.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from dsub_dask.methods.algebra import cholesky, dot, solve_lower
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.moments import run_moments
from dsub_dask.methods.portable import log
from dsub_dask.methods.rase.candidates import Candidates
from dsub_dask.methods.rase.criterion import LEAST_VARIANCE, Criterion, Sheet, lifted, products
from dsub_dask.methods.runs import group_rows

# One small factorisation is a chain of dependent steps, so this many of equal size run side by side.
_LANES = 32
_MOST_TERMS_IN_LANES = 32


@dataclass(frozen=True, eq=False)
class _RIC(Criterion):
    """A vector holds a term's weighted residuals, class by class, and last the gap between its means.

    Attributes
    ----------
    tolerance : float
        A term is dropped if those before it leave no more than this share of its variance.
    """

    tolerance: float

    @abstractmethod
    def _covariance_shares(self) -> np.ndarray:
        """Each row's share in the covariance that it belongs to."""

    @cached_property
    def _by_class(self) -> tuple[np.ndarray, np.ndarray]:
        return group_rows(self.target.codes, 2)

    @cached_property
    def _price(self) -> float:
        n_rows = float(len(self.target))
        return max(0.0, log(log(n_rows))) / math.sqrt(n_rows)

    def prepare(self, columns: Columns) -> Sheet:
        sheet, (rows, starts) = self.standardised(columns), self._by_class
        means = run_moments(sheet.vectors, rows, starts, self.target.row_weights)[:, :, 1]
        vectors = np.empty((len(means), len(rows) + 1))
        residuals = sheet.vectors.take(rows, axis=1)
        residuals -= np.repeat(means, np.diff(starts), axis=1)
        np.multiply(residuals, np.sqrt(self._covariance_shares()[rows]), out=vectors[:, :-1])
        vectors[:, -1] = means[:, 1] - means[:, 0]
        return replace(sheet, vectors=vectors)


@dataclass(frozen=True, eq=False)
class LinearRIC(_RIC):
    """Minus the squared Mahalanobis distance between the classes, plus a price for each dimension."""

    is_costly: ClassVar[bool] = False

    @property
    def bounds(self) -> np.ndarray:
        return np.array([0, len(self.target)])

    def _covariance_shares(self) -> np.ndarray:
        return self.row_shares

    def judge(self, sheet: Sheet, candidates: Candidates) -> np.ndarray:
        terms, dimensions = sheet.terms(candidates)
        order, starts = group_rows(terms.sizes, terms.picks.shape[1] + 1)
        distances = _distances(
            sheet.vectors, self.bounds, sheet.table, terms.picks, order, starts, self.tolerance
        )
        return self._price * dimensions - distances


@kernel
def _distances(
    vectors: np.ndarray,
    bounds: np.ndarray,
    table: np.ndarray,
    picks: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """The squared distance of each candidate; ``order[starts[n]:starts[n + 1]]`` are those of n terms."""
    distances = np.empty(len(picks))
    for size in range(1, len(starts) - 1):
        if size > _MOST_TERMS_IN_LANES:
            for n in order[starts[size] : starts[size + 1]]:
                distances[n] = _distance(vectors, bounds, table, picks[n, :size], tolerance)
            continue
        systems = np.empty((size, size + 1, _LANES))
        for first in range(starts[size], starts[size + 1], _LANES):
            count = min(_LANES, starts[size + 1] - first)
            for lane in range(count):
                n = order[first + lane]
                for i in range(size):
                    term = np.uint64(picks[n, i])
                    systems[i, size, lane] = vectors[term, -1]
                    for j in range(i, size if len(table) else 0):
                        systems[i, np.uint64(j), lane] = table[0, term, np.uint64(picks[n, np.uint64(j)])]
                if not len(table):
                    covariance = products(vectors, bounds, table, picks[n, :size])
                    for i in range(size):
                        for j in range(i, size):
                            systems[i, j, lane] = covariance[0, i, j]
            solved = _eliminate(systems, count, tolerance, bounds[1])
            for lane in range(count):
                distances[order[first + lane]] = solved[lane]
    return distances


@kernel
def _distance(
    vectors: np.ndarray, bounds: np.ndarray, table: np.ndarray, terms: np.ndarray, tolerance: float
) -> float:
    covariance, gap = products(vectors, bounds, table, terms)[0], np.empty(len(terms))
    for i in range(len(terms)):
        gap[i] = vectors[terms[i], -1]
        covariance[i, i] = lifted(covariance[i, i], gap[i], bounds[1])
    cholesky(covariance, tolerance)
    solve_lower(covariance, gap)
    return dot(gap, gap)


@kernel
def _eliminate(systems: np.ndarray, n_lanes: int, tolerance: float, n_rows: int) -> np.ndarray:
    """``gap @ inv(covariance) @ gap`` in each lane, by Cholesky steps on rows of (covariance, gap)."""
    size = len(systems)
    rest, factors, distances = np.empty(n_lanes), np.empty(n_lanes), np.zeros(n_lanes)
    for i in range(size):
        for column in range(i, size + 1):
            j = np.uint64(column)
            for lane in range(n_lanes):
                rest[lane] = systems[i, j, lane]
            for k in range(i):
                for lane in range(n_lanes):
                    rest[lane] -= systems[k, i, lane] * systems[k, j, lane]
            if column == i:
                for lane in range(n_lanes):
                    variance = lifted(systems[i, i, lane], systems[i, size, lane], n_rows)
                    rest[lane] += variance - systems[i, i, lane]
                    kept = variance > 0.0 and rest[lane] > tolerance * variance
                    factors[lane] = 1.0 / np.sqrt(rest[lane]) if kept else 0.0
            for lane in range(n_lanes):
                systems[i, j, lane] = rest[lane] * factors[lane]
        for lane in range(n_lanes):
            distances[lane] += systems[i, size, lane] * systems[i, size, lane]
    return distances


@dataclass(frozen=True, eq=False)
class QuadraticRIC(_RIC):
    """Minus twice the prior-weighted divergences between the classes, plus a price for each parameter.

    Attributes
    ----------
    shrinkage, singular_shrinkage : float
        A covariance S becomes ``(1 - s) S + s I``. The second applies where the classes would drop
        different terms, or one that separates them, which would make the divergence infinite.
    """

    shrinkage: float
    singular_shrinkage: float

    @property
    def bounds(self) -> np.ndarray:
        return self._by_class[1]

    def _covariance_shares(self) -> np.ndarray:
        return self.target.row_weights / self.target.class_totals[self.target.codes]

    def judge(self, sheet: Sheet, candidates: Candidates) -> np.ndarray:
        terms, dimensions = sheet.terms(candidates)
        settings = self.tolerance, self.shrinkage, self.singular_shrinkage
        divergences = _divergences(
            sheet.vectors, self.bounds, sheet.table, terms.picks, terms.sizes, self.target.priors, settings
        )
        return self._price * (dimensions * (dimensions + 3) / 2) - divergences


@kernel
def _factor_both(covariances: np.ndarray, shrinkage: float, tolerance: float) -> tuple[np.ndarray, bool]:
    """The factors of the two shrunk covariances, and whether they drop the same terms."""
    factors, size = covariances * (1.0 - shrinkage), covariances.shape[1]
    for c in range(2):
        for i in range(size):
            variance = factors[c, i, i] + shrinkage
            factors[c, i, i] = variance if variance > LEAST_VARIANCE else 0.0
        cholesky(factors[c], tolerance)
    alike = True
    for i in range(size):
        alike &= (factors[0, i, i] > 0.0) == (factors[1, i, i] > 0.0)
    return factors, alike


@kernel
def _divergences(
    vectors: np.ndarray,
    bounds: np.ndarray,
    table: np.ndarray,
    picks: np.ndarray,
    sizes: np.ndarray,
    priors: np.ndarray,
    settings: tuple[float, float, float],
) -> np.ndarray:
    tolerance, shrinkage, singular_shrinkage = settings
    divergences = np.zeros(len(picks))
    for n in range(len(picks)):
        size = sizes[n]
        covariances = products(vectors, bounds, table, picks[n, :size])
        factors, alike = _factor_both(covariances, shrinkage, tolerance)
        for i in range(size):  # A term that is constant in each class, but not the same in both.
            variance = max(covariances[0, i, i], covariances[1, i, i], shrinkage)
            alike &= variance > LEAST_VARIANCE or vectors[picks[n, i], -1] == 0.0
        if not alike:
            factors, _ = _factor_both(covariances, singular_shrinkage, 0.0)
        whitened = np.empty(size)
        for own in range(2):
            other = 1 - own
            # The gap, and the rows of the other's factor, whose squares add up to the trace.
            for row in range(size + 1):
                for j in range(size):
                    whitened[j] = factors[other, row, j] if row < size else vectors[picks[n, j], -1]
                solve_lower(factors[own], whitened)
                divergences[n] += priors[other] * dot(whitened, whitened)
        for i in range(size):
            if factors[0, i, i] > 0.0:
                log_ratio = 2.0 * log(factors[1, i, i] / factors[0, i, i])
                divergences[n] -= 1.0 + (priors[1] - priors[0]) * log_ratio
    return divergences
