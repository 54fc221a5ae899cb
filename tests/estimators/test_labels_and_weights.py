import datetime

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression

from dsub_dask import DeterministicSubspaceClassifier, DsubError, evaluate, load
from tests.commands import refusal
from tests.data.tables import N_ROWS, changed, fit, mixed_table, write

TABLE = mixed_table()
IS_FIRST = np.arange(N_ROWS) < 20


def test_the_unit_of_the_weights_does_not_steer_the_default():
    def fingerprint(weights):
        return DeterministicSubspaceClassifier(n_estimators=5).fit(TABLE, "y", weights).fingerprint_

    assert fingerprint(np.full(N_ROWS, 1 / N_ROWS)) == fingerprint(None)
    assert fingerprint((1 + IS_FIRST) * 2.0**-30) == fingerprint(1 + IS_FIRST) != fingerprint(None)


@pytest.mark.parametrize(("labels", "text"), [(IS_FIRST * 1.0, "1"), (IS_FIRST, "true")])
def test_a_class_weight_finds_its_label_as_a_command_line_writes_it(labels, text):
    def fingerprint(key):
        model = DeterministicSubspaceClassifier("nb", 3, alpha=0.5, class_weight={key: 3})
        return model.fit(changed(TABLE, y=labels), "y").fingerprint_

    assert fingerprint(text) == fingerprint(labels[0]) != fingerprint(labels[-1])


@pytest.mark.parametrize(
    "labels",
    [pa.array([datetime.time(int(h)) for h in IS_FIRST]), pa.array(IS_FIRST * 1, pa.timestamp("s", "UTC"))],
)
def test_labels_whose_type_a_model_cannot_keep_are_refused(labels):
    with pytest.raises(DsubError, match="Unknown label type"):
        fit(changed(TABLE, y=labels))


def test_learner_parameters_are_never_dropped(tmp_path):
    options = write(tmp_path, TABLE), "--label", "y", "--param", "max_depth=1", "--estimator"
    assert "did you mean 'tree'" in refusal("evaluate", *options, "tre")
    assert "--grid estimator__NAME" in refusal("tune", *options, "tree", "--grid", "estimator=tree")


def test_a_frozen_estimator_is_not_fitted_again(tmp_path):
    table = TABLE.select(["count", "size", "y"])
    DeterministicSubspaceClassifier(LogisticRegression(), 2, alpha=0.5).fit(table, "y").save(tmp_path / "m")
    with pytest.raises(DsubError, match="cannot fit LogisticRegression again"):
        evaluate(load(tmp_path / "m"), table, "y", cv=2)
