"""One column under a normal distribution for each class, given as (mean, steepness, log height)."""

import numpy as np

from dsub_dask.methods.algebra import dot
from dsub_dask.methods.kernel import kernel

_CHUNK_ROWS = 256


@kernel
def log_density(value: float, mean: float, steepness: float, height: float) -> float:
    """A Gaussian's log density up to a constant that all classes share; 0 for a null."""
    distance = (value - mean) * steepness
    return height - distance * distance if value == value else 0.0


@kernel
def correct_weight(
    tile: np.ndarray,
    gaussians: np.ndarray,
    log_priors: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """The weight that each column alone predicts correctly; a tie goes to the first class.

    Class c has ``rows[starts[c]:starts[c + 1]]``, and `weights` are in the order of `rows`.
    """
    correct, n_classes = np.zeros(len(tile)), len(log_priors)
    values, own, hits = np.empty(_CHUNK_ROWS), np.empty(_CHUNK_ROWS), np.empty(_CHUNK_ROWS)
    for j in range(len(tile)):
        for truth in range(n_classes):
            for start in range(starts[truth], starts[truth + 1], _CHUNK_ROWS):
                column, chunk = tile[j], rows[start : min(start + _CHUNK_ROWS, starts[truth + 1])]
                for i in range(len(chunk)):
                    values[i] = column[chunk[i]]
                for turn in range(n_classes):
                    c = (truth + turn) % n_classes
                    mean, steepness, height = gaussians[j, c, 0], gaussians[j, c, 1], gaussians[j, c, 2]
                    log_prior = log_priors[c]
                    for i in range(len(chunk)):
                        score = log_prior + log_density(values[i], mean, steepness, height)
                        if turn == 0:
                            own[i], hits[i] = score, 1.0
                        else:
                            hits[i] *= own[i] > score if c < truth else own[i] >= score
                correct[j] += dot(hits[: len(chunk)], weights[start:])
    return correct
