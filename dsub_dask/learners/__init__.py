"""The base learners. Pass one as `estimator`, or its name for its default parameters."""

from typing import Any

from dsub_dask.learners.table import LEARNERS, learner_class

_NAMES = {location.partition(":")[2]: name for name, location in LEARNERS.items()}

__all__ = list(_NAMES)


def __getattr__(attribute: str) -> Any:
    if attribute not in _NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")
    return learner_class(_NAMES[attribute])


def __dir__() -> list[str]:
    return __all__
