"""What Arrow's column types mean as features."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dsub_dask.errors import DsubError, suggest
from dsub_dask.limits import MAX_FEATURES
from dsub_dask.model.features import Features, Kind

# The types in which values are held, narrowest first. They are few because each one compiles again.
STORAGE = tuple(map(np.dtype, ("int8", "uint8", "int16", "float32", "float64")))

# The kind of a column that holds only nulls, until another shard tells what it is.
UNTYPED = 255

KIND_NAMES = {Kind.NUMBER: "a number", Kind.TIME: "a time", Kind.TEXT: "text", Kind.OTHER: "nested or binary"}


def storage_for(dtype: np.dtype) -> int:
    """The first of `STORAGE` that holds every value of `dtype`, as far as float64 does."""
    return next((code for code, stored in enumerate(STORAGE) if np.can_cast(dtype, stored)), len(STORAGE) - 1)


def common_storage(codes: np.ndarray) -> np.dtype:
    present = np.flatnonzero(np.bincount(codes, minlength=1))
    return STORAGE[storage_for(np.result_type(np.bool_, *(STORAGE[code] for code in present)))]


@dataclass(frozen=True, eq=False)
class Schema(Features):
    """A table's columns, with how each is held.

    Attributes
    ----------
    storage : uint8 array
        Positions in `STORAGE`.
    integers : bool array
        Whether a column has an integer type, and so might only count the rows.
    stored_index : list of str
        The columns that hold a pandas or Dask index.
    """

    storage: np.ndarray
    integers: np.ndarray
    stored_index: list[str]

    @classmethod
    def of_array(cls, n_columns: int, dtype: np.dtype, names: list[str] | None = None) -> Self:
        return cls(
            names,
            np.full(n_columns, Kind.NUMBER, np.uint8),
            np.zeros(n_columns, np.int64),
            np.full(n_columns, storage_for(dtype), np.uint8),
            np.full(n_columns, names is not None and dtype.kind in "iu"),
            [],
        )

    @classmethod
    def of_arrow(cls, schema: pa.Schema) -> tuple[Self, np.ndarray]:
        """Also returns each column's Arrow type.

        A list whose type fixes no length gets the length -1, for `measure_lists` to settle.
        """
        # Wide tables have long runs of one type. Describing one is slow, and sharing it saves memory.
        fields = list(schema)
        runs = [(arrow_type, len(list(run))) for arrow_type, run in groupby(fields, attrgetter("type"))]
        codes = np.repeat(np.arange(len(runs)), [length for _, length in runs])
        meanings = np.array([_meaning(arrow_type) for arrow_type, _ in runs], np.int64).reshape(-1, 4)
        kinds, lengths, storage, integers = meanings[codes].T
        types = np.fromiter((arrow_type for arrow_type, _ in runs), object, len(runs))[codes]
        described = cls(
            [field.name for field in fields],
            kinds.astype(np.uint8),
            lengths.copy(),
            storage.astype(np.uint8),
            integers > 0,
            _stored_index(schema),
        )
        return described, types

    @classmethod
    def join(cls, schemas: Sequence[Self]) -> Self:
        """The columns of each in turn."""
        kinds, lengths, storage, integers = (
            np.concatenate([getattr(schema, name) for schema in schemas])
            for name in ("kinds", "lengths", "storage", "integers")
        )
        names = [name for schema in schemas for name in schema.names or []]
        stored_index = sorted({name for schema in schemas for name in schema.stored_index})
        return cls(names, kinds, lengths, storage, integers, stored_index)

    def pick(self, columns: np.ndarray) -> Self:
        taken = self.take(columns)
        held = self.storage[columns], self.integers[columns]
        return type(self)(taken.names, taken.kinds, taken.lengths, *held, self.stored_index)

    def item_bytes(self, positions: np.ndarray) -> np.ndarray:
        """The bytes that one value at each position takes in memory, if it has no nulls."""
        return np.array([dtype.itemsize for dtype in STORAGE])[self.storage[self.columns_of(positions)]]

    def measure_lists(self, lengths_in: Callable[[int], set[int]]) -> None:
        """Lists of one length become a block of features; `lengths_in` gives those that a column has."""
        for column in np.flatnonzero(self.lengths < 0).tolist():
            lengths = lengths_in(column)
            self.lengths[column] = min(lengths) if len(lengths) == 1 else 0
            if not self.lengths[column]:
                self.kinds[column] = Kind.OTHER if lengths else UNTYPED

    def check(self, origin: str) -> None:
        if self.names is not None and len(self.index) < len(self.names):
            name, count = Counter(self.names).most_common(1)[0]
            raise DsubError(f"{origin} has {count} columns named {name!r}; give each its own name")
        self.check_width(origin)

    def check_width(self, origin: str) -> None:
        if len(self) > MAX_FEATURES:
            raise DsubError(f"{origin} has {len(self):,} features, and the limit is {MAX_FEATURES:,}")

    def find(self, name: str, role: str, origin: str) -> int:
        """The position of a column among the columns. `role` says in the error what it was wanted for."""
        if name not in self.index:
            raise DsubError(f"{origin} has no column {name!r} ({role}){suggest(name, self.names or [])}")
        return self.index[name]


def _stored_index(schema: pa.Schema) -> list[str]:
    # Only the start of pandas' metadata is parsed: the rest describes every column, and may be damaged.
    text = (schema.metadata or {}).get(b"pandas", b"").decode(errors="replace")
    try:
        listed = json.JSONDecoder().raw_decode(text, text.index("[", text.index('"index_columns"')))[0]
    except ValueError:
        listed = []
    # Tools that rewrite a file drop the metadata and keep the column.
    unnamed = [
        name for name in ("__index_level_0__", "__null_dask_index__") if schema.get_all_field_indices(name)
    ]
    return sorted({*unnamed, *(name for name in listed if isinstance(name, str))})


def list_lengths(lists: pa.Array | pa.ChunkedArray) -> set[int]:
    """The least and the greatest length among the lists that are not null."""
    return set(pc.min_max(pc.list_value_length(lists)).as_py().values()) - {None}


def is_list(arrow_type: pa.DataType) -> bool:
    types = pa.types
    return (
        types.is_list(arrow_type) or types.is_large_list(arrow_type) or types.is_fixed_size_list(arrow_type)
    )


def is_text(arrow_type: pa.DataType) -> bool:
    types = pa.types
    return (
        types.is_string(arrow_type) or types.is_large_string(arrow_type) or types.is_string_view(arrow_type)
    )


def _meaning(arrow_type: pa.DataType) -> tuple[int, int, int, bool]:
    """A type's kind, list length, storage and whether it is an integer."""
    types, widest = pa.types, len(STORAGE) - 1
    if isinstance(arrow_type, pa.BaseExtensionType):  # As in a process that has not registered the type.
        kind, length, storage, integer = _meaning(arrow_type.storage_type)
        return (kind, length, storage, integer) if length >= 0 else (Kind.OTHER, 0, 0, False)
    if types.is_dictionary(arrow_type) or types.is_run_end_encoded(arrow_type):
        # Parquet keeps no categories of numbers, so they are numbers in memory too.
        kind, length, storage, integer = _meaning(arrow_type.value_type)
        return (kind, length, storage, integer) if length == 0 else (Kind.OTHER, 0, 0, False)
    if types.is_null(arrow_type):
        return UNTYPED, 0, 0, True
    if types.is_integer(arrow_type) or types.is_floating(arrow_type) or types.is_boolean(arrow_type):
        # By name, since `to_pandas_dtype` imports pandas in some versions, which is slow.
        dtype = np.dtype(f"f{arrow_type.byte_width}" if types.is_floating(arrow_type) else str(arrow_type))
        return Kind.NUMBER, 0, storage_for(dtype), types.is_integer(arrow_type)
    if types.is_decimal(arrow_type):
        return Kind.NUMBER, 0, widest, False
    if types.is_temporal(arrow_type) and not types.is_interval(arrow_type):
        return Kind.TIME, 0, widest, False
    if is_text(arrow_type):
        return Kind.TEXT, 0, storage_for(np.dtype(np.float32)), False
    if is_list(arrow_type):
        kind, length, storage, _ = _meaning(arrow_type.value_type)
        size = getattr(arrow_type, "list_size", -1)
        if kind == Kind.NUMBER and length == 0 and size != 0:
            return Kind.NUMBER, size, storage, False
    return Kind.OTHER, 0, 0, False
