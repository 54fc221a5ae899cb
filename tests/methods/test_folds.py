import numpy as np
import pytest

from dsub_dask.methods.folds import dealt_folds


def counts(folds, codes):
    table = np.zeros((folds.max() + 1, codes.max() + 1), int)
    np.add.at(table, (folds, codes), 1)
    return table


@pytest.mark.parametrize("n_folds", [2, 3, 10])
def test_every_class_and_every_fold_is_even_to_one_row(n_folds):
    codes = np.repeat([0, 1, 3, 4], [101, 17, 1, 5])
    table = counts(dealt_folds(codes, n_folds), codes)
    assert np.ptp(table, axis=0).max() == 1
    assert np.ptp(table.sum(axis=1)) <= 1


@pytest.mark.parametrize("groups", [None, np.repeat(np.arange(40), np.arange(1, 41))])
def test_a_repeat_gives_its_own_fixed_shuffle(groups):
    codes = np.arange(820) % 2
    first, again, second = (dealt_folds(codes, 2, groups, repeat) for repeat in (0, 0, 1))
    assert np.array_equal(first, again)
    assert 0.2 < np.mean(first == second) < 0.8


def test_a_group_stays_in_one_fold_and_the_classes_stay_even():
    random = np.random.default_rng(0)
    groups = random.integers(0, 90, 2000) * 7
    codes = (groups % 10 == 0).astype(np.int32) + (groups % 5 < 2)
    folds = dealt_folds(codes, 3, groups)
    assert len(set(zip(groups, folds, strict=True))) == 90
    table = counts(folds, codes)
    assert np.abs(table / table.sum(axis=0) - 1 / 3).max() < 0.05


def test_no_fold_is_empty_while_there_are_enough_groups():
    codes = np.repeat([0, 1, 2], [50, 3, 1])
    assert set(dealt_folds(codes, 3, codes)) == {0, 1, 2}
    assert set(dealt_folds(codes, 5, codes)) == {0, 1, 2}
