"""Fixed rules that deal rows out to folds."""

import numpy as np

from dsub_dask.methods.hashing import shuffled
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.runs import group_rows, rows_by_class

_FOLD_STREAM = 2


def dealt_folds(
    codes: np.ndarray, n_folds: int, groups: np.ndarray | None = None, repeat: int = 0
) -> np.ndarray:
    """Each row's test fold (int64): stratified, and shuffled by a fixed rule that `repeat` varies.

    Rows with the same value in `groups` share a fold. A fold is empty only if there are fewer rows, or
    groups, than folds.
    """
    if groups is None:
        order = shuffled(len(codes), _FOLD_STREAM, repeat)
        by_class, _ = group_rows(codes[order], int(codes.max()) + 1)
        folds = np.empty(len(codes), np.int64)
        folds[order[by_class]] = np.arange(len(codes)) % n_folds
        return folds
    _, owners, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rows, starts = group_rows(owners, len(sizes))
    order = shuffled(len(sizes), _FOLD_STREAM, repeat)
    # Large groups go first, so that small ones can even the folds out. Within a factor of two the
    # order stays shuffled, or every repeat would be the same.
    order = order[np.argsort(-np.frexp(sizes[order])[1], kind="stable")]
    return _deal_groups(codes[rows].astype(np.int64), starts, order, np.bincount(codes), n_folds)[owners]


@kernel
def _deal_groups(
    codes: np.ndarray, starts: np.ndarray, order: np.ndarray, class_rows: np.ndarray, n_folds: int
) -> np.ndarray:
    """Give each group to the fold that holds least of its classes; among equals, to the smallest."""
    held, sizes = np.zeros((n_folds, len(class_rows))), np.zeros(n_folds, np.int64)
    folds = np.empty(len(order), np.int64)
    for group in order:
        own = codes[starts[group] : starts[group + 1]]
        best, least = 0, np.inf
        for fold in range(n_folds):
            crowding = 0.0
            for c in own:
                crowding += held[fold, c] / class_rows[c] / class_rows[c]
            if crowding < least or (crowding == least and sizes[fold] < sizes[best]):
                best, least = fold, crowding
        for c in own:
            held[best, c] += 1.0
        sizes[best] += len(own)
        folds[group] = best
    return folds


def stratified_folds(codes: np.ndarray, n_folds: int) -> np.ndarray:
    """Each row's test fold, as scikit-learn's unshuffled `StratifiedKFold` assigns it.

    The classes, in order of first appearance, are dealt round the folds one row at a time. That fixes
    how many rows of a class each fold gets; the class's rows then fill the folds in row order.
    """
    folds = np.empty(len(codes), np.uint8)
    dealt = 0
    for rows in sorted((rows for rows in rows_by_class(codes) if len(rows)), key=lambda rows: rows[0]):
        turns = (np.arange(n_folds) - dealt) % n_folds
        sizes = (len(rows) - turns + n_folds - 1) // n_folds
        folds[rows] = np.repeat(np.arange(n_folds, dtype=np.uint8), sizes)
        dealt += len(rows)
    return folds
