"""Mend the INT96 times that pyarrow wrote before version 23.

It gave a time before 1970 a negative time of day. Read to the microsecond, that comes out 2**64 ns late.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_FIRST_SOUND_VERSION = 23
_LATE_BY = 2**64 // 1000


def suspect_fields(metadata: pq.FileMetaData, schema: pa.Schema, leaf_starts: np.ndarray) -> list[int]:
    writer = re.match(r"parquet-cpp(?:-arrow)? version (\d+)", metadata.created_by or "")
    if not writer or int(writer[1]) >= _FIRST_SOUND_VERSION:
        return []
    times = [field for field, kind in enumerate(schema.types) if pa.types.is_timestamp(kind)]
    return [field for field in times if metadata.schema.column(leaf_starts[field]).physical_type == "INT96"]


def mended(times: pa.Array) -> pa.Array:
    """The years 2262 to 2554 move back to 1677 to 1969, as they do when pyarrow reads nanoseconds."""
    ticks = times.view(pa.int64())
    is_late = pc.and_(pc.greater(ticks, _LATE_BY // 2), pc.less(ticks, _LATE_BY))
    return pc.if_else(is_late, pc.subtract(ticks, _LATE_BY), ticks).view(times.type)
