"""Decide from a block's values which of its features are usable."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dsub_dask.data.dataset import Dataset
from dsub_dask.data.encoding import Block
from dsub_dask.errors import DsubError
from dsub_dask.limits import MAX_CATEGORIES
from dsub_dask.methods.columns import LARGEST_VALUE

NEARLY_UNIQUE = 0.9

# With fewer rows, real measurements can be unique or consecutive by chance.
_FEWEST_IDENTIFIED = 10

# A counter spans at most this many values for each row, and so few that random draws would repeat this often.
_WIDEST_COUNTER = 4
_EXPECTED_REPEATS = 20


def _raise(refusal: str) -> None:
    raise DsubError(refusal)


def screen(
    dataset: Dataset, features: np.ndarray, block: Block, refuse: Callable[[str], None] = _raise
) -> tuple[np.ndarray, dict[int, str]]:
    """Whether each of `features` is usable, and why those that look like identifiers are left out.

    A column with one value and some nulls is usable: it tells which rows have the value.
    """
    values = block.values
    low, high = values.min(axis=1).astype(np.float64), values.max(axis=1).astype(np.float64)
    usable = low < high
    if len(holed := np.flatnonzero(np.isnan(low))):
        low[holed], high[holed] = np.fmin.reduce(values[holed], axis=1), np.fmax.reduce(values[holed], axis=1)
        usable[holed] = ~np.isnan(low[holed])
    for place in np.flatnonzero(np.maximum(-low, high) > LARGEST_VALUE).tolist():
        refuse(
            f"{_name(dataset, features[place])} contains infinity or a value beyond {LARGEST_VALUE:g}; "
            "replace those with nulls, or exclude the column"
        )

    left_out = _identifiers(dataset, features, block, high - low)
    if left_out and dataset.rows is not None:  # All rows decide, so that folds and samples agree with a fit.
        suspects, whole = np.array(sorted(left_out)), replace(dataset, rows=None)
        again = whole.read(features[suspects])
        spans = again.values.max(axis=1).astype(np.float64) - again.values.min(axis=1)
        confirmed = _identifiers(whole, features[suspects], again, spans)
        left_out = {int(suspects[place]): reason for place, reason in confirmed.items()}
    for place, names in block.categories.items():
        if len(names) > MAX_CATEGORIES and place not in left_out:
            refuse(
                f"{_name(dataset, features[place])} has {len(names):,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}; exclude the column"
            )
    usable[list(left_out)] = False
    return usable, {int(features[place]): reason for place, reason in left_out.items()}


def _identifiers(dataset: Dataset, features: np.ndarray, block: Block, spans: np.ndarray) -> dict[int, str]:
    """Why, by place, features only name the rows. `spans` are their highest values less their lowest."""
    values, n_rows, found = block.values, dataset.table.n_rows, {}
    # Counters have gaps once rows are filtered out, and in any order they give away how rows were sorted.
    widest = max(n_rows, min(_WIDEST_COUNTER * n_rows, n_rows**2 // (2 * _EXPECTED_REPEATS)))
    narrow = dataset.may_count_rows(features) & (spans >= values.shape[1] - 1) & (spans < widest)
    if n_rows >= _FEWEST_IDENTIFIED and len(places := np.flatnonzero(narrow)):
        ordered = np.sort(values[places], axis=1)
        is_distinct = (ordered[:, 1:] > ordered[:, :-1]).all(axis=1)
        found = dict.fromkeys(places[is_distinct].tolist(), "it only counts the rows")
    for place, names in block.categories.items():
        least = max(_FEWEST_IDENTIFIED, NEARLY_UNIQUE * np.count_nonzero(values[place] == values[place]))
        if len(names) >= least and not dataset.included[features[place]]:
            found[place] = "its text is nearly unique"
    return found


def _name(dataset: Dataset, feature: int) -> str:
    return f"column {dataset.features.labels(np.array([feature]))[0]!r} of {dataset.table.origin}"
