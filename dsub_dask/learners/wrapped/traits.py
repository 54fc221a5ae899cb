"""What an estimator accepts and needs, read from its parameters and tags."""

import inspect
from collections.abc import Iterator
from typing import Any

from sklearn.base import clone
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import get_tags

from dsub_dask.errors import DsubError

_TREES = (
    DecisionTreeClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)

# The seeds within one member lie this far apart, so that they meet no other member's.
_SEED_STRIDE = 1_000_003


def is_tree(estimator: Any) -> bool:
    return isinstance(estimator, _TREES)


def steps(estimator: Any) -> Iterator[Any]:
    """The estimators that the data pass through, in order."""
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            yield from steps(step)
    elif estimator is not None and not isinstance(estimator, str):
        yield estimator


def is_imputer(step: Any) -> bool:
    return type(step).__module__.startswith("sklearn.impute")


def takes_nulls(estimator: Any) -> bool:
    """Whether every step up to the first imputer accepts NaN."""
    for step in steps(estimator):
        if not (hasattr(step, "__sklearn_tags__") and get_tags(step).input_tags.allow_nan):
            return False
        if is_imputer(step):
            break
    return True


def weight_keyword(estimator: Any) -> str:
    """The argument of `fit` that carries row weights."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{weight_keyword(last)}"
    if "sample_weight" in inspect.signature(estimator.fit).parameters:
        return "sample_weight"
    # Searches and committees hand their keywords on.
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
        return weight_keyword(estimator.estimator)
    if hasattr(estimator, "named_estimators"):
        return "sample_weight"
    raise DsubError(
        f"{type(estimator).__name__} takes no sample_weight; "
        "leave out sample_weight and class_weight, or choose another estimator"
    )


def seeded_clone(estimator: Any, index: int) -> Any:
    """An unfitted copy in which whatever had no seed has one from `index`."""
    copy = clone(estimator)
    position = 0
    for name, value in sorted(copy.get_params().items()):
        seed = (index + position * _SEED_STRIDE) % 2**32
        if name.rpartition("__")[2] == "random_state" and value is None:
            copy.set_params(**{name: seed})
            position += 1
        elif hasattr(value, "get_n_splits") and getattr(value, "random_state", 0) is None:
            value.random_state = seed  # A splitter lists no parameters.
            position += 1
    return copy
