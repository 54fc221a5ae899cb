"""One table with every kind of feature, in many containers and file layouts."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tests.members import blobs


def mixed_frame(n_rows=240, n_columns=14):
    """Numbers, small integers, nulls, text and a constant, with text labels in `label`."""
    X, y = blobs(n_rows, n_columns)
    random = np.random.default_rng(1)
    frame = pd.DataFrame(X).add_prefix("f")
    frame["f1"] = frame["f1"].mask(random.random(n_rows) < 0.15)
    frame["dose"] = (y + random.integers(0, 3, n_rows)).astype(np.int8)
    frame["site"] = np.array(["north", "south", "east", "west", None])[(y + random.integers(0, 3, n_rows))]
    frame["constant"] = 1.5
    frame["label"] = np.array(["ill", "well", "cured"])[y]
    return frame


def write_shards(frame, folder, n_files=1, row_group_size=None):
    folder.mkdir(parents=True)
    table = pa.Table.from_pandas(frame, preserve_index=False)
    cuts = np.linspace(0, len(frame), n_files + 1).astype(int)
    for index in range(n_files):
        part = table[cuts[index] : cuts[index + 1]]
        pq.write_table(part, folder / f"part.{index}.parquet", row_group_size=row_group_size)
    return folder
