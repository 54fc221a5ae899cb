"""Write a table of results as one Parquet file."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dsub_dask.data.files import find_files
from dsub_dask.data.output_place import Place
from dsub_dask.data.source import ParquetSource
from dsub_dask.errors import DsubError
from dsub_dask.storage.paths import PathLike
from dsub_dask.storage.writing import replacing


def check_export(output: PathLike, source: ParquetSource, overwrite: bool) -> None:
    """Refuse, before the long work, an output that would replace the input or become part of it."""
    place = Place.at(output, source.storage_options)
    if not place.single:
        raise DsubError(f"the output {output} must be a file whose name ends in .parquet")
    place.check_apart(source, [file.path for file in find_files(source)[1]], [])
    if place.names() and not overwrite:
        raise DsubError(f"the output {output} exists; choose another name, or give --overwrite")


def export_frame(frame: Any, output: PathLike, storage_options: dict[str, Any] | None = None) -> None:
    with replacing(output, storage_options) as stream:
        pq.write_table(pa.Table.from_pandas(frame, preserve_index=False), stream, compression="zstd")
