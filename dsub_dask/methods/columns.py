"""A block of feature columns, as every kernel receives it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

# Beyond this magnitude sums of squares overflow, so such a value is treated as infinite.
LARGEST_VALUE = 1e100

_TILE_VALUES = 1 << 16


@dataclass(frozen=True, eq=False)
class Columns:
    """Feature values, one column after another.

    Attributes
    ----------
    values : array of shape (d, N)
        In the narrowest type that holds them. NaN is a null. A text column holds the positions of its
        categories in sorted order. The type depends on the block's other columns, so arithmetic must
        start from `tiles` or `floats`.
    n_categories : int64 array of shape (d,)
        0 for a numeric column.
    """

    values: np.ndarray
    n_categories: np.ndarray

    @classmethod
    def numeric(cls, values: np.ndarray) -> Self:
        return cls(values, np.zeros(len(values), np.int64))

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        return cls(
            np.concatenate([block.values for block in blocks]),
            np.concatenate([block.n_categories for block in blocks]),
        )

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_rows(self) -> int:
        return self.values.shape[1]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def take(self, columns: np.ndarray | slice) -> Self:
        return type(self)(self.values[columns], self.n_categories[columns])

    def take_rows(self, rows: np.ndarray) -> Self:
        return type(self)(np.take(self.values, rows, axis=1), self.n_categories)

    def floats(self) -> np.ndarray:
        """A fresh C-ordered float64 copy of the values."""
        return np.array(self.values, np.float64, order="C")

    def tiles(self, narrow: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of whole columns, each small enough for the cache, valid until the next, and not for writing.

        They are float64, or if `narrow` float32 where that holds the values.
        """
        dtype = np.promote_types(self.values.dtype, np.float32 if narrow else np.float64)
        width = max(1, _TILE_VALUES // max(1, self.n_rows))
        spans = (slice(start, min(start + width, len(self))) for start in range(0, len(self), width))
        if self.values.dtype == dtype and self.values.flags.carray:
            yield from ((span, self.values[span]) for span in spans)
            return
        buffer = np.empty((min(width, len(self)), self.n_rows), dtype)
        for span in spans:
            tile = buffer[: span.stop - span.start]
            tile[:] = self.values[span]
            yield span, tile
