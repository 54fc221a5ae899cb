from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dsub_dask.methods.algebra import add_dots, add_product, cholesky, cholesky_solve, dot, gram, row_gram


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


@pytest.mark.parametrize("n_rows", [1, 2, 3, 4, 5, 10])
@pytest.mark.parametrize("n_columns", [1, 8, 31, 32, 107])
def test_a_product_is_added_to_its_block_and_nowhere_else(n_rows, n_columns):
    out, left, right = normal(12, 120), normal(7, n_rows).T, normal(9, n_columns)
    picks = np.array([8, 0, 3, 3, 1, 7, 2])
    expected = out.copy()
    expected[1 : 1 + n_rows, 2 : 2 + n_columns] += left @ right[picks]
    add_product(out[1 : 1 + n_rows, 2 : 2 + n_columns], left, right, picks)
    assert_allclose(out, expected, atol=1e-13)


def test_an_entry_is_a_chain_of_fused_multiply_adds():
    out, left, right = np.zeros((5, 70)), normal(5, 6), normal(6, 70)
    add_product(out, left, right, np.arange(6))
    for i, j in np.ndindex(out.shape):
        total = 0.0
        for a, b in zip(left[i], right[:, j], strict=True):
            total = float(Fraction(a) * Fraction(b) + Fraction(total))
        assert out[i, j] == total


@pytest.mark.parametrize("length", [0, 1, 8, 31, 32, 77])
def test_inner_products(length):
    left, right, out = normal(3, length), normal(4, 80), np.ones((3, 3))
    add_dots(out, left, right, np.array([2, 0, 3]))
    assert_allclose(out, 1 + left @ right[[2, 0, 3], :length].T, atol=1e-13)
    assert out.tolist() == [[1 + dot(row, right[j]) for j in (2, 0, 3)] for row in left]


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (150, 37)])
def test_gram_matrices(shape):
    vectors, scales, picks = normal(*shape), normal(shape[1]), np.arange(shape[0])[::-1].copy()
    scaled = vectors[picks] * scales
    assert_allclose(gram(vectors, picks, scales), scaled @ scaled.T, atol=1e-11)
    assert_allclose(row_gram(vectors, picks, scales), scaled.T @ scaled, atol=1e-11)


def test_a_gram_entry_ignores_the_other_vectors():
    vectors, scales, picks = normal(70, 300), normal(300), np.array([69, 3, 40, 3])
    assert_array_equal(
        gram(vectors, picks, scales), gram(vectors, np.arange(70), scales)[np.ix_(picks, picks)]
    )


@pytest.mark.parametrize("size", [1, 4, 7, 90])
def test_cholesky_factors_and_solves(size):
    matrix = np.atleast_2d(np.cov(normal(size, 200)))
    factor, vectors = matrix.copy(), normal(2, size)
    assert cholesky(factor, 1e-10) == size
    assert_allclose(factor, np.linalg.cholesky(matrix).T, atol=1e-13)
    expected = np.linalg.solve(matrix, vectors.T).T
    cholesky_solve(factor, vectors)
    assert_allclose(vectors, expected, atol=1e-11)


def test_cholesky_drops_dependent_variables():
    data = normal(9, 50)
    data[2], data[6] = 0.0, data[0] - 3 * data[4]
    matrix = data @ data.T
    factor, vectors = matrix.copy(), normal(1, 50) @ data.T
    assert cholesky(factor, 1e-10) == 7
    assert_allclose(factor.T @ factor, matrix, atol=1e-11)
    solution = vectors.copy()
    cholesky_solve(factor, solution)
    assert_array_equal(solution[0, [2, 6]], 0.0)
    assert_allclose(solution @ matrix, vectors, atol=1e-11)
