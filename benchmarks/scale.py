"""Fit large tables on local worker processes: python benchmarks/scale.py [CASE...]

DSUB_BENCH_SHRINK=8 divides each table's long side by 8, and DSUB_BENCH_MEMORY sets a worker's limit.
"""

import contextlib
import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from dask.utils import key_split
from distributed import Client, default_client, get_task_stream
from harness import PeakMemory, best_time, chosen
from scale_tables import floats, genotype_list, genotype_shards, layout, planted, table_folder

from dsub_dask import DeterministicSubspaceClassifier, ParquetSource
from dsub_dask.cli.running import RunOptions
from dsub_dask.pipeline.plan import balanced_blocks

SHRINK = int(os.environ.get("DSUB_BENCH_SHRINK", 1))
MEMORY = os.environ.get("DSUB_BENCH_MEMORY", "2GB")

# What the projection assumes: a 10 Gbit link, and the scheduler's cost for one task.
LINK_BYTES_PER_SECOND = 1.25e9
SECONDS_PER_TASK = 0.0017


@dataclass
class Run:
    """One fit. `serial` is the time in which no task ran; `stages` has the tasks' seconds by function.

    Of the bytes `moved` between workers, every worker needs the `shared` ones.
    """

    model: DeterministicSubspaceClassifier
    seconds: float
    serial: float
    moved: int
    shared: int
    stages: dict[str, list[float]]

    def projected(self, n_workers: int) -> str:
        """Scoring is cut as the planner would cut it, and training by member. One link sends all bytes."""
        model, stages = self.model, self.stages
        n_values = model.ensemble_.notes["n_rows"] * model.n_features_in_
        scoring, training = stages["survey_block"], next(t for name, t in stages.items() if "train" in name)
        n_blocks = max(len(scoring), balanced_blocks(n_values, n_workers, is_local=False, is_slow=False))
        n_groups = 1 if len(training) == 1 else min(model.n_estimators, max(len(training), n_workers))
        per_block = sum(len(tasks) == len(scoring) for tasks in stages.values())
        # A worker's first task also parses the footer.
        start = max(scoring) - np.median(scoring)
        parts = {
            "serial": self.serial,
            "sending": (self.moved + min(n_workers, n_blocks) * self.shared) / LINK_BYTES_PER_SECOND,
            "scheduling": (per_block * n_blocks + n_groups) * SECONDS_PER_TASK,
            "scoring": start + sum(scoring) / n_blocks * math.ceil(n_blocks / n_workers),
            "training": sum(training) / n_groups * math.ceil(n_groups / n_workers),
        }
        return f"{sum(parts.values()):.1f} s: " + ", ".join(f"{name} {s:.2f}" for name, s in parts.items())


def classifier(estimator: str, **parameters: object) -> DeterministicSubspaceClassifier:
    return DeterministicSubspaceClassifier(estimator, alpha=0.5, **parameters)


@contextlib.contextmanager
def workers(count: int = 2) -> Iterator[Client]:
    """Single-thread workers whose kernels are loaded."""
    small = table_folder(floats, 2000, 200)
    with RunOptions(workers=count, memory_limit=MEMORY).connected():
        for estimator, quality in (("tree", "mutual_info"), ("nb", "accuracy")):
            classifier(estimator, quality=quality).fit(small, "y")
        yield default_client()


def measure(title: str, folder: Path, model: DeterministicSubspaceClassifier, key: str | None = None) -> Run:
    client = default_client()

    def received() -> int:
        return sum(client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total).values())

    def bytes_sent() -> int:
        return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

    pids, sent, transfers = set(client.run(os.getpid).values()), bytes_sent(), received()
    with get_task_stream(client) as stream, PeakMemory() as peak:
        start = time.perf_counter()
        model.fit(ParquetSource(folder, key=key), "y")
        seconds = time.perf_counter() - start
    spans = sorted(
        (step["start"], step["stop"], key_split(task["key"]))
        for task in stream.data
        for step in task["startstops"]
        if step["action"] == "compute"
    )
    stages, busy, until = defaultdict(list), 0.0, 0.0
    for begin, end, name in spans:
        stages[name].append(end - begin)
        busy, until = busy + max(0.0, end - max(begin, until)), max(until, end)
    shared = sum(task["nbytes"] for task in stream.data if key_split(task["key"]) == "shared")
    run = Run(model, seconds, max(0.0, seconds - busy), bytes_sent() - sent, shared, stages)
    now = set(client.run(os.getpid).values())
    peaks = ", ".join(f"{peak.each.get(pid, 0) / 1e6:,.0f}" for pid in sorted(pids | now))
    print(
        f"{title}\n  {layout(folder)}\n"
        f"  {seconds:.2f} s on {len(pids)} worker(s) of {MEMORY}; {len(spans):,} tasks; "
        f"{len(pids - now)} worker restarts; serial share {run.serial / seconds:.1%}; "
        f"{run.moved / 1e6:.1f} MB between workers in {received() - transfers} transfers; "
        f"{shared / 1e6:.2f} MB for every worker\n"
        f"  peak MB: client with scheduler {peak.each.get(os.getpid(), 0) / 1e6:,.0f}; workers {peaks}",
        flush=True,
    )
    return run


def verdict(what: str, ratio: float, most: float = np.inf, least: float = 0.0) -> None:
    target = f"at least {least:g}x" if least else f"at most {most:g}x"
    print(f"  => {what}: {ratio:.2f}x (target {target}: {'met' if least <= ratio <= most else 'MISSED'})")


def decode(path: Path, part: int, n_parts: int) -> None:
    file = pq.ParquetFile(path)
    columns = np.array_split(np.arange(file.metadata.num_columns), n_parts)[part].tolist()
    for start in range(0, len(columns), 256):
        file.reader.read_all(column_indices=columns[start : start + 256], use_threads=False)


def wide() -> None:
    n_columns = 40_000 // SHRINK
    folder = table_folder(floats, 50_000, n_columns)
    with workers() as client:

        def decoding() -> float:
            start = time.perf_counter()
            client.gather(client.map(decode, [*folder.iterdir()] * 2, (0, 1), n_parts=2, pure=False))
            return time.perf_counter() - start

        decoding()  # Both sides then find the file in the page cache.
        for estimator, quality in (("nb", "mutual_info"), ("nb", "accuracy"), ("tree", "mutual_info")):
            title = f"50,000 x {n_columns:,} float32, {estimator}, {quality}"
            run = measure(title, folder, classifier(estimator, quality=quality))
            for n_workers in (16, 64, 256):
                print(f"  projected for {n_workers} workers, {run.projected(n_workers)}")
            if estimator == "nb":
                verdict("time against pyarrow's decoding", run.seconds / decoding(), most=3)


def genotypes() -> None:
    n_columns = 1_000_000 // SHRINK
    signal, fingerprints = set(planted(n_columns).tolist()), set()
    for write, key in ((genotype_shards, "sample"), (genotype_list, None)):
        folder = table_folder(write, 1000, n_columns)
        with workers():
            title = f"1,000 x {n_columns:,} int8, {write.__name__}, tree"
            model = measure(title, folder, classifier("tree", max_features=200), key).model
        first = set(np.argsort(-model.feature_quality_)[: len(signal)].tolist())
        print(f"  => {len(first & signal)} of the {len(signal)} planted columns rank first")
        fingerprints.add(model.fingerprint_)
    print(f"  => the two layouts give {'one model' if len(fingerprints) == 1 else 'DIFFERENT MODELS'}")


def tall() -> None:
    n_rows = 20_000_000 // SHRINK
    folder = table_folder(floats, n_rows, 50)
    with workers():
        model = classifier("tree", n_estimators=20, max_features=10, max_samples=100_000)
        measure(f"{n_rows:,} x 50 float32, 20 trees, max_samples=100,000", folder, model)


def files() -> None:
    n_files = 2000 // SHRINK
    folder = table_folder(floats, 50 * n_files, 100, n_files)
    with workers():
        measure(f"{n_files:,} files of 50 x 100 float32, tree", folder, classifier("tree"))


def growth() -> None:
    n_rows, n_columns = 10_000 // SHRINK, 1000
    shapes = [(n_rows, n_columns), (10 * n_rows, n_columns), (n_rows, 10 * n_columns)]
    folders = {shape: table_folder(floats, *shape) for shape in shapes}
    with workers():
        for estimator in ("tree", "nb"):
            base, rows, columns = (
                measure(f"{n:,} x {d:,}, {estimator}", folder, classifier(estimator, max_features=50)).seconds
                for (n, d), folder in folders.items()
            )
            verdict(f"{estimator}, ten times the rows", rows / base, most=15 if estimator == "tree" else 12)
            verdict(f"{estimator}, ten times the columns", columns / base, most=12)


def plain_loop(_: int) -> None:
    sum(range(10**8))


def speedup() -> None:
    """A loop that shares nothing shows what a second core is worth on this machine."""
    for n_rows in (25_000 // SHRINK, 100_000 // SHRINK):
        folder, seconds, loops = table_folder(floats, n_rows, 1000), [], []
        for count in (1, 2):
            with workers(count) as client:
                runs = [measure(f"{n_rows:,} x 1,000, tree", folder, classifier("tree")) for _ in range(2)]
                seconds.append(min(run.seconds for run in runs))
                loops.append(best_time(lambda: client.gather(client.map(plain_loop, (0, 1), pure=False)))[0])
        verdict("two workers against one", seconds[0] / seconds[1], least=1.7)
        print(f"  => a plain loop gains {loops[0] / loops[1]:.2f}x")


if __name__ == "__main__":
    chosen({case.__name__: case for case in (wide, genotypes, tall, files, growth, speedup)})
