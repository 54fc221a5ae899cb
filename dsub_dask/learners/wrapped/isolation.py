"""Keeps estimators that run side by side from changing each other's results."""

import functools
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import starmap
from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.svm import LinearSVC, LinearSVR
from threadpoolctl import ThreadpoolController


class _Generator:
    """Turns at the one random generator of liblinear and libsvm. Every fit seeds it, but not all draw."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._n_seeding = 0

    @contextmanager
    def drawing(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._n_seeding == 0)
            yield

    @contextmanager
    def seeding(self) -> Iterator[None]:
        with self._changed:
            self._n_seeding += 1
        try:
            yield
        finally:
            with self._changed:
                self._n_seeding -= 1
                self._changed.notify_all()


_GENERATOR = _Generator()


def generator_turn(estimator: Any, n_rows: int, n_columns: int) -> AbstractContextManager:
    """What a fit of `estimator` must hold so that no other fit disturbs its draws, nor it theirs."""
    if isinstance(estimator, LinearSVC) and _solves_primal(estimator, n_rows, n_columns):
        return _GENERATOR.seeding()
    settings = list(_settings(estimator))
    if any(starmap(_draws, settings)):
        return _GENERATOR.drawing()
    if any(type(value).__module__.startswith("sklearn.svm") for _, value in settings):
        return _GENERATOR.seeding()
    return nullcontext()


def _solves_primal(svm: LinearSVC, n_rows: int, n_columns: int) -> bool:
    primal = n_rows >= n_columns if svm.dual == "auto" else not svm.dual
    return primal and (svm.penalty, svm.loss, svm.multi_class) == ("l2", "squared_hinge", "ovr")


def _settings(estimator: Any) -> Iterator[tuple[str, Any]]:
    """The estimator and its parameters at any depth, by their last name; also those that a search tries."""
    yield "", estimator
    for path, value in estimator.get_params().items():
        yield (name := path.rpartition("__")[2]), value
        if name in ("param_grid", "param_distributions"):
            for grid in value if isinstance(value, list | tuple) else [value]:
                for key, tried in grid.items():
                    for one in tried if isinstance(tried, Iterable) else []:
                        yield from _settings(one) if hasattr(one, "fit") else [(key.rpartition("__")[2], one)]


def _draws(name: str, value: Any) -> bool:
    if isinstance(value, CalibratedClassifierCV):
        return value.estimator is None  # It then fits a `LinearSVC`.
    if name == "solver":
        return value == "liblinear"
    return isinstance(value, LinearSVC | LinearSVR) or (name == "probability" and value is True)


def one_openmp_thread(estimator: Any) -> AbstractContextManager:
    """Limit the calling thread alone: sums and ties in OpenMP code depend on the thread count."""
    return _openmp_libraries(type(estimator).__module__).limit(limits=1)


@functools.cache
def _openmp_libraries(module: str) -> ThreadpoolController:
    """The search takes milliseconds, so it runs once for each `module`, which may bring its own library."""
    return ThreadpoolController().select(user_api="openmp")
