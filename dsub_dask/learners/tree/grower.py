"""Grow one tree: which rows go where. Thresholds are worked out afterwards, in `rules`."""

import numpy as np

from dsub_dask.learners.tree.lanes import EDGE, SHARE, may_gain
from dsub_dask.learners.tree.orderings import (
    DESCENDING,
    HEADER,
    N_KINDS,
    TEXT,
    order_categories,
    partition,
)
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.sorting import entry_rank, entry_row

# The columns of a `nodes` array. A node holds ``rows[START:STOP]``. Its children are CHILD (the low
# side) and CHILD + 1; a leaf has CHILD 0.
START, STOP, SLOT, CHILD = range(4)

# With more classes in a node, the quick test of an ordering costs as much as its scan.
_MOST_SCREENED_CLASSES = 16


@kernel
def _scan(
    ordering: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray | None,
    totals: np.ndarray,
    prefix: np.ndarray,
    node: tuple[int, float, float],
    min_leaf: int,
    best: float,
) -> tuple[float, int]:
    """The best score above `best` among the prefixes of `ordering`, and its length (0 if there is none).

    With class weights p in the prefix and r in the rest, the score sum(p²)/sum(p) + sum(r²)/sum(r) rises
    as the Gini impurity falls. Both sums of squares follow from two running sums, whatever the number
    of classes. Without weights those are integers, so equal scores are exactly equal.
    """
    n_rows, weight, total_squares = node
    for c in range(len(prefix)):
        prefix[c] = 0
    squares = cross = prefix[0]
    prefix_weight, best_length = 0.0, 0
    for i in range(min(len(ordering), n_rows - min_leaf)):
        row = entry_row(ordering, i)
        c, row_weight = codes[row], 1 if weights is None else weights[row]
        before = prefix[c]
        prefix[c] = before + row_weight
        squares += row_weight * (2 * before + row_weight)
        cross += row_weight * totals[c]
        prefix_weight += row_weight
        numerator = weight * squares + prefix_weight * (total_squares - 2.0 * cross)
        denominator = prefix_weight * (weight - prefix_weight)
        if numerator > best * denominator:
            at_boundary = i + 1 == len(ordering) or entry_rank(ordering, i) != entry_rank(ordering, i + 1)
            if at_boundary and i + 1 >= min_leaf and denominator > 0.0 and numerator / denominator > best:
                best, best_length = numerator / denominator, i + 1
    return best, best_length


@kernel
def _mark_best_split(
    orderings: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray | None,
    text_weights: np.ndarray | None,
    totals: np.ndarray,
    prefix: np.ndarray,
    n_rows: int,
    min_leaf: int,
    spare: np.ndarray,
    marks: np.ndarray,
    class_ends: np.ndarray,
    classes: np.ndarray,
) -> int:
    """Mark the rows of a node's best prefix, and return its ordering's tag, or -1 if nothing splits it.

    Among equal scores the first ordering wins, and within it the shortest prefix.
    """
    weight, total_squares, leading, n_present = 0.0, 0.0, 0, 0
    for c in range(len(totals)):
        weight += totals[c]
        total_squares += float(totals[c]) * totals[c]
        leading = c if totals[c] > totals[leading] else leading
        if totals[c] > 0:
            classes[EDGE, n_present], classes[SHARE, n_present] = class_ends[c], weight / n_rows
            n_present += 1
    screens = weights is None and n_present <= _MOST_SCREENED_CLASSES
    best, best_at, best_length, at, least_gain = -1.0, -1, 0, 0, -1.0
    while at < len(orderings) and best < weight:  # Two pure children score `weight`, which none can beat.
        end = at + HEADER + int(np.int64(orderings[at + 1]))
        is_text = text_weights is not None and np.int64(orderings[at]) % N_KINDS == TEXT
        sizes = (n_rows, min_leaf, n_present - 1)
        if (
            screens
            and not is_text
            and not may_gain(orderings, (at + HEADER, end), sizes, classes, least_gain)
        ):
            at = end
            continue
        ordering = orderings[at + HEADER : end]
        if text_weights is not None and is_text:
            order_categories(ordering, codes, text_weights, leading, spare)
            ordering = spare[: len(ordering)]
        node = (n_rows, weight, total_squares)
        best, length = _scan(ordering, codes, weights, totals, prefix, node, min_leaf, best)
        if length:
            best_at, best_length = at, length
            least_gain = (best - total_squares / weight) / weight - 1e-14
        at = end
    if best_at < 0:
        return -1
    tag = np.int64(orderings[best_at])
    ordering = orderings[best_at + HEADER : best_at + HEADER + np.int64(orderings[best_at + 1])]
    if text_weights is not None and tag % N_KINDS == TEXT:
        order_categories(ordering, codes, text_weights, leading, spare)
        ordering = spare
    for i in range(best_length):
        marks[entry_row(ordering, i)] = 1
    return int(tag)


@kernel
def _split_rows(rows: np.ndarray, marks: np.ndarray, low_mark: int, spare: np.ndarray) -> int:
    """Put the rows with `low_mark` first, keeping their order, and return their number."""
    n_low = n_high = 0
    for row in rows:
        rows[n_low], spare[n_high] = row, row
        n_low += marks[row] == low_mark
        n_high += marks[row] != low_mark
    for i in range(n_high):
        rows[n_low + i] = spare[i]
    return n_low


@kernel
def _is_mixed(rows: np.ndarray, codes: np.ndarray) -> bool:
    for row in rows:  # noqa: SIM110 (Numba has no generator expressions)
        if codes[row] != codes[rows[0]]:
            return True
    return False


@kernel
def grow(
    workspace: np.ndarray,
    root_stop: int,
    codes: np.ndarray,
    class_ends: np.ndarray,
    weights: np.ndarray | None,
    text_weights: np.ndarray | None,
    totals: np.ndarray,
    max_depth: int,
    min_leaf: int,
    nodes: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Fill `nodes` and `rows` from the root's orderings, and return the number of nodes.

    Rows are numbered class by class, up to `class_ends`. `totals` is scratch space for each class: integers
    if `weights` is None, else floats. `text_weights` is None where there is no text column, which spares
    compiling that branch.
    """
    n_rows = len(rows)
    for i in range(n_rows):
        rows[i] = i
    prefix, spare = np.empty_like(totals), np.empty(n_rows, workspace.dtype)
    marks, classes = np.zeros(n_rows + 3, np.uint8), np.empty((3, len(totals)))
    nodes[0, START], nodes[0, STOP], nodes[0, CHILD] = 0, n_rows, 0
    n_nodes = 1
    # Nodes that wait: (node, depth, start and stop of its orderings). The smaller child is taken
    # first, so each has at most half the rows of the one below it.
    stack, height = np.zeros((64, 4), np.int64), int(_is_mixed(rows, codes))
    stack[0, 3] = root_stop
    while height:
        height -= 1
        node, depth, start, stop = stack[height, 0], stack[height, 1], stack[height, 2], stack[height, 3]
        first, last = nodes[node, START], nodes[node, STOP]
        held = rows[first:last]
        for c in range(len(totals)):
            totals[c] = 0
        for row in held:
            totals[codes[row]] += 1 if weights is None else weights[row]
            marks[row] = 0
        orderings = workspace[start:stop]
        tag = _mark_best_split(
            orderings,
            codes,
            weights,
            text_weights,
            totals,
            prefix,
            len(held),
            min_leaf,
            spare,
            marks,
            class_ends,
            classes,
        )
        if tag < 0:
            continue
        middle = first + _split_rows(held, marks, int(tag % N_KINDS != DESCENDING), spare)
        low, high = n_nodes, n_nodes + 1
        n_nodes += 2
        nodes[node, SLOT], nodes[node, CHILD] = tag // N_KINDS, low
        nodes[low, START], nodes[low, STOP], nodes[low, CHILD] = first, middle, 0
        nodes[high, START], nodes[high, STOP], nodes[high, CHILD] = middle, last, 0

        small, large = (low, high) if middle - first <= last - middle else (high, low)
        small_rows = rows[nodes[small, START] : nodes[small, STOP]]
        large_rows = rows[nodes[large, START] : nodes[large, STOP]]
        small_grows = len(small_rows) >= 2 * min_leaf and _is_mixed(small_rows, codes)
        large_grows = len(large_rows) >= 2 * min_leaf and _is_mixed(large_rows, codes)
        if depth + 1 >= max_depth or not (small_grows or large_grows):
            continue
        for row in small_rows:
            marks[row] = 1
        for row in large_rows:
            marks[row] = 0
        large_stop, small_stop = partition(workspace, start, stop, marks, len(large_rows))
        for child, grows, begin, end in (
            (large, large_grows, start, large_stop),
            (small, small_grows, stop, small_stop),
        ):
            stack[height, 0], stack[height, 1] = child, depth + 1
            stack[height, 2], stack[height, 3] = begin, end
            height += grows
    return n_nodes
