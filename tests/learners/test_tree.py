import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeClassifier

from dsub_dask.learners import Tree
from dsub_dask.methods.sorting import entry_type, sort_columns
from tests import naive
from tests.members import as_columns, as_target, blobs, cross_validated, probabilities, train, votes


def awkward_table(seed, n_rows, nulls):
    """Dense, tied, sparse and centre-heavy columns: each kind is kept sorted in its own way."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5)).astype(np.float32).astype(float)
    X[:, 1] = np.round(X[:, 1] * 2)
    X[:, 2] = np.maximum(X[:, 2], 0.5)
    X[:, 3] *= np.abs(X[:, 3]) > 0.7
    if nulls:
        X[random.random(X.shape) < [0.2, 0.2, 0, 0.05, 0]] = np.nan
    return X, random.permutation(np.arange(n_rows) % 3), random.uniform(0.2, 3, n_rows)


@pytest.mark.parametrize("n_rows", [500, 70_000])
def test_sorting_equals_a_stable_argsort(n_rows):
    random = np.random.default_rng(0)
    tile = random.normal(size=(4, n_rows))
    tile[1] = 1e15 + np.round(tile[1] * 50)
    tile[2] = np.where(tile[2] > 1, np.nan, np.round(tile[2]))
    tile[3, ::2] = np.nextafter(tile[3, 1::2], np.inf)
    entries, spans = np.empty(tile.shape, entry_type(n_rows)), np.empty((4, 3), np.int64)
    sort_columns(tile, entries, spans)
    ranks, rows = np.divmod(entries, 1 << 4 * entries.itemsize)
    assert_array_equal(rows, np.argsort(tile, axis=1, kind="stable"))
    for j in range(4):
        assert_array_equal(ranks[j], np.unique(tile[j], return_inverse=True)[1][rows[j]])


@settings(max_examples=60)
@given(st.integers(0, 9999), st.integers(3, 70), st.booleans(), st.booleans(), st.integers(1, 4))
def test_every_split_is_the_best_and_every_leaf_is_final(seed, n_rows, nulls, weighted, min_leaf):
    X, y, weights = awkward_table(seed, n_rows, nulls)
    tree = train(Tree(min_samples_leaf=min_leaf), X, y, weights=weights if weighted else None).arrays
    weights = weights if weighted else np.ones(n_rows)
    waiting = [(0, np.arange(n_rows))]
    while waiting:
        node, rows = waiting.pop()
        best = naive.least_gini(X[rows], y[rows], weights[rows], min_leaf)
        if tree["children"][node] == 0:
            assert best == np.inf or len(set(y[rows])) == 1
            assert tree["subjects"][node] == np.bincount(y[rows], weights[rows]).argmax()
            continue
        values = X[rows, tree["subjects"][node]]
        high = np.where(np.isnan(values), tree["nulls_high"][node], values > tree["thresholds"][node]) > 0
        assert naive.split_gini(high, y[rows], weights[rows]) == pytest.approx(best, abs=1e-9)
        waiting += [(tree["children"][node], rows[~high]), (tree["children"][node] + 1, rows[high])]


@pytest.mark.parametrize(("n_rows", "nulls"), [(3000, False), (3000, True), (70_000, False)])
def test_splits_are_those_of_scikit_learn_where_the_best_is_unique(n_rows, nulls):
    X, y, weights = awkward_table(0, n_rows, nulls)
    y = np.where(np.nan_to_num(X[:, 0] + X[:, 3]) > 0.5, 0, y)
    limits = {"max_depth": 5, "min_samples_leaf": 20}
    theirs = DecisionTreeClassifier(**limits, random_state=0).fit(X, y, weights)
    ours = train(Tree(**limits), X, y, weights=weights)
    assert_allclose(probabilities(ours, X), theirs.predict_proba(X), atol=1e-12)
    assert_allclose(ours.importances / ours.importances.sum(), theirs.feature_importances_, atol=1e-9)


@pytest.mark.parametrize(("n_rows", "n_classes"), [(4000, 2), (4000, 9), (4000, 40), (70_000, 3)])
def test_screening_by_vectors_changes_no_split(n_rows, n_classes):
    X, _, _ = awkward_table(1, n_rows, nulls=True)
    y = np.floor(np.nan_to_num(X[:, 0] + X[:, 3]) * n_classes + X[:, 4]).astype(int) % n_classes
    screened = train(Tree(max_depth=14), X, y).arrays
    scanned = train(Tree(max_depth=14), X, y, weights=np.ones(n_rows)).arrays  # Weights are never screened.
    for name, array in scanned.items():
        assert_array_equal(screened[name], array)


def test_values_that_differ_only_in_float64_stay_apart():
    X, y = 1e15 + np.arange(40.0)[:, None] / 8, np.arange(40) % 2
    assert_array_equal(votes(train(Tree(), X, y), X)[0], y)


def test_members_settle_ties_between_equal_columns_differently():
    y = np.arange(20) % 2
    tree = train(Tree(), np.tile(y[:, None], 4), y, [np.arange(4)] * 40).arrays
    assert np.bincount(tree["subjects"][::3], minlength=4).min() >= 4


def test_text_splits_on_sets_and_unknown_values_go_to_the_heavier_side():
    codes = np.arange(60.0) % 6
    y = np.isin(codes, [0, 2, 3, 5]).astype(int)
    predictor = train(Tree(max_depth=1), codes[:, None], y, n_categories=[7])
    assert_array_equal(votes(predictor, np.r_[np.arange(7), np.nan][:, None])[0], [1, 0, 1, 1, 0, 1, 1, 1])


def test_nulls_in_text_go_to_the_side_learned_for_them():
    codes = np.array([0, 0, 0, 0, 0, 1, np.nan, 2, 2])[:, None]
    y = np.array([0, 0, 0, 0, 0, 1, 1, 0, 0])
    assert_array_equal(votes(train(Tree(max_depth=1), codes, y, n_categories=[3]), codes)[0], y)


@pytest.mark.parametrize("limits", [{}, {"max_depth": 3}, {"min_samples_leaf": 7}])
def test_column_accuracy_equals_cross_validation(limits):
    X, y = blobs(301)
    X = np.round(X * 64) / 64
    X[:, 0] = np.round(X[:, 0] / X[:, 0].std())
    found = Tree(**limits).column_accuracy(as_columns(X), as_target(y))
    expected = cross_validated(DecisionTreeClassifier(**limits, random_state=0), X, y)
    assert_allclose(found, expected, atol=1e-12)


@settings(max_examples=60)
@given(st.integers(0, 9999), st.integers(4, 80), st.booleans(), st.booleans())
def test_column_accuracy_equals_growing_the_trees(seed, n_rows, nulls, weighted):
    X, y, weights = awkward_table(seed, n_rows, nulls)
    columns, target = as_columns(X), as_target(y, weights if weighted else None)
    expected = Tree().trained_accuracy(columns, target)
    assert_allclose(Tree().column_accuracy(columns, target), expected, atol=1e-12)
