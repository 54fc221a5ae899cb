"""What the linear solvers work on: standardised terms, and the classes present."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dsub_dask.learners.linear.predictor import n_outputs
from dsub_dask.methods.algebra import add_dots
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.target import Target
from dsub_dask.methods.terms import Terms


@dataclass(frozen=True, eq=False)
class Scaled:
    """Columns in their narrow type, with the recipe that standardises them."""

    columns: Columns
    terms: Terms

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        return cls(
            Columns.join([block.columns for block in blocks]), Terms.join([block.terms for block in blocks])
        )

    def __len__(self) -> int:
        return len(self.columns)

    def take(self, columns: np.ndarray) -> Self:
        return type(self)(self.columns.take(columns), self.terms.take(columns))


@dataclass(frozen=True, eq=False)
class Labels:
    """A target reduced to the classes that have rows. Solvers fit `n_outputs` of their number."""

    target: Target

    @cached_property
    def classes(self) -> np.ndarray:
        return np.flatnonzero(self.target.class_totals)

    @cached_property
    def scored_classes(self) -> np.ndarray:
        """The class of each output."""
        return self.classes[-n_outputs(len(self.classes)) :]

    @cached_property
    def totals(self) -> np.ndarray:
        return self.target.class_totals[self.classes]

    @property
    def weights(self) -> np.ndarray:
        return self.target.row_weights

    @cached_property
    def signs(self) -> np.ndarray:
        """1 for the rows of an output's class, else -1; of shape (outputs, N)."""
        return np.where(self.target.codes == self.scored_classes[:, None], 1.0, -1.0)

    @cached_property
    def mean_signs(self) -> np.ndarray:
        return 2.0 * self.target.class_totals[self.scored_classes] / self.target.total_weight - 1.0


def as_outputs(by_class: np.ndarray) -> np.ndarray:
    """Scores with the classes present along axis 0, as outputs."""
    return by_class[1:] - by_class[:1] if len(by_class) == 2 else by_class


def dots(left: np.ndarray, design: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """``left @ design[picks].T``."""
    result = np.zeros((len(left), len(picks)))
    add_dots(result, left, design, picks)
    return result
