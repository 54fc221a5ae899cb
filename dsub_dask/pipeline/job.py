"""What the stages of one fit have in common."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dsub_dask.data.dataset import Training
from dsub_dask.data.parquet import ParquetTable
from dsub_dask.pipeline.collections import ClusterTable
from dsub_dask.pipeline.executor import Executor, Handle


@dataclass(frozen=True, eq=False)
class Job:
    """Training data on an executor. The data set and the labels go to the workers once.

    Attributes
    ----------
    checkpoint : str, optional
        The folder in which finished work is kept for a later run.
    """

    training: Training
    executor: Executor
    checkpoint: str | None = None

    def __post_init__(self) -> None:
        # Refuse at the start, rather than in some late task, data that a worker cannot see.
        if isinstance(table := self.training.dataset.table, ParquetTable):
            self.executor.require_path(table.footers.filesystem, table.files[0].path)

    def reader(self, features: np.ndarray) -> Handle:
        """A `Dataset` for a task that will read these ascending `features`, or some of them."""
        dataset = self.training.dataset
        if isinstance(dataset.table, ClusterTable):
            return dataset.table.reader(dataset, features)
        return self._dataset

    @cached_property
    def target(self) -> Handle:
        return self.executor.share(self.training.target)

    @cached_property
    def _dataset(self) -> Handle:
        return self.executor.share(self.training.dataset)
