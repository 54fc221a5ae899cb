"""Model files of each format version keep opening, whole.

`stored/v1/` was written once, from a generated table with numbers, nulls and text. Never write it again:
a new format gets a new folder.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dsub_dask import load
from dsub_dask.learners.table import FAMILIES

STORED = Path(__file__).parent / "stored" / "v1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_model_gives_its_stored_answers(name):
    model, expected = load(STORED / f"{name}.dsub"), EXPECTED[name]
    rows = pd.read_csv(STORED / "rows.csv")
    assert model.predict(rows).tolist() == expected["predictions"]
    np.testing.assert_allclose(model.predict_proba(rows), expected["probabilities"], rtol=1e-12, atol=1e-300)
    np.testing.assert_allclose(model.feature_importances_, expected["importances"], rtol=1e-12)
    assert type(model).__name__ == expected["class"]
    assert model.n_estimators == len(model.subspaces_) == 5
    assert model.fingerprint_ == expected["fingerprint"]


def test_every_family_and_method_is_stored():
    models = [load(STORED / f"{name}.dsub") for name in EXPECTED]
    assert {model.ensemble_.predictor.family for model in models} == set(FAMILIES)
    assert {model.method for model in models} == {"ds", "random", "rase"}
