"""From fitted Gaussians to the arrays that their predictor reads."""

import numpy as np

from dsub_dask.learners.gaussian.predictor import DIAGONAL, LOW_RANK
from dsub_dask.learners.predictor import Arrays, Layout
from dsub_dask.methods.portable import logs, ordered_sum
from dsub_dask.methods.runs import run_starts
from dsub_dask.methods.terms import Terms


def member_arrays(
    terms: Terms,
    means: np.ndarray,
    steepness: np.ndarray,
    priors: np.ndarray,
    heights: np.ndarray,
    importances: np.ndarray,
    form: int = DIAGONAL,
    factors: list[np.ndarray] | None = None,
    deviations: np.ndarray | None = None,
) -> Arrays:
    """One member's arrays, all but the ``deviation_starts`` that `share_deviations` adds.

    `importances` are by term, `factors` holds each class's L as a square, and `deviations` is A transposed.
    """
    factors = factors or [np.empty((0, 0))] * len(priors)
    owners = np.repeat(np.arange(len(terms.counts)), terms.counts)
    return {
        "term_counts": terms.counts,
        "term_category": terms.category,
        "term_centre": terms.centre,
        "term_scale": terms.scale,
        "means": means,
        "steepness": steepness,
        "priors": priors[None],
        "heights": heights[None],
        "forms": np.array([form], np.int64),
        "ranks": np.array([[len(factor) for factor in factors]], np.int64),
        "triangles": np.concatenate([factor[np.tri(len(factor), dtype=bool)] for factor in factors]),
        "deviations": np.empty(0) if deviations is None else deviations.ravel(),
        "importances": np.bincount(owners, importances),
    }


def share_deviations(arrays: Arrays, layout: Layout) -> Arrays:
    """The joined `member_arrays` as the predictor reads them, with equal columns of A stored once."""
    term_starts = run_starts(arrays["term_counts"])[layout.starts]
    starts = np.zeros(term_starts[-1], np.int64)
    stored: dict[bytes, int] = {}
    read = written = 0
    for member in np.flatnonzero(arrays["forms"] == LOW_RANK):
        length = int(arrays["ranks"][member].sum())
        for term in range(term_starts[member], term_starts[member + 1]):
            start = stored.setdefault(arrays["deviations"][read : read + length].tobytes(), written)
            starts[term] = start
            read += length
            written += length * (start == written)
    shared = np.frombuffer(bytearray().join(stored), np.float64)
    return {**arrays, "deviations": shared, "deviation_starts": starts}


def between_class_share(means: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """The share of each standardised term's variance that lies between the `means`, of shape (t, C)."""
    return ordered_sum(means * means * priors, 1)


def log_height(factor: np.ndarray) -> float:
    """The log density at the mean of a Gaussian with the covariance ``L L'``, up to a constant."""
    return -ordered_sum(logs(factor.diagonal()))
