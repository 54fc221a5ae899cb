"""The learner that runs a scikit-learn classifier."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import OneToOneFeatureMixin, is_classifier

from dsub_dask.errors import DsubError
from dsub_dask.learners.base import Learner, Member
from dsub_dask.learners.predictor import Arrays, Layout, Predictor
from dsub_dask.learners.wrapped import traits
from dsub_dask.learners.wrapped.freezing import as_own_family, has_own_family
from dsub_dask.learners.wrapped.isolation import generator_turn, one_openmp_thread
from dsub_dask.learners.wrapped.member import Encoding, FittedMember
from dsub_dask.learners.wrapped.predictor import WrappedPredictor
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.portable import ordered_sum
from dsub_dask.methods.target import Target
from dsub_dask.methods.terms import Terms


@dataclass
class Wrapped(Learner):
    """A scikit-learn classifier or pipeline, run as given on float64 columns and class codes 0..C-1.

    A text column reaches a tree or an ensemble of trees as codes, and anything else as indicators. A null
    stays NaN if the estimator takes it, and is otherwise the training mean.

    Parameters
    ----------
    estimator : classifier
        Cloned for each member. A `random_state` that is None, at any depth, is set from the member's index.
    """

    estimator: Any

    name: ClassVar[str] = "sklearn"
    family: ClassVar[str] = "sklearn"

    @property
    def expands_text(self) -> bool:
        return not traits.is_tree(self.estimator)

    def check(self) -> None:
        if isinstance(self.estimator, type):
            name = self.estimator.__name__
            raise DsubError(f"estimator must be an object, not a class; write {name}()")
        if not (hasattr(self.estimator, "__sklearn_tags__") and is_classifier(self.estimator)):
            name = type(self.estimator).__name__
            raise DsubError(
                f"estimator must be a learner's name or a scikit-learn classifier; this {name} is not"
            )

    def check_classes(self, classes: np.ndarray) -> None:
        codes = {label: code for code, label in enumerate(classes.tolist())}
        for name, weights in self.estimator.get_params().items():
            is_by_class = name.endswith("class_weight") and isinstance(weights, Mapping)
            if is_by_class and any(codes.get(key, key) != key for key in weights):
                raise DsubError(
                    f"the estimator's {name} names labels, but a member sees the classes as the codes 0 to "
                    f"{len(classes) - 1}; give class_weight to the ensemble instead"
                )

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, ValueError | IndexError | ArithmeticError) and not isinstance(
            error, DsubError
        )

    def training_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        # Our copy, and room for the two that a typical solver makes.
        return 24 * n_rows * (n_columns + n_classes)

    def train(self, prepared: Columns, target: Target, members: Sequence[Member]) -> Arrays:
        weights = {} if target.weights is None else {traits.weight_keyword(self.estimator): target.weights}
        keeps_nulls = traits.takes_nulls(self.estimator)
        terms = Terms.learn(
            Columns.numeric(prepared.values) if traits.is_tree(self.estimator) else prepared, target
        )
        classes = np.flatnonzero(target.class_totals)
        fitted, importances = np.empty(len(members), object), []
        for position, member in enumerate(members):
            own = terms.take(member.columns)
            encoding = Encoding(replace(own, scale=np.ones(len(own))), keeps_nulls)
            estimator = None
            if len(classes) > 1:
                estimator = traits.seeded_clone(self.estimator, member.index)
                X = encoding.apply(np.ascontiguousarray(prepared.values[member.columns], np.float64))
                with generator_turn(estimator, *X.shape), one_openmp_thread(estimator):
                    # Copies, because all members read the target and an estimator may write to its inputs.
                    estimator.fit(X, target.codes.copy(), **{key: row.copy() for key, row in weights.items()})
            fitted[position] = FittedMember(estimator, classes, encoding)
            importances.append(_importances(estimator, own))
        return {"members": fitted, "importances": np.concatenate(importances)}

    def freeze(self, arrays: Arrays, layout: Layout) -> Predictor:
        frozen = as_own_family(self.estimator, arrays, layout)
        return frozen or WrappedPredictor(arrays, layout, type(self.estimator).__name__)

    def trial_votes(self, arrays: Arrays, layout: Layout, columns: Columns) -> np.ndarray:
        predictor = self.freeze(arrays, layout)
        if layout.n_members == 1 or not (predictor.unsavable and has_own_family(self.estimator)):
            return predictor.vote_on(columns)
        # The two forms round differently, so a member that cannot be rewritten must not decide for others.
        votes = []
        for at, subspace in enumerate(layout.subspaces()):
            own = {"members": arrays["members"][at : at + 1], "importances": np.zeros(len(subspace))}
            votes.append(
                self.trial_votes(own, Layout.of([subspace], layout.n_categories, layout.n_classes), columns)
            )
        return np.vstack(votes)

    def trained_accuracy(self, columns: Columns, target: Target) -> np.ndarray:
        """A column that the estimator cannot fit alone scores 0, with a warning."""
        try:
            return super().trained_accuracy(columns, target)
        except Exception as error:
            if not self.is_refusal(error):
                raise
            if len(columns) == 1:
                name = type(self.estimator).__name__
                warnings.warn(f"{name} failed on a single column, which scores 0: {error}", stacklevel=1)
                return np.zeros(1)
        singles = (columns.take(slice(j, j + 1)) for j in range(len(columns)))
        return np.concatenate([self.trained_accuracy(single, target) for single in singles])


def _importances(estimator: Any, terms: Terms) -> np.ndarray:
    """The estimator's own account of each column, or equal shares if it gives none."""
    *transformers, last = list(traits.steps(estimator)) or [None]
    values = getattr(last, "feature_importances_", None)
    if values is None and isinstance(coefficients := getattr(last, "coef_", None), np.ndarray):
        values = ordered_sum(np.abs(np.atleast_2d(coefficients)))
        if all(map(traits.is_imputer, transformers)) and len(values) == len(terms):
            # The effect of one standard deviation, so that a column's unit does not count.
            values = np.divide(values, terms.scale, out=np.zeros(len(terms)), where=terms.scale > 0)
    aligned = all(isinstance(step, OneToOneFeatureMixin) or traits.is_imputer(step) for step in transformers)
    if values is None or not aligned or np.shape(values) != (len(terms),) or not np.isfinite(values).all():
        return np.full(len(terms.counts), 1 / len(terms.counts))
    return np.bincount(np.repeat(np.arange(len(terms.counts)), terms.counts), np.maximum(values, 0.0))
