"""The labels of a table on which a model is tested, coded as that model's classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsub_dask.data.dataset import read_vector
from dsub_dask.data.labels import label_codes, row_weights, written
from dsub_dask.data.table import Table
from dsub_dask.errors import DsubError
from dsub_dask.limits import MAX_CLASSES
from dsub_dask.methods.target import Target
from dsub_dask.model.summary import class_labels


@dataclass(frozen=True, eq=False)
class Truth:
    """The labels of the `rows` that have any weight; None is all.

    `target` counts the model's classes and then the `unseen` labels. `what` names them in a message.
    """

    target: Target
    rows: np.ndarray | None
    unseen: list[Any]
    what: str


def read_truth(table: Table, classes: np.ndarray, y: Any, sample_weight: Any) -> Truth:
    """Columns that `y` and `sample_weight` name are excluded from the table's features."""
    if not table.n_rows:
        raise DsubError(f"{table.origin} has no rows to evaluate on")
    column, what = read_vector(table, y, "y")
    labels, codes = label_codes(column, what)
    if len(labels) > MAX_CLASSES:
        raise DsubError(f"{what} has {len(labels):,} distinct values, too many for classes; is it the label?")
    places, unseen = _match_labels(labels, classes, what)
    target, rows = Target(places[codes], len(classes) + len(unseen)), None
    if sample_weight is not None:
        weights = row_weights(*read_vector(table, sample_weight, "sample_weight"))
        if not len(rows := np.flatnonzero(weights)):
            raise DsubError("every sample weight is zero; at least one must be above zero")
        target = Target(target.codes, target.n_classes, weights).take(rows)
    table.exclude = [*table.exclude, *(name for name in (y, sample_weight) if isinstance(name, str))]
    return Truth(target, rows, unseen, what)


def _match_labels(labels: np.ndarray, classes: np.ndarray, what: str) -> tuple[np.ndarray, list[Any]]:
    """Each label's place among the classes followed by the unseen labels, and those."""
    is_text = [values.dtype.kind in "OU" for values in (labels, classes)]
    if labels.dtype.kind == classes.dtype.kind == "M":
        keys = [
            values.astype(np.promote_types(labels.dtype, classes.dtype)).tolist()
            for values in (labels, classes)
        ]
    elif is_text[0] == is_text[1]:
        keys = [class_labels(labels), class_labels(classes)]  # In Python 1, 1.0 and True are one key.
    else:
        keys = [[written(value) for value in class_labels(values)] for values in (labels, classes)]
    known = {key: place for place, key in enumerate(keys[1])}
    places = np.array([known.get(key, -1) for key in keys[0]], np.int32)
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == np.floor(labels))).all():
        raise DsubError(f"{what} is continuous, so it cannot hold classes; name another column")
    unseen = np.flatnonzero(places < 0)
    places[unseen] = len(classes) + np.arange(len(unseen))
    return places, class_labels(labels[unseen])
