"""The demo's data, as Parquet shards that a later demo can tell from a user's files."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dsub_dask.data.output import Stamp, read_stamp, stamp_metadata
from dsub_dask.storage.writing import replacing

_RUN = "demo"


def write_shard(path: Path, columns: dict[str, np.ndarray]) -> None:
    table = pa.table(columns)
    with replacing(path) as stream, pq.ParquetWriter(stream, table.schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(stamp_metadata(Stamp(_RUN, _stamped_name(path))))


def is_shard(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as stream:
        stamp = read_stamp(stream)
    return stamp is not None and (stamp.run, stamp.name) == (_RUN, _stamped_name(path))


def _stamped_name(path: Path) -> str:
    """No scored file has a name like this, so a scoring run never takes a shard for its own."""
    return f"/{path.parent.name}/{path.name}"
