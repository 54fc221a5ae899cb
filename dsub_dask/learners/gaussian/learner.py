"""The `gmm` and `qda` learners."""

import sys
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dsub_dask.errors import check_integer, check_number
from dsub_dask.learners.base import Learner, Member
from dsub_dask.learners.gaussian.arrays import between_class_share, member_arrays, share_deviations
from dsub_dask.learners.gaussian.covariance import ClassScatter, Shrinkage
from dsub_dask.learners.gaussian.mixture import fit_mixture, fit_single_mixtures
from dsub_dask.learners.predictor import Arrays, Layout, Predictor, join_arrays
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.moments import run_moments
from dsub_dask.methods.normal import correct_weight
from dsub_dask.methods.portable import logs
from dsub_dask.methods.runs import group_rows
from dsub_dask.methods.target import Target
from dsub_dask.methods.terms import Terms

# The `accuracy` measure works on this many values at a time.
_BLOCK_VALUES = 1 << 18

# A standardised variance below this is lost in the rounding of a sum of squares.
_SMALLEST_VARIANCE = 1e-12


@dataclass
class _GaussianLearner(Learner):
    family: ClassVar[str] = "gaussian"

    def prepared_bytes(self, n_rows: int, item_bytes: int, n_classes: int) -> int:
        # `train` standardises all its columns at once, after picking out rows.
        return n_rows * (2 * item_bytes + 8)

    def freeze(self, arrays: Arrays, layout: Layout) -> Predictor:
        return super().freeze(share_deviations(arrays, layout), layout)

    def numeric_accuracy(self, columns: Columns, target: Target, prepared: Any) -> np.ndarray:
        halves = target.half_rows
        samples = [target.take(rows) for rows in halves]
        by_class = [group_rows(sample.codes, target.n_classes) for sample in samples]
        weights = [sample.row_weights[rows] for sample, (rows, _) in zip(samples, by_class, strict=True)]
        log_priors = np.zeros(target.n_classes)  # The heights include them.
        correct = np.empty((len(columns), 2))
        width = max(1, _BLOCK_VALUES // len(target))
        for start in range(0, len(columns), width):
            block = Columns.numeric(columns.values[start : start + width])
            parts = [block.take_rows(rows) for rows in halves]
            for half in range(2):
                terms = Terms.learn(parts[1 - half], samples[1 - half])
                gaussians = self._fit_single_terms(terms.apply(parts[1 - half]), samples[1 - half])
                correct[start : start + width, half] = correct_weight(
                    terms.apply(parts[half]), gaussians, log_priors, *by_class[half], weights[half]
                )
        return target.mean_accuracy(correct)

    @abstractmethod
    def _fit_single_terms(self, terms: np.ndarray, target: Target) -> np.ndarray:
        """A model of each term alone: (mean, steepness, log of prior times height), of shape (t, C, 3)."""


@dataclass
class GMM(_GaussianLearner):
    """One mixture of diagonal Gaussians on standardised columns; a component stands for a class.

    Each component starts with the mean, variances and share of its class. EM then ignores the labels.

    Parameters
    ----------
    max_iter : int, default=100
        The most EM steps; 0 keeps the start.
    tol : float, default=1e-3
        EM stops once the mean log likelihood of a row changes by less than this.
    reg_covar : float, default=1e-6
        Added to every variance; at least 1e-12.
    """

    max_iter: int = 100
    tol: float = 1e-3
    reg_covar: float = 1e-6

    name: ClassVar[str] = "gmm"

    def check(self) -> None:
        check_integer("max_iter", self.max_iter, minimum=0)
        check_number("tol", self.tol, 0)
        check_number("reg_covar", self.reg_covar, _SMALLEST_VARIANCE)

    def training_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        return 8 * n_rows * (n_classes + 3) + 16 * n_columns * (2 * n_classes + 6)

    def train(self, prepared: Columns, target: Target, members: Sequence[Member]) -> Arrays:
        terms = Terms.learn(prepared, target)
        values = terms.apply(prepared)
        parts = []
        for member in members:
            means, steepness, priors, heights = fit_mixture(
                values, terms.positions(member.columns), *self._problem(target)
            )
            importances = between_class_share(means, priors)
            own = terms.take(member.columns)
            parts.append(member_arrays(own, means, steepness, priors, heights, importances))
        return join_arrays(parts)

    def _fit_single_terms(self, terms: np.ndarray, target: Target) -> np.ndarray:
        return fit_single_mixtures(terms, *self._problem(target))

    def _problem(self, target: Target) -> tuple[np.ndarray, np.ndarray, int, tuple[int, float, float]]:
        settings = min(int(self.max_iter), sys.maxsize), float(self.tol), float(self.reg_covar)
        return target.codes, target.row_weights, target.n_classes, settings


@dataclass
class QDA(_GaussianLearner):
    """Quadratic discriminant analysis on standardised columns, with maximum-likelihood covariances.

    If a class's covariance is singular, a member first drops the columns that are constant or follow
    from others. If that does not help, it keeps them all and shrinks by `singular_reg_param`.

    A member with at least as many columns as the largest class has rows always shrinks, and keeps the
    training rows in place of its covariances. They are stored once for all members.

    Parameters
    ----------
    reg_param : float, default=0.0
        A covariance S becomes ``(1 - reg_param) S + reg_param I``.
    singular_reg_param : float, default=0.5
        Replaces a smaller `reg_param`, for all classes of a member, where that leaves one singular.
    tol : float, default=1e-8
        A covariance is singular if a column's variance, given the columns before it, is at most this.
    """

    reg_param: float = 0.0
    singular_reg_param: float = 0.5
    tol: float = 1e-8

    name: ClassVar[str] = "qda"

    def check(self) -> None:
        check_number("reg_param", self.reg_param, 0, 1)
        check_number("singular_reg_param", self.singular_reg_param, 1e-8, 1)
        check_number("tol", self.tol, _SMALLEST_VARIANCE, 1)

    def training_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        if n_columns >= n_rows:
            return 32 * n_columns * (n_rows + n_classes)
        # Covariances, a share of the common ones, factors, and triangles before and after joining.
        return 8 * n_columns * n_columns * (4 * n_classes + 3)

    def member_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        """Its triangles or its copy of the rows, before and after joining."""
        side = min(n_rows, n_columns)
        return 16 * min(n_classes * side * side, 2 * n_rows * n_columns)

    def train(self, prepared: Columns, target: Target, members: Sequence[Member]) -> Arrays:
        subspaces = [member.columns for member in members]
        return join_arrays(ClassScatter(prepared, target).fit(subspaces, self._shrinkage()))

    def _fit_single_terms(self, terms: np.ndarray, target: Target) -> np.ndarray:
        shrinkage, present = self._shrinkage(), target.class_totals > 0
        moments = run_moments(terms, *group_rows(target.codes, target.n_classes), target.row_weights)
        own = moments[..., 2] / np.where(present, target.class_totals, 1.0)
        usual = (1.0 - shrinkage.usual) * own + shrinkage.usual
        singular = np.any((usual <= shrinkage.tol) & present, axis=1, keepdims=True) | ~present
        variances = np.where(singular, (1.0 - shrinkage.singular) * own + shrinkage.singular, usual)
        peaks = logs(target.priors) - 0.5 * logs(variances)
        return np.stack([moments[..., 1], np.sqrt(0.5 / variances), peaks], axis=-1)

    def _shrinkage(self) -> Shrinkage:
        usual = float(self.reg_param)
        return Shrinkage(usual, max(usual, float(self.singular_reg_param)), float(self.tol))
