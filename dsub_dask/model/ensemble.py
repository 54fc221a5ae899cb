"""A fitted ensemble. Fresh and loaded models are this one class, and predict through the same code."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dsub_dask.learners.predictor import Layout, Predictor
from dsub_dask.methods.columns import LARGEST_VALUE
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.voting import count_votes, write_shares
from dsub_dask.model.features import Features

VOTINGS = ("hard", "soft")

# The categories of each text feature, in sorted order, by position.
type Categories = dict[int, list[str]]


@dataclass(frozen=True, eq=False)
class Ballot:
    """The ensemble's answer for some rows.

    Attributes
    ----------
    shares : float64 array of shape (rows, C)
        The probabilities. The first highest is the prediction.
    votes : int32 array of shape (k, rows), or None
        Each member's class, or -1 where it abstains.
    n_missing, n_infinite : int
        The input values that were null, and those that were infinite and so taken as null.
    """

    shares: np.ndarray
    votes: np.ndarray | None
    n_missing: int
    n_infinite: int


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Everything that prediction and the model file need, as plain data.

    Attributes
    ----------
    features : Features
        The columns that the fit was given.
    quality : float64 array of shape (d,)
        NaN for a feature that was not usable.
    inputs : int64 array
        The ascending positions of the features that any member holds.
    categories : dict
        Those of each text input.
    classes, priors : arrays of shape (C,)
    predictor : Predictor
    voting : {"hard", "soft"}
    threshold : float, optional
        With two classes, the share of the second that is mapped to a probability of one half.
    notes : dict
        How the model was made, as JSON values. Prediction reads none of it.
    """

    features: Features
    quality: np.ndarray
    inputs: np.ndarray
    categories: Categories
    classes: np.ndarray
    priors: np.ndarray
    predictor: Predictor
    voting: str = "hard"
    threshold: float | None = None
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def layout(self) -> Layout:
        return self.predictor.layout

    def subspaces(self) -> list[np.ndarray]:
        """Each member's features, by position."""
        return [self.inputs[subspace] for subspace in self.layout.subspaces()]

    def importances(self) -> np.ndarray:
        """Each member's reliance on its features, as shares, averaged over the members."""
        layout, reliance = self.layout, self.predictor.importances
        owners = np.repeat(np.arange(layout.n_members), layout.sizes)
        if not reliance.any():
            reliance = np.ones_like(reliance)
        totals = np.bincount(owners, reliance)
        shares = reliance / np.where(totals > 0, totals, 1)[owners]
        return np.bincount(self.inputs[layout.slots], shares, len(self.features)) / np.count_nonzero(totals)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the subspaces and all that was learned; names and unusable columns do not count."""
        among_usable = np.cumsum(~np.isnan(self.quality))[self.inputs] - 1
        texts = [self.categories[position] for position in sorted(self.categories)]
        digest = hashlib.sha256(json.dumps([self.predictor.family, texts, self.threshold]).encode())
        for array in (among_usable[self.layout.slots], self.layout.sizes, self.priors):
            digest.update(array.tobytes())
        digest.update(self.predictor.digest())
        return digest.hexdigest()

    def vote(self, values: np.ndarray, keep_votes: bool = False) -> Ballot:
        """Apply the members to `values`, of shape (inputs, rows) and any numeric type."""
        n_inputs, n_rows = values.shape
        soft, n_classes = self.voting == "soft", len(self.classes)
        shares = np.empty((n_rows, n_classes))
        kept = np.empty((self.layout.n_members, n_rows), np.int32) if keep_votes else None
        step = self.predictor.tile_rows
        buffer = np.empty(n_inputs * min(step, n_rows))
        n_missing = n_infinite = 0
        for start in range(0, n_rows, step):
            span = slice(start, min(start + step, n_rows))
            tile = buffer[: n_inputs * (span.stop - start)].reshape(n_inputs, -1)
            tile[:] = values[:, span]
            if values.dtype.kind == "f":
                missing, infinite = _drop_infinities(tile.reshape(-1))
                n_missing, n_infinite = n_missing + missing, n_infinite + infinite
            votes, totals = self.predictor.vote(tile, soft)
            write_shares(totals if soft else count_votes(votes, n_classes), self.priors, shares[span])
            if kept is not None:
                kept[:, span] = votes
        if self.threshold is not None:
            shares = _centre_on(self.threshold, shares[:, 1])
        return Ballot(shares, kept, n_missing, n_infinite)


def _centre_on(threshold: float, second: np.ndarray) -> np.ndarray:
    """Stretch the second class's share piecewise linearly, so that `threshold` lands on one half."""
    below = second / (2 * threshold) if threshold > 0 else np.full_like(second, 0.5)
    above = 0.5 + (second - threshold) / (2 * max(1 - threshold, 1e-300))
    stretched = np.where(second > threshold, np.maximum(above, np.nextafter(0.5, 1)), below)
    return np.column_stack([1 - stretched, stretched])


@kernel
def _drop_infinities(values: np.ndarray) -> tuple[int, int]:
    """Turn infinities into nulls; return the numbers of nulls and of infinities that there were."""
    n_unusual = 0
    for i in range(len(values)):
        n_unusual += not abs(values[i]) <= LARGEST_VALUE
    n_infinite = 0
    for i in range(len(values) if n_unusual else 0):
        infinite = abs(values[i]) > LARGEST_VALUE
        n_infinite += infinite
        values[i] = np.nan if infinite else values[i]
    return n_unusual - n_infinite, n_infinite
