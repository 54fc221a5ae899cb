"""Tree members, as flat arrays of nodes."""

from typing import ClassVar

import numpy as np

from dsub_dask.learners.predictor import Arrays, Layout, Predictor
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.terms import run_starts

# A node is packed into four 32-bit words, so that one step reads one cache line. The first two hold the
# threshold. RULE holds a leaf's class, or the input times 4, plus 2 for text, plus 1 if nulls go high.
_RULE, _LOW_CHILD = 2, 3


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
        rules = 4 * inputs + 2 * (layout.n_categories[inputs] > 0) + nulls_high
        self._nodes = np.empty((len(children), 4), np.uint32)
        self._nodes.view(np.float64)[:, 0] = self.array("thresholds", np.float64, len(children))
        self._nodes[:, _RULE] = np.where(is_leaf, subjects, rules)
        self._nodes[:, _LOW_CHILD] = np.where(is_leaf, 0, low)

        category_counts = self.array("category_counts", np.int32, len(children))
        self.require(category_counts >= 0, "category_counts")
        self._category_starts = run_starts(category_counts)
        self._categories = self.array("categories", np.int32, self._category_starts[-1])
        mixed = self.array("mixed", np.uint8, len(children)) > 0
        self._mixtures = self.array("mixtures", np.float64, int(mixed.sum()), layout.n_classes)
        self.require((self._mixtures >= 0) & (self._mixtures <= 1), "mixtures")
        self._mixture_of = np.where(mixed, np.cumsum(mixed) - 1, -1).astype(np.int32)

    def vote(self, tile: np.ndarray, soft: bool) -> tuple[np.ndarray, np.ndarray]:
        thresholds = self._nodes.view(np.float64)
        leaves = _find_leaves(
            tile, self._roots, self._nodes, thresholds, self._category_starts, self._categories
        )
        return _read_leaves(leaves, self._nodes, self._mixture_of, self._mixtures, soft)


@kernel
def _find_leaves(
    tile: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    thresholds: np.ndarray,
    category_starts: np.ndarray,
    categories: np.ndarray,
) -> np.ndarray:
    """Each row's leaf in each tree.

    All rows still under way take one step in turn. Their steps do not depend on each other and have no
    branch to mispredict, so the processor overlaps them.
    """
    n_rows = tile.shape[1]
    leaves = np.empty((len(roots), n_rows), np.uint32)
    walking = np.empty(n_rows, np.uint32)
    for member in range(len(roots)):
        reached = leaves[member]
        for i in range(n_rows):
            reached[i], walking[i] = roots[member], i
        n_walking = np.int64(n_rows if nodes[roots[member], _LOW_CHILD] else 0)
        while n_walking:
            n_left = np.uint64(0)
            for i in range(n_walking):
                row = walking[i]
                node = reached[row]
                rule = nodes[node, _RULE]
                value = tile[np.uint64(rule >> 2), row]
                high = (value > thresholds[node, 0]) | ((value != value) & (rule & 1 == 1))
                if rule & 2:
                    begin, end = category_starts[node], category_starts[node + 1]
                    while end - begin > 1:
                        middle = (begin + end) >> 1
                        begin, end = (middle, end) if categories[middle] <= value else (begin, middle)
                    high = (begin < end and categories[begin] == value) != (rule & 1 == 1)
                child = np.uint32(nodes[node, _LOW_CHILD] + high)
                reached[row], walking[n_left] = child, row
                n_left += np.uint64(nodes[child, _LOW_CHILD] != 0)
            n_walking = np.int64(n_left)
    return leaves


@kernel
def _read_leaves(
    leaves: np.ndarray, nodes: np.ndarray, mixture_of: np.ndarray, mixtures: np.ndarray, soft: bool
) -> tuple[np.ndarray, np.ndarray]:
    votes = np.empty(leaves.shape, np.int32)
    totals = np.zeros((mixtures.shape[1], leaves.shape[1]))
    for member in range(len(leaves)):
        for i in range(leaves.shape[1]):
            leaf = leaves[member, i]
            votes[member, i] = nodes[leaf, _RULE]
            if soft and mixture_of[leaf] < 0:
                totals[nodes[leaf, _RULE], i] += 1.0
            elif soft:
                for c in range(len(totals)):
                    totals[c, i] += mixtures[mixture_of[leaf], c]
    return votes, totals
