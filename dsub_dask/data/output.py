"""Scored Parquet files: their columns, and the stamp by which this tool knows its own."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dsub_dask.errors import DsubError
from dsub_dask.methods.runs import run_starts

PREDICTION, AGREEMENT = "prediction", "agreement"
FINGERPRINT_KEY = "dsub_dask.fingerprint"

_STAMP_KEY = b"dsub_dask.stamp"
_GROUP_ROWS = 1 << 18
_GROUP_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class Stamp:
    """What a scored file says of itself.

    It is in the footer but not in the Arrow schema, so a file that a user derives from ours lacks it.

    Attributes
    ----------
    run : str
        Stands for the model, the input and the options.
    name : str
        The file's path in the output; a copy under another name is not ours.
    tally : Counter
        The counts that this file adds to the summary.
    """

    run: str
    name: str
    tally: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True, eq=False)
class ScoreColumns:
    """The columns of a run's files: the kept ones, the prediction, then any probabilities and agreement."""

    schema: pa.Schema
    labels: pa.Array

    @classmethod
    def of(cls, kept: pa.Schema, classes: np.ndarray, figures: list[str], fingerprint: str) -> Self:
        labels = _label_array(classes)
        added = [pa.field(PREDICTION, labels.type), *(pa.field(name, pa.float64()) for name in figures)]
        return cls(pa.schema([*kept, *added], {FINGERPRINT_KEY: fingerprint}), labels)

    def table(self, kept: pa.Table, codes: np.ndarray, figures: list[np.ndarray]) -> pa.Table:
        columns = [*kept.columns, self.labels.take(_wrap(codes)), *map(_wrap, figures)]
        return pa.Table.from_arrays(columns, schema=self.schema)

    def write(self, stream: IO[bytes], tables: Iterable[pa.Table], stamp: Stamp, final: bool) -> None:
        """Write one file. The stamp goes last, so its tally may grow while `tables` is consumed.

        A file that is not `final` is read only once, to be joined to others, and so is encoded cheaply.
        """
        cheap = {"compression": "none", "write_statistics": False, "use_dictionary": [PREDICTION]}
        # Identifiers do not repeat, so a dictionary is given up as soon as it passes this size.
        options: dict[str, Any] = {"dictionary_pagesize_limit": 1 << 16} if final else cheap
        with pq.ParquetWriter(stream, self.schema, **options) as writer:
            for group in _row_groups(tables):
                writer.write_table(group)
            writer.add_key_value_metadata(stamp_metadata(stamp))

    def read(self, stream: IO[bytes]) -> Iterator[pa.Table]:
        file = pq.ParquetFile(stream)
        for group in range(file.num_row_groups):
            yield pa.Table.from_arrays(
                file.read_row_group(group, use_threads=False).columns, schema=self.schema
            )


def stamp_metadata(stamp: Stamp) -> dict[bytes, str]:
    return {_STAMP_KEY: json.dumps(vars(stamp), sort_keys=True)}


def read_stamp(stream: IO[bytes]) -> Stamp | None:
    """None unless the file is a whole one of this tool's."""
    try:
        fields = json.loads(pq.read_metadata(stream).metadata[_STAMP_KEY])
        return Stamp(fields["run"], fields["name"], Counter(fields["tally"]))
    except pa.ArrowException, KeyError, TypeError, ValueError:
        return None
    except OSError as error:
        if error.errno is None and type(error) is OSError:  # How Arrow reports a damaged footer.
            return None
        raise


def check_no_clash(added: list[str], kept: list[str], partitions: Iterable[str]) -> None:
    taken = {PREDICTION, *added}
    for name in filter(taken.__contains__, kept):
        raise DsubError(f"cannot keep the column {name!r}: the output has its own of that name; rename it")
    for name in filter(taken.__contains__, partitions):
        raise DsubError(
            f"the input is partitioned by {name!r}, and the output has its own column of that name; "
            "rename the folders, or write a single .parquet file"
        )


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting, n_rows, n_bytes = [], 0, 0
    for table in tables:
        waiting.append(table)
        n_rows, n_bytes = n_rows + table.num_rows, n_bytes + table.nbytes
        if n_rows >= _GROUP_ROWS or n_bytes >= _GROUP_BYTES:
            yield pa.concat_tables(waiting)
            waiting, n_rows, n_bytes = [], 0, 0
    if n_rows:
        yield pa.concat_tables(waiting)


def _wrap(values: np.ndarray) -> pa.Array:
    """Numbers as an Arrow array. `pa.array` would import pandas, which takes longer than a small job."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def _label_array(classes: np.ndarray) -> pa.Array:
    if classes.dtype.kind in "iuf":
        return _wrap(classes)
    if classes.dtype.kind == "b":
        return _wrap(classes.astype(np.uint8)).cast(pa.bool_())
    if not all(isinstance(label, str) for label in classes):
        return pa.array(classes)
    texts = [label.encode() for label in classes]
    offsets = run_starts(np.array([len(text) for text in texts])).astype(np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(texts)))
