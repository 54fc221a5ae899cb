"""The quality measures behind one call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dsub_dask.errors import DsubError
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.correlation import correlation
from dsub_dask.methods.mutual_info import mutual_info
from dsub_dask.methods.target import Target

MEASURES = ("accuracy", "mutual_info", "correlation")


class ColumnScorer(Protocol):
    def column_accuracy(self, columns: Columns, target: Target, prepared: Any = None) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class CustomMeasure:
    """A user's ``function(X_block, y)``; it gets rows of float64 and the real labels."""

    function: Callable[[np.ndarray, np.ndarray], Any]
    classes: np.ndarray

    def __call__(self, columns: Columns, target: Target) -> np.ndarray:
        scores = self.function(columns.floats().T, self.classes[target.codes])
        # scikit-learn's score functions return (scores, p-values).
        scores = np.asarray(scores[0] if isinstance(scores, tuple) and np.ndim(scores[0]) else scores, float)
        if scores.shape != (len(columns),):
            raise DsubError(
                f"the quality function must return one score for each of its {len(columns)} columns, "
                f"but returned the shape {scores.shape}"
            )
        if np.isinf(scores).any():
            raise DsubError("the quality function returned an infinite score; return finite numbers or NaN")
        return scores


type Measure = str | CustomMeasure


def measure_columns(
    measure: Measure, columns: Columns, target: Target, learner: ColumnScorer, prepared: Any = None
) -> np.ndarray:
    """The quality of each of `columns`. Only `accuracy` uses the learner and what it `prepared`."""
    if isinstance(measure, CustomMeasure):
        return measure(columns, target)
    if measure == "accuracy":
        return learner.column_accuracy(columns, target, prepared)
    return {"mutual_info": mutual_info, "correlation": correlation}[measure](columns, target)
