"""Time our code and a peer in the same run on the same cores, and print the ratio."""

import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

CORES = len(os.sched_getaffinity(0))
SCRATCH = Path(os.environ.get("DSUB_BENCH_DIR", Path(tempfile.gettempdir(), "dsub-dask-benchmarks")))


def best_time(work: Callable[[], object], repeats: int = 3, patience: float = 4.0) -> tuple[float, object]:
    """The least of up to `repeats` timings, and the last result. Slow work runs once."""
    times, result = [], None
    while len(times) < repeats and sum(times) < patience:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def report(work: str, ours: float, peer: float, target: float | None = None, note: str = "") -> None:
    ratio = peer / ours
    verdict = "" if target is None else f" (target {target:g}x: {'met' if ratio >= target else 'MISSED'})"
    print(f"{work:<52} ours {ours:9.4f} s  peer {peer:9.3f} s  {ratio:7.1f}x{verdict}  {note}", flush=True)


def chosen(cases: dict[str, Callable[[], None]]) -> None:
    """Run the cases named on the command line, or all."""
    for name in sys.argv[1:] or cases:
        cases[name]()


def classification(n_rows: int, n_columns: int, n_classes: int = 3, seed: int = 0):
    """Up to 50 informative and 50 redundant columns among noise."""
    from sklearn.datasets import make_classification

    useful = min(50, n_columns // 4)
    return make_classification(
        n_rows, n_columns, n_informative=useful, n_redundant=useful, n_classes=n_classes, random_state=seed
    )


def write_table(path: Path, X: np.ndarray, y: np.ndarray, **options: object) -> Path:
    """Columns ``f0...`` and the label ``y``, with pyarrow's defaults unless `options` say otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    names = [f"f{j}" for j in range(X.shape[1])]
    pq.write_table(pa.table([*np.ascontiguousarray(X.T), y], [*names, "y"]), path, **options)
    return path


def train_and_test(n_rows: int, n_columns: int, n_test: int = 2000, n_classes: int = 3) -> tuple[Path, Path]:
    """Two Parquet files from one `classification` problem, written once."""
    train, test = (
        SCRATCH / f"{n_rows}x{n_columns}-{n_classes}-{n_test}-{part}.parquet" for part in ("fit", "test")
    )
    if not test.exists():
        X, y = classification(n_rows + n_test, n_columns, n_classes)
        write_table(train, X[:n_rows], y[:n_rows])
        write_table(test, X[n_rows:], y[n_rows:])
    return train, test


def read_arrays(path: Path, label: str = "y") -> tuple[np.ndarray, np.ndarray]:
    """How a peer gets its arrays from the Parquet file."""
    frame = pq.ParquetFile(path).read().to_pandas()
    y = frame.pop(label).to_numpy()
    return frame.to_numpy(), y


class PeakMemory:
    """Sample the resident memory of this process and its children while the block runs.

    `each` is every process's own peak. With `summed`, `total` is the peak of their sum, with shared pages
    counted once; finding those takes much of a core, so nothing should be timed meanwhile.
    """

    def __init__(self, summed: bool = False) -> None:
        self.total, self.each, self._summed = 0, {}, summed
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._sample)

    def __enter__(self) -> PeakMemory:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _sample(self) -> None:
        me = psutil.Process()
        while not self._done.wait(0.05 if self._summed else 0.1):
            total = 0
            for process in (me, *me.children(recursive=True)):
                with suppress(psutil.Error):
                    total += process.memory_full_info().pss if self._summed else 0
                    self.each[process.pid] = max(self.each.get(process.pid, 0), process.memory_info().rss)
            self.total = max(self.total, total)
