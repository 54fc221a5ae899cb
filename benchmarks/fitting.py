"""Fitting, quality scoring and selection against their peers. Both sides start from the same Parquet file.

Cases: tree, lightgbm, nb, quality, selection, memory, first_run.
"""

import json
import os
import subprocess
import sys
import tempfile

import numpy as np
from harness import CORES, PeakMemory, best_time, chosen, read_arrays, report, train_and_test
from peers import bagging, peer_learner

TREE_SHAPE, NB_SHAPE = (10_000, 1_000), (20_000, 2_000)


def fit_ours(learner, path):
    from dsub_dask import DeterministicSubspaceClassifier

    model = DeterministicSubspaceClassifier(learner, 50, max_features=0.5, alpha=0.5, quality="accuracy")
    return model.fit(path, "y")


def fit_bagging(learner, path):
    return bagging(peer_learner(learner), 0.5).fit(*read_arrays(path))


def fit_lightgbm(_, path):
    from lightgbm import LGBMClassifier

    forest = {"boosting_type": "rf", "colsample_bytree": 0.5, "num_leaves": 1024}
    return LGBMClassifier(n_estimators=50, **forest, n_jobs=CORES, verbose=-1).fit(*read_arrays(path))


def compare_fits(learner, shape, fit_peer, target):
    train, test = train_and_test(*shape)
    ours, model = best_time(lambda: fit_ours(learner, train), patience=20)
    peer, theirs = best_time(lambda: fit_peer(learner, train), patience=20)
    note = f"accuracy {model.score(test, 'y'):.3f} against {theirs.score(*read_arrays(test)):.3f}"
    report(f"fit {learner}, {shape[0]:,} x {shape[1]:,}, {type(theirs).__name__}", ours, peer, target, note)


def cross_validate_columns(estimator, X, y):
    """The loop, with the columns shared out among one process for each core."""
    from joblib import Parallel, delayed
    from sklearn.model_selection import cross_val_score

    def loop(block):
        return [cross_val_score(estimator, column[:, None], y, cv=2).mean() for column in block]

    return np.concatenate(Parallel(CORES)(delayed(loop)(block) for block in np.array_split(X.T, 4 * CORES)))


def quality():
    from sklearn.feature_selection import mutual_info_classif

    from dsub_dask import feature_quality

    for shape, target in ((TREE_SHAPE, 50), ((100, 10_000), 200)):
        path, _ = train_and_test(*shape)
        size = f"{shape[0]:,} x {shape[1]:,}"
        for name in ("tree", "nb"):
            ours, found = best_time(lambda p=path, n=name: feature_quality(p, "y", "accuracy", n), 7)
            peer, wanted = best_time(
                lambda p=path, n=name: cross_validate_columns(peer_learner(n), *read_arrays(p))
            )
            note = f"largest difference {np.abs(found - wanted).max():.2g}"
            report(f"accuracy quality, {name}, {size}", ours, peer, target, note)
        ours, _ = best_time(lambda p=path: feature_quality(p, "y", "mutual_info"), 7)
        peer, _ = best_time(lambda p=path: mutual_info_classif(*read_arrays(p), n_jobs=CORES))
        report(f"mutual_info, {size}", ours, peer, 50)


def select_with_numpy(scores, k, n, alpha):
    """One vectorised pass over all features for each step, with the overlaps kept up to date."""
    held, count = np.zeros((k, len(scores)), bool), np.zeros(len(scores), np.int64)
    overlap, subspaces = np.zeros((k, k), np.int64), np.empty((k, n), np.int64)
    np.fill_diagonal(overlap, -1)

    def scaled(values):
        low, high = values.min(), values.max()
        return (values - low) / (high - low) if high > low else 0.5

    for r in range(n):
        for j in range(k):
            free = np.flatnonzero(~held[j])
            near = held[overlap[j] == overlap[j].max()].any(axis=0)
            penalty = count[free] * (r + 1) + near[free] * (k - 1)
            best = free[np.argmax(alpha * scaled(scores[free]) + (1 - alpha) * scaled(-penalty))]
            overlap[j] += held[:, best]
            overlap[:, j] += held[:, best]
            held[j, best], subspaces[j, r] = True, best
            count[best] += 1
    return subspaces


def selection():
    from dsub_dask import select_subspaces

    scores = np.random.default_rng(0).random(10_000)
    ours, found = best_time(lambda: select_subspaces(scores, 50, 5_000, 0.5), 5)
    peer, wanted = best_time(lambda: select_with_numpy(scores, 50, 5_000, 0.5))
    report("selection, d = 10,000, n = 5,000", ours, peer, 100, f"equal: {np.array_equal(found, wanted)}")


def in_fresh_process(function, learner, path, **environment):
    """The seconds that the first and a second fit take."""
    script = (
        f"import fitting, harness; work = lambda: fitting.{function.__name__}({learner!r}, {str(path)!r})\n"
        f"print([harness.best_time(work, 1)[0] for _ in range({2 if environment else 1})])"
    )
    folder = os.path.dirname(os.path.abspath(__file__))
    return json.loads(
        subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=os.environ | environment)
    )


def memory():
    for learner, shape in (("tree", TREE_SHAPE), ("nb", NB_SHAPE)):
        path, peaks = train_and_test(*shape)[0], []
        for function in (fit_ours, fit_bagging):
            with PeakMemory(summed=True) as idle:
                subprocess.run([sys.executable, "-c", "import time; time.sleep(0.3)"], check=True)
            with PeakMemory(summed=True) as peak:
                in_fresh_process(function, learner, path)
            peaks.append((peak.total - idle.total) / 1e6)
        print(f"peak memory, {learner} fit, all processes: ours {peaks[0]:.0f} MB, Bagging {peaks[1]:.0f} MB")


def first_run():
    for learner, shape in (("tree", TREE_SHAPE), ("nb", NB_SHAPE)):
        path = train_and_test(*shape)[0]
        with tempfile.TemporaryDirectory() as cache:
            (cold, warm), (cached, _) = (
                in_fresh_process(fit_ours, learner, path, NUMBA_CACHE_DIR=cache) for _ in range(2)
            )
        print(f"{learner} fit: first ever {cold:.1f} s, first in a process {cached:.1f} s, then {warm:.1f} s")


if __name__ == "__main__":
    chosen(
        {
            "tree": lambda: compare_fits("tree", TREE_SHAPE, fit_bagging, 15),
            "lightgbm": lambda: compare_fits("tree", TREE_SHAPE, fit_lightgbm, 8),
            "nb": lambda: compare_fits("nb", NB_SHAPE, fit_bagging, 5),
            "quality": quality,
            "selection": selection,
            "memory": memory,
            "first_run": first_run,
        }
    )
