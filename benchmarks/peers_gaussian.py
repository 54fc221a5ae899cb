"""The `gmm` learner written with scikit-learn: the peer in benchmarks and the oracle in tests."""

import warnings

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture


class MixtureClassifier(ClassifierMixin, BaseEstimator):
    """A diagonal `GaussianMixture` with one component for each class, started at that class's rows."""

    def __init__(self, max_iter=100, tol=1e-3, reg_covar=1e-6):
        self.max_iter = max_iter
        self.tol = tol
        self.reg_covar = reg_covar

    def fit(self, X, y):
        self.classes_, counts = np.unique(y, return_counts=True)
        by_class = [X[y == label] for label in self.classes_]
        self.mixture_ = GaussianMixture(
            len(self.classes_),
            covariance_type="diag",
            weights_init=counts / len(y),
            means_init=[rows.mean(axis=0) for rows in by_class],
            precisions_init=[1 / (rows.var(axis=0) + self.reg_covar) for rows in by_class],
            init_params="random_from_data",  # The start is given, so no time may go into k-means.
            random_state=0,
            **self.get_params(),
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.mixture_.fit(X)
        return self

    def predict_proba(self, X):
        return self.mixture_.predict_proba(X)

    def predict(self, X):
        return self.classes_[self.mixture_.predict(X)]
