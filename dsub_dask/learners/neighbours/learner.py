"""The `knn`, `parzen` and `kde` learners. Training stores the rows, once for all members.

Columns are standardised over all training rows, also where each member has its own sample of them.
A tie between classes goes to the first.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dsub_dask.errors import DsubError, check_integer, check_positive
from dsub_dask.learners.base import Learner, Member
from dsub_dask.learners.neighbours.lines import cube_votes, gaussian_votes, line_accuracy, nearest_votes
from dsub_dask.learners.neighbours.predictor import Rule
from dsub_dask.learners.neighbours.space import as_points
from dsub_dask.learners.neighbours.windows import steepness_of
from dsub_dask.learners.predictor import Arrays
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.moments import run_moments
from dsub_dask.methods.portable import ordered_sum
from dsub_dask.methods.runs import group_rows, run_starts
from dsub_dask.methods.target import Target
from dsub_dask.methods.terms import Terms

MAX_STORED_BYTES = 2 << 30


@dataclass
class _Neighbours(Learner):
    family: ClassVar[str] = "neighbours"
    trains_together: ClassVar[bool] = True
    rule: ClassVar[Rule]

    @abstractmethod
    def _extent(self) -> float:
        """The parameter that sizes the neighbourhood."""

    def check_size(self, n_rows: int, n_inputs: int) -> None:
        stored = 8 * int(n_rows) * int(n_inputs)
        if stored > MAX_STORED_BYTES:
            raise DsubError(
                f"a {self.name!r} model holds its training rows, and {n_rows:,} rows of {n_inputs:,} values "
                f"take {stored / 2**30:.2f} GiB, above the limit of {MAX_STORED_BYTES / 2**30:g} GiB; "
                "use fewer rows or features, or a learner that holds no rows, such as 'tree' or 'ridge'"
            )

    def training_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        # The stored rows and the mask that checks them, the row lists, and each column's class moments.
        return n_rows * (9 * n_columns + 48) + 64 * n_columns * (n_classes + 1)

    def train(self, prepared: Columns, target: Target, members: Sequence[Member]) -> Arrays:
        terms = Terms.learn(prepared, target)
        self.check_size(len(target), len(terms))  # Searches and studies train without a plan.
        points = as_points(terms, prepared)
        samples = [np.empty(0, np.int64) if member.rows is None else member.rows for member in members]
        slots = np.concatenate([member.columns for member in members]).astype(np.int64)
        return {
            "rule": np.array([self.rule], np.int64),
            "extent": np.array([self._extent()]),
            "term_counts": terms.counts,
            "term_category": terms.category,
            "term_centre": terms.centre,
            "term_scale": terms.scale,
            "points": points,
            "codes": target.codes.astype(np.int32),
            "weights": target.row_weights.astype(np.float64),
            "sample_sizes": np.array([len(sample) for sample in samples], np.int64),
            "sample_rows": np.concatenate(samples).astype(np.int64),
            "importances": _separation(terms, points, target)[slots],
        }

    def train_on_samples(self, columns: Columns, target: Target, members: Sequence[Member]) -> Arrays:
        return self.train(columns, target, members)


@dataclass
class KNN(_Neighbours):
    """The nearest rows by Euclidean distance vote, each with its weight.

    Of rows at equal distances the earlier is the nearer. A row that a member's sample repeats can take
    several places; a heavy row takes one.

    Parameters
    ----------
    n_neighbors : int, default=5
        A member with fewer rows uses them all.
    """

    n_neighbors: int = 5

    name: ClassVar[str] = "knn"
    rule: ClassVar[Rule] = Rule.NEAREST

    def check(self) -> None:
        check_integer("n_neighbors", self.n_neighbors)

    def _extent(self) -> float:
        return float(min(int(self.n_neighbors), 2**53))

    def numeric_accuracy(self, columns: Columns, target: Target, prepared: object) -> np.ndarray:
        return line_accuracy(columns, target, nearest_votes, self._extent())


@dataclass
class Parzen(_Neighbours):
    """The rows inside a cube round the query vote, each with its weight. With none, the member abstains.

    Parameters
    ----------
    h : float, default=1.0
        The cube's side, in standard deviations. A row on a face is inside.
    """

    h: float = 1.0

    name: ClassVar[str] = "parzen"
    rule: ClassVar[Rule] = Rule.CUBE

    def check(self) -> None:
        check_positive("h", self.h)

    def _extent(self) -> float:
        return float(self.h)

    def numeric_accuracy(self, columns: Columns, target: Target, prepared: object) -> np.ndarray:
        return line_accuracy(columns, target, cube_votes, self._extent())


@dataclass
class KDE(_Neighbours):
    """The class with the highest Gaussian kernel density wins. Class priors play no part.

    Parameters
    ----------
    bandwidth : float, default=1.0
        In standard deviations.
    """

    bandwidth: float = 1.0

    name: ClassVar[str] = "kde"
    rule: ClassVar[Rule] = Rule.GAUSSIAN

    def check(self) -> None:
        check_positive("bandwidth", self.bandwidth)

    def _extent(self) -> float:
        return float(self.bandwidth)

    def numeric_accuracy(self, columns: Columns, target: Target, prepared: object) -> np.ndarray:
        return line_accuracy(columns, target, gaussian_votes, steepness_of(self._extent()))


def _separation(terms: Terms, points: np.ndarray, target: Target) -> np.ndarray:
    """Each column's share of variance between the classes; for text, that of its best indicator.

    A distance treats all columns alike, so this stands for how much each can tell the members.
    """
    by_class = run_moments(points, *group_rows(target.codes, target.n_classes), target.row_weights)
    shifts = (by_class[:, :, 1] - terms.centre[:, None]) * terms.scale[:, None] * (target.priors > 0)
    shares = ordered_sum(target.priors * shifts * shifts, 1)
    return np.maximum.reduceat(shares, run_starts(terms.counts)[:-1])
