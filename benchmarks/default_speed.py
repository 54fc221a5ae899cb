"""The default fit, search included, against the usual tools. Cases: forest, lightgbm.

`lightgbm` reads the folder ``wide`` in ``DSUB_TEST_DATA``; ``DSUB_BENCH_SKIP`` may name sets to leave out.
"""

import os
from pathlib import Path

from accuracy import peer
from harness import best_time, chosen, read_arrays, report, train_and_test

from dsub_dask import DeterministicSubspaceClassifier


def both_times(name: str, path: Path, label: str) -> tuple[float, float]:
    def fit_peer():
        X, y = read_arrays(path, label)
        return peer(name, *X.shape).fit(X, y)

    ours, _ = best_time(lambda: DeterministicSubspaceClassifier().fit(path, label), 2, 60)
    return ours, best_time(fit_peer, 2, 1)[0]


def forest() -> None:
    path, _ = train_and_test(20_000, 2_000)
    report("default fit, 20,000 x 2,000, RandomForestClassifier(100)", *both_times("forest", path, "y"), 2)


def lightgbm() -> None:
    times = []
    for path in sorted(Path(os.environ["DSUB_TEST_DATA"], "wide").glob("*.parquet")):
        if path.stem in os.environ.get("DSUB_BENCH_SKIP", "").split():
            continue
        times.append(both_times("lightgbm", path, "target"))
        report(f"default fit, {path.stem}, LightGBM", *times[-1])
    report("default fit, summed, LightGBM", *map(sum, zip(*times, strict=True)), 2)


if __name__ == "__main__":
    chosen({"forest": forest, "lightgbm": lightgbm})
