import numpy as np
import pytest
from scipy.special import softmax

from dsub_dask.methods import search
from dsub_dask.methods.search import finalists, inner_splits, judge, ranked, sample_rows
from dsub_dask.methods.target import Target


def target_of(*sizes):
    codes = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    return Target(np.random.default_rng(0).permutation(codes), len(sizes))


def noisy_votes(target, right, seed=0, n_members=15):
    """Members that each copy the label with the probability `right`, and otherwise guess."""
    random = np.random.default_rng(seed)
    shape = (n_members, len(target))
    guesses = random.integers(0, target.n_classes, shape)
    return np.where(random.random(shape) < right, target.codes, guesses).astype(np.int32)


def verdict(votes, target, **options):
    return judge(np.array(votes, np.int32, ndmin=2), target, target.priors, **options)


def test_a_small_table_is_seen_whole():
    target = target_of(2000, 2000)
    assert sample_rows(target, 100) == (None, target)


@pytest.mark.parametrize(("n_features", "n_rows"), [(100, 4000), (20_000, 2500), (10**6, 1200)])
def test_a_wider_table_gets_a_smaller_stratified_sample(n_features, n_rows):
    target = target_of(30_000, 20_000)
    rows, sample = sample_rows(target, n_features)
    assert (np.diff(rows) > 0).all()
    assert np.bincount(target.codes[rows]).tolist() == [0.6 * n_rows, 0.4 * n_rows]
    assert sample.weights is None
    assert np.ptp(np.histogram(rows, 5)[0]) < 0.02 * n_rows


def test_a_rare_class_keeps_enough_rows_and_its_prior():
    target = target_of(99_900, 0, 97, 3)
    _, sample = sample_rows(target, 10)
    assert np.bincount(sample.codes)[1:].tolist() == [0, 40, 3]
    np.testing.assert_allclose(sample.priors, target.priors)


def test_splits_hold_out_every_row_once():
    splits = inner_splits(target_of(40, 20).codes, None)
    assert np.array_equal(np.sort(np.concatenate([split.tested for split in splits])), np.arange(60))
    assert all(sorted([*split.trained, *split.tested]) == list(range(60)) for split in splits)


def test_a_fold_that_would_train_on_one_class_is_skipped():
    assert len(inner_splits(target_of(40, 1).codes, None)) == 4
    codes = target_of(20, 20).codes
    assert inner_splits(codes, codes) == []
    assert inner_splits(codes, np.zeros(40, np.int32)) == []


def test_the_score_is_the_best_weighted_brier_score():
    plain = target_of(50, 30, 10)
    target = Target(plain.codes, 3, np.random.default_rng(1).uniform(0.5, 2, 90))
    votes = noisy_votes(target, 0.2)
    shares = (votes[..., None] == np.arange(3)).mean(axis=0)
    weights = target.weights / np.sqrt(target.priors[target.codes])
    losses = [
        np.average(((softmax(sharpness * shares, 1) - np.eye(3)[target.codes]) ** 2).sum(1), weights=weights)
        for sharpness in search._SHARPNESSES
    ]
    found = verdict(votes, target)
    assert found.score == pytest.approx(1 - min(losses) / 2)
    assert found.accuracy == pytest.approx(
        np.average(shares.argmax(1) == target.codes, weights=target.weights)
    )


def test_narrow_but_right_votes_beat_unanimous_ones_with_errors():
    target = target_of(100, 100)
    narrow = [target.codes] * 9 + [1 - target.codes] * 6
    unanimous = [np.where(np.arange(200) < 4, 1 - target.codes, target.codes)] * 15
    assert verdict(narrow, target).score > verdict(unanimous, target).score


def test_finding_a_rare_class_is_worth_some_false_alarms():
    target = target_of(970, 30)
    finding = target.codes.copy()
    finding[np.flatnonzero(target.codes == 0)[:50]] = 1
    finds, gives_up = verdict(finding, target), verdict(np.zeros(1000), target)
    assert finds.accuracy < gives_up.accuracy
    assert finds.score > gives_up.score


def test_the_handicap_fades_with_more_rows():
    def handicap(target):
        return verdict(target.codes, target).score - verdict(target.codes, target, unlikely=True).score

    assert handicap(target_of(10, 10)) == pytest.approx(10 * handicap(target_of(1000, 1000)))
    assert handicap(target_of(10, 10)) > 0


def test_clear_losers_drop_out_and_a_tie_goes_to_the_first():
    target = target_of(200, 200)
    strong, close, weak = noisy_votes(target, 0.3), noisy_votes(target, 0.3, 1), noisy_votes(target, 0.05)
    verdicts = {number: verdict(votes, target) for number, votes in enumerate([weak, strong, close])}
    assert finalists(verdicts) == [1, 2]
    tied = dict.fromkeys(reversed(range(9)), verdicts[1])
    assert ranked(tied)[0] == 0
    assert finalists(tied) == list(range(search.FINALISTS))
