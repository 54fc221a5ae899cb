"""Look a table over before the long work: what a fit or a model would make of it."""

import math
from typing import Any

import numpy as np

from dsub_dask.data.binding import bind
from dsub_dask.data.dataset import Dataset, choose_features, open_table, read_vector
from dsub_dask.data.labels import class_codes
from dsub_dask.data.parquet import ParquetTable
from dsub_dask.data.schema import KIND_NAMES, UNTYPED
from dsub_dask.data.screening import screen
from dsub_dask.data.table import Table
from dsub_dask.errors import DsubError
from dsub_dask.estimators.base import SubspaceClassifier
from dsub_dask.estimators.loading import load
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.model.features import Kind
from dsub_dask.model.file import PathLike
from dsub_dask.pipeline.executor import Executor, open_executor

_BLOCK_BYTES = 64 << 20


def check(
    X: Any,
    y: Any = None,
    model: SubspaceClassifier | PathLike | None = None,
    *,
    n_jobs: int | None = -1,
    verbose: bool = False,
) -> dict[str, Any]:
    """Describe a table, and list what would stop a fit on it, or with `model` its scoring.

    Parameters
    ----------
    X : Parquet data or an in-memory table
    y : str or array, optional
        The label column, or the labels.
    model : fitted classifier or path, optional

    Returns
    -------
    dict of JSON values
        ``problems`` holds the refusals that the work would meet, and is empty if there are none. The
        rest describe the table: ``n_rows``, ``n_columns``, ``n_features``, ``n_usable``, ``n_files``,
        ``n_row_groups``, ``kinds``, ``classes``, ``drift``, ``left_out``, ``missing``, ``unseen`` and
        ``memory`` in bytes. With `model`, the figures on features cover the ones that it uses.
    """
    table = open_table(X)
    report: dict[str, Any] = _shape(table) | {"classes": None, "left_out": {}, "missing": 0, "unseen": None}
    problems: list[str] = []
    reserved = [y] if isinstance(y, str) and y in table.schema.index else []
    if y is not None:
        try:
            classes, codes = class_codes(*read_vector(table, y, "the label", "y"))
            report["classes"] = dict(
                zip(map(str, classes.tolist()), np.bincount(codes).tolist(), strict=True)
            )
        except DsubError as error:
            problems.append(str(error))
    with open_executor(n_jobs, verbose) as executor:
        try:
            if model is None:
                _check_for_fitting(executor, table, reserved, report, problems)
            else:
                fitted = model if isinstance(model, SubspaceClassifier) else load(model)
                _check_for_scoring(executor, table, fitted.ensemble_, report)
        except DsubError as error:
            problems.append(str(error))
    return report | {"problems": list(dict.fromkeys(problems))}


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


def _check_for_fitting(
    executor: Executor, table: Table, reserved: list[str], report: dict[str, Any], problems: list[str]
) -> None:
    drift = table.catalogue.drift if isinstance(table, ParquetTable) else {}
    names, harmless = table.schema.names or [], {*table.exclude, *table.schema.stored_index}
    drifting = {names[column]: refusal for column, refusal in drift.items() if names[column] not in harmless}
    problems.extend(drifting.values())
    dataset, dropped = choose_features(table, [*reserved, *drifting])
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
    shared, calls = executor.share(table), []
    for places in _blocks(np.arange(len(binding.positions)), n_bytes):
        known = {at: binding.categories[p] for at, p in enumerate(places.tolist()) if p in binding.categories}
        calls.append((shared, binding.positions[places], known))
    counts = executor.run("Checking columns", _count_unknown, calls)
    report["missing"], report["unseen"] = map(sum, zip(*counts, strict=True))


def _count_unknown(table: Table, positions: np.ndarray, known: dict[int, Any]) -> tuple[int, int]:
    """The values that are null or infinite, and those in a category that the model has not seen."""
    block = table.read(positions)
    return int((~np.isfinite(block.values)).sum()), block.recode(known)


def _blocks(features: np.ndarray, n_bytes: int) -> list[np.ndarray]:
    n_blocks = min(len(features), max(1, math.ceil(n_bytes / _BLOCK_BYTES)))
    return np.array_split(features, n_blocks) if n_blocks else []
