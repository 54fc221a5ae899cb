"""The `ridge`, `logistic`, `svm` and `lda` learners: linear scores on standardised terms."""

import sys
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dsub_dask.errors import check_integer, check_number, check_positive
from dsub_dask.learners.base import Learner, Member
from dsub_dask.learners.linear.descent import fit_by_descent, solver_bytes
from dsub_dask.learners.linear.design import Labels, Scaled
from dsub_dask.learners.linear.direct import fit_lda, fit_ridge
from dsub_dask.learners.linear.lines import Half, line_accuracy
from dsub_dask.learners.linear.margins import fit_by_margins
from dsub_dask.learners.linear.predictor import HARD_VOTE, SOFTMAX, n_outputs
from dsub_dask.learners.predictor import Arrays
from dsub_dask.methods.algebra import ROUNDING
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.runs import run_starts
from dsub_dask.methods.target import Target
from dsub_dask.methods.terms import Terms


@dataclass
class LinearLearner(Learner):
    """What the four share. A class that the rows lack is left out of the fit and never predicted."""

    family: ClassVar[str] = "linear"
    link: ClassVar[int]

    @abstractmethod
    def _fit(self, design: np.ndarray, subspaces: list[np.ndarray], labels: Labels) -> list[np.ndarray]:
        """For each subspace, a row of slopes and an intercept for each output. The last term is ones."""

    @abstractmethod
    def _fit_lines(self, half: Half) -> np.ndarray:
        """What `_fit` gives for each column alone."""

    def prepare(self, columns: Columns, target: Target) -> Scaled:
        return Scaled(columns, Terms.learn(columns, target))

    def prepared_bytes(self, n_rows: int, item_bytes: int, n_classes: int) -> int:
        return n_rows * item_bytes + 40

    def training_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        """The terms, a share of the union's Gram matrix and two of the member's own, and the outputs."""
        side = min(n_rows, n_columns) + 1
        return 8 * (n_rows * (n_columns + 4) + 3 * side * side + (4 * n_classes + 8) * (n_rows + n_columns))

    def train(self, prepared: Scaled, target: Target, members: Sequence[Member]) -> Arrays:
        terms, labels = prepared.terms, Labels(target)
        slots = np.concatenate([member.columns for member in members])
        counts, picks = terms.counts[slots], terms.positions(slots)
        slot_starts = run_starts(counts)
        ends = slot_starts[np.cumsum([len(member.columns) for member in members])]

        slopes = np.zeros((target.n_classes, len(picks)))
        intercepts = np.zeros((target.n_classes, len(members)))
        if len(labels.classes) > 1:
            fits = self._fit(terms.apply(prepared.columns, n_ones=1), np.split(picks, ends[:-1]), labels)
            slopes[labels.scored_classes] = np.concatenate([fit[:, :-1] for fit in fits], axis=1)
            intercepts[labels.scored_classes] = np.column_stack([fit[:, -1] for fit in fits])
        # Unlike a NumPy sum, `bincount` adds in order whatever the CPU.
        owners = np.tile(np.repeat(np.arange(len(slots)), counts), target.n_classes)
        outputs = slice(-n_outputs(target.n_classes), None)
        return {
            "term_counts": counts,
            "category": terms.category[picks],
            "centre": terms.centre[picks],
            "coefficients": np.ascontiguousarray((slopes[outputs] * terms.scale[picks]).T),
            "intercepts": np.ascontiguousarray(intercepts[outputs].T),
            "known_classes": np.tile(target.class_totals > 0, (len(members), 1)),
            "links": np.full(len(members), self.link, np.int64),
            "importances": np.sqrt(np.bincount(owners, (slopes * slopes).ravel())),
        }

    def numeric_accuracy(self, columns: Columns, target: Target, prepared: Scaled | None) -> np.ndarray:
        return line_accuracy(columns, target, self._fit_lines)


@dataclass
class Ridge(LinearLearner):
    """Penalised least squares on labels of 1 and -1, as `RidgeClassifier`. It has no probabilities.

    Parameters
    ----------
    alpha : float, optional
        The penalty on the squared coefficients. By default ``0.1 * n + 1`` for a member of n terms.
    """

    alpha: float | None = None

    name: ClassVar[str] = "ridge"
    link: ClassVar[int] = HARD_VOTE

    def check(self) -> None:
        if self.alpha is not None:
            check_positive("alpha", self.alpha)

    def _penalty(self, n_terms: int) -> float:
        return 0.1 * n_terms + 1.0 if self.alpha is None else float(self.alpha)

    def _fit(self, design: np.ndarray, subspaces: list[np.ndarray], labels: Labels) -> list[np.ndarray]:
        return fit_ridge(design, subspaces, labels, [self._penalty(len(picks)) for picks in subspaces])

    def _fit_lines(self, half: Half) -> np.ndarray:
        return half.ridge_lines(self._penalty(1))


@dataclass
class LDA(LinearLearner):
    """Linear discriminant analysis, with the maximum-likelihood covariance.

    Parameters
    ----------
    tol : float, default=1e-4
        A term adds no direction if, within the classes, the terms before it explain all but this share
        of its standard deviation.
    """

    tol: float = 1e-4

    name: ClassVar[str] = "lda"
    link: ClassVar[int] = SOFTMAX

    def check(self) -> None:
        check_number("tol", self.tol, 0.0, 0.5)

    def _fit(self, design: np.ndarray, subspaces: list[np.ndarray], labels: Labels) -> list[np.ndarray]:
        return fit_lda(design, subspaces, labels, max(float(self.tol * self.tol), 100 * ROUNDING))

    def _fit_lines(self, half: Half) -> np.ndarray:
        return half.lda_lines(half.within)


@dataclass
class IterativeLearner(LinearLearner):
    C: float = 1.0
    tol: float = 1e-4
    max_iter: int = 1000

    hinge: ClassVar[bool]

    def check(self) -> None:
        check_positive("C", self.C)
        check_positive("tol", self.tol)
        check_integer("max_iter", self.max_iter)

    def training_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        """A batch of members takes no more than its terms do, unless it is one member."""
        side, outputs = min(n_rows, n_columns) + 1, 1 if self.hinge else n_outputs(n_classes)
        solver = max(8 * n_rows * n_columns, solver_bytes(n_rows, side, outputs))
        return super().training_bytes(n_rows, n_columns, n_classes) + solver

    def _settings(self) -> tuple[float, bool, float, int]:
        return float(self.C), self.hinge, float(self.tol), min(int(self.max_iter), sys.maxsize)

    def _fit(self, design: np.ndarray, subspaces: list[np.ndarray], labels: Labels) -> list[np.ndarray]:
        return fit_by_descent(design, subspaces, labels, *self._settings())


@dataclass
class Logistic(IterativeLearner):
    """Logistic regression with a squared penalty, multinomial beyond two classes, as `LogisticRegression`.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the penalty.
    tol : float, default=1e-4
        Stop when a step would gain less than about ``tol ** 2`` of the objective.
    max_iter : int, default=1000
        Stop after this many steps in any case.
    """

    name: ClassVar[str] = "logistic"
    link: ClassVar[int] = SOFTMAX
    hinge: ClassVar[bool] = False

    def _fit_lines(self, half: Half) -> np.ndarray:
        # LDA is close unless the classes barely overlap, where it is far too steep.
        return half.refined(half.lda_lines(np.maximum(half.within, 0.25)), *self._settings())


@dataclass
class SVM(IterativeLearner):
    """A linear SVM with the squared hinge, one class against the rest, as `LinearSVC`. No probabilities.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the loss against the penalty, which covers the intercept too.
    tol : float, default=1e-4
        Stop when a step would gain less than about ``tol ** 2`` of the objective.
    max_iter : int, default=1000
        Stop after this many steps in any case.
    """

    name: ClassVar[str] = "svm"
    link: ClassVar[int] = HARD_VOTE
    hinge: ClassVar[bool] = True

    def _fit(self, design: np.ndarray, subspaces: list[np.ndarray], labels: Labels) -> list[np.ndarray]:
        problem = labels.signs, float(self.C) * labels.weights, int(self.max_iter)
        fits = [
            fit_by_margins(design, picks, *problem) if 4 * len(picks) > 3 * design.shape[1] else None
            for picks in subspaces
        ]
        left = [picks for picks, fit in zip(subspaces, fits, strict=True) if fit is None]
        descended = iter(super()._fit(design, left, labels))
        return [next(descended) if fit is None else fit for fit in fits]

    def _fit_lines(self, half: Half) -> np.ndarray:
        # While every row is inside the margin, the loss is that of ridge.
        return half.refined(half.ridge_lines(0.5 / self.C), *self._settings())
