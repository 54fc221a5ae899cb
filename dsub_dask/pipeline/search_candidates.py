"""The settings that the search tries."""

import math
from dataclasses import dataclass

import numpy as np

from dsub_dask.learners.base import Learner
from dsub_dask.learners.table import learner_class
from dsub_dask.methods.sizes import subspace_size

# (learner, alpha, multiple of the usual subspace size). An earlier one wins a tie. At alpha 0.5 the
# features that stand out join every subspace and the rest is filled for diversity; a higher alpha with
# smaller subspaces leaves the noise out.
_SETTINGS = (
    ("ridge", 0.5, 1),
    ("ridge", 0.5, 2),
    ("ridge", 0.55, 1 / 4),
    ("lda", 0.5, 1),
    ("lda", 0.55, 1 / 4),
    ("lda", 0.65, 1 / 4),
    ("lda", 0.65, 1 / 16),
    ("tree", 0.2, 1),
    ("tree", 0.2, 1 / 2),
    ("tree", 0.5, 1),
    ("tree", 0.5, 1 / 2),
    ("tree", 0.2, 2),
    ("qda", 0.5, 1),
    ("qda", 0.5, 2),
    ("qda", 0.65, 1 / 4),
    ("qda", 0.65, 1 / 16),
)

# (alpha, multiple) for a learner that the user chose, which may thrive anywhere in the range.
_FOR_ANY_LEARNER = ((0.5, 1), (0.2, 1), (0.65, 1), (0.5, 1 / 2), (0.55, 1 / 4), (0.8, 1 / 4), (0.65, 1 / 16))

# Shrinking a little keeps nearly constant columns from deciding a class alone.
_PARAMETERS = {"qda": {"reg_param": 0.01}}

# Larger subspaces help a tree only where the usual size is too small for it to combine features.
_WIDEST_ENLARGED_TREE = 8

# A linear member solves a system with a side of min(rows, terms); `qda` keeps terms² values a class.
_LARGEST_SYSTEM = 4096
_MOST_QDA_TERMS = 128
_MOST_QDA_VALUES = 1 << 18
_QDA_TERMS_PER_CLASS_ROW = 0.9


@dataclass(frozen=True)
class Request:
    """What the user fixed. None, and "auto" for `max_features`, leave a setting to the search."""

    learner: Learner | None
    alpha: float | None
    max_features: int | float | str

    def size(self, multiple: float, n_usable: int) -> int:
        """A subspace's size. A multiple never takes every feature, unless there are fewer than ten."""
        if self.max_features == "auto":
            wanted = int(multiple * subspace_size("auto", n_usable))
            return max(1, min(wanted, math.ceil(9 * n_usable / 10)))
        if isinstance(self.max_features, int | np.integer):
            return min(int(self.max_features), n_usable)  # A sample may have fewer usable than the table.
        return subspace_size(self.max_features, n_usable)


@dataclass(frozen=True)
class Candidate:
    learner: Learner
    alpha: float
    size: int


@dataclass(frozen=True, eq=False)
class Extent:
    """Bounds on the final fit, by which a learner is ruled in or out.

    Attributes
    ----------
    n_features : int
        No fewer than are usable.
    extra_terms : int64 array
        For each text feature, no fewer than the indicators that it needs beyond one; in falling order.
    n_rows : int
        The rows of one member in the final fit.
    fold_rows : int
        Those of one member in the smallest fold.
    """

    n_features: int
    extra_terms: np.ndarray
    n_rows: int
    fold_rows: int
    n_classes: int

    def admits(self, name: str, size: int) -> bool:
        terms = size + int(self.extra_terms[:size].sum())
        if name == "qda":
            # With fewer terms than the average class has rows, it never stores rows for a covariance.
            most = min(_MOST_QDA_TERMS, _QDA_TERMS_PER_CLASS_ROW * self.fold_rows / self.n_classes)
            return terms <= most and terms * terms * self.n_classes <= _MOST_QDA_VALUES
        return name == "tree" or min(terms, self.n_rows) <= _LARGEST_SYSTEM


def candidate_learners(request: Request, n_rows: int, n_features: int) -> list[Learner]:
    """The likeliest winner comes first: `ridge` where features outnumber rows, else `tree`."""
    if request.learner is not None:
        return [request.learner]
    likeliest = "ridge" if n_features > n_rows else "tree"
    names = dict.fromkeys([likeliest, *(name for name, _, _ in _SETTINGS)])
    return [learner_class(name)(**_PARAMETERS.get(name, {})) for name in names]


def list_candidates(
    request: Request, learners: list[Learner], n_usable: int, extent: Extent
) -> list[Candidate]:
    """The distinct candidates, in order of preference."""
    if request.learner is not None:
        settings = [(learners[0], alpha, multiple) for alpha, multiple in _FOR_ANY_LEARNER]
    else:
        by_name = {learner.name: learner for learner in learners}
        settings = [
            (by_name[name], alpha, multiple)
            for name, alpha, multiple in _SETTINGS
            if extent.admits(name, request.size(multiple, extent.n_features))
            and not (name == "tree" and multiple > 1 and n_usable > _WIDEST_ENLARGED_TREE)
        ]
    distinct: dict[tuple, Candidate] = {}
    for learner, alpha, multiple in settings:
        alpha, size = alpha if request.alpha is None else request.alpha, request.size(multiple, n_usable)
        distinct.setdefault((learner.name, alpha, size), Candidate(learner, alpha, size))
    return list(distinct.values())
