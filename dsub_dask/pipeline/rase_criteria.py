"""Which criterion judges RaSE's candidates for a learner, and the one that works for any learner."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsub_dask.data.dataset import Training
from dsub_dask.errors import DsubError
from dsub_dask.learners.base import Learner
from dsub_dask.learners.neighbours.space import as_points
from dsub_dask.learners.table import learner_class
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.folds import dealt_folds
from dsub_dask.methods.portable import ordered_sum
from dsub_dask.methods.rase.candidates import Candidates
from dsub_dask.methods.rase.criterion import Criterion, Sheet
from dsub_dask.methods.rase.discriminant import DiscriminantError
from dsub_dask.methods.rase.information import LinearRIC, QuadraticRIC
from dsub_dask.methods.rase.logistic import LogisticBIC
from dsub_dask.methods.rase.neighbours import LeaveOneOut

CRITERIA = ("auto", "ric", "bic", "loo", "cv")
N_FOLDS = 5

_TWO_CLASS_CRITERIA = {"lda": "ric", "qda": "ric", "logistic": "bic"}
_TRAINED_VALUES = 1 << 20


def criterion_name(criterion: str, learner: Learner, training: Training) -> str:
    """What `criterion` means for this learner and these labels."""
    n_classes = training.target.n_classes
    if criterion in _TWO_CLASS_CRITERIA.values() and n_classes > 2:
        raise DsubError(f"criterion {criterion!r} is for two classes, and there are {n_classes}; use 'cv'")
    if criterion != "auto":
        return criterion
    if learner.name == "knn":
        # Leaving one row out would let the rest of its group vote.
        return "loo" if training.groups is None else "cv"
    return _TWO_CLASS_CRITERIA.get(learner.name, "cv") if n_classes == 2 else "cv"


def make_criterion(name: str, learner: Learner, training: Training) -> Criterion:
    """A criterion that belongs to another learner takes that learner's default settings."""

    def settings(owner: str) -> Any:
        return learner if learner.name == owner else learner_class(owner)()

    target = training.target
    if name == "bic":
        return LogisticBIC(target, 1 / float(settings("logistic").C))
    if name == "loo":
        return LeaveOneOut(target, int(settings("knn").n_neighbors), as_points)
    if name == "ric" and learner.name == "qda":
        qda = settings("qda")
        singular = max(qda.reg_param, qda.singular_reg_param)
        return QuadraticRIC(target, float(qda.tol), float(qda.reg_param), float(singular))
    tolerance = max(float(settings("lda").tol) ** 2, 1e-11)
    if name == "ric":
        return LinearRIC(target, tolerance)
    _, folds = np.unique(dealt_folds(target.codes, N_FOLDS, training.groups), return_inverse=True)
    if not folds.any():
        raise DsubError("cross-validation needs at least two groups, and all rows are in one")
    if learner.name == "lda":
        return DiscriminantError(target, folds, tolerance)
    return LearnerError(target, folds, learner)


@dataclass(frozen=True, eq=False)
class LearnerError(Criterion):
    """The share of the weight that the learner gets wrong when it is trained on the other folds."""

    folds: np.ndarray
    learner: Learner

    def prepare(self, columns: Columns) -> Sheet:
        return Sheet(columns.floats(), np.ones(len(columns), np.int64), columns.n_categories)

    def judge(self, sheet: Sheet, candidates: Candidates) -> np.ndarray:
        columns = Columns(sheet.vectors, sheet.n_categories)
        parts = candidates.parts(_TRAINED_VALUES // len(self.target))
        return np.concatenate([self._errors(columns.take(held), part) for held, part in parts])

    def _errors(self, columns: Columns, candidates: Candidates) -> np.ndarray:
        """A candidate that a scikit-learn estimator cannot fit, such as a collinear one, ranks last."""
        try:
            wrong = self._mistakes(columns, candidates.subspaces()) * self.target.row_weights
            return ordered_sum(wrong, 1) / self.target.total_weight
        except Exception as error:
            if not self.learner.is_refusal(error):
                raise
        if len(candidates) == 1:
            return np.full(1, np.inf)
        return np.concatenate([self._errors(columns.take(held), one) for held, one in candidates.parts(1)])

    def _mistakes(self, columns: Columns, subspaces: list[np.ndarray]) -> np.ndarray:
        mistakes = np.empty((len(subspaces), len(self.target)), bool)
        for fold in range(self.folds.max() + 1):
            is_tested = self.folds == fold
            mistakes[:, is_tested] = ~self.learner.held_out_hits(columns, self.target, subspaces, is_tested)
        return mistakes
