"""List columns, transposed once into temporary files: Parquet cannot read some elements of each list."""

import mmap
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from dsub_dask.data.table import rows_within
from dsub_dask.errors import DsubError


class Spill:
    """Tiles of shape (elements, rows) in a file without a name, which goes with this object or process."""

    def __init__(self, tiles: Iterable[np.ndarray]) -> None:
        self._file = tempfile.TemporaryFile(prefix="dsub-dask-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._tiles: list[tuple[int, np.dtype, tuple[int, ...]]] = []
        offset = 0
        for tile in tiles:
            self._write(tile, offset)
            self._tiles.append((offset, tile.dtype, tile.shape))
            offset += tile.nbytes + -tile.nbytes % mmap.ALLOCATIONGRANULARITY

    def read(self, elements: np.ndarray, rows: np.ndarray | None) -> Iterator[np.ndarray]:
        """Tiles of these elements, for consecutive runs of `rows`."""
        start = 0
        for offset, dtype, (length, n_rows) in self._tiles:
            # One tile is mapped at a time, because mapped pages count against a worker's memory.
            n_bytes = length * n_rows * dtype.itemsize
            mapped = mmap.mmap(self._file.fileno(), n_bytes, access=mmap.ACCESS_READ, offset=offset)
            tile = np.frombuffer(mapped, dtype).reshape(length, n_rows)
            yield tile[elements][:, rows_within(rows, start, start + n_rows)]
            start += n_rows

    def _write(self, tile: np.ndarray, offset: int) -> None:
        try:
            self._file.seek(offset)
            self._file.write(tile.data)
            self._file.flush()
        except OSError as error:
            raise DsubError(
                f"cannot transpose a list column in {tempfile.gettempdir()} ({error.strerror}); "
                "set TMPDIR to a disk with room for it"
            ) from error


class Spills:
    """The spilled columns of one table. Copies of the table in one process share them."""

    def __init__(self, token: str | None = None) -> None:
        self._token = token or uuid.uuid4().hex
        self._columns: dict[int, Spill] = {}
        self._lock = threading.Lock()
        _ALIVE[self._token] = self

    def __reduce__(self) -> tuple[Callable[[str], Spills], tuple[str]]:
        return _spills_of, (self._token,)

    def of(self, column: int, tiles: Iterator[np.ndarray]) -> Spill:
        """`tiles` is consumed only if the column has not been spilled yet."""
        with self._lock:
            if column not in self._columns:
                self._columns[column] = Spill(tiles)
            return self._columns[column]


_ALIVE: weakref.WeakValueDictionary[str, Spills] = weakref.WeakValueDictionary()


def _spills_of(token: str) -> Spills:
    return _ALIVE.get(token) or Spills(token)
