"""Keeps estimators that run side by side from changing each other's results."""

import functools
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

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
    parts = [estimator, *estimator.get_params().values()]
    if any(map(_draws, parts)):
        return _GENERATOR.drawing()
    if any(type(part).__module__.startswith("sklearn.svm") for part in parts):
        return _GENERATOR.seeding()
    return nullcontext()


def _solves_primal(svm: LinearSVC, n_rows: int, n_columns: int) -> bool:
    primal = n_rows >= n_columns if svm.dual == "auto" else not svm.dual
    return primal and (svm.penalty, svm.loss, svm.multi_class) == ("l2", "squared_hinge", "ovr")


def _draws(part: Any) -> bool:
    return (
        isinstance(part, LinearSVC | LinearSVR)
        or getattr(part, "solver", None) == "liblinear"
        or getattr(part, "probability", None) is True
    )


def one_openmp_thread(estimator: Any) -> AbstractContextManager:
    """Limit the calling thread alone: sums and ties in OpenMP code depend on the thread count."""
    return _openmp_libraries(type(estimator).__module__).limit(limits=1)


@functools.cache
def _openmp_libraries(module: str) -> ThreadpoolController:
    """The search takes milliseconds, so it runs once for each `module`, which may bring its own library."""
    return ThreadpoolController().select(user_api="openmp")
