"""RaSE: accuracy on its paper's Model 1 and beside DS, speed against NumPy, and a very wide table.

python benchmarks/rase.py [model1 | initial | joint | wide | speed | memory]...

`wide` reads the folder ``wide`` in ``DSUB_TEST_DATA``; ``DSUB_BENCH_SETS`` may name some of its sets.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from harness import CORES, SCRATCH, PeakMemory, best_time, chosen, read_arrays, report, write_table
from scipy.signal import lfilter
from sklearn.model_selection import StratifiedKFold, cross_val_score
from threadpoolctl import threadpool_limits

from dsub_dask import DeterministicSubspaceClassifier, RaSEClassifier

SIGNAL = [0, 1, 4]


def model_one(n_rows: int, n_columns: int, seed: int):
    """Covariance 0.5^|i-j|, and means that differ along features 1, 2 and 5. The Bayes error is 10.0%."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=n_rows)
    noise = random.normal(size=(n_rows, n_columns))
    noise[:, 1:] *= math.sqrt(0.75)
    gap = 0.556 * np.array([3, 1.5, 2]) @ 0.5 ** np.abs(np.arange(n_columns) - np.array(SIGNAL)[:, None])
    return lfilter([1], [1, -0.5], noise) + y[:, None] * gap, y


def paired(n_rows: int, n_columns: int, seed: int):
    """The class is the sign of the correlation within three pairs of columns; alone, each is pure noise."""
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(n_rows, n_columns)), random.integers(2, size=n_rows)
    X[:, 1:6:2] = 0.8 * (2 * y[:, None] - 1) * X[:, 0:6:2] + 0.6 * X[:, 1:6:2]
    return X, y


def held_out(models: dict, generate, n_rows: int, n_columns: int, n_draws: int, n_test: int = 10_000) -> None:
    """The error of each model over `n_draws` training sets, on one test set."""
    test = generate(n_test, n_columns, 10**6)
    for name, model in models.items():
        errors, found = [], 0
        for seed in range(n_draws):
            errors.append(100 * (1 - model.fit(*generate(n_rows, n_columns, seed)).score(*test)))
            found += sorted(np.argsort(-model.feature_importances_, kind="stable")[:3]) == SIGNAL
        print(
            f"{generate.__name__} {n_rows} x {n_columns}  {name:<24} error {np.mean(errors):5.2f}%",
            f"sd {np.std(errors, ddof=1):.2f}",
            f" 1, 2 and 5 first in {found} of {n_draws}" if generate is model_one else "",
            flush=True,
        )


def by_start(estimator: str = "lda") -> dict:
    starts = ("uniform", "mutual_info", "correlation")
    return {f"{estimator}, {start}": RaSEClassifier(estimator, initial_weights=start) for start in starts}


def model1() -> None:
    for n_rows in (200, 1000):
        held_out(by_start(), model_one, n_rows, 400, 20, 50_000)


def initial() -> None:
    held_out(by_start(), model_one, 200, 10_000, 10, 4000)
    held_out(by_start(), model_one, 200, 100_000, 5, 2000)


def joint() -> None:
    deterministic = {
        "DS": DeterministicSubspaceClassifier(),
        "DS qda": DeterministicSubspaceClassifier("qda"),
    }
    held_out(by_start("qda") | deterministic, paired, 200, 200, 3)


def wide() -> None:
    models = by_start() | {"DS": DeterministicSubspaceClassifier()}
    folder, names = Path(os.environ["DSUB_TEST_DATA"], "wide"), os.environ.get("DSUB_BENCH_SETS", "").split()
    folds = StratifiedKFold(2, shuffle=True, random_state=0)
    print(f"{'':<16}", *(f"{name:>17}" for name in models))
    for name in names or sorted(path.stem for path in folder.glob("*.parquet")):
        X, y = read_arrays(folder / f"{name}.parquet", "target")
        scores = [cross_val_score(model, X, y, cv=folds, error_score="raise") for model in models.values()]
        print(f"{name:<16}", *(f"{100 * score.mean():17.1f}" for score in scores), flush=True)


def looped_search(covariance, gap, price, weights, max_size, n_candidates, random):
    """One member's best candidate, judging one at a time."""
    best, least = None, np.inf
    for size in random.integers(1, max_size + 1, n_candidates):
        picks = random.choice(len(gap), size, replace=False, p=weights)
        value = price * size - gap[picks] @ np.linalg.solve(covariance[np.ix_(picks, picks)], gap[picks])
        if value < least:
            best, least = picks, value
    return best


def batched_search(covariance, gap, price, weights, max_size, n_candidates, random):
    """The same with one race of exponentials for all draws, and one stacked solve for each size."""
    sizes = random.integers(1, max_size + 1, n_candidates)
    times = random.standard_exponential((n_candidates, len(gap)), np.float32) / weights.astype(np.float32)
    best, least = None, np.inf
    for size in np.unique(sizes):
        picks = np.argpartition(times[sizes == size], size - 1, axis=1)[:, :size]
        solved = np.linalg.solve(covariance[picks[:, :, None], picks[:, None, :]], gap[picks][:, :, None])
        values = price * size - (solved[:, :, 0] * gap[picks]).sum(axis=1)
        if values.min() < least:
            best, least = picks[values.argmin()], values.min()
    return best


def numpy_rase(X, y, search, threads: int, n_members: int, n_candidates: int):
    """Two rounds on a covariance computed once, and the members' coefficients; no threshold."""
    n_rows, d = X.shape
    means = np.array([X[y == c].mean(axis=0) for c in (0, 1)])
    residuals, gap = X - means[y], means[1] - means[0]
    covariance, price = residuals.T @ residuals / n_rows, math.log(math.log(n_rows)) / math.sqrt(n_rows)
    weights = np.ones(d)
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        for iteration in range(2):
            problem = (
                covariance,
                gap,
                price,
                weights / weights.sum(),
                min(math.isqrt(n_rows), d),
                n_candidates,
            )
            randoms = np.random.default_rng(iteration).spawn(n_members)
            subspaces = [job.result() for job in [pool.submit(search, *problem, own) for own in randoms]]
            shares = np.bincount(np.concatenate(subspaces), minlength=d) / n_members
            weights = np.where(shares >= 0.1 / math.log(d), shares, 0.1 / d)
    return [np.linalg.solve(covariance[np.ix_(picks, picks)], gap[picks]) for picks in subspaces]


def speed(n_members: int = 200, n_candidates: int = 500) -> None:
    X, y = model_one(200, 400, 0)
    model = RaSEClassifier("lda", n_members, n_candidates, n_jobs=CORES).fit(X, y)
    ours, _ = best_time(lambda: model.fit(X, y), repeats=5)
    for name, search, target in (("a NumPy loop", looped_search, 20), ("batched NumPy", batched_search, 5)):
        # The peer gets the better of one thread and all of them.
        peer = min(
            best_time(partial(numpy_rase, X, y, search, threads, n_members, n_candidates))[0]
            for threads in {1, CORES}
        )
        report(f"RaSE, Model 1, 200 x 400, against {name}", ours, peer, target)


def memory(n_rows: int = 2000, n_columns: int = 100_000) -> None:
    from distributed import Client, LocalCluster

    path = SCRATCH / f"rase-{n_rows}x{n_columns}.parquet"
    if not path.exists():
        X, y = model_one(n_rows, 100, 0)
        noise = np.random.default_rng(1).standard_normal((n_columns - 100, n_rows), np.float32)
        write_table(path, np.concatenate([X.T.astype(np.float32), noise]).T, y, use_dictionary=False)
        del noise
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GB"}
    with (
        LocalCluster(**workers, **loopback, worker_dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
        PeakMemory() as peak,
    ):
        pids = set(client.run(os.getpid).values())
        seconds, model = best_time(lambda: RaSEClassifier().fit(path, "y"), repeats=1)
        restarted = len(pids - set(client.run(os.getpid).values()))
    first = np.argsort(-model.feature_importances_, kind="stable")[:3] + 1
    largest = max(peak.each.get(pid, 0) for pid in pids) / 1e9
    print(
        f"RaSE, {n_rows:,} x {n_columns:,} on 2 workers of 2 GB: {seconds:.1f} s, largest worker "
        f"{largest:.2f} GB, {restarted} restarted, first features {first}"
    )


if __name__ == "__main__":
    chosen({case.__name__: case for case in (model1, initial, joint, wide, speed, memory)})
