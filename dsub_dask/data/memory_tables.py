"""Tables whose values are in this process."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from dsub_dask.data.encoding import Block, BlockBuilder, copy_transposed, take_rows
from dsub_dask.data.schema import STORAGE, UNTYPED, Schema, list_lengths, storage_for
from dsub_dask.data.table import Rows, Table
from dsub_dask.errors import DsubError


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
        if isinstance(rows, np.ndarray) and self._values.strides[0] < self._values.strides[1]:
            values[:] = self._values.T[np.ix_(positions, rows)]
        elif isinstance(rows, np.ndarray):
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

    def __getstate__(self) -> dict[str, Any]:
        """Arrow pickles each column by itself, which for a wide table is far slower than one stream."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, self._table.schema) as writer:
            # Otherwise all columns are cut where any is, and each cut of string views repeats their text.
            writer.write_table(self._table.combine_chunks())
        return vars(self) | {"_table": sink.getvalue()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _table=pa.ipc.open_stream(state["_table"]).read_all())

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


class WideFrameTable(Table):
    """A data frame that is mostly one run of numbers, from the column `first` on, with a few `others`.

    The run stays one array: as Arrow columns, it would be slow to make, to read and to pickle.
    """

    in_memory: ClassVar[bool] = True
    origin = "X"

    def __init__(self, run: ArrayTable, first: int, others: ArrowTable) -> None:
        self._run, self._first, self._others, self._width = run, first, others, len(run.schema)
        self.n_rows = run.n_rows
        before, after = map(others.schema.pick, np.split(np.arange(len(others.schema.kinds)), [first]))
        self.schema = Schema.join([before, run.schema, after])

    def read(self, positions: np.ndarray, rows: Rows = None) -> Block:
        in_run, own = self._locate(positions, self.schema.starts[self._first])
        if in_run.all():
            return self._run.read(own, rows)
        run, others = self._run.read(own[in_run], rows), self._others.read(own[~in_run], rows)
        values = np.empty((len(positions), self.count(rows)), np.result_type(run.values, others.values))
        values[in_run], values[~in_run] = run.values, others.values
        places = np.flatnonzero(~in_run).tolist()
        return Block(values, {places[at]: names for at, names in others.categories.items()})

    def read_column(self, column: int) -> pa.ChunkedArray:
        (in_run,), (own,) = self._locate(np.array([column]), self._first)
        return (self._run if in_run else self._others).read_column(int(own))

    def require(self, columns: np.ndarray) -> None:
        in_run, own = self._locate(columns, self._first)
        self._others.require(own[~in_run])

    def _locate(self, numbers: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
        """Whether each column or position is in the run from `start`, and its number in its part."""
        is_after = numbers >= start + self._width
        in_run = (numbers >= start) & ~is_after
        return in_run, numbers - start * in_run - self._width * is_after


class MixedColumnError(DsubError, TypeError):
    """scikit-learn's convention is a `TypeError` for values that are neither text nor numbers."""
