"""The RaSE classifier."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from dsub_dask.errors import check_choice, check_integer
from dsub_dask.estimators.base import SubspaceClassifier
from dsub_dask.estimators.parameters import as_learner, to_json
from dsub_dask.methods.quality import MEASURES
from dsub_dask.methods.rase.draws import frequencies
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.methods.sizes import check_max_features, check_member_count
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.pipeline.fit import fit_ensemble
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.rase import Search, choose_subspaces, learn_threshold
from dsub_dask.pipeline.rase_criteria import CRITERIA, criterion_name, make_criterion


class RaSEClassifier(SubspaceClassifier):
    """Give each member the best of many random subspaces, judged by what their features do together.

    Draws come from `random_state` alone, so the model is the same for any worker count, file split or
    container.

    Parameters
    ----------
    estimator : str, learner or scikit-learn classifier, default="lda"
    n_estimators : int, default=200
    n_candidates : int, default=500
        The subspaces drawn for each member in each round.
    max_features : int, float or {"auto", "sqrt", "log2"}, default="auto"
        A candidate's size is uniform from 1 to this: a count, or a share or formula of the usable
        features. "auto" is the root of the number of rows; for `qda`, of the smallest class's.
    n_iterations : int, default=1
        The rounds after the first. Each draws features by how often the round before chose them.
    criterion : {"auto", "ric", "bic", "loo", "cv"}, default="auto"
        "auto" is the ratio information criterion for `lda` and `qda` and the BIC for `logistic`, both
        with two classes; leave-one-out error for `knn` without groups; else the error in five folds.
    random_state : int, default=0
        None means 0.
    initial_weights : {"uniform", "mutual_info", "correlation", "accuracy"}, default="uniform"
        A measure makes the first round favour the features that it ranks high.
    voting : {"hard", "soft"}, default="hard"
    class_weight : dict or "balanced", optional
        Weights by label.
    n_jobs : int, default=-1
        Threads, where no `distributed.Client` is active.
    verbose : bool, default=False
        Show progress bars on stderr.

    Attributes
    ----------
    subspaces_ : list of int arrays
        Each member's features, ascending.
    feature_frequency_ : array of shape (d,)
        The share of the members that hold each feature.
    feature_importances_ : array of shape (d,)
        `feature_frequency_`, scaled to sum to 1.
    threshold_ : float or None
        With two classes, the second is predicted where its share of the vote exceeds this.
        `predict_proba` stretches the shares so that it lands on one half.
    criterion_ : str
        The criterion that was used.

    See `SubspaceClassifier` for the others.
    """

    method: ClassVar[str] = "rase"

    def __init__(
        self,
        estimator: Any = "lda",
        n_estimators: int = 200,
        n_candidates: int = 500,
        max_features: int | float | str = "auto",
        n_iterations: int = 1,
        criterion: str = "auto",
        random_state: int | None = 0,
        initial_weights: str = "uniform",
        voting: str = "hard",
        class_weight: Any = None,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.n_candidates = n_candidates
        self.max_features = max_features
        self.n_iterations = n_iterations
        self.criterion = criterion
        self.random_state = random_state
        self.initial_weights = initial_weights
        self.voting = voting
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_parameters(self) -> None:
        as_learner(self.estimator)
        self._search()
        check_choice("criterion", self.criterion, CRITERIA)
        check_choice("initial_weights", self.initial_weights, ("uniform", *MEASURES))

    def _search(self) -> Search:
        check_max_features(self.max_features)
        return Search(
            check_member_count(self.n_estimators),
            check_integer("n_candidates", self.n_candidates),
            self.max_features,
            check_integer("n_iterations", self.n_iterations, 0),
            0 if self.random_state is None else check_integer("random_state", self.random_state, 0),
        )

    def _fit(self, job: Job) -> Ensemble:
        learner = as_learner(self.estimator)
        name = criterion_name(self.criterion, learner, job.training)
        criterion = make_criterion(name, learner, job.training)
        choose = partial(choose_subspaces, job, learner, criterion, self._search())
        measure = None if self.initial_weights == "uniform" else self.initial_weights
        ensemble = fit_ensemble(job, learner, measure, choose, RowSampling(), choosing_is_slow=True)
        ensemble = replace(ensemble, voting=self.voting)
        ensemble.notes.update(learner=to_json(learner), criterion=name)
        if len(ensemble.classes) == 2:
            return replace(ensemble, threshold=learn_threshold(job, ensemble))
        return ensemble

    @property
    def subspaces_(self) -> list[np.ndarray]:
        return self._fitted.subspaces()

    @property
    def feature_frequency_(self) -> np.ndarray:
        return frequencies(self.subspaces_, self.n_features_in_)

    @property
    def feature_importances_(self) -> np.ndarray:
        frequency = self.feature_frequency_
        return frequency / frequency.sum()

    @property
    def threshold_(self) -> float | None:
        return self._fitted.threshold

    @property
    def criterion_(self) -> str:
        return self._fitted.notes["criterion"]
