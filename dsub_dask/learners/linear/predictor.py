"""Linear members. A term is centred once for all members that centre it alike."""

from typing import ClassVar

import numpy as np

from dsub_dask.learners.predictor import Arrays, Layout, Predictor
from dsub_dask.methods.algebra import add_product, padded_length
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.portable import exp, log
from dsub_dask.methods.runs import run_positions, run_starts
from dsub_dask.methods.terms import standardise
from dsub_dask.methods.voting import add_softmax, best_classes

# Values of `links`: how a member's scores become probabilities.
HARD_VOTE = 0
SOFTMAX = 1
ONE_VS_REST = 2

# A block's terms and scores are meant for the second-level cache, and a pass's terms for the first.
_BLOCK_VALUES = 1 << 16
_PASS_ROWS = 64


def n_outputs(n_classes: int) -> int:
    """Two classes need one score, that of the second."""
    return 1 if n_classes == 2 else n_classes


class LinearPredictor(Predictor):
    """Reads these arrays, in which a member's score is ``intercepts + (terms - centre) @ coefficients``.

    term_counts : int64 (slots,)
        1 for a numeric input; the number of indicators for a text input.
    category : int64 (terms,)
        As in `Terms`: `NUMERIC`, the indicated code, or `POOLED`.
    centre : (terms,)
        Also the value that a null takes.
    coefficients : (terms, outputs)
        In the input's own unit. There is an output for each class, but for two classes only one: the
        second's score, against 0 for the first.
    intercepts : (k, outputs)
    known_classes : bool (k, C)
        The classes that a member may predict.
    links : int64 (k,)
        `HARD_VOTE`, `SOFTMAX`, or `ONE_VS_REST` (the logistic function of each score, scaled to sum to
        1). The last two are the same for two classes.
    """

    family: ClassVar[str] = "linear"

    def __init__(self, arrays: Arrays, layout: Layout) -> None:
        super().__init__(arrays, layout)
        counts, category = self.term_kinds("category", layout.slots)
        centre = self.array("centre", np.float64, len(category))
        outputs = n_outputs(layout.n_classes)
        self._coefficients = self.array("coefficients", np.float64, len(category), outputs)
        self._member_starts = run_starts(counts)[layout.starts]

        known = self.array("known_classes", np.bool_, layout.n_members, layout.n_classes)
        self.require(known.any(axis=1), "known_classes")
        self._offsets = np.zeros(known.shape)
        self._offsets[:, -outputs:] = self.array("intercepts", np.float64, layout.n_members, outputs)
        self._offsets[~known] = -np.inf
        links = self.array("links", np.int64, layout.n_members)
        self.require((links >= HARD_VOTE) & (links <= ONE_VS_REST), "links")
        self._links = np.minimum(links, SOFTMAX) if outputs == 1 else links

        distinct, self._picks = _share_terms(
            layout.slots, layout.n_inputs, run_starts(counts), category, centre
        )
        kept = run_positions(counts, distinct)
        self._inputs, self._term_starts = layout.slots[distinct], run_starts(counts[distinct])
        self._category, self._centre, self._scale = category[kept], centre[kept], np.ones(len(kept))
        self._block_rows = max(1, _BLOCK_VALUES // (len(kept) + known.size) // _PASS_ROWS) * _PASS_ROWS

    def vote(self, tile: np.ndarray, soft: bool) -> tuple[np.ndarray, np.ndarray]:
        return _vote(
            tile,
            self._inputs,
            self._term_starts,
            self._category,
            self._centre,
            self._scale,
            self._picks,
            self._member_starts,
            self._coefficients,
            self._offsets,
            self._links,
            self._block_rows,
            soft,
        )


@kernel
def _share_terms(
    slots: np.ndarray, n_inputs: int, starts: np.ndarray, category: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The slots whose terms have to be worked out, and each term's position among the terms of those."""
    latest = np.full(n_inputs, -1)
    distinct, picks = np.empty(len(slots), np.int64), np.empty(len(category), np.int64)
    n_distinct = n_terms = 0
    for slot in range(len(slots)):
        earlier = latest[slots[slot]]
        count = starts[slot + 1] - starts[slot]
        alike = earlier >= 0 and starts[earlier + 1] - starts[earlier] == count
        for i in range(count if alike else 0):
            own, other = starts[slot] + i, starts[earlier] + i
            alike &= category[own] == category[other] and centre[own] == centre[other]
        for i in range(count):
            picks[starts[slot] + i] = picks[starts[earlier] + i] if alike else n_terms + i
        if not alike:
            latest[slots[slot]] = distinct[n_distinct] = slot
            n_distinct += 1
            n_terms += count
    return distinct[:n_distinct], picks


@kernel
def _aligned(n_rows: int, length: int) -> np.ndarray:
    """Rows of at least `length` that start, if long, on a cache line."""
    stride = length if length < 8 else padded_length(length)
    buffer = np.empty(n_rows * stride + 8)
    first = -np.int64(buffer.ctypes.data) % 64 // 8
    return buffer[first : first + n_rows * stride].reshape(n_rows, stride)


@kernel
def _to_log_logistic(scores: np.ndarray, best: np.ndarray, n_rows: int) -> None:
    """The softmax of these logarithms is the one-against-the-rest probability."""
    for c in range(len(scores) + 1):
        row = scores[c] if c < len(scores) else best
        for i in range(n_rows):
            row[i] = min(row[i], 0.0) - log(1.0 + exp(-abs(row[i])))


@kernel
def _vote(
    tile: np.ndarray,
    inputs: np.ndarray,
    term_starts: np.ndarray,
    category: np.ndarray,
    centre: np.ndarray,
    scale: np.ndarray,
    picks: np.ndarray,
    member_starts: np.ndarray,
    coefficients: np.ndarray,
    offsets: np.ndarray,
    links: np.ndarray,
    block_rows: int,
    soft: bool,
) -> tuple[np.ndarray, np.ndarray]:
    n_members, n_classes = offsets.shape
    n_rows, outputs = tile.shape[1], coefficients.shape[1]
    width = max(1, min(block_rows, n_rows))
    votes, totals = np.empty((n_members, n_rows), np.int32), np.zeros((n_classes, n_rows))
    terms, scores = _aligned(len(category), width), _aligned(n_members * n_classes, width)
    best = np.empty(width)
    for start in range(0, n_rows, width):
        stop = min(start + width, n_rows)
        length = stop - start
        for j in range(len(inputs)):
            values = tile[inputs[j], start:stop].reshape(1, length)
            standardise(values, term_starts[j:], category, centre, scale, terms)
        for member in range(n_members):
            for c in range(n_classes):
                row, offset = scores[member * n_classes + c], offsets[member, c]
                for i in range(length):
                    row[i] = offset
        for low in range(0, length, _PASS_ROWS):
            high = min(low + _PASS_ROWS, length)
            for member in range(n_members):
                first, last, end = member_starts[member], member_starts[member + 1], (member + 1) * n_classes
                out = scores[end - outputs : end, low:high]
                add_product(out, coefficients[first:last].T, terms[:, low:], picks[first:last])
        for member in range(n_members):
            by_class = scores[member * n_classes : (member + 1) * n_classes]
            own_votes = votes[member, start:stop]
            best_classes(by_class, own_votes, best)
            if soft and links[member] == HARD_VOTE:
                for i in range(length):
                    totals[np.uint32(own_votes[i]), start + i] += 1.0
            elif soft:
                if links[member] == ONE_VS_REST:
                    _to_log_logistic(by_class, best, length)
                add_softmax(by_class, best, totals, start, length)
    return votes, totals
