"""The Deterministic Subspace classifier."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from dsub_dask.errors import DsubError, check_number
from dsub_dask.estimators.base import SubspaceClassifier
from dsub_dask.estimators.parameters import as_learner, as_measure, to_json
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.methods.selection import select_subspaces
from dsub_dask.methods.sizes import check_max_features, check_max_samples, check_member_count
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.pipeline.fit import fit_ensemble
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.search import RESULT_KEYS, search
from dsub_dask.pipeline.search_candidates import Request


class DeterministicSubspaceClassifier(SubspaceClassifier):
    """Score each feature, fill subspaces greedily by quality and diversity, train a learner on each, vote.

    By default an inner cross-validation chooses the learner, `alpha` and the subspace size. What you set
    is not searched, and with both `estimator` and `alpha` set there is no search at all.

    Nothing is random: the model is the same for any worker count, file split or container.

    Parameters
    ----------
    estimator : str, learner or scikit-learn classifier, default="auto"
        A learner's name, an object of `dsub_dask.learners`, or any scikit-learn classifier. "auto"
        chooses among `ridge`, `lda`, `tree` and `qda`.
    n_estimators : int, default=50
        The number of subspaces.
    max_features : int, float or {"auto", "sqrt", "log2"}, default="auto"
        The size of each: a count, or a share or formula of the d usable features. "auto" is
        min(d / 2, 4 sqrt(d)); a search also tries from a sixteenth of that to twice as many.
    alpha : float or "auto", default="auto"
        The weight of quality against diversity, from 0 to 1.
    quality : {"mutual_info", "accuracy", "correlation"}, callable or array, default="mutual_info"
        How a feature is scored alone: a measure, ``f(X_block, y) -> scores``, or ready scores.
    voting : {"hard", "soft"}, default="hard"
    max_samples : int or float, optional
        The rows that each member trains on, as a count or a share.
    class_weight : dict or "balanced", optional
        Weights by label.
    n_jobs : int, default=-1
        Threads, where no `distributed.Client` is active.
    verbose : bool, default=False
        Show progress bars on stderr.

    Attributes
    ----------
    feature_quality_ : array of shape (d,)
        NaN for a feature that is not usable.
    alpha_ : float
        The weight that was used.
    cv_results_ : dict of lists
        One entry for each candidate of the search: its `learner`, `alpha` and `max_features`, its `score`
        (which decides) and `accuracy` on the `folds` that it ran, and whether it was `chosen`. The lists
        are empty if there was no search.

    See `SubspaceClassifier` for the others.
    """

    method: ClassVar[str] = "ds"

    def __init__(
        self,
        estimator: Any = "auto",
        n_estimators: int = 50,
        max_features: int | float | str = "auto",
        alpha: float | str = "auto",
        quality: Any = "mutual_info",
        voting: str = "hard",
        max_samples: int | float | None = None,
        class_weight: Any = None,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.alpha = alpha
        self.quality = quality
        self.voting = voting
        self.max_samples = max_samples
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn; ``estimator__<name>`` also works where `estimator` is a learner's name."""
        if _is_auto(params.get("estimator", self.estimator)):
            for name in params:
                if name.startswith("estimator__"):
                    raise DsubError(f"{name} needs a learner to apply to, but estimator is 'auto'; name one")
        return super().set_params(**params)

    def _check_parameters(self) -> None:
        self._request()
        check_member_count(self.n_estimators)
        check_max_features(self.max_features)
        as_measure(self.quality, np.empty(0))
        check_max_samples(self.max_samples)

    def _request(self) -> Request:
        if isinstance(self.alpha, str) and not _is_auto(self.alpha):
            raise DsubError(f"alpha must be a number from 0 to 1, or 'auto', not {self.alpha!r}")
        return Request(
            None if _is_auto(self.estimator) else as_learner(self.estimator),
            None if _is_auto(self.alpha) else check_number("alpha", self.alpha, 0, 1),
            self.max_features,
        )

    def _fit(self, job: Job) -> Ensemble:
        if _is_auto(self.estimator):  # The user chose no penalty, so the weights' unit must not act as one.
            job = replace(job, training=job.training.with_mean_weight_one())
        measure, sampling = as_measure(self.quality, job.training.classes), RowSampling(self.max_samples)
        choice = search(job, self._request(), measure, int(self.n_estimators), sampling)

        def choose(quality: np.ndarray) -> np.ndarray:
            size = self.max_features
            if choice.size is not None:  # All the rows may show a feature to be an identifier.
                size = max(1, min(choice.size, int(np.count_nonzero(~np.isnan(quality)))))
            return select_subspaces(quality, self.n_estimators, size, choice.alpha)

        ensemble = fit_ensemble(job, choice.learner, measure, choose, sampling)
        ensemble.notes.update(learner=to_json(choice.learner), alpha=choice.alpha)
        if choice.results:
            ensemble.notes["search"] = choice.results
        return ensemble

    @property
    def feature_quality_(self) -> np.ndarray:
        return self._fitted.quality

    @property
    def alpha_(self) -> float:
        return self._fitted.notes["alpha"]

    @property
    def cv_results_(self) -> dict[str, list[Any]]:
        results = self._fitted.notes.get("search") or dict.fromkeys(RESULT_KEYS, ())
        return {key: list(values) for key, values in results.items()}


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"
