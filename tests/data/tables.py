"""A small table of mixed types, and short ways to write, read and fit it."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dsub_dask import DeterministicSubspaceClassifier
from dsub_dask.data.dataset import open_table

N_ROWS = 60


def mixed_table():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], N_ROWS // 3)
    return pa.table(
        {
            "count": rng.integers(0, 9, N_ROWS) + 2 * y,
            "size": np.round(4 * rng.normal(y)) / 4,
            "holed": pa.array(rng.integers(0, 5, N_ROWS), mask=np.arange(N_ROWS) < 25),
            "flag": rng.random(N_ROWS) < 0.3 + 0.2 * y,
            "colour": np.array(["red", "green", "blue", "grey"])[y + rng.integers(0, 2, N_ROWS)],
            "when": pa.array(1_600_000_000 + rng.integers(0, 10**6, N_ROWS), pa.timestamp("s")),
            "y": np.array(["a", "b", "c"])[y],
        }
    )


def write(folder, *tables, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for number, table in enumerate(tables):
        pq.write_table(table, folder / f"part.{number}.parquet", **options)
    return folder


def changed(table, **columns):
    """`table` with columns replaced or added; a type casts the column."""
    for name, new in columns.items():
        values = table[name].cast(new) if isinstance(new, pa.DataType) else new
        table = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | {name: values})
    return table


def fit(X, y="y", **arguments):
    model = DeterministicSubspaceClassifier("nb", n_estimators=6, max_features=2, alpha=0.1, n_jobs=1)
    return model.fit(X, y, **arguments)


def all_values(X):
    table = open_table(X)
    return table.read(np.arange(len(table.schema))).values
