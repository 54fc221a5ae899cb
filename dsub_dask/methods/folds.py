"""Fixed rules that deal rows out to folds."""

import numpy as np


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


def rows_by_class(codes: np.ndarray) -> list[np.ndarray]:
    """The ascending row numbers of each class code, up to the highest one present."""
    rows, starts = group_rows(codes, int(codes.max()) + 1)
    return np.split(rows, starts[1:-1])


def group_rows(keys: np.ndarray, n_keys: int) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers ordered by key, and where each key's run starts (with the end appended)."""
    narrow = keys.astype(np.min_scalar_type(n_keys))  # NumPy radix-sorts keys of up to 16 bits.
    rows = np.argsort(narrow, kind="stable").astype(np.uint32)
    return rows, np.concatenate([[0], np.cumsum(np.bincount(keys, minlength=n_keys))])
