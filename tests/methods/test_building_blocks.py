import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from dsub_dask.methods.folds import stratified_folds
from dsub_dask.methods.portable import exp, logs
from dsub_dask.methods.terms import MAX_INDICATORS, Terms
from tests.members import as_columns, as_target, blobs


def test_portable_exp_and_log_match_numpy():
    x = np.random.default_rng(0).uniform(-700, 700, 5000)
    assert_allclose([exp(value) for value in x], np.exp(x), rtol=1e-15)
    positive = np.concatenate([np.exp(x), 1 + x * 1e-6, [5e-324, 1.0]])
    assert_allclose(logs(positive), np.log(positive), rtol=1e-15)
    assert (exp(-np.inf), exp(0.0), logs(np.zeros(1))[0]) == (0.0, 1.0, -np.inf)


@given(st.integers(2, 5), st.lists(st.integers(5, 12), min_size=2, max_size=5), st.integers(0, 99))
def test_folds_are_those_of_scikit_learn(n_folds, sizes, seed):
    y = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    folds = stratified_folds(y, n_folds)
    for fold, (_, tested) in enumerate(StratifiedKFold(n_folds).split(y, y)):
        assert_array_equal(np.flatnonzero(folds == fold), tested)


def test_terms_are_imputed_and_standardised_indicators():
    X, y = blobs(2000, 2)
    random = np.random.default_rng(0)
    X[:, 1] = np.minimum(random.geometric(0.05, len(y)) - 1, 49)
    X[random.random(X.shape) < 0.1] = np.nan
    columns = as_columns(X, [0, 50])
    known = X[~np.isnan(X[:, 1]), 1].astype(int)
    common = np.sort(np.argsort(-np.bincount(known), kind="stable")[:MAX_INDICATORS])
    indicators = np.column_stack([X[:, [1]] == common, ~np.isin(X[:, 1], common)]).astype(float)
    indicators[np.isnan(X[:, 1])] = np.nan
    expected = StandardScaler().fit_transform(SimpleImputer().fit_transform(np.c_[X[:, 0], indicators]))
    assert_allclose(Terms.learn(columns, as_target(y)).apply(columns).T, expected, atol=1e-10)
