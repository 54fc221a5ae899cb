"""What the pipeline asks of any table, wherever its values are."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from dsub_dask.data.encoding import Block
from dsub_dask.data.schema import Schema

# Which rows to read: all, a run, or ascending row numbers without repeats.
type Rows = slice | np.ndarray | None


class Table(ABC):
    """An opened table. Reading is safe from several threads.

    Attributes
    ----------
    schema : Schema
    n_rows : int
    origin : str
        What to call the table in a message.
    overhead_bytes : int
        The memory that a process needs to read the table at all, for parsed footers.
    scan_rows : int
        With fewer rows than this, a `scan` would spend most of its time on reaching the first.
    is_reordered : bool
        Whether the rows come in another order than that of the paths that the user listed.
    sorts_otherwise_as_text : bool
        Whether a tool that sorts the files' names as text would give the rows in another order.
    exclude, include : lists of str
        The columns that the user wants left out, and those wanted although they look like identifiers.
    """

    schema: Schema
    n_rows: int
    origin: str
    overhead_bytes = 0
    scan_rows = 1
    is_reordered = False
    sorts_otherwise_as_text = False
    exclude: Sequence[str] = ()
    include: Sequence[str] = ()

    #: Whether the object holds the values itself, rather than saying where they are.
    in_memory: ClassVar[bool]

    @abstractmethod
    def read(self, positions: np.ndarray, rows: Rows = None) -> Block:
        """The features at `positions`, which do not repeat, in that order."""

    @abstractmethod
    def read_column(self, column: int) -> pa.ChunkedArray:
        """One whole column in its own type: the labels, weights or groups."""

    def scan(self, positions: np.ndarray, rows: slice | np.ndarray) -> Iterator[Block]:
        """As `read`, in one block or in several of consecutive rows."""
        yield self.read(positions, rows)

    def require(self, columns: np.ndarray) -> None:  # noqa: B027
        """Refuse if the table's files disagree on any of `columns`."""

    def release(self) -> None:  # noqa: B027
        """Give back the memory that reading has left idle in this process."""

    def folder_texts(self, column: int) -> list[str | None] | None:
        """The values of a column that is named by ``key=value`` folders; None for any other."""
        return None

    def preferred_cuts(self) -> np.ndarray:
        """The ascending positions at which another file begins. A block between two opens only one."""
        return np.empty(0, np.int64)

    def count(self, rows: Rows) -> int:
        return len(rows) if isinstance(rows, np.ndarray) else len(range(self.n_rows)[rows or slice(None)])


def rows_within(rows: Rows, start: int, stop: int) -> slice | np.ndarray:
    """Those of `rows` that lie from `start` to `stop`, counted from `start`."""
    if isinstance(rows, np.ndarray):
        return rows[np.searchsorted(rows, start) : np.searchsorted(rows, stop)] - start
    first, last, _ = (rows or slice(None)).indices(stop)
    return slice(max(first, start) - start, max(last, start) - start)
