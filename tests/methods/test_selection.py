import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dsub_dask.errors import DsubError
from dsub_dask.methods.selection import select_subspaces
from dsub_dask.methods.sizes import subspace_size
from tests import naive


def test_the_answers_of_the_authors_program_are_reproduced():
    cases = json.loads(Path(__file__).with_name("selection-vectors.json").read_text())
    assert len(cases) == 44
    for case in cases:
        found = select_subspaces(case["quality"], case["n_estimators"], case["max_features"], case["alpha"])
        assert found.tolist() == case["subspaces"]


@settings(max_examples=150)
@given(st.data(), st.integers(1, 140), st.integers(1, 7), st.sampled_from([1, 2, 5, 1000]))
def test_selection_equals_the_plain_definition(data, d, k, levels):
    quality = np.random.default_rng(data.draw(st.integers(0, 999))).integers(0, levels, d) / 8
    n = data.draw(st.integers(1, min(d, 14)))
    alpha = data.draw(st.sampled_from([0, 0.1, 0.25, 0.5, 0.65, 0.9, 1]))
    assert select_subspaces(quality, k, n, alpha).tolist() == naive.select_subspaces(quality, k, n, alpha)


@pytest.mark.parametrize(("d", "k", "n"), [(12, 70, 6), (70, 4, 70), (200, 5, 40)])
def test_many_subspaces_and_full_ones(d, k, n):
    quality = np.random.default_rng(d).random(d)
    assert select_subspaces(quality, k, n, 0.4).tolist() == naive.select_subspaces(quality, k, n, 0.4)


def test_smaller_subspaces_are_prefixes():
    quality = np.random.default_rng(0).random(500)
    assert_array_equal(select_subspaces(quality, 20, 30), select_subspaces(quality, 20, 200)[:, :30])


def test_features_without_quality_are_never_chosen():
    assert set(select_subspaces([np.nan, 0.2, np.nan, 0.1], 3, 2, 0.0).ravel()) == {1, 3}


@pytest.mark.parametrize(
    ("max_features", "d", "n"),
    [("auto", 20, 10), ("auto", 10_000, 400), (0.29, 100, 29), (0.01, 5, 1), (1, 5, 1)],
)
def test_subspace_size(max_features, d, n):
    assert subspace_size(max_features, d) == n


@pytest.mark.parametrize(
    "bad",
    [{"alpha": 1.5}, {"n_estimators": 0}, {"max_features": 4}, {"max_features": 0.0}, {"max_features": True}],
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(DsubError, match=next(iter(bad))):
        select_subspaces([1, 2, 3], **{"max_features": 2, **bad})
