"""Batch scoring, Parquet to Parquet, against `dask.dataframe` with dask-ml's `ParallelPostFit`.

The peer wraps the matching `BaggingClassifier`, with our k and n. Cases: tall, wide, memory, in_memory.
"""

import os
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from harness import CORES, SCRATCH, best_time, chosen, classification, report, write_table
from learners import ensemble
from peers import bagging, peer_learner

from dsub_dask import score_parquet

LEARNERS = ("tree", "nb", "ridge")
TRAINING_ROWS = 5000


def training_set(n_columns: int):
    X, y = classification(TRAINING_ROWS, n_columns)
    return pd.DataFrame(X.astype(np.float32)).add_prefix("f"), y


def new_rows(n_rows: int, n_columns: int, n_files: int):
    """Training rows with fresh noise, as float32 files with pyarrow's defaults."""
    folder = SCRATCH / f"score-{n_rows}x{n_columns}"
    if not (folder / f"part.{n_files - 1}.parquet").exists():
        X, random = training_set(n_columns)[0].to_numpy(), np.random.default_rng(0)
        for index in range(n_files):
            rows = X[random.integers(len(X), size=n_rows // n_files)]
            rows += random.standard_normal(rows.shape, np.float32)
            write_table(folder / f"part.{index}.parquet", rows, np.arange(len(rows)))
    return folder


def both_fitted(name: str, n_columns: int):
    X, y = training_set(n_columns)
    ours = ensemble(name).fit(X, y)
    return ours, bagging(peer_learner(name, ours.max_features_, len(y)), ours.max_features_).fit(X, y)


def score_with_dask_ml(model, folder) -> None:
    import dask.dataframe as dd
    from dask_ml.wrappers import ParallelPostFit

    frame = dd.read_parquet(folder)
    # Dask spreads the files over the cores, so the model itself takes one.
    wrapped = ParallelPostFit(model.set_params(n_jobs=1), predict_meta=np.zeros(1, np.int64))
    predictions = dd.from_dask_array(wrapped.predict(frame.drop(columns="y")), "prediction")
    predictions.to_frame().to_parquet(SCRATCH / "scored-by-peer", overwrite=True)


def decode(folder, columns: list[str]) -> None:
    def one(path) -> None:
        file = pq.ParquetFile(path)
        for start in range(0, len(columns), 100):  # Much quicker than one read of a very wide table.
            file.read(columns[start : start + 100], use_threads=False)

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(one, folder.iterdir()))


def files(n_rows: int, n_columns: int, n_files: int, target: float) -> None:
    folder = new_rows(n_rows, n_columns, n_files)
    for name in LEARNERS:
        ours, peer = both_fitted(name, n_columns)
        our_time, _ = best_time(
            partial(score_parquet, ours, folder, SCRATCH / "scored", overwrite=True), 4, 10
        )
        used = ours.feature_names_in_[np.unique(ours.subspaces_)].tolist()
        bare, _ = best_time(partial(decode, folder, used))
        peer_time, _ = best_time(partial(score_with_dask_ml, peer, folder), 1)
        note = f"{our_time / bare:.1f}x pyarrow's decoding of the {len(used):,} columns used"
        report(f"score {name}, {n_rows:,} x {n_columns:,}", our_time, peer_time, target, note)


def memory() -> None:
    """The command's peak, from the kernel's own account of the process."""
    model = SCRATCH / "scoring.dsub"
    ensemble("tree").fit(*training_set(100)).save(model)
    script = (
        "import sys; from dsub_dask.cli.main import run; assert not run(sys.argv[1:]);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )

    def peak(folder) -> float:
        command = ["predict", model, folder, "-o", SCRATCH / "scored", "--overwrite", "--proba", "--quiet"]
        return int(subprocess.check_output([sys.executable, "-c", script, *command])) / 1000

    short, tall, taller = new_rows(200_000, 100, 2), new_rows(2_000_000, 100, 2), SCRATCH / "score-tenfold"
    if not taller.exists():
        for copy in range(10):
            shutil.copytree(tall, taller / str(copy), copy_function=os.link)
    _, least, usual, tenfold = map(peak, (short, short, tall, taller))  # The first run may compile.
    print(
        f"peak memory: {usual:.0f} MB at 2,000,000 rows, {tenfold:.0f} MB at 20,000,000; "
        f"{tenfold / usual:.2f}x (target at most 1.2x); {least:.0f} MB at 200,000, in row groups of 100,000"
    )


def in_memory() -> None:
    X = pd.read_parquet(new_rows(200_000, 100, 2)).drop(columns="y")
    for name in LEARNERS:
        ours, peer = both_fitted(name, 100)
        for rows, target in ((X[:1], 10), (X[:100_000], 3)):
            our_time, _ = best_time(partial(ours.predict, rows), 20, 1)
            # The peer gets the better of one job and all cores.
            peer_time = min(
                best_time(partial(peer.set_params(n_jobs=jobs).predict, rows), 20, 1)[0]
                for jobs in (1, CORES)
            )
            report(f"predict {name}, {len(rows):,} x 100 in memory", our_time, peer_time, target)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    chosen(
        {
            "tall": partial(files, 2_000_000, 100, 2, 4),
            "wide": partial(files, 50_000, 5_000, 2, 10),
            "memory": memory,
            "in_memory": in_memory,
        }
    )
