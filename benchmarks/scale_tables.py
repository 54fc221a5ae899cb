"""The large tables of scale.py, written once. Signal is planted in every `stride`-th column."""

import multiprocessing
import shutil
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import SCRATCH

N_PLANTED = 20
N_SHARDS = 20


def planted(n_columns: int) -> np.ndarray:
    return np.arange(0, n_columns, max(2, n_columns // N_PLANTED))


def table_folder(write: Callable[..., None], *shape: int) -> Path:
    """Another process writes it, so that this one's peak memory is that of a client."""
    folder = SCRATCH / "-".join(map(str, (write.__name__, *shape)))
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(write, partial, *shape).result()
        partial.rename(folder)
    return folder


def layout(folder: Path) -> str:
    files = sorted(folder.iterdir())
    first = pq.read_metadata(files[0])
    return (
        f"{len(files):,} file(s), {sum(file.stat().st_size for file in files) / 1e9:.2f} GB; the first has "
        f"{first.num_columns:,} columns and {first.num_rows:,} rows in {first.num_row_groups} row group(s)"
    )


def floats(folder: Path, n_rows: int, n_columns: int, n_files: int = 1) -> None:
    """float32 with pyarrow's defaults. The columns are windows on one stream, so they take no memory."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n_rows, dtype=np.int8)
    stream = rng.standard_normal(n_rows + 101 * n_columns, np.float32)
    columns = [stream[101 * j : 101 * j + n_rows] for j in range(n_columns)]
    for j in planted(n_columns):
        columns[j] = columns[j] + np.float32(0.5) * y
    table = pa.table([*columns, y], [*(f"f{j}" for j in range(n_columns)), "y"])
    step = n_rows // n_files
    for index in range(n_files):
        pq.write_table(table.slice(index * step, step), folder / f"part.{index}.parquet")


def genotype_shards(folder: Path, n_rows: int, n_columns: int) -> None:
    values, y = _genotypes(n_rows, n_columns)
    for index, shard in enumerate(np.array_split(np.arange(n_columns), N_SHARDS)):
        columns = {"sample": np.arange(n_rows)} | {f"g{j}": values[j] for j in shard}
        table = pa.table(columns | ({"y": y} if index == 0 else {}))
        pq.write_table(table, folder / f"chromosome.{index}.parquet")


def genotype_list(folder: Path, n_rows: int, n_columns: int) -> None:
    values, y = _genotypes(n_rows, n_columns)
    schema = pa.schema({"g": pa.list_(pa.int8(), n_columns), "y": pa.int8()})
    with pq.ParquetWriter(folder / "genotypes.parquet", schema) as writer:
        for start in range(0, n_rows, 50):
            lists = pa.FixedSizeListArray.from_arrays(values[:, start : start + 50].T.ravel(), n_columns)
            writer.write_table(pa.table([lists, y[start : start + 50]], schema=schema))


def _genotypes(n_rows: int, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n_rows, dtype=np.int8)
    values = rng.integers(3, size=(n_columns, n_rows), dtype=np.int8)
    for j in planted(n_columns):
        values[j] = rng.binomial(2, 0.3 + 0.4 * y)
    return values, y
