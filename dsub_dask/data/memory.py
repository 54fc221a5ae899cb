"""Tables that are already in memory: arrays, sparse matrices and data frames."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from dsub_dask.data.encoding import Block, BlockBuilder, copy_transposed, take_rows
from dsub_dask.data.schema import STORAGE, UNTYPED, Schema, list_lengths, storage_for
from dsub_dask.data.table import Rows, Table
from dsub_dask.errors import DsubError

_SHORT_FRAME_ROWS = 1000
_LONG_RUN_COLUMNS = 8


class ArrayTable(Table):
    """A two-dimensional NumPy array, or a data frame of one numeric type."""

    in_memory: ClassVar[bool] = True
    origin = "X"

    def __init__(self, values: Any, names: list[str] | None = None) -> None:
        self._values = values
        self.n_rows = values.shape[0]
        self.schema = Schema.of_array(values.shape[1], values.dtype, names)
        self._storage = STORAGE[storage_for(values.dtype)]

    def read(self, positions: np.ndarray, rows: Rows = None) -> Block:
        values = np.empty((len(positions), self.count(rows)), self._storage)
        if isinstance(rows, np.ndarray):
            values[:] = self._values[np.ix_(rows, positions)].T
        else:
            copy_transposed(self._values[rows or slice(None)], positions, values)
        return Block(values, {})

    def read_column(self, column: int) -> pa.ChunkedArray:
        return pa.chunked_array([self._values[:, column]])


class ShortFrameTable(ArrayTable):
    """A few rows of a pandas frame of numbers. One array of floats spares a call for each column."""

    def __init__(self, frame: Any, names: list[str] | None) -> None:
        super().__init__(frame.to_numpy(np.float64), names)
        self._frame = frame

    def read_column(self, column: int) -> pa.ChunkedArray:
        return pa.chunked_array([self._frame.iloc[:, column].to_numpy()])


class SparseTable(ArrayTable):
    """A SciPy sparse matrix. Only the block that is asked for is made dense."""

    def __init__(self, matrix: Any, by_rows: bool) -> None:
        super().__init__(matrix.tocsr() if by_rows else matrix.tocsc())

    def read(self, positions: np.ndarray, rows: Rows = None) -> Block:
        chosen = slice(None) if rows is None else rows
        matrix = self._values
        part = matrix[chosen][:, positions] if matrix.format == "csr" else matrix[:, positions][chosen]
        return Block(part.T.toarray(order="C").astype(self._storage, copy=False), {})


class ArrowTable(Table):
    in_memory: ClassVar[bool] = True
    origin = "X"

    def __init__(self, table: pa.Table, named: bool = True, mixed: dict[int, str] | None = None) -> None:
        """`mixed` has the refusal for each column that Arrow could not hold, in case it is asked for."""
        self._table, self._mixed = table, mixed or {}
        self.n_rows = table.num_rows
        schema, _ = Schema.of_arrow(table.schema)
        schema.measure_lists(lambda column: list_lengths(table.column(column)))
        self.schema = schema if named else replace(schema, names=None, integers=schema.kinds == UNTYPED)

    def read(self, positions: np.ndarray, rows: Rows = None) -> Block:
        builder = BlockBuilder(self.schema, positions, self.count(rows))
        builder.add(take_rows(self._table.select(builder.columns.tolist()), rows), 0, 0, self.origin)
        return builder.finish()

    def read_column(self, column: int) -> pa.ChunkedArray:
        self.require(np.array([column]))
        return self._table.column(column)

    def require(self, columns: np.ndarray) -> None:
        for column, message in self._mixed.items():
            if column in columns:
                raise MixedColumnError(message)


def memory_table(X: Any, by_rows: bool = False) -> Table:
    """Wrap any in-memory container. `by_rows` says that it will be read in batches of rows."""
    table = _wrap(X, by_rows)
    table.schema.check(table.origin)
    return table


def _wrap(X: Any, by_rows: bool) -> Table:
    # A container's library is loaded if the caller has such a container, so none is imported here.
    pandas, sparse = sys.modules.get("pandas"), sys.modules.get("scipy.sparse")
    if pandas is not None and isinstance(X, pandas.DataFrame):
        return _pandas_table(X, by_rows)
    if sparse is not None and sparse.issparse(X):
        return SparseTable(_checked_matrix(X), by_rows)
    if (polars := sys.modules.get("polars")) is not None and isinstance(X, polars.LazyFrame):
        X = X.collect()
    if isinstance(X, pa.Table):
        return ArrowTable(X)
    is_vector = isinstance(X, pa.ChunkedArray) or len(getattr(X, "shape", (0, 0))) != 2
    if hasattr(X, "__arrow_c_stream__") and not is_vector:
        try:
            return ArrowTable(pa.table(X))
        except pa.ArrowInvalid as error:
            raise DsubError(f"X has a column that Arrow cannot hold; cast or drop it ({error})") from error
    is_masked = isinstance(X, np.ma.MaskedArray)
    values = _checked_matrix(X.astype(np.float64).filled(np.nan) if is_masked else np.asarray(X))
    if values.dtype.kind in "biuf":
        return ArrayTable(values)
    if isinstance(X, list | tuple):  # NumPy turns the numbers of a mixed list into strings.
        values = np.array(X, object)
    names = [f"x{j}" for j in range(values.shape[1])]
    return _table_of_columns(values.T, names, named=False)


def _checked_matrix(values: Any) -> Any:
    if values.ndim != 2:
        raise DsubError(
            f"X must have two dimensions, not the shape {values.shape}. Reshape your data with "
            "X.reshape(1, -1) for one row, or X.reshape(-1, 1) for one feature."
        )
    if values.dtype.kind == "c":
        raise DsubError("Complex data not supported")
    return values


def _pandas_table(frame: Any, by_rows: bool) -> Table:
    names = frame.columns.tolist()
    named = any(isinstance(name, str) for name in names)
    names = list(map(str, names))
    dtypes = set(frame.dtypes.tolist())
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
        if len(dtypes) <= 1:
            return ArrayTable(frame.to_numpy(), names if named else None)
        if by_rows and len(frame) <= _SHORT_FRAME_ROWS:
            return ShortFrameTable(frame, names if named else None)
    return _table_of_columns(_pandas_columns(frame), names, named)


def _pandas_columns(frame: Any) -> Iterator[Any]:
    """Making a series takes long, so a run of numbers of one type comes from one array."""
    start = taken = 0
    for dtype, run in groupby(frame.dtypes.tolist()):
        stop = start + len(list(run))
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and stop - start >= _LONG_RUN_COLUMNS:
            yield from (series for _, series in frame.iloc[:, taken:start].items())
            yield from frame.iloc[:, start:stop].to_numpy().T
            taken = stop
        start = stop
    yield from (series for _, series in frame.iloc[:, taken:].items())


def _table_of_columns(columns: Iterable[Any], names: list[str], named: bool) -> ArrowTable:
    arrays, mixed = [], {}
    for column, (values, name) in enumerate(zip(columns, names, strict=True)):
        if hasattr(values.dtype, "fill_value"):
            values = values.sparse.to_dense()
        if isinstance(values.dtype, np.dtype):  # Arrow converts an array much sooner than a series.
            values = values if isinstance(values, np.ndarray) else values.to_numpy()
        try:
            # NaN already counts as missing among floats, and marking it as null would copy them.
            arrays.append(pa.array(values, from_pandas=values.dtype not in (np.float32, np.float64)))
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError) as error:
            arrays.append(pa.nulls(len(values)))
            mixed[column] = (
                f"column {name!r} of X mixes types: the argument must be all strings or all numbers ({error})"
            )
    return ArrowTable(pa.table(arrays, names), named, mixed)


class MixedColumnError(DsubError, TypeError):
    """scikit-learn's convention is a `TypeError` for values that are neither text nor numbers."""
