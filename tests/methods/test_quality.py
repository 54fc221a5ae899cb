import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import hypergeom
from sklearn.metrics import mutual_info_score

from dsub_dask import feature_quality
from dsub_dask.methods.correlation import correlation
from dsub_dask.methods.mutual_info import bin_count, mutual_info
from dsub_dask.methods.sampling import RowSampling
from tests.members import as_columns, as_target, blobs


def corrected_information(bins, y):
    n = len(y)
    chance = 0.0
    for a in np.unique(bins, return_counts=True)[1]:
        for b in np.bincount(y):
            x = np.arange(1, min(a, b) + 1)
            chance += np.sum(hypergeom.pmf(x, n, a, b) * x / n * np.log(n * x / (a * b)))
    return max(0.0, mutual_info_score(bins, y) - chance)


@pytest.mark.parametrize("n_rows", [30, 500, 2000])
def test_mutual_info_is_that_of_equal_frequency_bins_less_chance(n_rows):
    X, y = blobs(n_rows)
    X[::7, 0] = np.nan
    expected = []
    for column in X.T:
        known, n_bins = np.sort(column[~np.isnan(column)]), bin_count(n_rows, 3)
        edges = known[np.arange(1, n_bins) * len(known) // n_bins]
        bins = np.where(np.isnan(column), -1, np.searchsorted(edges, column, side="right"))
        expected.append(corrected_information(bins, y))
    assert_allclose(mutual_info(as_columns(X), as_target(y)), expected, atol=1e-6)


@pytest.mark.parametrize("rare", [-1.0, 1.0])
@pytest.mark.parametrize("n_rows", [40, 50_000])
def test_a_rare_value_at_either_end_is_not_swallowed(rare, n_rows):
    y = (np.arange(n_rows) < 4).astype(int)
    found = mutual_info(as_columns((y * rare)[:, None]), as_target(y))
    assert_allclose(found, corrected_information(y, y), atol=1e-7)


@pytest.mark.parametrize("weighted", [False, True])
def test_many_categories_alone_earn_almost_nothing(weighted):
    random = np.random.default_rng(0)
    y = (random.random(3000) < 0.3).astype(int)
    X = np.column_stack([random.integers(0, 300, 3000), y ^ (random.random(3000) < 0.35)])
    weights = np.where(y, 7.0, 3.0) if weighted else None
    noise, signal = mutual_info(as_columns(X, [300, 2]), as_target(y, weights))
    assert mutual_info_score(X[:, 0], y) > mutual_info_score(X[:, 1], y)
    assert noise < signal / 4


def test_equal_weights_change_nothing():
    X, y = blobs()
    for measure in (mutual_info, correlation):
        weighted = measure(as_columns(X), as_target(y, np.full(len(y), 2.5)))
        assert_allclose(weighted, measure(as_columns(X), as_target(y)), atol=1e-12)


def test_correlation_equals_numpy_with_nulls_at_the_mean():
    X, y = blobs()
    X[:, 1] += 1e9
    X[::5, 0] = np.nan
    X[:, 2] = (y + (X[:, 2] > X[:, 2].mean())) % 4
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    expected = np.abs(np.corrcoef(filled.T, y)[-1, :-1])
    expected[2] = max(abs(np.corrcoef(X[:, 2] == code, y)[0, 1]) for code in range(4))
    assert_allclose(correlation(as_columns(X, [0, 0, 4, 0, 0, 0, 0, 0]), as_target(y)), expected, atol=1e-7)


def test_dealt_rows_are_stratified_and_used_about_equally():
    y = np.repeat([0, 1, 2], [700, 299, 1])
    samples = RowSampling(0.3).rows(y, list(range(20)), 20)
    for rows in samples:
        assert len(np.unique(rows)) == 300
        assert_array_equal(np.bincount(y[rows]), [209, 90, 1])
    assert np.ptp(np.bincount(np.concatenate(samples))[:-1]) <= 2


@pytest.mark.parametrize("measure", ["mutual_info", "accuracy"])
def test_float32_columns_score_as_the_same_values_in_float64(measure):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=900)
    X = (rng.normal(size=(900, 30)) + y[:, None] * 0.3).astype(np.float32)
    X[:, :10] = X[:, :10].round()
    # Common values with their nearest neighbours, which must land in the next bin.
    X[::5, :10], X[::7, 10:15] = np.nextafter(X[::5, :10], np.float32(9)), np.nan
    narrow, wide = (feature_quality(X.astype(kind), y, measure, "nb") for kind in (np.float32, np.float64))
    assert narrow.tolist() == wide.tolist()
