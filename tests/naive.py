"""Slow, obvious versions of the mathematics."""

import numpy as np


def split_gini(high, y, weights):
    """The weighted Gini impurity that is left after a split."""
    sides = [np.bincount(y[side], weights[side]) for side in (high, ~high)]
    return sum(totals.sum() - (totals**2).sum() / totals.sum() for totals in sides)


def least_gini(X, y, weights, min_leaf):
    splits = [
        (column > value) | (np.isnan(column) & nulls_high)
        for column in X.T
        for value in np.unique(column[~np.isnan(column)])
        for nulls_high in (False, True)
    ]
    allowed = [high for high in splits if min(high.sum(), (~high).sum()) >= min_leaf]
    return min((split_gini(high, y, weights) for high in allowed), default=np.inf)


def min_max_scaled(values):
    low, high = values.min(), values.max()
    return np.full(len(values), 0.5) if low == high else (values - low) / (high - low)


def select_subspaces(quality, k, n, alpha):
    if k == 1:
        return [list(np.argsort(-quality, kind="stable")[:n])]
    subspaces = [[] for _ in range(k)]
    for r in range(n):
        for own in subspaces:
            others = [set(other) for other in subspaces if other is not own]
            candidates = [c for c in range(len(quality)) if c not in own]
            count = np.array([sum(c in other for other in others) for c in candidates])
            near = np.array([max(len({*own, c} & other) for other in others) for c in candidates])
            diversity = min_max_scaled(-(count * (r + 1) + near * (k - 1)))
            score = alpha * min_max_scaled(quality[candidates]) + (1 - alpha) * diversity
            own.append(candidates[np.argmax(score)])
    return subspaces
