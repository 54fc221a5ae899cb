"""Which rows each member trains on."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from dsub_dask.methods.hashing import scramble, spread_positions
from dsub_dask.methods.runs import rows_by_class
from dsub_dask.methods.sizes import whole_count

_ROW_STREAM = 1


@dataclass(frozen=True)
class RowSampling:
    """A stratified part of the rows for each member; every class gets at least one row.

    Without a `seed` each class's rows are dealt out: the members take evenly spaced stretches of one
    fixed cycle, so all rows are used about equally. With one they are drawn at random.
    """

    max_samples: int | float | None = None
    bootstrap: bool = False
    seed: int | None = None

    def size(self, n_rows: int) -> int:
        """The rows asked for each member. A count above `n_rows` means all of them."""
        if self.max_samples is None:
            return n_rows
        if isinstance(self.max_samples, Integral):
            return min(int(self.max_samples), n_rows)
        return whole_count(self.max_samples * n_rows)

    def takes_all(self, n_rows: int) -> bool:
        return not self.bootstrap and self.size(n_rows) == n_rows

    def rows(self, codes: np.ndarray, members: list[int], n_members: int) -> list[np.ndarray]:
        """The ascending rows of each of `members`."""
        classes = [rows for rows in rows_by_class(codes) if len(rows)]
        quotas = class_quotas(np.array([len(rows) for rows in classes]), self.size(len(codes)))
        return [
            np.sort(
                np.concatenate(
                    [
                        rows[self._positions(len(rows), int(quota), c, member, n_members)]
                        for c, (rows, quota) in enumerate(zip(classes, quotas, strict=True))
                    ]
                )
            ).astype(np.int64)
            for member in members
        ]

    def _positions(self, size: int, quota: int, class_index: int, member: int, n_members: int) -> np.ndarray:
        if self.seed is None:
            return spread_positions(member * size // n_members, quota, size)
        keys = (self.seed, _ROW_STREAM, member, class_index)
        if self.bootstrap:
            return scramble(np.arange(quota), *keys) % np.uint64(size)
        return np.argpartition(scramble(np.arange(size), *keys), quota - 1)[:quota]


def class_quotas(sizes: np.ndarray, total: int) -> np.ndarray:
    """Share `total` rows among classes in proportion, by largest remainder, with at least one each."""
    quotas, remainders = np.divmod(sizes * total, sizes.sum())
    quotas[np.argsort(-remainders, kind="stable")[: total - quotas.sum()]] += 1
    for empty in np.flatnonzero(quotas == 0):
        quotas[np.argmax(quotas)] -= quotas.max() > 1
        quotas[empty] = 1
    return quotas
