"""The whole job on the handwritten digits that scikit-learn bundles."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from dsub_dask.data.output_demo import is_shard, write_shard
from dsub_dask.data.parquet import open_parquet
from dsub_dask.data.source import ParquetSource
from dsub_dask.errors import DsubError
from dsub_dask.estimators.deterministic import DeterministicSubspaceClassifier
from dsub_dask.methods.hashing import shuffled
from dsub_dask.model.file import load_ensemble, save_ensemble
from dsub_dask.model.summary import summarise
from dsub_dask.pipeline.score import score_parquet

_LABEL = "digit"
_MODEL = "model.dsub"
_SHARDS = {"train": 6, "new": 2}


def write_demo_data(folder: Path) -> None:
    """Write ``train/`` and ``new/``, unless the demo would replace a file that it did not write."""
    shards = [path for part in _SHARDS for path in _shard_paths(folder, part)]
    for path in [*shards, folder / _MODEL]:
        if os.path.lexists(path) and not (is_shard(path) or _is_demo_model(path)):
            raise DsubError(f"{path} is in the way, and the demo did not write it; choose another folder")
    digits = load_digits()
    for path, rows in zip(shards, np.array_split(shuffled(len(digits.target)), len(shards)), strict=True):
        pixels = dict(zip(digits.feature_names, digits.data[rows].T, strict=True))
        write_shard(path, {"id": rows, **pixels, _LABEL: digits.target[rows]})


def run_demo(folder: Path, n_jobs: int, verbose: bool) -> dict[str, Any]:
    """Fit on ``train/``, save the model, score ``new/`` with the saved file, and check the scored rows."""
    model, scored = folder / _MODEL, folder / "scored"
    train = ParquetSource(_shard_paths(folder, "train"), exclude=["id"])
    fitted = DeterministicSubspaceClassifier(n_jobs=n_jobs, verbose=verbose).fit(train, _LABEL).ensemble_
    save_ensemble(replace(fitted, notes=fitted.notes | {"demo": True}), model)
    new = _shard_paths(folder, "new")
    scoring = score_parquet(model, new, scored, ["id", _LABEL], True, True, n_jobs=n_jobs, verbose=verbose)
    table = open_parquet([scored / path.name for path in new])
    truth, predicted = (table.read_column(table.schema.index[name]) for name in (_LABEL, "prediction"))
    return {
        "data": "handwritten digits (UCI), as bundled with scikit-learn",
        "accuracy": float(np.mean(truth.to_numpy() == predicted.to_numpy())),
        "model": {"model": str(model)} | summarise(fitted, top=5),
        "scoring": scoring,
    }


def _shard_paths(folder: Path, part: str) -> list[Path]:
    return [folder / part / f"part.{number}.parquet" for number in range(_SHARDS[part])]


def _is_demo_model(path: Path) -> bool:
    try:
        return not path.is_symlink() and "demo" in load_ensemble(path).notes
    except DsubError, OSError:
        return False
