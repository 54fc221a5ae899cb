"""Drive a learner directly, on row-major arrays, without the pipeline."""

import numpy as np
import pyarrow.parquet as pq
from sklearn.model_selection import cross_val_score

from dsub_dask.learners.base import Member
from dsub_dask.learners.predictor import Layout
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.target import Target


def as_columns(X, n_categories=None):
    values = np.ascontiguousarray(np.asarray(X).T)
    return Columns.numeric(values) if n_categories is None else Columns(values, np.array(n_categories))


def as_target(y, weights=None):
    classes, codes = np.unique(y, return_inverse=True)
    return Target(codes.astype(np.int32), len(classes), weights)


def train(learner, X, y, subspaces=None, weights=None, n_categories=None):
    """A predictor with one member for each subspace; by default one member with every column."""
    columns, target = as_columns(X, n_categories), as_target(y, weights)
    subspaces = [np.arange(len(columns))] if subspaces is None else [np.asarray(s) for s in subspaces]
    members = [Member(index, subspace) for index, subspace in enumerate(subspaces)]
    arrays = learner.train(learner.prepare(columns, target), target, members)
    return learner.freeze(arrays, Layout.of(subspaces, columns.n_categories, target.n_classes))


def votes(predictor, X):
    return predictor.vote(as_columns(X).floats(), soft=False)[0]


def probabilities(predictor, X):
    return predictor.vote(as_columns(X).floats(), soft=True)[1].T / predictor.layout.n_members


def cross_validated(estimator, X, y):
    """The `accuracy` measure by its definition."""
    return np.array([cross_val_score(estimator, X[:, [j]], y, cv=2).mean() for j in range(X.shape[1])])


def blobs(n_rows=200, n_columns=8, n_classes=3, seed=0):
    """Overlapping classes, in columns of different scales and offsets."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(n_rows) % n_classes)
    X = random.normal(size=(n_rows, n_columns)) + 0.7 * random.normal(size=(n_classes, n_columns))[y]
    return X * random.uniform(0.1, 20, n_columns) + random.normal(0, 10, n_columns), y


def read_numeric(path):
    frame = pq.read_table(path).to_pandas()
    codes = np.unique(frame.pop("target"), return_inverse=True)[1]
    return frame.to_numpy(np.float64), codes
