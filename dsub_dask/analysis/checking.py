"""Look a table over before the long work: what a fit or a model would make of it."""

import math
from typing import Any

import numpy as np

from dsub_dask.data.binding import Binding, bind
from dsub_dask.data.dataset import VECTORS, Dataset, choose_features, open_table, read_vector
from dsub_dask.data.labels import class_codes, group_codes, row_weights
from dsub_dask.data.parquet import ParquetTable
from dsub_dask.data.schema import KIND_NAMES, UNTYPED
from dsub_dask.data.screening import screen
from dsub_dask.data.table import Table
from dsub_dask.errors import DsubError
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.model.features import Kind
from dsub_dask.model.file import ensemble_of
from dsub_dask.pipeline.collections import ClusterTable, adopt
from dsub_dask.pipeline.executor import Executor, ThreadExecutor, open_executor

_BLOCK_BYTES = 64 << 20


def check(
    X: Any,
    y: Any = None,
    model: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    n_jobs: int | None = -1,
    verbose: bool = False,
) -> dict[str, Any]:
    """Describe a table, and list what would stop a fit on it, or with `model` its scoring.

    Parameters
    ----------
    X : table or Parquet data
    y, sample_weight, groups : str or array, optional
        As in `fit`.
    model : fitted classifier or path, optional

    Returns
    -------
    dict of JSON values
        ``problems`` holds the refusals that the work would meet, and is empty if there are none. The
        rest describe the table: ``n_rows``, ``n_columns``, ``n_features``, ``n_usable``, ``n_files``,
        ``n_row_groups``, ``kinds``, ``classes``, ``drift``, ``left_out``, ``missing``, ``unseen`` and
        ``memory`` in bytes. With `model`, the figures on features cover the ones that it uses.
    """
    with open_executor(n_jobs, verbose) as executor:
        X, *vectors = adopt(executor, X, y, sample_weight, groups)
        table = open_table(X)
        report: dict[str, Any] = _shape(table) | {
            "classes": None,
            "left_out": {},
            "missing": 0,
            "unseen": None,
        }
        problems = _check_vectors(table, vectors, report)
        reserved = [name for name in vectors if isinstance(name, str) and name in table.schema.index]
        table.exclude = [*table.exclude, *reserved]
        try:
            # Only this process can ask the workers for blocks of a Dask collection.
            reader = ThreadExecutor(1, verbose) if isinstance(table, ClusterTable) else executor
            if model is None:
                _check_for_fitting(reader, table, report, problems)
            else:
                _check_for_scoring(reader, table, ensemble_of(model), report)
        except DsubError as error:
            problems.append(str(error))
    return report | {"problems": list(dict.fromkeys(problems))}


def _check_vectors(table: Table, vectors: list[Any], report: dict[str, Any]) -> list[str]:
    """Count the classes, and return the refusals that the labels, weights and groups meet."""

    def count_classes(column: Any, what: str) -> None:
        classes, codes = class_codes(column, what)
        report["classes"] = dict(zip(map(str, classes.tolist()), np.bincount(codes).tolist(), strict=True))

    problems = []
    for given, argument, read in zip(
        vectors, VECTORS, (count_classes, row_weights, group_codes), strict=True
    ):
        try:
            if given is not None:
                read(*read_vector(table, given, argument))
        except DsubError as error:
            problems.append(str(error))
    return problems


def _shape(table: Table) -> dict[str, Any]:
    schema, names = table.schema, table.schema.names or []
    counts = np.bincount(schema.kinds, minlength=UNTYPED + 1)
    kinds = {kind.name.lower(): int(counts[kind]) for kind in KIND_NAMES} | {"null": int(counts[UNTYPED])}
    shape: dict[str, Any] = {"n_files": None, "n_row_groups": None, "drift": {}}
    if isinstance(table, ParquetTable):
        catalogue = table.catalogue
        drift = {
            column: f"its type varies; it is read as {catalogue.types[column]}"
            for column in catalogue.widened
        }
        drift |= catalogue.clashes | catalogue.drift
        shape = {
            "n_files": len(table.files),
            "n_row_groups": sum(len(shard.group_starts) - 1 for shard in catalogue.shards),
            "drift": {names[column]: drift[column] for column in sorted(drift)},
        }
    return {
        "n_rows": table.n_rows,
        "n_columns": len(schema.kinds),
        "n_features": None,
        "n_usable": None,
        **shape,
        "kinds": {name: count for name, count in kinds.items() if count},
        "memory": {"features": None, "footers": table.overhead_bytes},
    }


def _check_for_fitting(executor: Executor, table: Table, report: dict[str, Any], problems: list[str]) -> None:
    drift = table.catalogue.drift if isinstance(table, ParquetTable) else {}
    names, harmless = table.schema.names or [], {*table.exclude, *table.schema.stored_index}
    drifting = {names[column]: refusal for column, refusal in drift.items() if names[column] not in harmless}
    problems.extend(drifting.values())
    dataset, dropped = choose_features(table, list(drifting))
    features, readable = dataset.features, dataset.readable()
    report["n_features"] = len(features)
    report["memory"]["features"] = table.n_rows * int(dataset.item_bytes()[readable].sum())
    if not table.n_rows:
        raise DsubError(f"{table.origin} has no rows")

    left_out = dict.fromkeys(
        features.starts[:-1][features.kinds == Kind.OTHER].tolist(), "it is nested or binary"
    )
    shared, n_usable = executor.share(dataset), 0
    calls = [(shared, block) for block in _blocks(readable, report["memory"]["features"])]
    for usable, missing, reasons, refusals in executor.run("Checking columns", _screen_block, calls):
        n_usable += usable
        report["missing"] += missing
        left_out |= reasons
        problems.extend(refusals)
    labels = features.labels(np.array(list(left_out), np.int64))
    report["left_out"] = dict.fromkeys(dropped, "it is a stored index")
    report["left_out"] |= dict(zip(labels, left_out.values(), strict=True))
    report["n_usable"] = n_usable
    if not n_usable and not problems:
        raise DsubError(f"{table.origin} has no usable feature")


def _screen_block(dataset: Dataset, features: np.ndarray) -> tuple[int, int, dict[int, str], list[str]]:
    """The numbers of usable features and of nulls, the features left out, and the refusals."""
    block = dataset.read(features)
    refusals: list[str] = []
    usable, left_out = screen(dataset, features, block, refusals.append)
    return int(usable.sum()), int(np.isnan(block.values).sum()), left_out, refusals


def _check_for_scoring(executor: Executor, table: Table, ensemble: Ensemble, report: dict[str, Any]) -> None:
    binding = bind(ensemble, table)
    n_bytes = table.n_rows * int(table.schema.item_bytes(binding.positions).sum())
    report["n_features"], report["memory"]["features"] = len(binding.positions), n_bytes
    runs = _blocks(np.arange(len(binding.positions)), n_bytes)
    shared = executor.share(table)
    calls = [(shared, binding.take(places)) for places in runs]
    counts = executor.run("Checking columns", _count_unknown, calls)
    report["missing"], report["unseen"] = map(sum, zip(*counts, strict=True))


def _count_unknown(table: Table, binding: Binding) -> tuple[int, int]:
    """The values that are null or infinite, and those in a category that the model has not seen."""
    block = table.read(binding.positions)
    return int((~np.isfinite(block.values)).sum()), binding.encode(block)


def _blocks(features: np.ndarray, n_bytes: int) -> list[np.ndarray]:
    n_blocks = min(len(features), max(1, math.ceil(n_bytes / _BLOCK_BYTES)))
    return np.array_split(features, n_blocks) if n_blocks else []
