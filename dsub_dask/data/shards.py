"""One schema for files that hold the same columns, however each file orders and types them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dsub_dask.data.schema import STORAGE, UNTYPED, Schema, storage_for
from dsub_dask.errors import DsubError

# The storage that holds the values of any two.
_WIDER = np.array([[storage_for(np.promote_types(a, b)) for b in STORAGE] for a in STORAGE], np.uint8)


class SchemaMerger:
    """Widens the first file's schema by each further one, or refuses it."""

    def __init__(self, schema: Schema, arrow: pa.Schema, path: str) -> None:
        self.schema = schema
        self._first_path = path
        self._typed_by = dict.fromkeys(range(len(schema.kinds)), (path, arrow))

    def add(self, other: Schema, arrow: pa.Schema, path: str) -> np.ndarray:
        """Merge a file's schema, and return where it keeps each of the table's columns."""
        own, names = self.schema, self.schema.names or []
        stored_index = sorted({*own.stored_index, *other.stored_index})
        for name in own.index.keys() ^ other.index.keys():
            lacking, having = (path, self._first_path) if name in own.index else (self._first_path, path)
            raise DsubError(f"{lacking} lacks the column {name!r}, which {having} has; add it, or exclude it")
        order = np.array([other.index[name] for name in names], np.int64)
        kinds, lengths = other.kinds[order], other.lengths[order]
        adopted = (own.kinds == UNTYPED) & (kinds != UNTYPED)
        for column in np.flatnonzero(
            (kinds != UNTYPED) & ~adopted & ((kinds != own.kinds) | (lengths != own.lengths))
        ):
            name, (earlier_path, earlier) = names[column], self._typed_by[int(column)]
            raise DsubError(
                f"column {name!r} is {arrow.field(name).type} in {path} but {earlier.field(name).type} in "
                f"{earlier_path}; write it with one type, or exclude it"
            )
        self._typed_by |= dict.fromkeys(np.flatnonzero(adopted).tolist(), (path, arrow))
        self.schema = replace(
            own,
            kinds=np.where(adopted, kinds, own.kinds),
            lengths=np.where(adopted, lengths, own.lengths),
            storage=_WIDER[own.storage, other.storage[order]],
            integers=own.integers & other.integers[order],
            stored_index=stored_index,
        )
        return order
