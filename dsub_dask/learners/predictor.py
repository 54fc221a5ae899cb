"""What trained members are once frozen: plain arrays, and the code that reads them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from dsub_dask.errors import ModelFileError
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.runs import run_starts
from dsub_dask.methods.terms import MAX_INDICATORS, NUMERIC, POOLED

type Arrays = dict[str, np.ndarray]


def join_arrays(parts: Sequence[Arrays]) -> Arrays:
    """The arrays of several groups of members as those of one group."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def digest_arrays(arrays: Arrays) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.digest()


@dataclass(frozen=True, eq=False)
class Layout:
    """Which inputs each member reads. The inputs are the features that any member holds, in table order.

    Attributes
    ----------
    slots : int64 array
        The members' subspaces end to end, as positions among the inputs. An input may repeat in one.
    sizes : int64 array of shape (k,)
        The length of each subspace; they may differ.
    n_categories : int64 array of shape (inputs,)
    n_classes : int
    """

    slots: np.ndarray
    sizes: np.ndarray
    n_categories: np.ndarray
    n_classes: int

    @classmethod
    def of(cls, subspaces: Sequence[np.ndarray], n_categories: np.ndarray, n_classes: int) -> Self:
        sizes = np.array([len(subspace) for subspace in subspaces], np.int64)
        return cls(np.concatenate(subspaces).astype(np.int64), sizes, n_categories, n_classes)

    @property
    def n_members(self) -> int:
        return len(self.sizes)

    @property
    def n_inputs(self) -> int:
        return len(self.n_categories)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each member's slots start, with the end appended."""
        return run_starts(self.sizes)

    def subspaces(self) -> list[np.ndarray]:
        return np.split(self.slots, self.starts[1:-1])


class Predictor(ABC):
    """The members of one ensemble.

    The arrays may come from a damaged file, so a constructor reads each through `array` and checks
    every index with `require` before a kernel sees it. Every family has the array ``importances``:
    one value, not negative, for each slot.
    """

    family: ClassVar[str]

    #: Whether the arrays contain training rows.
    holds_rows: bool = False

    #: The class name of members that are not plain arrays, and so cannot go into a model file.
    unsavable: str | None = None

    def __init__(self, arrays: Arrays, layout: Layout) -> None:
        self.arrays = arrays
        self.layout = layout
        self.importances = self.array("importances", np.float64, len(layout.slots))
        self.require(self.importances >= 0, "importances")

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), (self.arrays, self.layout)

    @property
    def tile_rows(self) -> int:
        """How many rows `vote` likes to get at once. Its results do not depend on this."""
        return int(np.clip((1 << 17) // self.layout.n_inputs // 64 * 64, 64, 4096))

    @abstractmethod
    def vote(self, tile: np.ndarray, soft: bool) -> tuple[np.ndarray, np.ndarray]:
        """Apply every member to some rows.

        Parameters
        ----------
        tile : C-ordered float64 array of shape (inputs, rows)
            Finite or NaN. A text input holds codes below its `n_categories`.
        soft : bool

        Returns
        -------
        votes : int32 array of shape (k, rows)
            Each member's class, or `ABSTAIN`.
        totals : float64 array of shape (C, rows)
            The members' probabilities, added in member order. Unspecified unless `soft`.
        """

    def vote_on(self, columns: Columns) -> np.ndarray:
        """The votes on any number of rows of the inputs."""
        step = self.tile_rows
        tiles = (columns.values[:, start : start + step] for start in range(0, max(1, columns.n_rows), step))
        return np.hstack([self.vote(np.array(tile, np.float64, order="C"), False)[0] for tile in tiles])

    def digest(self) -> bytes:
        """A hash of all that the members learned."""
        return digest_arrays(self.arrays)

    def array(self, name: str, dtype: type, *shape: int | None) -> np.ndarray:
        """The array `name`, which must have this type and shape (None is any length) and be finite."""
        found = self.arrays.get(name)
        if found is None:
            raise ModelFileError(f"the array {name!r} is missing")
        self.require(found.dtype == dtype and found.ndim == len(shape), name)
        self.require(all(want in (None, have) for want, have in zip(shape, found.shape, strict=True)), name)
        self.require(found.dtype.kind != "f" or np.isfinite(found), name)
        return np.require(found, requirements=["C", "A", "W"])

    def term_kinds(self, name: str, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `counts` and, under `name`, the `category` of the `Terms` of `inputs`."""
        n_categories = self.layout.n_categories[inputs]
        counts = self.array("term_counts", np.int64, len(inputs))
        most = np.where(n_categories > 0, MAX_INDICATORS + 1, 1)
        self.require((counts >= 1) & (counts <= most), "term_counts")
        category, limits = self.array(name, np.int64, int(counts.sum())), np.repeat(n_categories, counts)
        self.require((category >= POOLED) & (category < limits), name)
        self.require((category == NUMERIC) | (limits > 0), name)
        return counts, category

    @staticmethod
    def require(condition: bool | np.bool_ | np.ndarray, name: str) -> None:
        if not np.asarray(condition).all():
            raise ModelFileError(f"the array {name!r} does not fit the rest of the model")
