"""Thin classifiers over scikit-learn, as peers of the `parzen` and `kde` learners."""

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.neighbors import KernelDensity, NearestNeighbors


class _LikeliestClass(ClassifierMixin, BaseEstimator):
    def predict(self, X):
        return self.classes_[np.argmax(self.predict_proba(X), axis=1)]


class ParzenPeer(_LikeliestClass):
    """The class shares inside a cube of side `h`, or the priors where it is empty."""

    def __init__(self, h=1.0):
        self.h = h

    def fit(self, X, y):
        self.classes_, self.codes_ = np.unique(y, return_inverse=True)
        self.search_ = NearestNeighbors(radius=self.h / 2, metric="chebyshev").fit(X)
        return self

    def class_counts(self, X):
        inside = self.search_.radius_neighbors(X, return_distance=False)
        return np.array([np.bincount(self.codes_[rows], minlength=len(self.classes_)) for rows in inside])

    def predict_proba(self, X):
        counts = self.class_counts(X)
        counts[~counts.any(axis=1)] = np.bincount(self.codes_)
        return counts / counts.sum(axis=1, keepdims=True)


class KDEPeer(_LikeliestClass):
    """One Gaussian `KernelDensity` for each class, without priors."""

    def __init__(self, bandwidth=1.0, leaf_size=40):
        self.bandwidth = bandwidth
        self.leaf_size = leaf_size

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.densities_ = [
            KernelDensity(bandwidth=self.bandwidth, leaf_size=self.leaf_size).fit(X[y == label])
            for label in self.classes_
        ]
        return self

    def predict_proba(self, X):
        return softmax(np.column_stack([density.score_samples(X) for density in self.densities_]), axis=1)
