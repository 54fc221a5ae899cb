"""The draws, the choice among them, and the threshold."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy.stats import chisquare

from dsub_dask.methods.rase.draws import Urn, weights_from_frequencies, weights_from_quality
from dsub_dask.methods.rase.search import best_subspaces
from dsub_dask.methods.rase.threshold import best_threshold
from dsub_dask.methods.target import Target


def drawn(urn, count, member=0):
    return urn.draw(np.full(count, member), np.arange(count))


def test_draws_follow_weighted_sampling_without_replacement():
    weights, chances = np.array([1.0, 8, 0.5, 3, 2]), Counter()
    for size in (1, 2, 3):
        for order in permutations(range(5), size):
            taken = weights[list(order)]
            chances[tuple(sorted(order))] += np.prod(taken / (weights.sum() - taken.cumsum() + taken)) / 3
    seen = Counter(tuple(subspace) for subspace in drawn(Urn.of(weights, 3, 0, 0), 30_000).subspaces())
    assert seen.keys() == chances.keys()
    assert chisquare([seen[key] for key in chances], 30_000 * np.array([*chances.values()])).pvalue > 0.01


def test_light_features_are_drawn_evenly_once_the_heavy_ones_are_out():
    weights = np.full(100_000, 1e-9)
    weights[[5, 70_000]] = 1
    subspaces = drawn(Urn.of(weights, 20, 0, 0), 2000).subspaces()
    assert all((np.diff(subspace) > 0).all() for subspace in subspaces)
    light = np.setdiff1d(np.concatenate(subspaces), [5, 70_000])
    assert len(light) > 15_000
    assert chisquare(np.bincount(light // 5000)).pvalue > 0.01


def test_a_draw_depends_on_its_four_keys_alone():
    def picks(seed=0, iteration=0, member=0):
        return drawn(Urn.of(np.ones(50), 9, seed, iteration), 20, member).picks

    alone = Urn.of(np.ones(50), 9, 0, 0).draw(np.array([3, 0]), np.array([11, 4])).picks
    np.testing.assert_array_equal(alone, [picks(member=3)[11], picks()[4]])
    variants = np.concatenate([picks(), picks(seed=1), picks(iteration=1), picks(member=1)])
    assert len(np.unique(variants, axis=0)) >= 78


def test_each_member_gets_its_first_lowest_candidate():
    def judge(candidates):
        return np.where(candidates.sizes == 1, np.nan, candidates.picks[:, 0] // 10)

    urn = Urn.of(np.ones(500), 300, 0, 0)  # So wide that a member spans batches.
    for member, found in zip((2, 5), best_subspaces(urn, np.array([2, 5]), 700, judge), strict=True):
        candidates = drawn(urn, 700, member)
        np.testing.assert_array_equal(found, candidates.subspaces()[np.nanargmin(judge(candidates))])


def test_rare_features_get_the_floor_and_tied_ones_equal_weights():
    shares = np.array([0.9, 0.05, 0.04, *[0] * 7])  # 0.1 / log(10) is 0.043.
    np.testing.assert_allclose(weights_from_frequencies(shares), [0.9, 0.05, *[0.01] * 8])
    np.testing.assert_allclose(1 / weights_from_quality(np.array([0, 0.7, 0, 0.2]), 2), [4.5, 2, 4.5, 3])


@pytest.mark.parametrize("seed", range(10))
def test_no_threshold_has_less_training_error(seed):
    random = np.random.default_rng(seed)
    shares, weights = random.integers(0, 11, 40) / 10, random.uniform(0.1, 2, 40)
    codes = (shares + random.normal(0, 0.2, 40) > (seed - 2) / 5).astype(np.int32)

    def error(threshold):
        return weights[(shares > threshold) != codes].sum()

    found = best_threshold(shares, Target(codes, 2, weights))
    assert error(found) == pytest.approx(min(map(error, np.linspace(0, 1, 41))))


def test_the_threshold_is_one_half_if_that_is_best_and_else_mid_gap():
    target = Target(np.array([0, 1], np.int32), 2)
    assert best_threshold(np.array([0.1, 0.55]), target) == 0.5
    assert best_threshold(np.array([0.1, 0.3]), target) == pytest.approx(0.2)
