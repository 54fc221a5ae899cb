"""From the members' scores and votes to class shares."""

import numpy as np

from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.portable import exp

ABSTAIN = -1

# Up to this many, a vectorised pass for each class counts votes sooner than one scattered pass.
_FEW_CLASSES = 4


@kernel
def first_best(scores: np.ndarray) -> int:
    """The first highest of one row's scores, without the test for NaN that `np.argmax` makes."""
    best = 0
    for c in range(1, len(scores)):
        best = c if scores[c] > scores[best] else best
    return best


@kernel
def best_classes(scores: np.ndarray, votes: np.ndarray, best: np.ndarray) -> None:
    """Write each row's first highest class, given `scores` of shape (C, at least the rows of `votes`).

    `best` is scratch space for one row of `scores`, and is left holding the highest scores.
    """
    for i in range(len(votes)):
        best[i] = scores[0, i]
        votes[i] = 0
    for c in range(1, len(scores)):
        row = scores[c]
        for i in range(len(votes)):
            higher = row[i] > best[i]
            votes[i] = c if higher else votes[i]
            best[i] = row[i] if higher else best[i]


@kernel
def add_softmax(scores: np.ndarray, best: np.ndarray, totals: np.ndarray, start: int, n_rows: int) -> None:
    """Add the softmax of `scores` to the rows from `start` on of `totals`, of shape (C, rows).

    `best` holds each row's highest score, as `best_classes` leaves it. Both inputs are overwritten.
    """
    for c in range(len(scores)):
        row = scores[c]
        for i in range(n_rows):
            row[i] = exp(row[i] - best[i]) if row[i] < best[i] else 1.0
    for i in range(n_rows):
        best[i] = 0.0
    for c in range(len(scores)):
        row = scores[c]
        for i in range(n_rows):
            best[i] += row[i]
    for c in range(len(scores)):
        row, total = scores[c], totals[c, start : start + n_rows]
        for i in range(n_rows):
            total[i] += row[i] / best[i]


@kernel
def count_votes(votes: np.ndarray, n_classes: int) -> np.ndarray:
    """The votes for each class, of shape (C, rows), from the members' votes of shape (k, rows)."""
    counts = np.zeros((n_classes, votes.shape[1]))
    for member in range(len(votes)):
        if n_classes <= _FEW_CLASSES:
            for c in range(n_classes):
                for i in range(votes.shape[1]):
                    counts[c, i] += 1.0 if votes[member, i] == c else 0.0
            continue
        for i in range(votes.shape[1]):
            if votes[member, i] != ABSTAIN:
                counts[np.uint32(votes[member, i]), i] += 1.0
    return counts


@kernel
def write_shares(totals: np.ndarray, priors: np.ndarray, shares: np.ndarray) -> None:
    """Scale `totals` (C, rows) into `shares` (rows, C); the priors decide where all members abstain."""
    for i in range(len(shares)):
        total = 0.0
        for c in range(len(totals)):
            total += totals[c, i]
        for c in range(len(totals)):
            shares[i, c] = totals[c, i] / total if total > 0.0 else priors[c]
