"""Dask arrays and frames as input. Their partitions stay on the workers."""

import sys
from dataclasses import replace
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
lazy import dask
lazy import pandas as pd

from dsub_dask.data.binding import bind
from dsub_dask.data.collections import Extract, PartitionedTable, common_schema, stack_columns
from dsub_dask.data.dataset import Dataset
from dsub_dask.data.encoding import Block
from dsub_dask.data.memory import memory_table
from dsub_dask.data.schema import Schema
from dsub_dask.data.table import Rows, Table
from dsub_dask.errors import DsubError, suggest
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.pipeline.executor import Executor, Handle
from dsub_dask.pipeline.predict import answer, predict_table


def is_collection(value: Any) -> bool:
    return "dask" in sys.modules and hasattr(value, "to_delayed") and hasattr(value, "ndim")


class ClusterTable(PartitionedTable):
    """Partitions that workers hold. A task is sent only the features that it reads."""

    def __init__(self, schema: Schema, sizes: list[int], futures: list[Any], client: Any) -> None:
        super().__init__(schema, sizes, futures)
        self._client = client

    def reader(self, dataset: Dataset, features: np.ndarray) -> Handle:
        """A future of `dataset` in which only `features` can be read."""
        empty = PartitionedTable(self.schema, self.sizes, [])
        extracts = self._extracts(dataset.positions[features])
        return self._client.submit(
            partial(_with_extracts, replace(dataset, table=empty)), extracts, pure=False
        )

    def read(self, positions: np.ndarray, rows: Rows = None) -> Block:
        extracts = self._client.gather(self._extracts(np.sort(positions)))
        return PartitionedTable(self.schema, self.sizes, extracts).read(positions, rows)

    def read_column(self, column: int) -> Any:
        pieces = self._client.map(methodcaller("read_column", column), self.partitions, pure=False)
        return stack_columns(self._client.gather(pieces))

    def _extracts(self, positions: np.ndarray) -> list[Any]:
        return self._client.map(partial(_extract, positions), self.partitions, pure=False)


def _extract(positions: np.ndarray, partition: Table) -> Extract:
    return Extract(positions, partition.read(positions))


def _with_extracts(dataset: Dataset, extracts: list[Extract]) -> Dataset:
    assert isinstance(dataset.table, PartitionedTable)
    return replace(dataset, table=PartitionedTable(dataset.table.schema, dataset.table.sizes, extracts))


def adopt(executor: Executor, X: Any, *vectors: Any) -> Any:
    """Turn a Dask `X` into a table, and Dask labels, weights or groups into arrays; pass on the rest.

    All are computed in one graph, unoptimised, so that they come from the same run of a shuffle and
    their rows stay aligned.
    """
    if not any(map(is_collection, (X, *vectors))):
        return X, *vectors
    lazy = [
        [dask.delayed(memory_table)(part) for part in _partitions(_whole_rows(X))] if is_collection(X) else []
    ]
    lazy += [list(map(dask.delayed(np.asarray), _partitions(v))) if is_collection(v) else [] for v in vectors]
    flat = [part for parts in lazy for part in parts]
    if executor.is_local:
        handles = list(dask.compute(*flat, scheduler="threads", num_workers=executor.threads))
    else:
        client = sys.modules["distributed"].default_client()
        handles = client.compute(flat)
    tables, *pieces = ([handles.pop(0) for _ in parts] for parts in lazy)
    arrays = [
        np.concatenate(executor.gather(own)) if own else v for own, v in zip(pieces, vectors, strict=True)
    ]
    if not tables:
        return X, *arrays
    described = executor.gather(tables, attrgetter("schema", "n_rows"))
    filled = [index for index, (_, n_rows) in enumerate(described) if n_rows] or [0]
    schema, sizes = common_schema([described[i][0] for i in filled]), [described[i][1] for i in filled]
    tables = [tables[index] for index in filled]
    if executor.is_local:
        return PartitionedTable(schema, sizes, tables), *arrays
    return ClusterTable(schema, sizes, tables, client), *arrays


def _partitions(collection: Any) -> list[Any]:
    parts = collection.to_delayed(optimize_graph=False)
    return parts.ravel().tolist() if isinstance(parts, np.ndarray) else parts


def _whole_rows(X: Any) -> Any:
    """`X` with every partition holding all columns."""
    if X.ndim != 2:
        raise DsubError(f"X must have two dimensions, not {X.ndim}")
    if not hasattr(X, "chunks") or len(X.chunks[1]) == 1:
        return X
    return X.rechunk({1: -1} if np.isnan(X.shape[0]) else {0: "auto", 1: -1})


def predict_lazily(ensemble: Ensemble, X: Any, wanted: str) -> Any:
    """A Dask array, or for a frame a series or frame with its index. `wanted` is as in `answer`."""
    X = _whole_rows(X)
    model = dask.delayed(ensemble, traverse=False)  # One copy in the graph, not one for each partition.
    is_array = hasattr(X, "chunks")
    if not is_array and ensemble.features.names is not None and all(isinstance(n, str) for n in X.columns):
        used = {ensemble.features.names[column] for column in ensemble.features.columns_of(ensemble.inputs)}
        for name in sorted(used - set(X.columns)):
            raise DsubError(f"X has no column {name!r} (the model uses it){suggest(name, X.columns)}")
        X = X[[name for name in X.columns if name in used]]
    empty = _predict_rows(X._meta, ensemble, wanted)
    if not is_array:
        meta = _with_index(empty, X._meta.index, ensemble, wanted)
        return X.map_partitions(_predict_frame, model, wanted, meta=meta, enforce_metadata=False)
    bind(ensemble, memory_table(np.empty((0, X.shape[1]), X.dtype)))
    shape = {"drop_axis": 1} if empty.ndim == 1 else {"chunks": (X.chunks[0], empty.shape[1:])}
    return X.map_blocks(_predict_rows, model, wanted, dtype=empty.dtype, meta=empty, **shape)


def _predict_rows(rows: Any, ensemble: Ensemble, wanted: str) -> np.ndarray:
    if not rows.shape[0]:  # An empty partition's types tell nothing.
        shares, votes = (
            np.empty((0, len(ensemble.classes))),
            np.empty((ensemble.layout.n_members, 0), np.int32),
        )
    else:
        shares, votes = predict_table(ensemble, memory_table(rows, by_rows=True), 1, wanted == "votes")
    return answer(ensemble, shares, votes, wanted)


def _predict_frame(frame: Any, ensemble: Ensemble, wanted: str) -> Any:
    return _with_index(_predict_rows(frame, ensemble, wanted), frame.index, ensemble, wanted)


def _with_index(values: np.ndarray, index: Any, ensemble: Ensemble, wanted: str) -> Any:
    if values.ndim == 1:
        return pd.Series(values, index, dtype="str" if values.dtype.kind in "OU" else None, name="prediction")
    return pd.DataFrame(values, index, columns=ensemble.classes.tolist() if wanted == "shares" else None)
