"""Every public function and command, learner and method, beside its peer, on four unusual tables.

    python benchmarks/sweep.py [learners | methods | functions | pages | cluster | commands | startup]...

DSUB_BENCH_TABLES may name some of: small, wide, tall, text. A ratio under 2 is followed by its floor, if
`sweep_floors` has one for the job. The ratios under 2 are listed again at the end.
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
import sweep_floors as floors
import sweep_pages
import sweep_peers as theirs
from fitting import cross_validate_columns, select_with_numpy
from harness import CORES, SCRATCH, best_time, chosen, report
from peers import peer_learner
from rase import batched_search, numpy_rase
from sweep_tables import TABLES, table_path

import dsub_dask
from dsub_dask.analysis import plots
from dsub_dask.analysis.drawing import png_bytes
from dsub_dask.analysis.report import write_report
from dsub_dask.cli.running import RunOptions
from dsub_dask.learners.table import LEARNERS

NAMES = os.environ.get("DSUB_BENCH_TABLES", "").split() or list(TABLES)
MODEL, SCORED = SCRATCH / "sweep.dsub", SCRATCH / "sweep-ours.parquet"
PREDICTED_ROWS = 300
TARGET = 2

RESULTS: list[tuple[float, str]] = []
PEER_TIMES: dict[str, float] = {}


def compare(title: str, ours, peer, floor=None, on_cluster: bool = False) -> None:
    """Our first call may compile, and the peer's may start processes; a slow peer runs only once.

    The peer of a job on a cluster is the same as on threads: it needs no cluster.
    """
    ours()
    our_time = best_time(ours, 5, 0.5)[0]
    if title not in PEER_TIMES:
        PEER_TIMES[title] = best_time(peer, 4, 2.5)[0]
    peer_time, note = PEER_TIMES[title], ""
    if on_cluster:
        title += ", cluster"
    if peer_time < TARGET * our_time and (floor or on_cluster):
        least = floors.on_cluster(ours) if on_cluster else best_time(floor, 5, 2.5)[0]
        note = f"floor {least:.4f} s allows {peer_time / least:.1f}x"
    RESULTS.append((peer_time / our_time, f"{title}  {note}"))
    report(title, our_time, peer_time, note=note)


def sources():
    for name in NAMES:
        yield f"{name}, memory", pd.read_parquet(table_path(name))
        yield f"{name}, Parquet", table_path(name)


def ensemble(learner: str = "tree"):
    return dsub_dask.DeterministicSubspaceClassifier(learner, theirs.MEMBERS, alpha=0.5)


def fit_and_predict(fit, data, rows: pd.DataFrame) -> None:
    fit(data).predict(rows)


def learners(on_cluster: bool = False) -> None:
    for title, data in sources():
        rows = theirs.split(data)[0][:PREDICTED_ROWS]
        for learner in LEARNERS:
            fits = partial(ensemble(learner).fit, y="y"), partial(theirs.fit, learner=learner)
            sides = (partial(fit_and_predict, fit, data, rows) for fit in fits)
            compare(f"{learner}: {title}", *sides, on_cluster=on_cluster)


def rase_in_numpy(data) -> None:
    X, y = theirs.numbers(data)
    numpy_rase(X, y % 2, batched_search, 1, theirs.MEMBERS, 500)


def methods(on_cluster: bool = False) -> None:
    default = dsub_dask.DeterministicSubspaceClassifier()
    random = dsub_dask.RandomSubspaceClassifier(n_estimators=theirs.MEMBERS)
    rase = dsub_dask.RaSEClassifier(n_estimators=theirs.MEMBERS)
    for title, data in sources():
        halved = theirs.split(data)[1] % 2  # RaSE's peer takes two classes.
        features = data.drop(columns="y") if "memory" in title else dsub_dask.ParquetSource(data, ["y"])
        jobs = {
            "default fit": (partial(default.fit, data, "y"), partial(theirs.forest, data)),
            "random subspaces": (partial(random.fit, data, "y"), partial(theirs.fit, data)),
            "RaSE": (
                partial(rase.fit, features, halved),
                partial(rase_in_numpy, data),
                floors.candidate_factors(theirs.split(data)[0], 2 * theirs.MEMBERS * 500),
            ),
        }
        for job, sides in jobs.items():
            compare(f"{job}: {title}", *sides, on_cluster=on_cluster)


def accuracy_loop(data):
    return cross_validate_columns(peer_learner("tree"), *theirs.numbers(data))


def study(folder: Path) -> None:
    grid = {"learners": ["nb"], "measures": ["mutual_info"], "alphas": [0.2, 0.8]}
    with tempfile.TemporaryDirectory() as output:
        dsub_dask.study(folder, output, n_estimators=[theirs.MEMBERS], max_features="auto", **grid)


def task_jobs(data, model, peer) -> dict:
    """Those that run on threads and on a cluster alike."""
    quality, reading = (
        partial(dsub_dask.feature_quality, data, "y"),
        partial(floors.values_in_task, data),
    )
    grid = {"estimator__max_depth": [4, 8]}
    jobs = {
        "check": (partial(dsub_dask.check, data, "y"), partial(theirs.check, data), reading),
        "correlation": (partial(quality, "correlation"), partial(theirs.correlation, data), reading),
        "accuracy quality": (partial(quality, "accuracy"), partial(accuracy_loop, data)),
        "rank": (partial(dsub_dask.rank, data, "y"), partial(theirs.rank, data)),
        "evaluate": (
            partial(dsub_dask.evaluate, ensemble(), data, "y", cv=3),
            partial(theirs.evaluate, data),
        ),
        "tune": (partial(dsub_dask.tune, ensemble(), data, "y", grid, cv=2), partial(theirs.tune, data)),
    }
    if isinstance(data, Path):
        scoring = partial(dsub_dask.score_parquet, model, data, SCORED, overwrite=True)
        jobs["score_parquet"] = scoring, partial(theirs.score_file, peer, data), reading
    return jobs


def local_jobs(data, model, peer) -> dict:
    reading = partial(floors.values, data)
    jobs = {
        "predict_proba": (partial(model.predict_proba, data), partial(theirs.shares, peer, data), reading),
        "member_votes": (partial(model.member_votes, data), partial(theirs.votes, peer, data), reading),
        "score": (partial(model.score, data, "y"), lambda: peer.score(*theirs.split(data)), reading),
    }
    if isinstance(data, Path):
        selection = np.nan_to_num(model.feature_quality_), theirs.MEMBERS, model.max_features_, 0.5
        saving, loading = floors.array_file(model)
        jobs |= {
            "select_subspaces": [
                partial(f, *selection) for f in (dsub_dask.select_subspaces, select_with_numpy)
            ],
            "save": (partial(model.save, MODEL), partial(theirs.save, peer), saving),
            "load": (partial(dsub_dask.load, MODEL), theirs.load, loading),
        }
    return jobs


def functions(on_cluster: bool = False) -> None:
    for title, data in sources():
        fitted = data, ensemble().fit(data, "y"), theirs.fit(data)
        for job, sides in (task_jobs(*fitted) | ({} if on_cluster else local_jobs(*fitted))).items():
            compare(f"{job}: {title}", *sides, on_cluster=on_cluster)
    path = table_path("text")
    sides = partial(study, path.parent), partial(theirs.study, path)
    compare("study: text, Parquet", *sides, on_cluster=on_cluster)


def pages() -> None:
    """Each plot as far as its PNG, and the report that holds them all."""
    for name in NAMES:
        frame = pd.read_parquet(table_path(name))
        model = dsub_dask.DeterministicSubspaceClassifier().fit(frame, "y")
        evaluation, peer = dsub_dask.evaluate(model, frame, "y"), sweep_pages.Pages(model, frame)
        figures = []
        for plot in sweep_pages.PLOTS:
            draw = partial(getattr(plots, plot), evaluation if plot == "plot_confusion" else model)
            figures.append(draw())
            sides = (lambda draw=draw: png_bytes(draw())), partial(peer.png, plot), floors.blank(figures[-1:])
            compare(f"{plot}: {name}", *sides)
        ours = partial(write_report, model, SCRATCH / "sweep.html", evaluation)
        compare(f"write_report: {name}", ours, peer.report, floors.blank(figures))


def cluster() -> None:
    with RunOptions(workers=CORES).connected():
        for case in (learners, methods, functions):
            case(on_cluster=True)


def python(*arguments):
    call = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, call, check=True, capture_output=True, cwd=Path(__file__).parent)


def command(job: str, title: str, ours, script: str) -> None:
    peer = python("-c", f"from sweep_peers import *; {script}")
    compare(f"dsub-dask {job}: {title}", ours, peer, python("sweep_start.py", job))


def study_command(folder: Path) -> None:
    grid = "--learners", "nb", "--measures", "mutual_info", "--alphas", "0.2,0.8", "--max-features", "auto"
    with tempfile.TemporaryDirectory() as output:
        python("-m", "dsub_dask", "study", folder, "-o", output, "-k", theirs.MEMBERS, *grid)()


def commands() -> None:
    options = "--label", "y", "--estimator", "tree", "--alpha", 0.5, "-k", theirs.MEMBERS
    for name in NAMES:
        path = table_path(name)
        jobs = {
            "fit": ((path, *options, "-o", MODEL), "save(fit({}))"),
            "predict": ((MODEL, path, "-o", SCORED, "--overwrite"), "score_file(load(), {})"),
            "inspect": ((MODEL,), "print(load())"),
            "check": ((path, "--label", "y"), "check({})"),
            "rank": ((path, "--label", "y"), "rank({})"),
            "evaluate": ((path, *options, "--cv", 3), "evaluate({})"),
            "tune": (
                (path, *options, "--cv", 2, "--grid", "estimator__max_depth=4,8", "-o", MODEL),
                "tune({})",
            ),
        }
        for job, (arguments, script) in jobs.items():
            command(job, name, python("-m", "dsub_dask", job, *arguments), script.format(repr(str(path))))
    path = table_path("text")
    command("study", "text", partial(study_command, path.parent), f"study({str(path)!r})")
    command("demo", "digits", python("-m", "dsub_dask", "demo"), "demo()")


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
    cases = learners, methods, functions, pages, cluster, commands, startup
    chosen({case.__name__: case for case in cases})
    low = sorted(result for result in RESULTS if result[0] < TARGET)
    print(f"\n{len(RESULTS) - len(low)} of {len(RESULTS)} ratios are at least {TARGET}x")
    print(*(f"{ratio:6.2f}x  {title}" for ratio, title in low), sep="\n")
