"""The sweep's tables: shapes and kinds of data that differ from those of the other benchmarks."""

import numpy as np
import pandas as pd
from harness import SCRATCH


def _signal(n_rows: int, n_columns: int, n_classes: int):
    """Gaussian noise, with class means that differ in a fifth of the columns."""
    random = np.random.default_rng(n_rows)
    y = random.permutation(n_rows) % n_classes
    means = random.normal(0, 0.6, (n_classes, n_columns)) * (np.arange(n_columns) % 5 == 0)
    return means[y] + random.standard_normal((n_rows, n_columns)), y, random


def small():
    """400 x 30, a third of the values null."""
    X, y, random = _signal(400, 30, 2)
    return pd.DataFrame(np.where(random.random(X.shape) < 1 / 3, np.nan, X)), y


def wide():
    """300 x 6,000 counts, mostly zero."""
    X, y, random = _signal(300, 6000, 4)
    return pd.DataFrame(random.poisson(np.exp(X - 2)).astype(np.int16)), y


def tall():
    """20,000 x 60 with about a dozen values in each column, and 20 classes."""
    X, y, _ = _signal(20_000, 60, 20)
    return pd.DataFrame(np.round(1.5 * X).astype(np.float32)), y


def text():
    """3,000 x 90, a third of them text with about eight categories."""
    X, y, _ = _signal(3000, 90, 3)
    frame = pd.DataFrame(X)
    for column in range(0, 90, 3):
        frame[column] = "level " + frame[column].round().astype(int).astype(str)
    return frame, y


TABLES = {make.__name__: make for make in (small, wide, tall, text)}


def table_path(name: str):
    """A file that is alone in its folder, with the label ``y`` last."""
    path = SCRATCH / f"sweep-{name}" / "table.parquet"
    if not path.exists():
        frame, y = TABLES[name]()
        path.parent.mkdir(parents=True, exist_ok=True)
        frame.add_prefix("f").assign(y=y).to_parquet(path)
    return path
