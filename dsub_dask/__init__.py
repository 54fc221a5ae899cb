"""Deterministic Subspace ensembles for many-feature Parquet tables, on Dask."""

# Lazy, so that the command and the workers load only what they need.
lazy from dsub_dask.analysis.checking import check
lazy from dsub_dask.analysis.evaluation import evaluate
lazy from dsub_dask.analysis.experiment import study
lazy from dsub_dask.analysis.ranking import rank
lazy from dsub_dask.analysis.tuning import tune
lazy from dsub_dask.data.source import ParquetSource
lazy from dsub_dask.errors import DsubError
lazy from dsub_dask.estimators.deterministic import DeterministicSubspaceClassifier
lazy from dsub_dask.estimators.loading import load
lazy from dsub_dask.estimators.quality import feature_quality
lazy from dsub_dask.estimators.random import RandomSubspaceClassifier
lazy from dsub_dask.estimators.rase import RaSEClassifier
lazy from dsub_dask.methods.selection import select_subspaces
lazy from dsub_dask.pipeline.score import score_parquet

__version__ = "0.1.0"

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
