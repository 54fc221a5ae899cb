"""Turn a grown tree's division of the rows into thresholds, category sets and leaf values."""

import numpy as np

from dsub_dask.learners.predictor import Arrays
from dsub_dask.learners.tree.grower import CHILD, SLOT, START, STOP
from dsub_dask.methods.columns import LARGEST_VALUE, Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.target import Target

_BEYOND_ALL_VALUES = 2 * LARGEST_VALUE


def tree_arrays(
    nodes: np.ndarray, rows: np.ndarray, columns: Columns, subspace: np.ndarray, target: Target
) -> Arrays:
    """One member's arrays, as `TreePredictor` describes them."""
    node_weights, classes, mixed, mixtures, importances = _weigh(
        nodes, rows, target.codes, target.row_weights, target.n_classes, len(subspace)
    )
    thresholds, nulls_high, category_counts, categories = _boundaries(
        nodes, rows, node_weights, columns.values, columns.n_categories, subspace
    )
    is_leaf = nodes[:, CHILD] == 0
    return {
        "node_counts": np.array([len(nodes)], np.int64),
        "children": nodes[:, CHILD].astype(np.int32),
        "subjects": np.where(is_leaf, classes, nodes[:, SLOT]).astype(np.int32),
        "thresholds": thresholds,
        "nulls_high": nulls_high,
        "category_counts": category_counts,
        "categories": categories,
        "mixed": mixed,
        "mixtures": mixtures,
        "importances": importances,
    }


@kernel
def midpoint(low: float, high: float) -> float:
    """A threshold with ``low <= threshold < high``, if the two differ."""
    middle = low / 2 + high / 2
    return middle if low <= middle < high else low


@kernel
def _weigh(
    nodes: np.ndarray, rows: np.ndarray, codes: np.ndarray, weights: np.ndarray, n_classes: int, n_slots: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each node's weight and heaviest class, the class shares of mixed leaves, and each slot's Gini gain."""
    node_weights, purity = np.zeros(len(nodes)), np.zeros(len(nodes))
    classes, mixed = np.zeros(len(nodes), np.int32), np.zeros(len(nodes), np.uint8)
    mixtures = np.empty((len(nodes) // 2 + 1, n_classes))
    n_mixed = 0
    totals, importances = np.empty(n_classes), np.zeros(n_slots)
    for node in range(len(nodes)):
        for c in range(n_classes):
            totals[c] = 0.0
        for row in rows[nodes[node, START] : nodes[node, STOP]]:
            totals[codes[row]] += weights[row]
        n_present = 0
        for c in range(n_classes):
            node_weights[node] += totals[c]
            purity[node] += totals[c] * totals[c]
            if totals[c] > totals[classes[node]]:
                classes[node] = c
            n_present += totals[c] > 0.0
        purity[node] /= node_weights[node]
        if nodes[node, CHILD] == 0 and n_present > 1:
            for c in range(n_classes):
                mixtures[n_mixed, c] = totals[c] / node_weights[node]
            mixed[node] = 1
            n_mixed += 1
    for node in range(len(nodes)):
        low = nodes[node, CHILD]
        if low:
            importances[nodes[node, SLOT]] += max(0.0, purity[low] + purity[low + 1] - purity[node])
    return node_weights, classes, mixed, mixtures[:n_mixed].copy(), importances


@kernel
def _boundaries(
    nodes: np.ndarray,
    rows: np.ndarray,
    node_weights: np.ndarray,
    values: np.ndarray,
    n_categories: np.ndarray,
    subspace: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    thresholds, nulls_high = np.zeros(len(nodes)), np.zeros(len(nodes), np.uint8)
    category_counts = np.zeros(len(nodes), np.int32)
    room = most = 0
    for node in range(len(nodes)):
        if nodes[node, CHILD]:
            count = n_categories[subspace[nodes[node, SLOT]]]
            room += min(count, nodes[node, STOP] - nodes[node, START])
            most = max(most, count)
    categories, n_listed = np.empty(room, np.int32), 0
    present = np.zeros(most, np.bool_)
    for node in range(len(nodes)):
        low = nodes[node, CHILD]
        if low == 0:
            continue
        j = subspace[nodes[node, SLOT]]
        column = values[j]
        null_side = int(node_weights[low + 1] >= node_weights[low])  # Unless the rows say otherwise.
        highest, lowest = -np.inf, np.inf
        for side in range(2):
            for row in rows[nodes[low + side, START] : nodes[low + side, STOP]]:
                value = np.float64(column[row]) + 0.0
                if value != value:
                    null_side = side
                elif side:
                    lowest = min(lowest, value)
                else:
                    highest = max(highest, value)
        nulls_high[node] = null_side
        if n_categories[j] == 0:
            if highest == -np.inf or lowest == np.inf:  # One side holds only nulls.
                thresholds[node] = _BEYOND_ALL_VALUES if null_side else -_BEYOND_ALL_VALUES
            else:
                thresholds[node] = midpoint(highest, lowest)
            continue
        other = low + 1 - null_side
        for row in rows[nodes[other, START] : nodes[other, STOP]]:
            present[int(column[row])] = True
        for code in range(n_categories[j]):
            if present[code]:
                present[code] = False
                categories[n_listed] = code
                category_counts[node] += 1
                n_listed += 1
    return thresholds, nulls_high, category_counts, categories[:n_listed].copy()
