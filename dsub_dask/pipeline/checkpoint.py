"""Finished work on disk, for a later run. Only the coordinating process reads and writes it."""

import contextlib
import hashlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
lazy from dask.tokenize import tokenize

from dsub_dask import __version__
from dsub_dask.data.dataset import Dataset
from dsub_dask.errors import DsubError, ModelFileError
from dsub_dask.learners.predictor import Arrays, digest_arrays
from dsub_dask.model.archive import read_archive, write_archive
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.plan import blocks_at_once, column_blocks
from dsub_dask.pipeline.reading import reading_call, table_files
from dsub_dask.storage.writing import replacing

_data_keys: weakref.WeakKeyDictionary[Job, bytes] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Checkpoint:
    """The entries of one stage, for one set of data and parameters. Without a `folder` nothing is kept.

    An entry has the model file's format, so it is checksummed and loading it runs no code.
    """

    folder: Path | None = None

    @classmethod
    def of(cls, job: Job, stage: str, *parameters: Any) -> Self:
        """`parameters` are all that the stage's results depend on, beside the data."""
        if job.checkpoint is None:
            return cls()
        if job not in _data_keys:
            _data_keys[job] = _data_key(job)
        key = hashlib.sha256(_data_keys[job] + f"{__version__} {tokenize(*parameters)}".encode())
        folder = Path(job.checkpoint).expanduser() / f"{stage}-{key.hexdigest()[:32]}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DsubError(f"cannot keep a checkpoint in {job.checkpoint}: {error.strerror}") from error
        return cls(folder)

    def entries(self) -> Iterator[tuple[dict[str, Any], Arrays]]:
        """What was saved. A damaged entry is passed over, so its work is done again."""
        for path in sorted(self.folder.glob("*.zip")) if self.folder else []:
            with contextlib.suppress(ModelFileError, OSError), path.open("rb") as stream:
                facts, arrays = read_archive(stream)
                if facts.get("key") == path.parent.name:
                    yield facts, arrays

    def save(self, first: int, last: int, facts: dict[str, Any], arrays: Arrays) -> None:
        """Keep the result for the features or members `first` to `last`, unless it holds Python objects."""
        if self.folder and all(array.dtype.kind in "biuf" for array in arrays.values()):
            with replacing(self.folder / f"{first:09}-{last:09}.zip") as stream:
                write_archive(stream, facts | {"key": self.folder.name}, arrays)


def _data_key(job: Job) -> bytes:
    """Files are known by path, size and time or ETag; values in memory by their hash."""
    dataset, target = job.training.dataset, job.training.target
    if files := table_files(dataset.table):
        content = [repr((file.path, file.identity, file.partition)).encode() for file in files]
    else:
        blocks = column_blocks(job, dataset.readable())
        calls = [reading_call(job, features, features) for features in blocks]
        content = job.executor.run(None, _hash_columns, calls, at_once=blocks_at_once(job, blocks))
    arrays = {
        "content": np.frombuffer(b"".join(content), np.uint8),
        "positions": dataset.positions,
        "kinds": dataset.features.kinds,
        "included": dataset.included,
        "may_count_rows": dataset.may_count_rows(np.arange(len(dataset.features))),
        "sizes": np.array([dataset.table.n_rows, target.n_classes]),
        "rows": dataset.rows,
        "codes": target.codes,
        "weights": target.weights,
    }
    return digest_arrays({name: array for name, array in arrays.items() if array is not None})


def _hash_columns(dataset: Dataset, features: np.ndarray) -> bytes:
    """One hash for each column, of its values as float64: neither depends on how blocks are cut."""
    block, hashes = dataset.read(features), []
    for place, values in enumerate(block.values):
        names = block.categories[place].to_pylist() if place in block.categories else None
        hashes.append(hashlib.sha256(values.astype(np.float64).tobytes() + repr(names).encode()).digest())
    return b"".join(hashes)
