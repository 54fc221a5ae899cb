"""Expectation-maximisation for a mixture of diagonal Gaussians with one component for each class."""

import numpy as np

from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.normal import log_density
from dsub_dask.methods.portable import exp, log
from dsub_dask.methods.voting import best_classes

# Rows scored at once, so that their scores stay in the cache while the terms stream past.
_CHUNK_ROWS = 1024

# A sum over rows is kept in this many interleaved parts: that vectorises, and fixes the order.
_PARTS = 64

# Means and steepness, of shape (t, C); priors and log heights, of shape (C,).
type Mixture = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@kernel
def fit_mixture(
    terms: np.ndarray,
    chosen: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    settings: tuple[int, float, float],
) -> Mixture:
    """Fit the `chosen` rows of `terms`, starting from the classes' own means, variances and shares."""
    max_iter, tol, reg_covar = settings
    shape = len(chosen), n_classes
    mixture = np.zeros(shape), np.zeros(shape), np.zeros(n_classes), np.zeros(n_classes)
    shares = np.zeros((n_classes, len(codes)))
    for i in range(len(codes)):
        shares[codes[i], i] = weights[i]
    total = _sum(weights)
    _maximise(terms, chosen, shares, reg_covar, mixture)
    previous = -np.inf
    for _ in range(max_iter):
        _score(terms, chosen, mixture, shares)
        likelihood = _share_out(shares, weights) / total
        _maximise(terms, chosen, shares, reg_covar, mixture)
        if abs(likelihood - previous) < tol:
            break
        previous = likelihood
    return mixture


@kernel
def fit_single_mixtures(
    terms: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    settings: tuple[int, float, float],
) -> np.ndarray:
    """A mixture on each term alone: (mean, steepness, log of prior times height), of shape (t, C, 3)."""
    gaussians = np.empty((len(terms), n_classes, 3))
    for t in range(len(terms)):
        chosen = np.arange(t, t + 1)
        means, steepness, priors, heights = fit_mixture(terms, chosen, codes, weights, n_classes, settings)
        for c in range(n_classes):
            gaussians[t, c, 0], gaussians[t, c, 1] = means[0, c], steepness[0, c]
            gaussians[t, c, 2] = log(priors[c]) + heights[c]
    return gaussians


@kernel
def _score(terms: np.ndarray, chosen: np.ndarray, mixture: Mixture, scores: np.ndarray) -> None:
    """Write each component's log density times its prior, up to a constant, to `scores` (C, rows)."""
    means, steepness, priors, heights = mixture
    for start in range(0, scores.shape[1], _CHUNK_ROWS):
        stop = start + _CHUNK_ROWS
        for c in range(len(priors)):
            scores[c, start:stop].fill(log(priors[c]) + heights[c])
        for t in range(len(chosen)):
            values = terms[chosen[t], start:stop]
            for c in range(len(priors)):
                row, mean, steep = scores[c, start:stop], means[t, c], steepness[t, c]
                for i in range(len(values)):
                    row[i] += log_density(values[i], mean, steep, 0.0)


@kernel
def _share_out(scores: np.ndarray, weights: np.ndarray) -> float:
    """Turn `scores` into each component's part of each row's weight; return the log likelihood."""
    n_classes, n_rows = scores.shape
    best, sums = np.empty(n_rows), np.zeros(n_rows)
    best_classes(scores, np.empty(n_rows, np.int32), best)
    for c in range(n_classes):
        row = scores[c]
        for i in range(n_rows):
            # Cut off well above the subnormal numbers, whose products are very slow on some CPUs.
            gap = row[i] - best[i]
            row[i] = exp(max(gap, -300.0)) * (gap > -300.0)
            sums[i] += row[i]
    for i in range(n_rows):
        best[i] = weights[i] * (best[i] + log(sums[i]))
        sums[i] = weights[i] / sums[i]
    for c in range(n_classes):
        row = scores[c]
        for i in range(n_rows):
            row[i] *= sums[i]
    return _sum(best)


@kernel
def _maximise(
    terms: np.ndarray, chosen: np.ndarray, shares: np.ndarray, reg_covar: float, mixture: Mixture
) -> None:
    """Refit `mixture` to the rows' `shares`. A component that gets none keeps its place, with no prior."""
    means, steepness, priors, heights = mixture
    totals = np.empty(len(shares))
    for c in range(len(shares)):
        totals[c], heights[c] = _sum(shares[c]), 0.0
    total = _sum(totals)
    for c in range(len(shares)):
        priors[c] = totals[c] / total
    firsts, seconds = np.empty(_PARTS), np.empty(_PARTS)
    for t in range(len(chosen)):
        for c in range(len(shares)):
            if totals[c] == 0.0:
                continue
            # Sums round the last mean lose no precision when a component is narrow.
            origin = means[t, c]
            for i in range(_PARTS):
                firsts[i] = seconds[i] = 0.0
            for start in range(0, shares.shape[1], _PARTS):
                values, row = terms[chosen[t], start : start + _PARTS], shares[c, start : start + _PARTS]
                for i in range(len(values)):
                    deviation = values[i] - origin
                    weighted = row[i] * deviation
                    firsts[i] += weighted
                    seconds[i] += weighted * deviation
            shift = _sum(firsts) / totals[c]
            variance = max(_sum(seconds) / totals[c] - shift * shift, 0.0) + reg_covar
            means[t, c] = origin + shift
            steepness[t, c] = np.sqrt(0.5 / variance)
            heights[c] -= 0.5 * log(variance)


@kernel
def _sum(values: np.ndarray) -> float:
    whole, total = len(values) // 4 * 4, 0.0
    for quad in range(len(values) // 4):
        i = 4 * quad
        total += (values[i] + values[i + 1]) + (values[i + 2] + values[i + 3])
    for i in range(whole, len(values)):
        total += values[i]
    return total
