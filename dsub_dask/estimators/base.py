"""What the classifiers share. Each method supplies one hook, `_fit`."""

import os
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from dsub_dask.data.dataset import Training, open_table, open_training, warn_of_order
from dsub_dask.data.truth import read_truth
from dsub_dask.errors import check_choice
from dsub_dask.estimators.parameters import from_json, to_json
from dsub_dask.learners.table import learner_class
from dsub_dask.model.ensemble import VOTINGS, Ensemble
from dsub_dask.model.file import save_ensemble
from dsub_dask.pipeline.collections import ClusterTable, adopt, is_collection, predict_lazily
from dsub_dask.pipeline.executor import open_executor, thread_count
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.predict import answer, predict_table
from dsub_dask.storage.paths import PathLike
lazy from dsub_dask.pipeline.holdout import tally_predictions

# These say how to run, not what to learn, so a model file does not record them.
_RUN_PARAMETERS = ("n_jobs", "verbose")


class SubspaceClassifier(ClassifierMixin, BaseEstimator, ABC):
    """An ensemble whose members each see some of the features.

    Attributes
    ----------
    classes_ : array of shape (C,)
    subspaces_ : int array of shape (k, n)
        Each member's features, by input position with lists expanded.
    max_features_ : int
        The size of the largest subspace.
    feature_importances_ : array of shape (d,)
        What the trained members rely on, averaged; sums to 1.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if the columns had names.
    left_out_ : dict
        The columns that were not used although they vary, each with the reason.
    estimator_ : learner
        The base learner that was trained.
    fingerprint_ : str
        A hash of the subspaces and of all that was learned.
    """

    #: The method's name, in the command and in the model file.
    method: ClassVar[str]

    estimator: Any
    voting: str
    class_weight: Any
    n_jobs: int | None
    verbose: bool

    @abstractmethod
    def _check_parameters(self) -> None:
        """Raise `DsubError` for a bad parameter, before any data is read."""

    @abstractmethod
    def _fit(self, job: Job) -> Ensemble:
        """Fit, and record the trained learner with `to_json` in ``notes["learner"]``."""

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        checkpoint: PathLike | None = None,
    ) -> Self:
        """Fit on the active `distributed.Client` if there is one, else on `n_jobs` threads.

        Parameters
        ----------
        X : table or Parquet data
            An array, sparse matrix, data frame or Dask collection; a Parquet file, folder, glob, list
            or URL; or a `ParquetSource`.
        y, sample_weight, groups : array or str
            One value for each row, or the name of the column of `X` that holds them.
        checkpoint : path, optional
            A folder for finished work, which a later fit of the same data and parameters reuses.
        """
        check_choice("voting", self.voting, VOTINGS)
        self._check_parameters()
        with open_executor(self.n_jobs, self.verbose) as executor:
            if not isinstance(X, Training):  # A cross-validation opens its data once for all folds.
                X = open_training(*adopt(executor, X, y, sample_weight, groups))
            training = X.weighted(self.class_weight)
            ensemble = self._fit(
                Job(training, executor, None if checkpoint is None else os.fspath(checkpoint))
            )
        parameters = {
            name: to_json(value)
            for name, value in self.get_params(deep=False).items()
            if name not in _RUN_PARAMETERS
        }
        notes = {"method": self.method, "parameters": parameters} | ensemble.notes
        self.ensemble_ = replace(ensemble, voting=self.voting, notes=notes)
        self._stored_index = training.dropped
        return self

    def predict(self, X: Any) -> Any:
        """The class with the largest share of the vote; a tie goes to the first in sorted order."""
        return self._predict(X, "labels")

    def predict_proba(self, X: Any) -> Any:
        """Each class's share of the votes, or under soft voting the members' mean probabilities."""
        return self._predict(X, "shares")

    def member_votes(self, X: Any) -> Any:
        """Each member's vote, of shape (rows, k), as a position in `classes_`; -1 where it abstains."""
        return self._predict(X, "votes")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on `X`. `y` and `sample_weight` may name its columns."""
        ensemble = self._fitted
        with open_executor(self.n_jobs) as executor:
            X, y, sample_weight = adopt(executor, X, y, sample_weight)
            table = open_table(X, by_rows=True)
            truth = read_truth(table, ensemble.classes, y, sample_weight)
            if isinstance(table, ClusterTable):
                return tally_predictions(executor, ensemble, table, truth.rows, truth.target).accuracy
        shares, _ = predict_table(ensemble, table, thread_count(self.n_jobs), False, type(self).__name__)
        predicted = shares.argmax(axis=1)[slice(None) if truth.rows is None else truth.rows]
        return float(np.average(predicted == truth.target.codes, weights=truth.target.weights))

    def save(self, path: PathLike, storage_options: dict[str, Any] | None = None) -> None:
        """Write the model file, which `dsub_dask.load` opens without running any code.

        A `knn`, `parzen` or `kde` model contains its training rows; share it as you would the data.
        """
        save_ensemble(self._fitted, path, storage_options)

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn; ``estimator__<name>`` also works where `estimator` is a learner's name."""
        estimator = params.get("estimator", self.estimator)
        if isinstance(estimator, str) and any(name.startswith("estimator__") for name in params):
            params = params | {"estimator": learner_class(estimator)()}
        return super().set_params(**params)

    def _predict(self, X: Any, wanted: str) -> Any:
        ensemble = self._fitted
        if is_collection(X):
            return predict_lazily(ensemble, X, wanted)
        table, threads = open_table(X, by_rows=True), thread_count(self.n_jobs)
        warn_of_order(table)
        shares, votes = predict_table(ensemble, table, threads, wanted == "votes", type(self).__name__)
        return answer(ensemble, shares, votes, wanted)

    @property
    def _fitted(self) -> Ensemble:
        if "ensemble_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet; call fit first")
        return self.ensemble_

    @property
    def classes_(self) -> np.ndarray:
        return self._fitted.classes

    @property
    def subspaces_(self) -> Any:
        return np.array(self._fitted.subspaces())

    @property
    def max_features_(self) -> int:
        return int(self._fitted.layout.sizes.max())

    @property
    def feature_importances_(self) -> np.ndarray:
        return self._fitted.importances()

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.features)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self._fitted.features.names is None:
            raise AttributeError("feature_names_in_ is set only by fitting on named columns")
        return np.array(self._fitted.features.labels(), object)

    @property
    def left_out_(self) -> dict[str, str]:
        stored_index = dict.fromkeys(vars(self).get("_stored_index", ()), "it is a stored index")
        return stored_index | self._fitted.notes["left_out"]

    @property
    def estimator_(self) -> Any:
        learner = from_json(self._fitted.notes["learner"])
        return self.estimator if isinstance(learner, str) else learner

    @property
    def fingerprint_(self) -> str:
        return self._fitted.fingerprint

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
