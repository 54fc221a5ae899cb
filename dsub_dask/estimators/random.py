"""The random subspace classifier."""

from typing import Any, ClassVar

import numpy as np

from dsub_dask.errors import DsubError, check_integer
from dsub_dask.estimators.base import SubspaceClassifier
from dsub_dask.estimators.parameters import as_learner, to_json
from dsub_dask.methods.random_subspaces import draw_subspaces
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.methods.sizes import check_max_features, check_max_samples, check_member_count, subspace_size
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.pipeline.fit import fit_ensemble
from dsub_dask.pipeline.job import Job


class RandomSubspaceClassifier(SubspaceClassifier):
    """Train each member on features drawn at random, and vote.

    Draws come from `random_state` and the member's index alone, so the model is the same for any worker
    count.

    Parameters
    ----------
    estimator : str, learner or scikit-learn classifier, default="tree"
    n_estimators, max_features, voting, max_samples, class_weight, n_jobs, verbose
        As in `DeterministicSubspaceClassifier`.
    bootstrap : bool, default=False
        Draw each member's rows with replacement, within each class.
    bootstrap_features : bool, default=False
        Draw its features with replacement.
    random_state : int, default=0
        None means 0: there is no unseeded fit.

    See `SubspaceClassifier` for the attributes.
    """

    method: ClassVar[str] = "random"

    def __init__(
        self,
        estimator: Any = "tree",
        n_estimators: int = 50,
        max_features: int | float | str = "auto",
        voting: str = "hard",
        max_samples: int | float | None = None,
        class_weight: Any = None,
        n_jobs: int | None = -1,
        verbose: bool = False,
        bootstrap: bool = False,
        bootstrap_features: bool = False,
        random_state: int | None = 0,
    ) -> None:
        self.estimator, self.n_estimators, self.max_features = estimator, n_estimators, max_features
        self.voting, self.max_samples, self.class_weight = voting, max_samples, class_weight
        self.n_jobs, self.verbose = n_jobs, verbose
        self.bootstrap, self.bootstrap_features, self.random_state = (
            bootstrap,
            bootstrap_features,
            random_state,
        )

    def _check_parameters(self) -> None:
        as_learner(self.estimator)
        check_member_count(self.n_estimators)
        check_max_features(self.max_features)
        check_max_samples(self.max_samples)
        if self.random_state is not None:
            check_integer("random_state", self.random_state, 0)
        for name in ("bootstrap", "bootstrap_features"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise DsubError(f"{name} must be True or False, not {getattr(self, name)!r}")

    def _fit(self, job: Job) -> Ensemble:
        learner, seed = as_learner(self.estimator), int(self.random_state or 0)

        def choose(quality: np.ndarray) -> np.ndarray:
            usable = np.flatnonzero(~np.isnan(quality))
            size = subspace_size(self.max_features, len(usable))
            return draw_subspaces(usable, self.n_estimators, size, seed, self.bootstrap_features)

        ensemble = fit_ensemble(
            job, learner, None, choose, RowSampling(self.max_samples, self.bootstrap, seed)
        )
        ensemble.notes.update(learner=to_json(learner))
        return ensemble
