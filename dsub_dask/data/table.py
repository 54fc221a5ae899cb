"""What the pipeline asks of any table, wherever its values are."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dsub_dask.data.encoding import Block
from dsub_dask.data.schema import Schema

# Which rows to read: all, a run, or ascending row numbers without repeats.
Rows = slice | np.ndarray | None


class Table(ABC):
    """An opened table. Reading is safe from several threads.

    Attributes
    ----------
    schema : Schema
    n_rows : int
    origin : str
        What to call the table in a message.
    """

    schema: Schema
    n_rows: int
    origin: str

    #: Whether the object holds the values itself, rather than saying where they are.
    in_memory: ClassVar[bool]

    @abstractmethod
    def read(self, positions: np.ndarray, rows: Rows = None) -> Block:
        """The features at `positions`, which do not repeat, in that order."""

    @abstractmethod
    def read_column(self, column: int) -> pa.ChunkedArray:
        """One whole column in its own type: the labels, weights or groups."""

    def count(self, rows: Rows) -> int:
        return len(rows) if isinstance(rows, np.ndarray) else len(range(self.n_rows)[rows or slice(None)])


def rows_within(rows: Rows, start: int, stop: int) -> slice | np.ndarray:
    """Those of `rows` that lie from `start` to `stop`, counted from `start`."""
    if isinstance(rows, np.ndarray):
        return rows[np.searchsorted(rows, start) : np.searchsorted(rows, stop)] - start
    first, last, _ = (rows or slice(None)).indices(stop)
    return slice(max(first, start) - start, max(last, start) - start)
