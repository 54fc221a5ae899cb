"""The Deterministic Subspace classifier."""

from functools import partial
from typing import Any, ClassVar

import numpy as np

from dsub_dask.errors import check_number
from dsub_dask.estimators.base import SubspaceClassifier
from dsub_dask.estimators.parameters import as_learner, as_measure, to_json
from dsub_dask.methods.sampling import RowSampling, check_max_samples
from dsub_dask.methods.selection import check_max_features, check_member_count, select_subspaces
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.pipeline.fit import fit_ensemble
from dsub_dask.pipeline.job import Job


class DeterministicSubspaceClassifier(SubspaceClassifier):
    """Score each feature, fill subspaces greedily by quality and diversity, train a learner on each, vote.

    Nothing is random: the model is the same for any worker count, file split or container.

    Parameters
    ----------
    estimator : str, learner or scikit-learn classifier, default="tree"
        A learner's name, an object of `dsub_dask.learners`, or any scikit-learn classifier.
    n_estimators : int, default=50
        The number of subspaces.
    max_features : int, float or {"auto", "sqrt", "log2"}, default="auto"
        The size of each: a count, or a share or formula of the d usable features. "auto" is
        min(d / 2, 4 sqrt(d)).
    alpha : float, default=0.5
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

    See `SubspaceClassifier` for the others.
    """

    method: ClassVar[str] = "ds"

    def __init__(
        self,
        estimator: Any = "tree",
        n_estimators: int = 50,
        max_features: int | float | str = "auto",
        alpha: float = 0.5,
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

    def _check_parameters(self) -> None:
        as_learner(self.estimator)
        check_member_count(self.n_estimators)
        check_max_features(self.max_features)
        check_number("alpha", self.alpha, 0, 1)
        as_measure(self.quality, np.empty(0))
        check_max_samples(self.max_samples)

    def _fit(self, job: Job) -> Ensemble:
        learner, measure = as_learner(self.estimator), as_measure(self.quality, job.training.classes)
        choose = partial(
            select_subspaces, n_estimators=self.n_estimators, max_features=self.max_features, alpha=self.alpha
        )
        ensemble = fit_ensemble(job, learner, measure, choose, RowSampling(self.max_samples))
        ensemble.notes.update(learner=to_json(learner), alpha=float(self.alpha))
        return ensemble

    @property
    def feature_quality_(self) -> np.ndarray:
        return self._fitted.quality

    @property
    def alpha_(self) -> float:
        return self._fitted.notes["alpha"]
