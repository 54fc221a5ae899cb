"""The default's accuracy beside the usual tools, on the same 5x2 folds.

    DSUB_TEST_DATA=FOLDER python benchmarks/accuracy.py [wide] [sparse] [paper] [--folds N] [--models ...]

Each (set, fold, model) result is kept on disk, so an interrupted run resumes. Ours are kept by a hash of
the package's source. `--cached` prints what is there and fits nothing.
"""

import argparse
import functools
import hashlib
import os
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from harness import SCRATCH
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import dsub_dask

type Data = tuple[pd.DataFrame, np.ndarray]

MODELS = ("ours", "forest", "lightgbm", "logistic", "kbest")

# The peers that a group's target names, and the points by which ours is to lead the best of them.
TARGETS = {"wide": (MODELS[1:4], 2.5), "sparse": (MODELS[1:4], 3.0), "paper": (("forest",), 0.0)}

# Rows, columns, informative columns, the distance between two classes' means in each, class shares.
SPARSE = {
    "5_of_10000": (600, 10_000, 5, 1.2, (0.5, 0.5)),
    "20_of_20000": (1000, 20_000, 20, 0.7, (0.5, 0.5)),
    "200_of_20000": (1200, 20_000, 200, 0.4, (0.5, 0.5)),
    "40_of_2000": (2400, 2000, 40, 0.7, (0.7, 0.25, 0.05)),
}


def sparse_signal(n_rows: int, n_columns: int, n_useful: int, shift: float, shares: tuple) -> Data:
    """Gaussian noise. In each informative column one class, taken in turn, has its mean shifted."""
    random = np.random.default_rng(n_useful)
    y = random.choice(len(shares), n_rows, p=shares)
    X = random.standard_normal((n_rows, n_columns), np.float32)
    for turn, column in enumerate(random.choice(n_columns, n_useful, replace=False)):
        X[y == turn % len(shares), column] += shift
    return pd.DataFrame(X).add_prefix("f"), y


def read_set(path: Path) -> Data:
    frame = pd.read_parquet(path)
    y = np.unique(frame.pop("target"), return_inverse=True)[1]
    return frame, y


def data_sets(group: str) -> dict[str, Callable[[], Data]]:
    if group == "sparse":
        return {name: functools.partial(sparse_signal, *shape) for name, shape in SPARSE.items()}
    paths = sorted(Path(os.environ["DSUB_TEST_DATA"], group).glob("*.parquet"))
    return {path.stem: functools.partial(read_set, path) for path in paths}


def outer_folds(y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(RepeatedStratifiedKFold(n_splits=2, n_repeats=5, random_state=0).split(y, y))


def peer(name: str, n_rows: int, n_columns: int, n_jobs: int = -1):
    if name == "forest":
        return RandomForestClassifier(100, random_state=0, n_jobs=n_jobs)
    if name == "lightgbm":
        from lightgbm import LGBMClassifier

        # With its default of 20 rows in a leaf it cannot split the smallest sets at all.
        return LGBMClassifier(min_child_samples=20 if n_rows >= 200 else 5, verbose=-1, n_jobs=n_jobs)
    scaling, logistic = (SimpleImputer(), StandardScaler()), LogisticRegression(max_iter=1000)
    if name == "logistic":
        return make_pipeline(*scaling, logistic)
    sizes = [k for k in (5, 20, 100, 500, 2000) if k < n_columns] + ["all"]
    selecting = make_pipeline(*scaling, VarianceThreshold(), SelectKBest(), logistic)
    return GridSearchCV(selecting, {"selectkbest__k": sizes}, cv=3)


def as_numbers(X: pd.DataFrame, model: str) -> np.ndarray:
    """Text as codes for the trees and as indicators for the linear peers."""
    if len(X.select_dtypes("number").columns) == X.shape[1]:
        return X.to_numpy(np.float64)
    encoder = OrdinalEncoder() if model in ("forest", "lightgbm") else OneHotEncoder(sparse_output=False)
    text = make_column_selector(dtype_exclude="number")
    return make_column_transformer((encoder, text), remainder="passthrough").fit_transform(X)


def measure(model: str, X: pd.DataFrame, y: np.ndarray, fold: int, n_jobs: int) -> float:
    train, test = outer_folds(y)[fold]
    if model == "ours":
        fitted = dsub_dask.DeterministicSubspaceClassifier(n_jobs=n_jobs).fit(X.iloc[train], y[train])
        return fitted.score(X.iloc[test], y[test])
    values = as_numbers(X, model)
    fitted = peer(model, len(train), values.shape[1], n_jobs).fit(values[train], y[train])
    return fitted.score(values[test], y[test])


@functools.cache
def source_hash() -> str:
    paths = sorted(Path(dsub_dask.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]


def result_path(name: str, model: str, fold: int) -> Path:
    return SCRATCH / "accuracy" / (f"ours-{source_hash()}" if model == "ours" else model) / f"{name}-{fold}"


def run_group(group: str, options: argparse.Namespace) -> None:
    print(f"\n{group + f', {options.folds} of 10 folds':<26}", *(f"{model:>9}" for model in options.models))
    table = []
    for name, load in data_sets(group).items():
        load, results = functools.cache(load), np.full((len(options.models), options.folds), np.nan)
        for place, fold in np.ndindex(results.shape):
            path = result_path(name, options.models[place], fold)
            if not path.exists() and not options.cached:
                accuracy = measure(options.models[place], *load(), fold, options.jobs)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(repr(float(accuracy)))
            results[place, fold] = 100 * float(path.read_text()) if path.exists() else np.nan
        table.append(results.mean(axis=1))
        print(f"{name:<26}", *(f"{value:9.2f}" for value in table[-1]), flush=True)
    means = dict(zip(options.models, np.mean(table, axis=0), strict=True))
    print(f"{'mean':<26}", *(f"{value:9.2f}" for value in means.values()))
    rivals, target = TARGETS[group]
    lead = means.get("ours", np.nan) - np.max([means.get(rival, np.nan) for rival in rivals])
    if not np.isnan(lead):
        print(f"lead {lead:+.2f} points (target {target:+g}: {'met' if lead >= target else 'MISSED'})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="wide, sparse or paper; by default all")
    parser.add_argument(
        "--folds", type=int, default=10, choices=range(1, 11), metavar="N", help="the first N"
    )
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--jobs", type=int, default=-1, help="threads for each fit")
    parser.add_argument("--cached", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(TARGETS):
        parser.error(f"no such group: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore")  # The peers warn of rare classes, constant columns and slow convergence.
    for group in options.groups or TARGETS:
        run_group(group, options)


if __name__ == "__main__":
    main()
