"""Members that stay scikit-learn objects. They predict and pickle, but have no place in a model file."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from dsub_dask.learners.predictor import Arrays, Layout, Predictor
from dsub_dask.learners.wrapped.digest import digest_of
from dsub_dask.learners.wrapped.isolation import one_openmp_thread
from dsub_dask.learners.wrapped.member import FittedMember
from dsub_dask.learners.wrapped.traits import is_tree

# BLAS chooses its order of summation by the shape, so an estimator always gets exactly this many rows.
_BLOCK_ROWS = 256


class WrappedPredictor(Predictor):
    """Reads ``members``, an object array with one `FittedMember` each.

    Attributes
    ----------
    unsavable : str
        The name of the estimator's class.
    """

    family: ClassVar[str] = "sklearn"

    def __init__(self, arrays: Arrays, layout: Layout, unsavable: str) -> None:
        super().__init__(arrays, layout)
        self.unsavable = unsavable
        self._members: list[FittedMember] = list(self.array("members", np.object_, layout.n_members))

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), (self.arrays, self.layout, self.unsavable)

    @property
    def tile_rows(self) -> int:
        # Every call of an estimator has a fixed cost, so tiles are large: up to 32 MB of whole blocks.
        return _BLOCK_ROWS * int(np.clip((1 << 22) // self.layout.n_inputs // _BLOCK_ROWS, 1, 64))

    def digest(self) -> bytes:
        """A hash of the fitted members, the same before and after pickling."""
        return digest_of(self._members)

    def vote(self, tile: np.ndarray, soft: bool) -> tuple[np.ndarray, np.ndarray]:
        votes = np.empty((self.layout.n_members, tile.shape[1]), np.int32)
        totals = np.zeros((self.layout.n_classes, tile.shape[1]))
        for member, inputs, own_votes in zip(self._members, self.layout.subspaces(), votes, strict=True):
            if member.estimator is None or not len(own_votes):
                own_votes[:] = member.classes[0]
                totals[member.classes[0]] += 1.0
                continue
            with one_openmp_thread(member.estimator):
                own_votes[:] = _apply(member.estimator.predict, member, tile, inputs).ravel()
                if soft and hasattr(member.estimator, "predict_proba"):
                    totals[member.classes] += _apply(member.estimator.predict_proba, member, tile, inputs).T
                else:
                    totals[own_votes, np.arange(len(own_votes))] += 1.0
        return votes, totals


def _apply(method: Callable, member: FittedMember, tile: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    if is_tree(member.estimator):  # No BLAS.
        return method(member.encoding.apply(tile[inputs]))
    results = []
    for start in range(0, tile.shape[1], _BLOCK_ROWS):
        block = tile[inputs, start : start + _BLOCK_ROWS]
        if block.shape[1] < _BLOCK_ROWS:
            block = np.pad(block, [(0, 0), (0, _BLOCK_ROWS - block.shape[1])], mode="edge")
        results.append(method(member.encoding.apply(np.ascontiguousarray(block))))
    return np.concatenate(results)[: tile.shape[1]]
