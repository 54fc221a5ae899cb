"""Choose the table that suits a container in memory: an array, a sparse matrix or a data frame."""

import sys
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from dsub_dask.data.memory_tables import ArrayTable, ArrowTable, ShortFrameTable, SparseTable, WideFrameTable
from dsub_dask.data.table import Table
from dsub_dask.errors import DsubError

_SHORT_FRAME_ROWS = 1000
_LONG_RUN_COLUMNS = 8
_WIDE_RUN_COLUMNS = 24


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
    dtypes = frame.dtypes.tolist()
    runs = _number_runs(dtypes)
    if sum(map(len, runs)) == len(dtypes):
        if len(runs) <= 1:
            return ArrayTable(frame.to_numpy(), names if named else None)
        if by_rows and len(frame) <= _SHORT_FRAME_ROWS:
            return ShortFrameTable(frame, names if named else None)
    run = max(runs, key=len, default=range(0))
    if not named or len(run) < max(_WIDE_RUN_COLUMNS, 0.9 * len(dtypes)):
        return _table_of_columns(_pandas_columns(frame, runs), names, named)
    others = [*range(run.start), *range(run.stop, len(dtypes))]
    columns = (series for _, series in frame.take(others, axis=1).items())
    span = slice(run.start, run.stop)
    return WideFrameTable(
        ArrayTable(frame.iloc[:, span].to_numpy(), names[span]),
        run.start,
        _table_of_columns(columns, [names[column] for column in others], named),
    )


def _number_runs(dtypes: list[Any]) -> list[range]:
    """The runs of columns that have one NumPy type of number."""
    runs, start = [], 0
    for dtype, run in groupby(dtypes):
        stop = start + len(list(run))
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            runs.append(range(start, stop))
        start = stop
    return runs


def _pandas_columns(frame: Any, runs: list[range]) -> Iterator[Any]:
    """Making a series takes long, so a long one of the `runs` comes from one array."""
    taken = 0
    for run in runs:
        if len(run) >= _LONG_RUN_COLUMNS:
            yield from (series for _, series in frame.iloc[:, taken : run.start].items())
            yield from frame.iloc[:, run.start : run.stop].to_numpy().T
            taken = run.stop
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
