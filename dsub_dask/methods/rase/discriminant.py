"""The cross-validated error of linear discriminant analysis, from the statistics of each fold."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dsub_dask.methods.algebra import add_product, cholesky
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.moments import run_moments
from dsub_dask.methods.portable import log
from dsub_dask.methods.rase.candidates import Candidates
from dsub_dask.methods.rase.criterion import Criterion, Sheet, lifted, products
from dsub_dask.methods.runs import group_rows
from dsub_dask.methods.voting import best_classes


@dataclass(frozen=True, eq=False)
class DiscriminantError(Criterion):
    """The share of the weight that LDA gets wrong when it is trained on the other folds.

    A vector holds a term's values fold by fold, and then, for each fold, the class means of the other
    folds. Each is scaled by the root of its share of the weight, so a fold's training scatter is the
    products over the other folds' values less those over its means.

    Attributes
    ----------
    folds : int array of shape (N,)
    tolerance : float
        A term is dropped if those before it leave no more than this share of its variance.
    """

    folds: np.ndarray
    tolerance: float

    @cached_property
    def _by_fold(self) -> tuple[np.ndarray, np.ndarray]:
        return group_rows(self.folds, int(self.folds.max()) + 1)

    @cached_property
    def _trained_shares(self) -> np.ndarray:
        """Each class's share of all the weight outside each fold, of shape (folds, C)."""
        codes, n_classes, folds = self.target.codes, self.target.n_classes, range(self.folds.max() + 1)
        return np.array([np.bincount(codes, self.row_shares * (self.folds != f), n_classes) for f in folds])

    @property
    def bounds(self) -> np.ndarray:
        n_folds, n_classes = self._trained_shares.shape
        return np.append(self._by_fold[1], len(self.target) + n_classes * np.arange(1, n_folds + 1))

    def prepare(self, columns: Columns) -> Sheet:
        sheet, rows = self.standardised(columns), self._by_fold[0]
        runs = [sheet.vectors.take(rows, axis=1) * np.sqrt(self.row_shares[rows])]
        for fold, shares in enumerate(self._trained_shares):
            trained = np.flatnonzero(self.folds != fold).astype(np.uint32)
            order, starts = group_rows(self.target.codes[trained], self.target.n_classes)
            means = run_moments(sheet.vectors, trained[order], starts, self.row_shares)[:, :, 1]
            runs.append(means * np.sqrt(shares))
        return replace(sheet, vectors=np.concatenate(runs, axis=1))

    def judge(self, sheet: Sheet, candidates: Candidates) -> np.ndarray:
        (terms, _), target, rows = sheet.terms(candidates), self.target, self._by_fold[0]
        labels = target.codes[rows], target.row_weights[rows], np.sqrt(self.row_shares[rows])
        wrong = _wrong_weights(
            sheet.vectors,
            self.bounds,
            sheet.table,
            terms.picks,
            terms.sizes,
            labels,
            self._trained_shares,
            self.tolerance,
        )
        return wrong / target.total_weight


@kernel
def _wrong_weights(
    vectors: np.ndarray,
    bounds: np.ndarray,
    table: np.ndarray,
    picks: np.ndarray,
    sizes: np.ndarray,
    labels: tuple[np.ndarray, np.ndarray, np.ndarray],
    trained_shares: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    (codes, weights, roots), (n_folds, n_classes) = labels, trained_shares.shape
    wrong, votes, best = np.zeros(len(picks)), np.empty(len(codes), np.int32), np.empty(len(codes))
    # A score is divided by the weight trained on, which turns a covariance's inverse into a scatter's.
    log_priors, mean_factors = np.empty((n_folds, n_classes)), np.empty((n_folds, n_classes))
    for fold in range(n_folds):
        trained = trained_shares[fold].sum()
        for c in range(n_classes):
            share = trained_shares[fold, c]
            log_priors[fold, c] = log(share) / trained
            mean_factors[fold, c] = 1.0 / np.sqrt(share) if share > 0.0 else 0.0

    for n in range(len(picks)):
        size, terms = sizes[n], picks[n, : sizes[n]]
        runs = products(vectors, bounds, table, terms)
        scatter, slopes = np.empty((size, size)), np.empty((size, n_classes))
        for fold in range(n_folds):
            _training_scatter(runs, fold, scatter)
            means_start = np.uint64(bounds[n_folds + fold])
            for j in range(size):
                low, high = np.inf, -np.inf
                for c in range(n_classes):
                    mean = slopes[j, c] = (
                        vectors[terms[j], means_start + np.uint64(c)] * mean_factors[fold, c]
                    )
                    if mean_factors[fold, c] > 0.0:
                        low, high = min(low, mean), max(high, mean)
                scatter[j, j] = lifted(scatter[j, j], high - low, len(codes))
            cholesky(scatter, tolerance)
            lengths = _solve_classes(scatter, slopes)

            start, stop = bounds[fold], bounds[fold + 1]
            scores, tested_roots = np.empty((n_classes, stop - start)), roots[start:stop]
            for c in range(n_classes):
                intercept = log_priors[fold, c] - 0.5 * lengths[c]
                for i in range(stop - start):
                    scores[c, i] = intercept * tested_roots[i]
            add_product(scores, slopes.T, vectors[:, start:stop], terms)
            best_classes(scores, votes[start:stop], best)
        for i in range(len(codes)):
            wrong[n] += weights[i] * (votes[i] != codes[i])
    return wrong


@kernel
def _training_scatter(runs: np.ndarray, fold: int, scatter: np.ndarray) -> None:
    n_folds, flat_runs, flat = len(runs) // 2, runs.reshape(len(runs), -1), scatter.reshape(-1)
    for i in range(len(flat)):
        flat[i] = -flat_runs[n_folds + fold, i]
    for other in range(n_folds):
        for i in range(len(flat) if other != fold else 0):
            flat[i] += flat_runs[other, i]


@kernel
def _solve_classes(factor: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Turn each column of `means` into its class's slopes; return the means' squared whitened lengths.

    The classes run side by side, as there are often more of them than terms.
    """
    size, n_classes = means.shape
    lengths, rest = np.zeros(n_classes), np.empty(n_classes)
    for turn in range(2 * size):
        forward = turn < size
        i = turn if forward else 2 * size - 1 - turn
        for c in range(n_classes):
            rest[c] = means[i, c]
        for k in range(0 if forward else i + 1, i if forward else size):
            entry = factor[min(i, k), max(i, k)]
            for c in range(n_classes):
                rest[c] -= entry * means[k, c]
        inverse = 1.0 / factor[i, i] if factor[i, i] > 0.0 else 0.0
        for c in range(n_classes):
            means[i, c] = rest[c] * inverse
        for c in range(n_classes if forward else 0):
            lengths[c] += means[i, c] * means[i, c]
    return lengths
