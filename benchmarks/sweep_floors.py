"""The sweep's floors: the libraries' part of a job, timed alone. Only `on_cluster` includes our work."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import dask.threaded
import distributed
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from harness import CORES, SCRATCH, best_time
from threadpoolctl import threadpool_limits

from dsub_dask.analysis.drawing import new_figure, png_bytes
from dsub_dask.model.file import describe
from dsub_dask.pipeline.cluster import ClusterExecutor


def values(data):
    """One copy of a frame, or Arrow's reading of a file."""
    return data.copy() if isinstance(data, pd.DataFrame) else pq.ParquetFile(data).read()


def values_in_task(data):
    return dask.threaded.get({"values": (partial(values, data),)}, "values")


def array_file(model):
    """NumPy's writing and reading of the model's arrays as a zip, with no manifest, checksum or checks."""
    arrays, path = describe(model.ensemble_)[1], SCRATCH / "sweep.npz"

    def save() -> None:
        with path.open("wb") as stream:
            np.savez(stream, **arrays)
            stream.flush()
            os.fsync(stream.fileno())

    save()
    return save, lambda: dict(np.load(path))


def candidate_factors(X: pd.DataFrame, n_candidates: int):
    """LAPACK's Cholesky factors for RaSE's candidates, where each category is a term."""
    terms = np.array([1 if pd.api.types.is_numeric_dtype(X[name]) else X[name].nunique() for name in X])
    largest = min(math.isqrt(len(X)), len(terms))

    def factor(size: int) -> None:
        side = round(size * terms.mean())
        np.linalg.cholesky(np.broadcast_to(np.eye(side) + 1, (n_candidates // largest, side, side)))

    def factor_all() -> None:
        with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
            list(pool.map(factor, range(1, largest + 1)))

    return factor_all


def blank(figures: list):
    """Matplotlib's drawing of as many empty axes, in figures of the same size."""

    def draw() -> None:
        for figure in figures:
            empty = new_figure(*figure.get_size_inches())
            empty.subplots(1, len(figure.axes))
            png_bytes(empty)

    return draw


def on_cluster(job) -> float:
    """The seconds of `job` on threads, plus a round of empty tasks for each of its stages on a cluster."""
    client = distributed.default_client()
    with mock.patch.object(
        ClusterExecutor, "start", autospec=True, side_effect=ClusterExecutor.start
    ) as start:
        job()
    with mock.patch("dsub_dask.pipeline.executor.cluster_executor", return_value=None):
        job()
        seconds = best_time(job, 5, 0.5)[0]
    return seconds + best_time(partial(_empty_stages, client, max(1, start.call_count)), 5, 0.5)[0]


def _empty_stages(client: distributed.Client, count: int) -> None:
    """In each, one task for each worker takes a value that they share."""
    for _ in range(count):
        shared = client.submit(int, pure=False)
        client.gather(client.map(max, [shared] * CORES, range(CORES), pure=False))
