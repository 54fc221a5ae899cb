"""Tree members, as flat arrays of nodes."""

from typing import ClassVar

import numpy as np

from dsub_dask.learners.predictor import Arrays, Layout, Predictor
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.runs import run_starts

# A rule is a node's input times 4, plus these flags.
_NULLS_HIGH, _IS_TEXT = 1, 2

# Rows that have reached a leaf are dropped after this many steps.
_STEPS = 4


class TreePredictor(Predictor):
    """Reads these arrays, with the members' nodes end to end.

    node_counts : (k,)
    children : (nodes,)
        The low child's position in the member's tree, after its parent; the high child is the next.
        0 for a leaf.
    subjects : (nodes,)
        The slot in the member's subspace that a node tests, or a leaf's class.
    thresholds : (nodes,)
        A number above it goes high.
    nulls_high : (nodes,)
        1 if a null goes high.
    category_counts : (nodes,) and categories
        For each test of a text column, the ascending codes that do not go with the nulls.
    mixed : (nodes,) and mixtures : (mixed leaves, C)
        The class shares of each leaf that holds more than one class.
    """

    family: ClassVar[str] = "tree"

    def __init__(self, arrays: Arrays, layout: Layout) -> None:
        super().__init__(arrays, layout)
        children = self.array("children", np.int32, None)
        counts = self.array("node_counts", np.int64, layout.n_members)
        self.require((counts > 0) & (counts <= len(children)), "node_counts")
        self.require(counts.sum() == len(children) < 1 << 31, "node_counts")
        self._roots = run_starts(counts)[:-1]
        owners = np.repeat(np.arange(layout.n_members), counts)
        is_leaf, low = children == 0, children + self._roots[owners]
        # Children lie after their parent, so every walk ends.
        self.require(is_leaf | (low > np.arange(len(low))) & (children < counts[owners] - 1), "children")

        subjects = self.array("subjects", np.int32, len(children))
        limits = np.where(is_leaf, layout.n_classes, layout.sizes[owners])
        self.require((subjects >= 0) & (subjects < limits), "subjects")
        inputs = layout.slots[layout.starts[owners] + np.where(is_leaf, 0, subjects)]
        nulls_high = self.array("nulls_high", np.uint8, len(children)) > 0
        thresholds = self.array("thresholds", np.float64, len(children))
        rules = 4 * inputs + _IS_TEXT * (layout.n_categories[inputs] > 0) + _NULLS_HIGH * nulls_high
        # A node takes two words, so that a step reads one cache line: its threshold, then its low child's
        # first word above its rule. A leaf is its own low child, and sends nothing high.
        self._words = np.empty(2 * len(children), np.uint64)
        self._words.view(np.float64)[::2] = np.where(is_leaf, np.inf, thresholds)
        self._words[1::2] = np.where(is_leaf, np.arange(len(low)), low).astype(np.uint64) << 33
        self._words[1::2] |= np.where(is_leaf, 0, rules).astype(np.uint64)
        self._subjects, self._has_text = subjects, bool(layout.n_categories.any())

        category_counts = self.array("category_counts", np.int32, len(children))
        self.require(category_counts >= 0, "category_counts")
        self._category_starts = run_starts(category_counts)
        self._categories = self.array("categories", np.int32, self._category_starts[-1])
        mixed = self.array("mixed", np.uint8, len(children)) > 0
        self._mixtures = self.array("mixtures", np.float64, int(mixed.sum()), layout.n_classes)
        self.require((self._mixtures >= 0) & (self._mixtures <= 1), "mixtures")
        self._mixture_of = np.where(mixed, np.cumsum(mixed) - 1, -1).astype(np.int32)

    def vote(self, tile: np.ndarray, soft: bool) -> tuple[np.ndarray, np.ndarray]:
        categories = self._categories if self._has_text else None
        leaves = _find_leaves(tile, self._roots, self._words, self._category_starts, categories)
        return _read_leaves(leaves, self._subjects, self._mixture_of, self._mixtures, soft)


@kernel
def _find_leaves(
    tile: np.ndarray,
    roots: np.ndarray,
    words: np.ndarray,
    category_starts: np.ndarray,
    categories: np.ndarray | None,
) -> np.ndarray:
    """Each row's leaf in each tree. Without `categories`, the test for text is not compiled.

    All rows still under way take one step in turn. Their steps do not depend on each other and have no
    branch to mispredict, so the processor overlaps them.
    """
    n_rows, thresholds, one = tile.shape[1], words.view(np.float64), np.uint64(1)
    leaves = np.empty((len(roots), n_rows), np.uint32)
    rows, places = np.empty(n_rows, np.uint32), np.empty(n_rows, np.uint32)
    for member in range(len(roots)):
        for i in range(n_rows):
            rows[i], places[i] = i, 2 * roots[member]
        n_walking = np.int64(n_rows)
        while n_walking:
            for _ in range(_STEPS):
                for i in range(n_walking):
                    place = np.uint64(places[i])
                    word = words[place + one]
                    rule = np.uint32(word)
                    value, nulls_high = tile[np.uint64(rule >> 2), rows[i]], rule & _NULLS_HIGH != 0
                    high = (value > thresholds[place]) | ((value != value) & nulls_high)
                    if categories is not None and rule & _IS_TEXT:
                        begin, end = category_starts[place >> one], category_starts[(place >> one) + one]
                        while end - begin > 1:
                            middle = (begin + end) >> 1
                            begin, end = (middle, end) if categories[middle] <= value else (begin, middle)
                        high = (begin < end and categories[begin] == value) != nulls_high
                    places[i] = np.uint32(word >> np.uint64(32)) + 2 * high
            n_left = np.uint64(0)
            for i in range(n_walking):
                row, place = rows[i], np.uint64(places[i])
                leaves[member, row], rows[n_left], places[n_left] = place >> one, row, place
                n_left += np.uint64(words[place + one] >> np.uint64(32) != place)
            n_walking = np.int64(n_left)
    return leaves


@kernel
def _read_leaves(
    leaves: np.ndarray, classes: np.ndarray, mixture_of: np.ndarray, mixtures: np.ndarray, soft: bool
) -> tuple[np.ndarray, np.ndarray]:
    votes = np.empty(leaves.shape, np.int32)
    totals = np.zeros((mixtures.shape[1], leaves.shape[1]))
    for member in range(len(leaves)):
        for i in range(leaves.shape[1]):
            votes[member, i] = classes[leaves[member, i]]
        for i in range(leaves.shape[1] if soft else 0):
            leaf = leaves[member, i]
            if mixture_of[leaf] < 0:
                totals[classes[leaf], i] += 1.0
            else:
                for c in range(len(totals)):
                    totals[c, i] += mixtures[mixture_of[leaf], c]
    return votes, totals
