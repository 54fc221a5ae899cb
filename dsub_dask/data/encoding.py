"""From Arrow columns to the numbers that kernels read. Fitting and scoring both come through here."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsub_dask.data.schema import Schema, common_storage
from dsub_dask.errors import DsubError
from dsub_dask.methods.columns import Columns
from dsub_dask.model.features import Kind

# Below this many rows, a Python call for each column costs more than one extra copy of them all.
_FEW_ROWS = 8192
_TRANSPOSE_VALUES = 1 << 15
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True, eq=False)
class Block:
    """Some features of some rows.

    Attributes
    ----------
    values : array of shape (features, rows)
    categories : dict
        For each text feature, by its place in the block: the sorted strings that its codes point to.
    """

    values: np.ndarray
    categories: dict[int, pa.Array]

    def columns(self) -> Columns:
        n_categories = np.zeros(len(self.values), np.int64)
        n_categories[list(self.categories)] = [len(names) for names in self.categories.values()]
        return Columns(self.values, n_categories)

    def recode(self, known: dict[int, pa.Array]) -> int:
        """Make the codes point to `known` categories; others become null. Return how many values did."""
        n_unseen = 0
        for place, names in known.items():
            codes = self.values[place]
            if place in self.categories:  # Otherwise the column is untyped, and holds only nulls.
                lookup = pc.index_in(self.categories[place], names).to_numpy(zero_copy_only=False)
                present = np.flatnonzero(codes == codes)
                codes[present] = lookup[codes[present].astype(np.intp)]
                n_unseen += int(np.isnan(codes[present]).sum())
            self.categories[place] = names
        return n_unseen


def text_array(names: list[str]) -> pa.Array:
    return pa.array(names, pa.large_string())


def copy_transposed(rows: np.ndarray, chosen: np.ndarray, out: np.ndarray) -> None:
    """``out[:] = rows[:, chosen].T``, in pieces that stay in the cache."""
    is_run = len(chosen) > 0 and bool((np.diff(chosen) == 1).all())
    picked = slice(chosen[0], chosen[-1] + 1) if is_run else chosen
    if rows.strides[0] < rows.strides[1]:
        out[:] = rows.T[picked]
        return
    step = max(64, _TRANSPOSE_VALUES // max(1, len(chosen)))
    for start in range(0, len(rows), step):
        piece = rows[start : start + step]
        out[:, start : start + step] = (piece[:, picked] if is_run else piece.take(chosen, axis=1)).T


class BlockBuilder:
    """Fills one block from pieces of a table: some of its columns, for some of its rows.

    Attributes
    ----------
    columns : int64 array
        The ascending columns of the table that the block needs.
    """

    def __init__(self, schema: Schema, positions: np.ndarray, n_rows: int) -> None:
        self._schema = schema
        self._order = None if (np.diff(positions) > 0).all() else np.argsort(positions, kind="stable")
        self._positions = positions if self._order is None else positions[self._order]
        self.columns, firsts = np.unique(schema.columns_of(self._positions), return_index=True)
        self._places = np.append(firsts, len(positions))
        self._values = np.empty((len(positions), n_rows), common_storage(schema.storage[self.columns]))
        self._texts: dict[int, list[tuple[int, pa.DictionaryArray]]] = {}

    def add(self, piece: pa.Table, first: int, row: int, origin: str) -> None:
        """Take ``columns[first:]``, as many as `piece` has, for the rows from `row` on."""
        if piece.num_rows == 0 or self._add_at_once(piece, first, row):
            return
        for offset, chunked in enumerate(piece.columns):
            column, place = self.columns[first + offset], int(self._places[first + offset])
            start = row
            for chunk in chunked.chunks:
                rows = slice(start, start + len(chunk))
                start = rows.stop
                if chunk.null_count == len(chunk):
                    self._room_for_nulls()[place : self._places[first + offset + 1], rows] = np.nan
                elif self._schema.kinds[column] == Kind.TEXT:
                    self._room_for_nulls()[place, rows] = np.nan
                    self._texts.setdefault(place, []).append((rows.start, _dictionary_of_text(chunk)))
                elif self._schema.lengths[column]:
                    self._add_list(chunk, first + offset, rows, origin)
                else:
                    values = self._room_for_nulls() if chunk.null_count else self._values
                    values[place, rows] = _numbers(chunk)

    def finish(self) -> Block:
        is_text = self._schema.kinds[self.columns] == Kind.TEXT
        categories = {int(place): self._write_codes(int(place)) for place in self._places[:-1][is_text]}
        if self._order is None:
            return Block(self._values, categories)
        order = self._order
        return Block(
            self._values[np.argsort(order)], {int(order[at]): names for at, names in categories.items()}
        )

    def _add_at_once(self, piece: pa.Table, first: int, row: int) -> bool:
        columns = self.columns[first : first + piece.num_columns]
        if piece.num_rows >= _FEW_ROWS or len(columns) < 4:
            return False
        if (self._schema.kinds[columns] != Kind.NUMBER).any() or self._schema.lengths[columns].any():
            return False
        place = self._places[first]
        for batch in piece.to_batches():
            try:
                tensor = batch.to_tensor(row_major=False)
            except (pa.ArrowTypeError, pa.ArrowNotImplementedError):  # Nulls, or a type that tensors lack.
                return False
            self._values[place : place + len(columns), row : row + batch.num_rows] = tensor.to_numpy().T
            row += batch.num_rows
        return True

    def _add_list(self, chunk: pa.Array, index: int, rows: slice, origin: str) -> None:
        column, places = self.columns[index], slice(self._places[index], self._places[index + 1])
        length, present = int(self._schema.lengths[column]), chunk.drop_null()
        if (pc.list_value_length(present).to_numpy() != length).any():
            name = self._schema.names and self._schema.names[column]
            raise DsubError(
                f"{origin}: the lists in column {name!r} do not all have {length} elements; "
                "pad them to one length, or exclude the column"
            )
        elements = present.flatten()
        matrix = _numbers(elements).reshape(len(present), length)
        chosen = self._positions[places] - self._schema.starts[column]
        out = (self._room_for_nulls() if chunk.null_count or elements.null_count else self._values)[
            places, rows
        ]
        if chunk.null_count:
            out[:] = np.nan
            out[:, chunk.is_valid().to_numpy(zero_copy_only=False)] = matrix[:, chosen].T
        else:
            copy_transposed(matrix, chosen, out)

    def _room_for_nulls(self) -> np.ndarray:
        if self._values.dtype.kind != "f":
            self._values = self._values.astype(np.float32)
        return self._values

    def _write_codes(self, place: int) -> pa.Array:
        """Number the categories that occur in sorted order, whatever the order of each dictionary."""
        chunks = self._texts.get(place, [])
        met = [chunk.dictionary.take(pc.unique(chunk.indices)) for _, chunk in chunks]
        names = pc.unique(pa.chunked_array(met, pa.large_string())).drop_null().sort()
        dictionaries = pa.chunked_array([chunk.dictionary for _, chunk in chunks], pa.large_string())
        lookup, at = pc.index_in(dictionaries, names), 0
        for start, chunk in chunks:
            codes = lookup.slice(at, len(chunk.dictionary)).take(chunk.indices)
            self._values[place, start : start + len(chunk)] = codes.to_numpy()
            at += len(chunk.dictionary)
        return names


def _dictionary_of_text(chunk: pa.Array) -> pa.DictionaryArray:
    if not pa.types.is_dictionary(chunk.type):
        chunk = chunk.dictionary_encode()
    return pa.DictionaryArray.from_arrays(chunk.indices, chunk.dictionary.cast(pa.large_string()), safe=False)


def _numbers(chunk: pa.Array) -> np.ndarray:
    """The values of a numeric or time column, with NaN for nulls."""
    types = pa.types
    if types.is_dictionary(chunk.type):
        return _numbers(chunk.dictionary_decode())
    if types.is_temporal(chunk.type):
        return _seconds(chunk)
    if types.is_decimal(chunk.type):  # Only the cast from text rounds to the nearest float.
        chunk = chunk.cast(pa.string()).cast(pa.float64())
    elif types.is_boolean(chunk.type):
        chunk = chunk.cast(pa.int8())
    return chunk.to_numpy(zero_copy_only=False)


def _seconds(chunk: pa.Array) -> np.ndarray:
    """Seconds, since 1970 in UTC for a date. One instant gives one float, whatever its unit."""
    ticks = chunk.view(pa.int32() if chunk.type.bit_width == 32 else pa.int64()).fill_null(0).to_numpy()
    if pa.types.is_date32(chunk.type):
        seconds = ticks * 86400.0
    else:
        per_second = _PER_SECOND[getattr(chunk.type, "unit", "ms")]
        whole, rest = np.divmod(ticks, per_second)
        seconds = whole + rest / per_second
    if chunk.null_count:
        seconds[chunk.is_null().to_numpy(zero_copy_only=False)] = np.nan
    return seconds
