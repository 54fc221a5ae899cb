"""The columns of a table, and how they are numbered as features."""

from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property

import numpy as np

from dsub_dask.methods.runs import run_starts


class Kind(IntEnum):
    """What a column holds. The numbers are part of the model format."""

    NUMBER = 0
    TIME = 1
    TEXT = 2
    OTHER = 3


@dataclass(frozen=True, eq=False)
class Features:
    """Columns in order. Each takes one position; a list of numbers takes one for each element.

    Attributes
    ----------
    names : list of str, or None
        None for an array, whose columns are known by position alone.
    kinds : uint8 array
    lengths : int64 array
        The length of a list column; 0 for any other.
    """

    names: list[str] | None
    kinds: np.ndarray
    lengths: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        """Each column's first position, with the number of positions appended."""
        return run_starts(np.maximum(self.lengths, 1))

    @cached_property
    def index(self) -> dict[str, int]:
        names = self.names or []
        return dict(zip(names, range(len(names)), strict=True))

    def __reduce__(self) -> tuple[type, tuple]:
        """Without the cached `index`, which would double what a wide table sends to each worker."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def __len__(self) -> int:
        return int(self.starts[-1])

    def columns_of(self, positions: np.ndarray) -> np.ndarray:
        if len(self) == len(self.kinds):
            return positions
        return np.searchsorted(self.starts, positions, side="right") - 1

    def take(self, columns: np.ndarray) -> Features:
        names = None if self.names is None else [self.names[column] for column in columns.tolist()]
        return Features(names, self.kinds[columns], self.lengths[columns])

    def labels(self, positions: np.ndarray | None = None) -> list[str]:
        """What to call each position: ``name``, ``name[3]`` within a list, or ``x3`` in an array."""
        positions = np.arange(len(self)) if positions is None else np.asarray(positions)
        if self.names is None:
            return [f"x{position}" for position in positions.tolist()]
        columns = self.columns_of(positions)
        elements = np.where(self.lengths[columns] > 0, positions - self.starts[columns], -1)
        return [
            self.names[column] if element < 0 else f"{self.names[column]}[{element}]"
            for column, element in zip(columns.tolist(), elements.tolist(), strict=True)
        ]
