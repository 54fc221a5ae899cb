"""Deterministic Subspace ensembles for many-feature Parquet tables, on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Imported on first use, so that the command and the workers load only what they need.
_HOMES = {
    "DeterministicSubspaceClassifier": "estimators.deterministic",
    "DsubError": "errors",
    "ParquetSource": "data.source",
    "RaSEClassifier": "estimators.rase",
    "RandomSubspaceClassifier": "estimators.random",
    "check": "analysis.checking",
    "evaluate": "analysis.evaluation",
    "rank": "analysis.ranking",
    "study": "analysis.experiment",
    "tune": "analysis.tuning",
    "feature_quality": "estimators.quality",
    "load": "estimators.loading",
    "score_parquet": "pipeline.score",
    "select_subspaces": "methods.selection",
}

__all__ = [
    "DeterministicSubspaceClassifier",
    "DsubError",
    "ParquetSource",
    "RaSEClassifier",
    "RandomSubspaceClassifier",
    "check",
    "evaluate",
    "feature_quality",
    "load",
    "rank",
    "score_parquet",
    "select_subspaces",
    "study",
    "tune",
]

if TYPE_CHECKING:
    from dsub_dask.analysis.checking import check
    from dsub_dask.analysis.evaluation import evaluate
    from dsub_dask.analysis.experiment import study
    from dsub_dask.analysis.ranking import rank
    from dsub_dask.analysis.tuning import tune
    from dsub_dask.data.source import ParquetSource
    from dsub_dask.errors import DsubError
    from dsub_dask.estimators.deterministic import DeterministicSubspaceClassifier
    from dsub_dask.estimators.loading import load
    from dsub_dask.estimators.quality import feature_quality
    from dsub_dask.estimators.random import RandomSubspaceClassifier
    from dsub_dask.estimators.rase import RaSEClassifier
    from dsub_dask.methods.selection import select_subspaces
    from dsub_dask.pipeline.score import score_parquet


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
