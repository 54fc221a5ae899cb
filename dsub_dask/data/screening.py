"""Decide from a block's values which of its features are usable."""

from collections.abc import Callable

import numpy as np

from dsub_dask.data.dataset import Dataset
from dsub_dask.data.encoding import Block
from dsub_dask.errors import DsubError
from dsub_dask.limits import MAX_CATEGORIES
from dsub_dask.methods.columns import LARGEST_VALUE

NEARLY_UNIQUE = 0.9

# With fewer rows, real measurements can be unique or consecutive by chance.
_FEWEST_IDENTIFIED = 10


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

    left_out = {}
    n_rows = values.shape[1]
    if n_rows >= _FEWEST_IDENTIFIED:
        for place in np.flatnonzero(dataset.may_count_rows(features) & (high >= low + n_rows - 1)).tolist():
            if _counts_rows(values[place], dataset):
                left_out[place] = "it only counts the rows"
    for place, names in block.categories.items():
        n_known = np.count_nonzero(values[place] == values[place])
        if (
            len(names) >= max(_FEWEST_IDENTIFIED, NEARLY_UNIQUE * n_known)
            and not dataset.included[features[place]]
        ):
            left_out[place] = "its text is nearly unique"
        elif len(names) > MAX_CATEGORIES:
            refuse(
                f"{_name(dataset, features[place])} has {len(names):,} categories, and the limit is "
                f"{MAX_CATEGORIES:,}; exclude the column"
            )
    usable[list(left_out)] = False
    return usable, {int(features[place]): reason for place, reason in left_out.items()}


def _counts_rows(values: np.ndarray, dataset: Dataset) -> bool:
    """Whether the values number the table's rows, in any order: shuffling keeps what they give away."""
    numbers = values.astype(np.float64)
    if dataset.rows is not None:
        return bool(np.ptp(numbers) < dataset.table.n_rows and len(np.unique(numbers)) == len(numbers))
    return bool(np.ptp(numbers) == len(numbers) - 1 and (np.diff(np.sort(numbers)) == 1).all())


def _name(dataset: Dataset, feature: int) -> str:
    return f"column {dataset.features.labels(np.array([feature]))[0]!r} of {dataset.table.origin}"
