"""Naive Bayes members. A factor is one column's likelihood; it is worked out once for all who share it."""

from typing import ClassVar

import numpy as np

from dsub_dask.learners.predictor import Arrays, Layout, Predictor
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.normal import log_density
from dsub_dask.methods.portable import logs
from dsub_dask.methods.runs import run_starts
from dsub_dask.methods.voting import add_softmax, best_classes

# A pass holds this many factors for this many rows. The first fixes the order of the sums.
_PASS_FACTORS = 32
_PASS_ROWS = 64


class BayesPredictor(Predictor):
    """Reads these arrays.

    gaussians : (factors, C, 3)
        Mean, steepness and log height; zeros for a text column.
    category_logs : (the categories of all text factors, C)
    member_factors : (k,)
        How many factors a member adds. A member that adds none uses those added last.
    slot_factors : (slots,)
        Each slot's position among the factors that its member uses.
    priors : (k, C)
    """

    family: ClassVar[str] = "bayes"

    def __init__(self, arrays: Arrays, layout: Layout) -> None:
        super().__init__(arrays, layout)
        self._gaussians = self.array("gaussians", np.float64, None, layout.n_classes, 3)
        priors = self.array("priors", np.float64, layout.n_members, layout.n_classes)
        self.require((priors >= 0) & (priors <= 1), "priors")
        self._log_priors = logs(priors)

        factors = self._slot_factors()
        self._inputs = np.zeros(len(self._gaussians), np.int64)
        self._inputs[factors] = layout.slots
        self.require(self._inputs[factors] == layout.slots, "slot_factors")
        self._category_starts = run_starts(layout.n_categories[self._inputs])
        self._category_logs = self.array(
            "category_logs", np.float64, self._category_starts[-1], layout.n_classes
        )
        owners = np.repeat(np.arange(layout.n_members), layout.sizes)
        self._sorted_factors = factors[np.lexsort((factors, owners))]

    def _slot_factors(self) -> np.ndarray:
        n_factors = len(self._gaussians)
        added = self.array("member_factors", np.int64, self.layout.n_members)
        self.require((added >= 0) & (added <= n_factors), "member_factors")
        self.require(added.sum() == n_factors, "member_factors")
        firsts = np.maximum.accumulate(np.where(added > 0, run_starts(added)[:-1], 0))
        local = self.array("slot_factors", np.int64, len(self.layout.slots))
        factors = local + np.repeat(firsts, self.layout.sizes)
        self.require((local >= 0) & (local < n_factors) & (factors < n_factors), "slot_factors")
        return factors

    def vote(self, tile: np.ndarray, soft: bool) -> tuple[np.ndarray, np.ndarray]:
        return _vote(
            tile,
            self._inputs,
            self._gaussians,
            self._category_starts,
            self._category_logs,
            self._sorted_factors,
            self.layout.starts,
            self._log_priors,
            soft,
        )


@kernel
def _write_factor(
    values: np.ndarray, gaussian: np.ndarray, category_logs: np.ndarray, out: np.ndarray
) -> None:
    """Write one factor's log likelihoods to `out`: a run of rows for each class."""
    width = len(out) // len(gaussian)
    for c in range(len(gaussian)):
        row = out[c * width : (c + 1) * width]
        if len(category_logs):
            for i in range(len(values)):
                row[i] = category_logs[int(values[i]), c] if values[i] == values[i] else 0.0
        else:
            mean, steepness, height = gaussian[c, 0], gaussian[c, 1], gaussian[c, 2]
            for i in range(len(values)):
                row[i] = log_density(values[i], mean, steepness, height)


@kernel
def _vote(
    tile: np.ndarray,
    inputs: np.ndarray,
    gaussians: np.ndarray,
    category_starts: np.ndarray,
    category_logs: np.ndarray,
    sorted_factors: np.ndarray,
    starts: np.ndarray,
    log_priors: np.ndarray,
    soft: bool,
) -> tuple[np.ndarray, np.ndarray]:
    n_members, n_classes = log_priors.shape
    n_rows = tile.shape[1]
    width = max(1, min(_PASS_ROWS, n_rows))
    length = n_classes * width
    votes = np.empty((n_members, n_rows), np.int32)
    totals = np.zeros((n_classes, n_rows))
    factors, scores = np.zeros((_PASS_FACTORS, length)), np.empty((n_members, length))
    cursors, best = np.empty(n_members, np.int64), np.empty(width)
    for start in range(0, n_rows, width):
        stop = min(start + width, n_rows)
        for member in range(n_members):
            cursors[member] = starts[member]
            for c in range(n_classes):
                for i in range(width):
                    scores[member, np.uint64(c * width + i)] = log_priors[member, c]
        for first in range(0, len(inputs), _PASS_FACTORS):
            last = min(first + _PASS_FACTORS, len(inputs))
            for f in range(first, last):
                logs_of_factor = category_logs[category_starts[f] : category_starts[f + 1]]
                _write_factor(tile[inputs[f], start:stop], gaussians[f], logs_of_factor, factors[f - first])
            for member in range(n_members):
                at, end = cursors[member], starts[member + 1]
                # Four factors at a time: the score is then loaded and stored a quarter as often.
                while at + 3 < end and sorted_factors[at + 3] < last:
                    p, q = sorted_factors[at] - first, sorted_factors[at + 1] - first
                    r, s = sorted_factors[at + 2] - first, sorted_factors[at + 3] - first
                    for i in range(length):
                        scores[member, i] += (factors[p, i] + factors[q, i]) + (factors[r, i] + factors[s, i])
                    at += 4
                while at < end and sorted_factors[at] < last:
                    p = sorted_factors[at] - first
                    for i in range(length):
                        scores[member, i] += factors[p, i]
                    at += 1
                cursors[member] = at
        for member in range(n_members):
            by_class = scores[member].reshape(n_classes, width)
            best_classes(by_class, votes[member, start:stop], best)
            if soft:
                add_softmax(by_class, best, totals, start, stop - start)
    return votes, totals
