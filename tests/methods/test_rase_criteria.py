"""Each criterion against its formula, or against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler

from dsub_dask.data.dataset import open_training
from dsub_dask.estimators.parameters import as_learner
from dsub_dask.methods.rase.candidates import PADDING, Candidates
from dsub_dask.methods.rase.criterion import products
from dsub_dask.methods.rase.draws import Urn
from dsub_dask.pipeline.rase_criteria import LearnerError, make_criterion
from tests.members import as_columns, blobs

CANDIDATES = Urn.of(np.ones(8), 6, 0, 0).draw(np.zeros(12, np.int64), np.arange(12))
COMPILED = [("ric", "lda"), ("ric", "qda"), ("bic", "logistic"), ("loo", "knn"), ("cv", "lda")]


def criterion_for(name, estimator, X, y, weights=None):
    return make_criterion(name, as_learner(estimator), open_training(X, y, weights))


def judged(criterion, X, candidates=CANDIDATES, n_categories=None):
    return criterion.judge(criterion.prepare(as_columns(X, n_categories)), candidates)


def listed(*subspaces):
    width = max(map(len, subspaces))
    rows = [[*subspace, *[PADDING] * (width - len(subspace))] for subspace in subspaces]
    return Candidates(np.array(rows), np.array([len(subspace) for subspace in subspaces]))


def price(n_rows):
    return np.log(np.log(n_rows)) / np.sqrt(n_rows)


def gaussians(X, y, w):
    priors = np.bincount(y, w) / w.sum()
    means = [np.average(X[y == c], axis=0, weights=w[y == c]) for c in (0, 1)]
    covariances = [np.atleast_2d(np.cov(X[y == c].T, aweights=w[y == c], ddof=0)) for c in (0, 1)]
    return *priors, means[1] - means[0], *covariances


def linear_ric(X, y, w):
    p0, p1, gap, s0, s1 = gaussians(X, y, w)
    return -gap @ np.linalg.solve(p0 * s0 + p1 * s1, gap) + price(len(y)) * len(gap)


def quadratic_ric(X, y, w):
    p0, p1, gap, s0, s1 = gaussians(X, y, w)
    i0, i1 = np.linalg.inv(s0), np.linalg.inv(s1)
    return (
        -gap @ (p1 * i0 + p0 * i1) @ gap
        + np.trace((i1 - i0) @ (p1 * s1 - p0 * s0))
        + (p1 - p0) * np.log(np.linalg.det(s1) / np.linalg.det(s0))
        + price(len(y)) * len(gap) * (len(gap) + 3) / 2
    )


def bic(X, y, w):
    X, w = StandardScaler().fit_transform(X, sample_weight=w), w / w.mean()
    fitted = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X, y, w)
    deviance = 2 * log_loss(y, fitted.predict_proba(X), sample_weight=w, normalize=False)
    return deviance + X.shape[1] * np.log(len(y))


def leave_one_out(X, y, w):
    X = StandardScaler().fit_transform(X, sample_weight=w)
    distances = ((X[:, None] - X) ** 2).sum(axis=2) + np.diag(np.full(len(y), np.inf))
    votes = [np.bincount(y[near], w[near]).argmax() for near in np.argsort(distances, kind="stable")[:, :5]]
    return np.average(votes != y, weights=w)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "estimator", "oracle", "n_classes"),
    [
        ("ric", "lda", linear_ric, 2),
        ("ric", "qda", quadratic_ric, 2),
        ("bic", "logistic", bic, 2),
        ("loo", "knn", leave_one_out, 2),
        ("loo", "knn", leave_one_out, 4),
    ],
)
def test_a_criterion_equals_its_formula(name, estimator, oracle, n_classes, weighted):
    X, y = blobs(121, 8, n_classes)
    w = np.random.default_rng(1).uniform(0.2, 3, len(y)) * (1 + y) if weighted else np.ones(len(y))
    expected = [oracle(X[:, subspace], y, w) for subspace in CANDIDATES.subspaces()]
    np.testing.assert_allclose(judged(criterion_for(name, estimator, X, y, w), X), expected, rtol=1e-7)


def test_the_linear_ric_of_a_large_candidate_equals_its_formula_and_gains_nothing_from_a_copy():
    X, y = blobs(200, 41, 2)
    X[:, 40] = X[:, 7]
    values = judged(criterion_for("ric", "lda", X, y), X, listed(range(40), range(41)))
    expected = linear_ric(X[:, :40], y, np.ones(200))
    np.testing.assert_allclose(values, [expected, expected + price(200)], rtol=1e-7)


def test_the_bic_is_finite_where_a_column_separates_the_classes():
    X, y = blobs(60, 8, 2)
    X[:, 0] = y
    value = judged(criterion_for("bic", "logistic", X, y), X, listed([0, 1]))
    np.testing.assert_allclose(value, bic(X[:, :2], y, np.ones(60)), rtol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 7])
@pytest.mark.parametrize(
    ("estimator", "peer"),
    [("lda", LinearDiscriminantAnalysis(solver="lsqr")), ("nb", GaussianNB()), (GaussianNB(), GaussianNB())],
)
def test_cross_validated_error_equals_scikit_learns(estimator, peer, n_classes):
    X, y = blobs(143, 8, n_classes)
    criterion = criterion_for("cv", estimator, X, y)
    folds = PredefinedSplit(criterion.folds)
    expected = [np.mean(cross_val_predict(peer, X[:, s], y, cv=folds) != y) for s in CANDIDATES.subspaces()]
    np.testing.assert_allclose(judged(criterion, X), expected)


def test_the_lda_kernel_equals_the_learner_with_weights_a_lone_row_and_a_rare_value():
    X, y = blobs(150, 8, 3)
    y[0], X[:, 2] = 3, np.arange(150) == 7
    compiled = criterion_for("cv", "lda", X, y, np.random.default_rng(1).uniform(0.2, 3, 150))
    general = LearnerError(compiled.target, compiled.folds, as_learner("lda"))
    candidates = listed([0, 2], [1, 2, 3, 5], [4], [0, 1, 6, 7])
    np.testing.assert_allclose(judged(compiled, X, candidates), judged(general, X, candidates))


@pytest.mark.parametrize(("name", "estimator"), [("ric", "lda"), ("ric", "qda"), ("cv", "lda")])
def test_constant_duplicate_and_collinear_columns_gain_nothing(name, estimator):
    X, y = blobs(100, 5, 2)
    X[:, 2], X[:, 3], X[:, 4] = X[:, 0], X[:, 0] - 3 * X[:, 1], 7.0
    values = judged(criterion_for(name, estimator, X, y), X, listed([0, 1], [0, 1, 2], [0, 1, 3], [0, 1, 4]))
    charge = {"lda": 1, "qda": 4}[estimator] * price(100) * (name == "ric")
    np.testing.assert_allclose(values[1:], values[0] + charge)


def test_a_column_that_is_constant_in_one_class_is_shrunk_for_qda():
    X, y = blobs(100, 2, 2)
    X[y == 0, 0] = 0.0
    p0, p1, gap, s0, s1 = map(np.squeeze, gaussians(X[:, :1] / X[:, 0].std(), y, np.ones(100)))
    s0, s1 = (s0 + 1) / 2, (s1 + 1) / 2
    expected = -(gap**2) * (p1 / s0 + p0 / s1) + (1 / s1 - 1 / s0) * (p1 * s1 - p0 * s0) + 2 * price(100)
    np.testing.assert_allclose(judged(criterion_for("ric", "qda", X, y), X, listed([0])), expected)


def test_text_counts_as_its_indicators_and_a_null_as_the_mean():
    X, y = blobs(100, 2, 2)
    X[:, 0], X[::9, 1] = np.random.default_rng(1).integers(3, size=100) + y, np.nan
    plain = np.column_stack(
        [np.eye(4)[X[:, 0].astype(int), 1:], np.nan_to_num(X[:, 1], nan=np.nanmean(X[:, 1]))]
    )
    values = judged(criterion_for("ric", "lda", X, y), X, listed([0, 1], [1]), n_categories=[4, 0])
    np.testing.assert_allclose(values, [linear_ric(part, y, np.ones(100)) for part in (plain, plain[:, 3:])])


@pytest.mark.parametrize(("name", "estimator"), [*COMPILED, ("cv", "nb")])
def test_no_bit_depends_on_the_batch_or_the_cache(name, estimator):
    X, y = blobs(90, 8, 2)
    many = Urn.of(np.ones(8), 3, 0, 0).draw(np.zeros(150, np.int64), np.arange(150))
    criterion = criterion_for(name, estimator, X, y)
    sheet = criterion.prepare(as_columns(X))
    cached = replace(sheet, table=products(sheet.vectors, criterion.bounds, sheet.table, np.arange(8)))
    apart = np.concatenate([judged(criterion, X[:, held], part) for held, part in many.parts(5)])
    np.testing.assert_array_equal(criterion.judge(cached, many), apart)
