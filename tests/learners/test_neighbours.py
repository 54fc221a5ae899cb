import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import f_classif
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.peers_neighbours import KDEPeer, ParzenPeer
from dsub_dask.errors import DsubError, ModelFileError
from dsub_dask.learners import KDE, KNN, Parzen
from dsub_dask.learners.base import Member
from dsub_dask.learners.neighbours import learner as learner_module
from dsub_dask.learners.neighbours.lines import _series_densities
from dsub_dask.learners.neighbours.predictor import NeighboursPredictor
from dsub_dask.learners.neighbours.teams import MAX_PART_TERMS, form_teams
from dsub_dask.learners.predictor import Layout
from dsub_dask.methods.target import Target
from dsub_dask.methods.voting import ABSTAIN
from tests.members import (
    as_columns,
    as_target,
    blobs,
    cross_validated,
    probabilities,
    read_numeric,
    train,
    votes,
)

each_learner = pytest.mark.parametrize("learner", [KNN(), Parzen(2.5), KDE(0.8)], ids=lambda one: one.name)


def peer(learner):
    if isinstance(learner, KNN):
        return KNeighborsClassifier(learner.n_neighbors)
    # With a single leaf, KernelDensity adds every row instead of subtracting bounds.
    return ParzenPeer(learner.h) if isinstance(learner, Parzen) else KDEPeer(learner.bandwidth, 10**6)


def peer_probabilities(learner, X, y, queries, rows=slice(None)):
    scaler = StandardScaler().fit(X)
    fitted = peer(learner).fit(scaler.transform(X[rows]), y[rows])
    shares = fitted.predict_proba(scaler.transform(queries))
    if isinstance(learner, Parzen):
        shares *= fitted.class_counts(scaler.transform(queries)).any(axis=1, keepdims=True)
    return shares


def plain_knn(X, y, queries, k, weights=None):
    """Distances summed column by column, and a stable sort."""
    scale = train(KNN(), X, y, weights=weights).arrays["term_scale"]
    distances = sum(((queries[:, [j]] - X[:, j]) * scale[j]) ** 2 for j in range(X.shape[1]))
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :k]
    scores = (np.eye(y.max() + 1)[y] * (1 if weights is None else weights[:, None]))[nearest].sum(axis=1)
    return scores / scores.sum(axis=1, keepdims=True)


def split_blobs(n_rows=300, n_queries=60, n_columns=6):
    X, y = blobs(n_rows + n_queries, n_columns)
    return X[:n_rows], y[:n_rows], X[n_rows:]


def halves_of(n_columns, n_members):
    return [np.random.default_rng(seed).permutation(n_columns)[: n_columns // 2] for seed in range(n_members)]


@each_learner
def test_ragged_members_with_repeated_columns_match_scikit_learn(learner):
    X, y, queries = split_blobs(600, 150, 20)
    subspaces = [[3], [0, 1], [4, 4, 4, 7], [1, 0], list(range(9)), list(range(20)), [19, 2, 2, 5, 5, 5]]
    expected = [peer_probabilities(learner, X[:, s], y, queries[:, s]) for s in subspaces]
    predictor = train(learner, X, y, subspaces)
    assert_allclose(probabilities(predictor, queries), np.mean(expected, axis=0), atol=1e-10)
    choices = [np.where(shares.any(axis=1), shares.argmax(axis=1), ABSTAIN) for shares in expected]
    assert_array_equal(votes(predictor, queries), choices)


@each_learner
@pytest.mark.parametrize("name", ["paper/wdbc", "paper/vowel", "paper/sonar", "wide/colon_alon"])
def test_probabilities_on_real_data(real_data, learner, name):
    X, y = read_numeric(real_data / f"{name}.parquet")
    expected = peer_probabilities(learner, X[::2], y[::2], X[1::2])
    assert_allclose(probabilities(train(learner, X[::2], y[::2]), X[1::2]), expected, atol=1e-9)


@pytest.mark.parametrize("n_columns", [300, 3 * MAX_PART_TERMS])
def test_knn_members_that_share_products_match_scikit_learn(n_columns):
    X, y, queries = split_blobs(270, 30, n_columns)
    y = np.random.default_rng(0).permutation(y)  # Unrelated labels make every wrong neighbour show.
    subspaces = [*halves_of(n_columns, 7), np.arange(n_columns).repeat(2)[5:], np.arange(n_columns)]
    teams = list(form_teams(subspaces, np.ones(9, bool), n_columns))
    assert max(len(team.members) for team in teams) >= 3
    expected = np.mean([peer_probabilities(KNN(), X[:, s], y, queries[:, s]) for s in subspaces], axis=0)
    assert_allclose(probabilities(train(KNN(), X, y, subspaces), queries), expected, atol=1e-12)


@pytest.mark.parametrize("k", [1, 5, 70])
@pytest.mark.parametrize("n_columns", [1, 3, 8])
def test_tied_distances_go_to_the_earlier_row(k, n_columns):
    random = np.random.default_rng(k)
    X, y = 2.0 * random.integers(0, 3, (900, n_columns)), random.integers(0, 4, 900)
    queries = random.integers(-1, 6, (80, n_columns)).astype(float)
    assert_allclose(probabilities(train(KNN(k), X, y), queries), plain_knn(X, y, queries, k), atol=1e-12)


@pytest.mark.parametrize("spread", [1e-2, 1e-3, 1e-7])
def test_knn_is_exact_where_float32_cannot_tell_rows_apart(spread):
    random = np.random.default_rng(0)
    X = random.normal(size=(4, 40))[random.integers(0, 4, 700)] + spread * random.normal(size=(700, 40))
    X, queries, y = X[:600], X[600:], random.integers(0, 5, 600)
    assert_allclose(probabilities(train(KNN(), X, y), queries), plain_knn(X, y, queries, 5), atol=1e-12)


@each_learner
def test_tied_classes_go_to_the_first(learner):
    assert votes(train(learner, [[1.0], [3.0]], [1, 0]), [[2.0]]) == 0
    assert votes(train(learner, [[1.0], [3.0]], [0, 1]), [[2.0]]) == 0


def test_knn_with_fewer_rows_than_neighbours_uses_them_all():
    assert_allclose(
        probabilities(train(KNN(10**30), [[0.0], [1.0], [5.0]], [0, 1, 1]), [[0.0]]), [[1 / 3, 2 / 3]]
    )


def test_parzen_includes_the_faces_and_abstains_on_an_empty_cube():
    predictor = train(Parzen(), [[-1.0], [1.0]], [0, 1])
    assert_array_equal(votes(predictor, [[0.5], [0.49], [-1.5]]), [[1, ABSTAIN, 0]])
    assert_array_equal(probabilities(predictor, [[0.49]]), [[0, 0]])


def test_kde_does_not_underflow_in_5000_dimensions():
    random = np.random.default_rng(0)
    X, queries, y = random.normal(size=(40, 5000)), random.normal(size=(20, 5000)), np.arange(40) % 3
    scaler = StandardScaler().fit(X)
    exponents = -cdist(scaler.transform(queries), scaler.transform(X), "sqeuclidean") / 2
    logs = [logsumexp(exponents[:, y == c], axis=1) - np.log(np.sum(y == c)) for c in range(3)]
    assert_allclose(probabilities(train(KDE(), X, y), queries), softmax(logs, axis=0).T, atol=1e-9)


def test_neighbours_vote_with_their_weights():
    X, y, queries = split_blobs()
    weights = np.random.default_rng(1).uniform(0.1, 3, len(y))
    found = probabilities(train(KNN(), X, y, weights=weights), queries)
    assert_allclose(found, plain_knn(X, y, queries, 5, weights), atol=1e-12)


@pytest.mark.parametrize("learner", [Parzen(2.5), KDE()])
def test_whole_weights_equal_repeated_rows(learner):
    X, y, queries = split_blobs()
    repeats = np.random.default_rng(1).integers(1, 4, len(y))
    weighted = train(learner, X, y, weights=repeats.astype(float))
    repeated = train(learner, X.repeat(repeats, axis=0), y.repeat(repeats))
    assert_allclose(probabilities(weighted, queries), probabilities(repeated, queries), atol=1e-12)


@each_learner
def test_units_offsets_and_constant_columns_change_nothing(learner):
    X, y, queries = split_blobs(n_columns=4)

    def changed(rows, constant):
        return np.column_stack([rows * [1e-60, 1e60, -3, 1] + [0, 0, 5, 1e6], np.full(len(rows), constant)])

    found = probabilities(train(learner, changed(X, 7.0), y), changed(queries, -1e9))
    assert_allclose(found, probabilities(train(learner, X, y), queries), atol=1e-8)


@pytest.mark.parametrize("learner", [KNN(), KDE(), KDE(1e-300), KDE(1e300)])
def test_extreme_queries_and_bandwidths_still_give_probabilities(learner):
    X, y, _ = split_blobs(n_columns=2)
    found = probabilities(train(learner, X * 1e-90, y), [[1e100, -1e100], [0.0, 0.0]])
    assert_allclose(found.sum(axis=1), 1)


@each_learner
def test_text_becomes_indicators_and_a_null_the_mean(learner):
    X, y = blobs(300, 3)
    random = np.random.default_rng(3)
    X[:, 1] = (y + random.integers(0, 2, 300)) % 4
    X[:, 1:][random.random((300, 2)) < 0.15] = np.nan
    indicators = np.where(np.isnan(X[:, [1]]), np.nan, X[:, [1]] == np.arange(4))
    plain = np.column_stack([X[:, 0], indicators, X[:, 2]])
    plain = np.where(np.isnan(plain), np.nanmean(plain[:240], axis=0), plain)
    found = probabilities(train(learner, X[:240], y[:240], n_categories=[0, 4, 0]), X[240:])
    assert_allclose(found, peer_probabilities(learner, plain[:240], y[:240], plain[240:]), atol=1e-10)


@each_learner
def test_samples_share_one_copy_of_the_rows(learner):
    X, y, queries = split_blobs()
    random = np.random.default_rng(4)
    members = [
        Member(index, subspace, np.sort(random.integers(0, len(y), size)))
        for index, (subspace, size) in enumerate(zip(halves_of(6, 3), [40, 300, 500], strict=True))
    ]
    arrays = learner.train_on_samples(as_columns(X), as_target(y), members)
    assert arrays["points"].size == X.size
    layout = Layout.of([member.columns for member in members], np.zeros(6, np.int64), 3)
    expected = [
        peer_probabilities(learner, X[:, m.columns], y, queries[:, m.columns], m.rows) for m in members
    ]
    assert_allclose(probabilities(learner.freeze(arrays, layout), queries), np.mean(expected, 0), atol=1e-10)


@each_learner
def test_a_class_without_rows_gets_nothing(learner):
    X, y, queries = split_blobs()
    arrays = learner.train(as_columns(X), Target(y.astype(np.int32) + 1, 5), [Member(0, np.arange(6))])
    predictor = learner.freeze(arrays, Layout.of([np.arange(6)], np.zeros(6, np.int64), 5))
    expected = np.pad(probabilities(train(learner, X, y), queries), [(0, 0), (1, 1)])
    assert_array_equal(probabilities(predictor, queries), expected)


def test_importances_are_the_variance_shares_between_classes():
    X, y = blobs()
    ratio = f_classif(X, y)[0] * 2 / (len(y) - 3)
    found = train(KNN(), X, y, [[2, 0], [2, 2, 7]]).importances
    assert_allclose(found, (ratio / (1 + ratio))[[2, 0, 2, 2, 7]])


@pytest.mark.parametrize("learner", [KNN(), KNN(2), Parzen(), Parzen(0.05), KDE(), KDE(0.01)], ids=repr)
@pytest.mark.parametrize("n_rows", [31, 700])
def test_column_accuracy_equals_cross_validation(learner, n_rows):
    X, y = blobs(n_rows, 4)
    expected = cross_validated(make_pipeline(StandardScaler(), peer(learner)), X, y)
    assert_allclose(learner.column_accuracy(as_columns(X), as_target(y)), expected, atol=1e-12)


@pytest.mark.parametrize("learner", [KNN(), KNN(500), Parzen(), KDE(), KDE(0.02)], ids=repr)
@pytest.mark.parametrize("weighted", [False, True])
def test_column_accuracy_with_ties_nulls_outliers_and_text_equals_training(learner, weighted):
    X, y = blobs(400)
    random = np.random.default_rng(2)
    X[:, :3] = np.round(X[:, :3] / X[:, :3].std(axis=0) * [1, 4, 30])
    X[:, 3], X[:, 4] = (y + random.integers(0, 3, 400)) % 5, random.standard_cauchy(400) + y
    X[:300, 5] = 1.0
    X[random.random(X.shape) < [0, 0.2, 0, 0.1, 0, 0, 0.5, 1]] = np.nan
    columns = as_columns(X, [0, 0, 0, 5, 0, 0, 0, 0])
    target = as_target(y, random.uniform(0.1, 3, len(y)) if weighted else None)
    expected = learner.trained_accuracy(columns, target)
    assert_allclose(learner.column_accuracy(columns, target), expected, atol=1e-12)


def test_the_series_for_densities_keeps_its_error_bound():
    # A lone value lies at the edge of its box, where the series is at its worst.
    queries, row = np.linspace(-15, 15, 3001), np.arange(1)
    found = _series_densities(np.zeros(1), row, np.zeros(1, np.int32), np.ones(1), 1.0, queries, 1)
    assert_allclose(found[0], np.exp(-(queries**2) / 2), rtol=0, atol=1e-11)


@each_learner
def test_column_accuracy_does_not_depend_on_the_block(learner):
    X, y = blobs(3000, 30)
    X[::7, ::4] = np.nan
    columns, target = as_columns(np.round(X)), as_target(y, np.random.default_rng(0).uniform(0.1, 3, 3000))
    alone = [learner.column_accuracy(columns.take(slice(j, j + 1)), target)[0] for j in range(30)]
    assert_array_equal(learner.column_accuracy(columns, target), alone)


@each_learner
def test_column_accuracy_on_real_data_equals_training(real_data, learner):
    X, y = read_numeric(real_data / "paper/vehicle.parquet")
    expected = learner.trained_accuracy(as_columns(X), as_target(y))
    assert_allclose(learner.column_accuracy(as_columns(X), as_target(y)), expected, atol=1e-12)


@each_learner
def test_a_row_gets_the_same_bits_in_any_batch_and_thread(learner):
    X, y, queries = split_blobs(513, 700, 24)
    predictor = train(learner, X, y, halves_of(24, 5), np.random.default_rng(0).uniform(0.5, 2, len(y)))
    whole = probabilities(predictor, queries)
    copy = pickle.loads(pickle.dumps(predictor))
    with ThreadPoolExecutor(3) as pool:
        parts = pool.map(lambda part: probabilities(copy, part), np.split(queries, [1, 2, 2, 9, 140, 699]))
    assert_array_equal(np.concatenate(list(parts)), whole)


_APPLY_IN_ANOTHER_PROCESS = """
import pickle, sys
predictors, tile = pickle.load(sys.stdin.buffer)
pickle.dump([predictor.vote(tile, True) for predictor in predictors], sys.stdout.buffer)
"""


def test_another_cpu_type_gives_the_same_bits():
    X, y, queries = split_blobs(300, 40, 24)
    predictors = [train(one, np.round(X), y, halves_of(24, 5)) for one in (KNN(), Parzen(3), KDE())]
    tile = as_columns(np.round(queries)).floats()
    other = subprocess.run(
        [sys.executable, "-c", _APPLY_IN_ANOTHER_PROCESS],
        input=pickle.dumps((predictors, tile)),
        stdout=subprocess.PIPE,
        check=True,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_CPU_NAME": "generic", "OPENBLAS_CORETYPE": "Nehalem"},
    )
    for predictor, (other_votes, other_totals) in zip(predictors, pickle.loads(other.stdout), strict=True):
        own_votes, own_totals = predictor.vote(tile, True)
        assert_array_equal(other_votes, own_votes)
        assert_array_equal(other_totals, own_totals)


@pytest.mark.parametrize(
    "learner", [KNN(0), KNN(2.5), KNN(True), Parzen(0), Parzen("1"), KDE(np.inf)], ids=repr
)
def test_a_bad_parameter_is_refused_by_name(learner):
    with pytest.raises(DsubError, match=f"^{next(iter(learner.get_params()))} must be"):
        learner.check()


def test_a_model_above_the_limit_is_refused(monkeypatch):
    KNN().check_size(100_000, 2_000)
    with pytest.raises(DsubError, match=r"14\.90 GiB.*use fewer rows"):
        KNN().check_size(1_000_000, 2_000)
    monkeypatch.setattr(learner_module, "MAX_STORED_BYTES", 8 * 20 * 3)
    with pytest.raises(DsubError, match="20 rows of 4 values"):
        train(KDE(), np.arange(20)[:, None] % 4, np.arange(20) % 2, n_categories=[4])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rule", 3),
        ("extent", 0),
        ("extent", 0.5),
        ("term_counts", 0),
        ("term_counts", 2**62),
        ("term_category", 0),
        ("term_centre", 1e300),
        ("term_scale", -1),
        ("points", 1e200),
        ("points", np.nan),
        ("codes", 3),
        ("codes", -1),
        ("weights", 0),
        ("sample_sizes", -1),
        ("sample_sizes", 3),
        ("sample_rows", 30),
        ("sample_rows", -1),
    ],
)
def test_a_damaged_array_is_refused(name, value):
    X, y = blobs(30, 2)
    arrays = KNN().train_on_samples(as_columns(X), as_target(y), [Member(0, np.arange(2), np.arange(9))])
    layout = Layout.of([np.arange(2)], np.zeros(2, np.int64), 3)
    with pytest.raises(ModelFileError):
        NeighboursPredictor(arrays | {name: arrays[name][:-1]}, layout)
    arrays[name].flat[0] = value
    with pytest.raises(ModelFileError, match=name):
        NeighboursPredictor(arrays, layout)


@pytest.mark.parametrize("estimator", [ParzenPeer(2.0), KDEPeer()])
def test_the_peers_work_inside_bagging(estimator):
    X, y = blobs()
    bagging = BaggingClassifier(estimator, 3, max_features=0.5, bootstrap=False, random_state=0)
    assert make_pipeline(StandardScaler(), bagging).fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.5


def test_balanced_weights_tie_in_parzens_measure_as_in_its_members():
    rng = np.random.default_rng(0)
    y = rng.permutation(300) % 4 // 3
    columns, target = as_columns(rng.normal(size=(300, 40))), as_target(y, np.where(y, 2.0, 2 / 3))
    learner = Parzen(0.3)
    assert_allclose(
        learner.column_accuracy(columns, target), learner.trained_accuracy(columns, target), atol=1e-12
    )
