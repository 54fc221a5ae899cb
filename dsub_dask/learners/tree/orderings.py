"""The lists in which a node keeps its rows sorted.

An ordering is a list of entries whose prefixes are the candidate splits; the rest of the node's rows,
listed or not, form the other side. That one idea covers three kinds of numeric column:

- an ordinary column has one ascending ordering;
- a column with a very common value (a sparse one, say) leaves that value out: it has an ascending
  ordering of the values below it and a descending one of those above;
- a column with nulls leaves those out: ascending puts them on the high side, descending on the low.

A node's orderings lie end to end in the workspace, each after a header of its tag and its length.
"""

import numpy as np

from dsub_dask.learners.tree.lanes import PADDING, divide
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.sorting import KNOWN, MODE_START, MODE_STOP, entry_rank, entry_row

HEADER = 2

# A tag is the column's slot in the subspace times N_KINDS, plus one of these.
ASCENDING, DESCENDING, TEXT = range(3)
N_KINDS = 4


def plan_orderings(spans: np.ndarray, is_text: np.ndarray, n_rows: int) -> np.ndarray:
    """For each column, where its ascending ordering stops and where its descending one starts and stops."""
    known, mode_start, mode_stop = spans[:, KNOWN], spans[:, MODE_START], spans[:, MODE_STOP]
    has_nulls = ~is_text & (known < n_rows)
    skips_mode = ~is_text & ~has_nulls & (4 * (mode_stop - mode_start) >= n_rows)
    plan = np.empty((len(spans), 3), np.int64)
    plan[:, 0] = np.where(skips_mode, mode_start, np.where(has_nulls, known, n_rows))
    plan[:, 1] = np.where(skips_mode, mode_stop, np.where(has_nulls, 0, known))
    plan[:, 2] = known
    return plan


def workspace_size(plan: np.ndarray, n_rows: int) -> int:
    """Room for the root's orderings and a stack of smaller children, each with at most half the rows."""
    lengths = np.concatenate([plan[:, 0], plan[:, 2] - plan[:, 1]])
    lengths = lengths[lengths > 0]
    total, levels = int(lengths.sum()), range(n_rows.bit_length())
    sizes = (min(total, len(lengths) * (n_rows >> level)) + HEADER * (len(lengths) + 2) for level in levels)
    return sum(sizes) + PADDING


@kernel
def write_root(
    entries: np.ndarray,
    plan: np.ndarray,
    is_text: np.ndarray,
    columns: np.ndarray,
    slot_order: np.ndarray,
    numbers: np.ndarray,
    workspace: np.ndarray,
) -> int:
    """Write the orderings of a member's `columns` in the given order, and return where they end.

    Each row gets its new number from `numbers`.
    """
    at = 0
    for slot in slot_order:
        j = columns[slot]
        for descending in range(2):
            source = entries[j, plan[j, 1] : plan[j, 2]] if descending else entries[j, : plan[j, 0]]
            length = len(source)
            if length == 0:
                continue
            workspace[at] = slot * N_KINDS + (TEXT if is_text[j] else descending)
            workspace[at + 1] = length
            ordering = workspace[at + HEADER : at + HEADER + length]
            for i in range(length):
                place = np.uint64(length - 1 - i if descending else i)
                row = entry_row(source, place)  # type: ignore[arg-type]
                ordering[i] = source[place] - row + numbers[row]
            at += HEADER + length
    return at


@kernel
def partition(
    workspace: np.ndarray, start: int, stop: int, moves: np.ndarray, n_kept: int
) -> tuple[np.int64, np.int64]:
    """Split a node's orderings between its children, keeping their order, and return where each ends.

    Rows marked in `moves` go to new orderings from ``stop`` on; the `n_kept` others are packed in place.
    An ordering that can no longer split its child is dropped.
    """
    one, header = np.uint64(1), np.uint64(HEADER)  # Unsigned indices spare Numba's test for negative ones.
    at, kept, moved = np.uint64(start), np.uint64(start), np.uint64(stop)
    while at < np.uint64(stop):
        tag, end = workspace[at], at + header + np.uint64(workspace[at + one])
        rest, kept_end, moved_end = divide(
            workspace, (at + header, end), moves, kept + header, moved + header
        )
        for i in range(rest, end):
            entry, step = workspace[i], np.uint64(moves[entry_row(workspace, i)])
            # Writing to both sides and advancing one costs less than a branch that cannot be predicted.
            workspace[kept_end] = entry
            workspace[moved_end] = entry
            kept_end += one - step
            moved_end += step
        at = end
        length = kept_end - kept - header
        workspace[kept], workspace[kept + one] = tag, length
        constant = length == np.uint64(n_kept) and (
            entry_rank(workspace, kept + header) == entry_rank(workspace, kept_end - one)  # type: ignore[arg-type]
        )
        kept = kept_end if length > 0 and not constant else kept
        length = moved_end - moved - header
        workspace[moved], workspace[moved + one] = tag, length
        moved = moved_end if length > 0 else moved
    return np.int64(kept), np.int64(moved)


@kernel
def order_categories(
    ordering: np.ndarray, codes: np.ndarray, weights: np.ndarray, leading_class: int, out: np.ndarray
) -> None:
    """Rewrite a text column's ordering with its categories by rising share of `leading_class`."""
    starts, shares = np.zeros(len(ordering) + 1, np.int64), np.empty(len(ordering))
    n_runs, total, leading = 0, 0.0, 0.0
    for i in range(len(ordering)):
        row = entry_row(ordering, i)
        total += weights[row]
        leading += weights[row] * (codes[row] == leading_class)
        if i + 1 == len(ordering) or entry_rank(ordering, i + 1) != entry_rank(ordering, i):
            shares[n_runs], starts[n_runs + 1] = leading / total, i + 1
            n_runs, total, leading = n_runs + 1, 0.0, 0.0
    at = 0
    for run in np.argsort(shares[:n_runs], kind="mergesort"):
        for i in range(starts[run], starts[run + 1]):
            out[at] = ordering[i]
            at += 1
