"""From Arrow columns to the numbers that kernels read. Fitting and scoring both come through here."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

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

    def parse(self, place: int, kind: Kind) -> None:
        """Replace a text feature's codes with the numbers or times that its categories spell."""
        codes, names = self.values[place], self.categories.pop(place, text_array([]))
        present = np.flatnonzero(codes == codes)
        codes[present] = parse_texts(names, kind)[codes[present].astype(np.intp)]


def parse_texts(texts: pa.Array, kind: Kind) -> np.ndarray:
    """Raises `ArrowInvalid` unless all spell values of this kind, as Parquet writers do in folders' names."""
    if kind == Kind.TIME:
        return _numbers(texts.cast(pa.timestamp("us")))
    is_boolean = pc.all(pc.match_substring_regex(texts, "^(true|false)$", ignore_case=True)).as_py()
    return _numbers(texts.cast(pa.bool_() if is_boolean else pa.float64()))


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
        dtype = common_storage(schema.storage[self.columns])
        # Arrow's pool reuses the last block's pages. Fresh ones cost nearly as much as the decoding.
        pages = pa.allocate_buffer(len(positions) * n_rows * dtype.itemsize)
        self._values = np.frombuffer(pages, dtype).reshape(len(positions), n_rows)
        self._texts: dict[int, list[tuple[int, pa.DictionaryArray]]] = {}
        self._origin = "X"

    def add(self, piece: pa.Table | pa.RecordBatch, first: int, row: int, origin: str) -> None:
        """Take ``columns[first:]``, as many as `piece` has, for the rows from `row` on."""
        if piece.num_rows == 0 or piece.num_columns == 0:
            return
        self._origin = origin
        for offset in self._add_at_once(piece, first, row):
            column, start = piece.column(offset), row
            for chunk in getattr(column, "chunks", [column]):
                self._add_chunk(chunk, first + offset, slice(start, start + len(chunk)))
                start += len(chunk)

    def add_numbers(self, numbers: np.ndarray, first: int, row: int) -> None:
        """As `add`, for columns of single numbers that come as float64 of shape (columns, rows)."""
        has_nulls = self._values.dtype.kind != "f" and np.isnan(numbers).any()
        values, place = self._room_for_nulls() if has_nulls else self._values, self._places[first]
        values[place : place + len(numbers), row : row + numbers.shape[1]] = numbers

    def elements(self, index: int) -> np.ndarray:
        """The elements that the block needs of the lists in ``columns[index]``."""
        return self._positions[self._span(index)] - self._schema.starts[self.columns[index]]

    def add_tiles(self, index: int, tiles: Iterable[np.ndarray]) -> None:
        """Take those `elements` for all rows, from arrays of shape (elements, some rows)."""
        row = 0
        for tile in tiles:
            values = self._room_for_nulls() if tile.dtype.kind == "f" else self._values
            values[self._span(index), row : row + tile.shape[1]] = tile
            row += tile.shape[1]

    def finish(self) -> Block:
        is_text = self._schema.kinds[self.columns] == Kind.TEXT
        categories = {int(place): self._write_codes(int(place)) for place in self._places[:-1][is_text]}
        if self._order is None:
            return Block(self._values, categories)
        order = self._order
        return Block(
            self._values[np.argsort(order)], {int(order[at]): names for at, names in categories.items()}
        )

    def _span(self, index: int) -> slice:
        return slice(self._places[index], self._places[index + 1])

    def _name(self, index: int) -> str:
        names, column = self._schema.names, self.columns[index]
        return f"column {names[column] if names else f'x{column}'!r} of {self._origin}"

    def _add_at_once(self, piece: pa.Table | pa.RecordBatch, first: int, row: int) -> Iterable[int]:
        """Copy a short piece's plain numbers in one call; return the columns that are left."""
        everything = range(piece.num_columns)
        if piece.num_rows >= _FEW_ROWS or len(everything) < 4:
            return everything
        columns = self.columns[first : first + len(everything)]
        is_plain = (self._schema.kinds[columns] == Kind.NUMBER) & (self._schema.lengths[columns] == 0)
        plain = np.flatnonzero(is_plain)
        if len(plain) < 4:
            return everything
        places = self._places[first + plain]
        span = slice(places[0], places[-1] + 1) if places[-1] - places[0] == len(plain) - 1 else places
        piece = piece if is_plain.all() else piece.select(plain.tolist())
        for batch in piece.to_batches() if isinstance(piece, pa.Table) else [piece]:
            try:
                matrix = batch.to_tensor(self._values.dtype.kind == "f", row_major=False).to_numpy()
            except pa.ArrowTypeError, pa.ArrowNotImplementedError:  # Nulls, or a type that tensors lack.
                return everything
            self._values[span, row : row + batch.num_rows] = matrix.T
            row += batch.num_rows
        return np.flatnonzero(~is_plain).tolist()

    def _add_chunk(self, chunk: pa.Array, index: int, rows: slice) -> None:
        chunk, column, place = _unwrapped(chunk), self.columns[index], int(self._places[index])
        if chunk.null_count == len(chunk):
            if len(chunk):
                self._room_for_nulls()[self._span(index), rows] = np.nan
        elif int(self._schema.kinds[column]) == Kind.TEXT:  # NumPy is slow to compare with an enum.
            self._room_for_nulls()[place, rows] = np.nan
            self._texts.setdefault(place, []).append((rows.start, _dictionary_of_text(chunk)))
        elif self._schema.lengths[column]:
            self._add_list(chunk, index, rows)
        else:
            numbers = _numbers(chunk)
            (self._room_for_nulls() if numbers.dtype.kind == "f" else self._values)[place, rows] = numbers

    def _add_list(self, chunk: pa.Array, index: int, rows: slice) -> None:
        length = int(self._schema.lengths[self.columns[index]])
        present = chunk.drop_null() if chunk.null_count else chunk
        if (pc.list_value_length(present).to_numpy() != length).any():
            raise DsubError(
                f"the lists in {self._name(index)} do not all have {length} elements; "
                "pad them to one length, or exclude the column"
            )
        matrix, chosen = _numbers(_unwrapped(present.flatten())).reshape(-1, length), self.elements(index)
        has_nulls = chunk.null_count or matrix.dtype.kind == "f"
        out = (self._room_for_nulls() if has_nulls else self._values)[self._span(index), rows]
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
        try:
            names.validate(full=True)
        except pa.ArrowInvalid:
            name = self._name(int(np.searchsorted(self._places, place)))
            raise DsubError(f"{name} is not valid UTF-8; write it as binary, or exclude it") from None
        dictionaries = pa.chunked_array([chunk.dictionary for _, chunk in chunks], pa.large_string())
        lookup, at = pc.index_in(dictionaries, names), 0
        for start, chunk in chunks:
            codes = lookup.slice(at, len(chunk.dictionary)).take(chunk.indices)
            self._values[place, start : start + len(chunk)] = codes.to_numpy()
            at += len(chunk.dictionary)
        return names


def take_rows(table: Any, rows: slice | np.ndarray | None) -> Any:
    """Some rows of an Arrow table or batch."""
    if not isinstance(rows, np.ndarray):
        return table if rows is None else table[rows]
    try:
        return table.take(rows)
    except pa.ArrowNotImplementedError:  # String views, which Polars exports, and run-end encoding.
        columns = [pa.chunked_array(map(_takeable, getattr(c, "chunks", [c]))) for c in table.columns]
        return pa.table(columns, table.column_names).take(rows)


def _takeable(chunk: pa.Array) -> pa.Array:
    chunk = _unwrapped(chunk)
    return chunk.cast(pa.large_string()) if pa.types.is_string_view(chunk.type) else chunk


def _unwrapped(chunk: pa.Array) -> pa.Array:
    if isinstance(chunk, pa.ExtensionArray):
        return chunk.storage
    return pc.run_end_decode(chunk) if isinstance(chunk, pa.RunEndEncodedArray) else chunk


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
    # `to_numpy` imports pandas, which takes longer than scoring a small file.
    return (
        chunk.to_numpy(zero_copy_only=False) if chunk.null_count or not len(chunk) else np.from_dlpack(chunk)
    )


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
