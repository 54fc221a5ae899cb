"""Every public function and command, learner and method, beside its peer, on four unusual tables.

    python benchmarks/sweep.py [learners | methods | functions | cluster | commands | startup]...

DSUB_BENCH_TABLES may name some of: small, wide, tall, text. The worst ratios are listed again at the end.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import sweep_peers as theirs
from fitting import cross_validate_columns, select_with_numpy
from harness import CORES, SCRATCH, best_time, chosen, report
from peers import peer_learner
from rase import batched_search, numpy_rase
from sweep_tables import TABLES, table_path

import dsub_dask
from dsub_dask.cli.running import RunOptions
from dsub_dask.learners.table import LEARNERS

NAMES = os.environ.get("DSUB_BENCH_TABLES", "").split() or list(TABLES)
MODEL, SCORED = SCRATCH / "sweep.dsub", SCRATCH / "sweep-ours.parquet"
PREDICTED_ROWS = 300
RATIOS: dict[str, float] = {}


def compare(title: str, ours, peer) -> None:
    """Our first call may compile, and the peer's may start processes; a slow peer runs only once."""
    ours()
    our_time, peer_time = best_time(ours, 3, 0.5)[0], best_time(peer, 4, 2.5)[0]
    RATIOS[title] = peer_time / our_time
    report(title, our_time, peer_time)


def sources():
    for name in NAMES:
        yield f"{name}, memory", pd.read_parquet(table_path(name))
        yield f"{name}, Parquet", table_path(name)


def ensemble(learner: str = "tree"):
    return dsub_dask.DeterministicSubspaceClassifier(learner, theirs.MEMBERS, alpha=0.5)


def fit_and_predict(fit, data, rows: pd.DataFrame) -> None:
    fit(data).predict(rows)


def learners(where: str = "threads", names=LEARNERS) -> None:
    for name in NAMES:
        path = table_path(name)
        rows = theirs.split(path)[0][:PREDICTED_ROWS]
        for learner in names:
            fits = partial(ensemble(learner).fit, y="y"), partial(theirs.fit, learner=learner)
            title = f"fit and predict {learner}: {name}, {where}"
            compare(title, *(partial(fit_and_predict, fit, path, rows) for fit in fits))


def rase_in_numpy(data) -> None:
    X, y = theirs.numbers(data)
    numpy_rase(X, y % 2, batched_search, 1, theirs.MEMBERS, 500)


def methods() -> None:
    default = dsub_dask.DeterministicSubspaceClassifier()
    random = dsub_dask.RandomSubspaceClassifier(n_estimators=theirs.MEMBERS)
    for title, data in sources():
        compare(f"default fit: {title}", partial(default.fit, data, "y"), partial(theirs.forest, data))
        compare(f"random subspaces: {title}", partial(random.fit, data, "y"), partial(theirs.fit, data))
        if isinstance(data, pd.DataFrame):  # The peer takes two classes.
            halved = data.assign(y=data["y"] % 2)
            rase = dsub_dask.RaSEClassifier(n_estimators=theirs.MEMBERS)
            compare(f"RaSE: {title}", partial(rase.fit, halved, "y"), partial(rase_in_numpy, halved))


def accuracy_loop(data):
    return cross_validate_columns(peer_learner("tree"), *theirs.numbers(data))


def predict_with_peer(model, data):
    return model.predict_proba(theirs.split(data)[0])


def shared_jobs(data) -> dict:
    """Those that run on threads and on a cluster alike."""
    grid = {"estimator__max_depth": [4, 8]}
    return {
        "rank": (partial(dsub_dask.rank, data, "y"), partial(theirs.rank, data)),
        "evaluate": (
            partial(dsub_dask.evaluate, ensemble(), data, "y", cv=3),
            partial(theirs.evaluate, data),
        ),
        "tune": (partial(dsub_dask.tune, ensemble(), data, "y", grid, cv=2), partial(theirs.tune, data)),
    }


def scoring_job(model, peer, path: Path) -> tuple:
    ours = partial(dsub_dask.score_parquet, model, path, SCORED, overwrite=True)
    return ours, partial(theirs.score_file, peer, path)


def study_by_fits(data) -> None:
    """The study's ensembles for `nb`, each fitted on its own, with subspaces that cost nothing to choose."""
    X, y = theirs.split(data)
    for _ in range(10 * 3):
        theirs.ensemble(X[::2], y[::2], "nb").fit(X[::2], y[::2]).predict(X[1::2])


def study(folder: Path) -> None:
    grid = {"learners": ["nb"], "measures": ["mutual_info"], "alphas": [0.2, 0.8]}
    with tempfile.TemporaryDirectory() as output:
        dsub_dask.study(folder, output, n_estimators=[theirs.MEMBERS], max_features="auto", **grid)


def functions() -> None:
    for title, data in sources():
        model, peer = ensemble().fit(data, "y"), theirs.fit(data)
        quality = partial(dsub_dask.feature_quality, data, "y")
        jobs = {"predict_proba": (partial(model.predict_proba, data), partial(predict_with_peer, peer, data))}
        if isinstance(data, Path):
            jobs |= shared_jobs(data) | {
                "check": (partial(dsub_dask.check, data, "y"), partial(theirs.check, data)),
                "score_parquet": scoring_job(model, peer, data),
                "save": (partial(model.save, MODEL), partial(theirs.save, peer)),
                "load": (partial(dsub_dask.load, MODEL), theirs.load),
            }
        else:
            selection = np.nan_to_num(model.feature_quality_), theirs.MEMBERS, model.max_features_, 0.5
            jobs |= {
                "correlation": (partial(quality, "correlation"), partial(theirs.correlation, data)),
                "accuracy quality": (partial(quality, "accuracy"), partial(accuracy_loop, data)),
                "select_subspaces": tuple(
                    partial(select, *selection) for select in (dsub_dask.select_subspaces, select_with_numpy)
                ),
            }
        for job, sides in jobs.items():
            compare(f"{job}: {title}", *sides)
    path = table_path("text")
    compare("study: text, Parquet", partial(study, path.parent), partial(study_by_fits, path))


def cluster() -> None:
    with RunOptions(workers=CORES).connected():
        learners("cluster", ("tree", "nb", "ridge"))
        for name in NAMES:
            path = table_path(name)
            scoring = scoring_job(ensemble().fit(path, "y"), theirs.fit(path), path)
            for job, sides in (shared_jobs(path) | {"score_parquet": scoring}).items():
                compare(f"{job}: {name}, cluster", *sides)


def python(*arguments):
    call = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, call, check=True, capture_output=True, cwd=Path(__file__).parent)


def commands() -> None:
    options = "--label", "y", "--estimator", "tree", "--alpha", 0.5, "-k", theirs.MEMBERS
    for name in NAMES:
        path = table_path(name)
        jobs = {
            "fit": ((path, *options, "-o", MODEL), "save(fit(path))"),
            "predict": ((MODEL, path, "-o", SCORED, "--overwrite"), "score_file(load(), path)"),
            "inspect": ((MODEL,), "print(load())"),
            "check": ((path, "--label", "y"), "check(path)"),
            "rank": ((path, "--label", "y"), "rank(path)"),
            "evaluate": ((path, *options, "--cv", 3), "evaluate(path)"),
            "tune": (
                (path, *options, "--cv", 2, "--grid", "estimator__max_depth=4,8", "-o", MODEL),
                "tune(path)",
            ),
        }
        for job, (arguments, script) in jobs.items():
            peer = python("-c", f"from sweep_peers import *; path = {str(path)!r}; {script}")
            compare(f"dsub-dask {job}: {name}", python("-m", "dsub_dask", job, *arguments), peer)


def startup() -> None:
    path = table_path("small")
    ensemble().fit(path, "y").save(MODEL)
    predict = "predict", MODEL, path, "-o", SCORED, "--overwrite"
    for arguments, modules, most in ((["--help"], "numpy", 3), (predict, "sklearn.ensemble, pyarrow", 1)):
        ours, _ = best_time(python("-m", "dsub_dask", *arguments), 8, 30)
        peer, _ = best_time(python("-c", f"import {modules}"), 8, 30)
        report(f"dsub-dask {arguments[0]} against import {modules}", ours, peer, round(1 / most, 2))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    chosen({case.__name__: case for case in (learners, methods, functions, cluster, commands, startup)})
    low = sorted((ratio, title) for title, ratio in RATIOS.items() if ratio < 2)
    print(f"\n{len(RATIOS) - len(low)} of {len(RATIOS)} ratios are at least 2x")
    print(*(f"{ratio:6.2f}x  {title}" for ratio, title in low), sep="\n")
