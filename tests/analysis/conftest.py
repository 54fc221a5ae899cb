import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame():
    """Three unequal classes that `f0` and `f1` separate in part, among six columns of noise."""
    random = np.random.default_rng(0)
    codes = random.choice(3, 240, p=[0.5, 0.3, 0.2])
    values = random.normal(size=(240, 8))
    values[:, 0] += 2.5 * (codes == 1)
    values[:, 1] += 2.0 * (codes == 2)
    return pd.DataFrame(values).add_prefix("f").assign(label=np.array(["a", "b", "c"])[codes])


@pytest.fixture
def data(frame, tmp_path):
    """`frame` as a folder of two files."""
    (tmp_path / "data").mkdir()
    frame[:100].to_parquet(tmp_path / "data/0.parquet", index=False)
    frame[100:].to_parquet(tmp_path / "data/1.parquet", index=False, row_group_size=50)
    return tmp_path / "data"


@pytest.fixture
def model():
    from dsub_dask import DeterministicSubspaceClassifier

    return DeterministicSubspaceClassifier("nb", n_estimators=7, max_features=3, alpha=0.4)
