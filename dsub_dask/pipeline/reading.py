"""Give each task the features that it reads, and no more of a table that lives in this process."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dsub_dask.data.collections import Extract, PartitionedTable
from dsub_dask.data.files import DataFile
from dsub_dask.data.memory_tables import SparseTable
from dsub_dask.data.parquet import ParquetTable
from dsub_dask.data.table import Table
from dsub_dask.pipeline.collections import ClusterTable
from dsub_dask.pipeline.executor import Call
from dsub_dask.pipeline.job import Job

# A smaller table goes to the workers whole: that is one message instead of one for each task.
_WHOLE_VALUES = 1 << 21


def table_files(table: Table) -> list[DataFile]:
    return table.files if isinstance(table, ParquetTable) else []


def reading_call(job: Job, features: np.ndarray, *arguments: Any) -> Call:
    """The call ``(dataset, *arguments)``, for a task that reads the ascending `features`."""
    table = job.training.dataset.table
    if job.executor.is_local or not table.in_memory:
        return (job.reader(features), *arguments)
    return partial(_call_with_values, job, features, arguments)


def _call_with_values(job: Job, features: np.ndarray, arguments: tuple) -> tuple:
    dataset = job.training.dataset
    table = dataset.table
    # An extract is dense, so it could outgrow a whole sparse matrix.
    if isinstance(table, ClusterTable | SparseTable) or table.n_rows * len(table.schema) < _WHOLE_VALUES:
        return (job.reader(features), *arguments)
    positions = dataset.positions[features]
    extract = PartitionedTable(table.schema, [table.n_rows], [Extract(positions, table.read(positions))])
    return (replace(dataset, table=extract), *arguments)
