"""From what users pass as parameters to what the pipeline takes, and to JSON for the model file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dsub_dask.errors import DsubError, check_choice
from dsub_dask.learners.base import Learner
from dsub_dask.learners.table import LEARNERS, learner_class
from dsub_dask.methods.quality import MEASURES, CustomMeasure, Measure
lazy from dsub_dask.learners.wrapped.learner import Wrapped


def as_learner(estimator: Any) -> Learner:
    """A checked learner of our own, from a name, a learner or a scikit-learn classifier."""
    if isinstance(estimator, str) and estimator.startswith("<"):  # As `to_json` names it.
        raise DsubError(
            f"a model file holds no code, so it cannot fit {estimator[1:-1]} again; set estimator"
        )
    if isinstance(estimator, str):
        learner = learner_class(estimator)()
    elif isinstance(estimator, Learner):
        learner = replace(estimator)
    else:
        learner = Wrapped(estimator)
    learner.check()
    return learner


def as_measure(quality: Any, classes: np.ndarray) -> Measure | np.ndarray:
    if isinstance(quality, str):
        return check_choice("quality", quality, MEASURES)
    if callable(quality):
        return CustomMeasure(quality, classes)
    try:
        scores = np.array(quality, np.float64)
    except TypeError, ValueError:
        scores = np.array(np.nan)
    if scores.ndim != 1 or np.isinf(scores).any():
        raise DsubError(
            f"quality must be one of {', '.join(MEASURES)}, a function, or one finite score for each feature"
        )
    return scores


def to_json(value: Any) -> Any:
    """A parameter as the model file records it. Code and data are not stored, only named."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Learner) and value.name in LEARNERS:
        return {"learner": value.name, "parameters": {k: to_json(v) for k, v in value.get_params().items()}}
    if isinstance(value, Mapping):
        return {"items": [[to_json(key), to_json(item)] for key, item in value.items()]}
    if isinstance(value, Learner):
        return to_json(value.get_params()["estimator"])
    if hasattr(value, "__len__") and not hasattr(value, "fit"):
        return "<array>"
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def from_json(value: Any) -> Any:
    if isinstance(value, dict) and "learner" in value:
        return learner_class(value["learner"])().set_params(**value["parameters"])
    return dict(value["items"]) if isinstance(value, dict) else value
