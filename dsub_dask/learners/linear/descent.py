"""Logistic regression and the SVM, by L-BFGS on top of a factored Hessian.

The first Hessian, at zero, is a multiple of the Gram matrix that members share. A member works out its
own only after iterations that have cost about as much, so a small one takes plain Newton steps. Members
advance together, so that the rows come from memory once for all of them.
"""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np

from dsub_dask.learners.linear.design import Labels, dots
from dsub_dask.learners.linear.hessians import MANY_OUTPUTS, shaped, write_factor, write_factors
from dsub_dask.learners.linear.losses import (
    add_penalty,
    descend,
    is_settled,
    write_residuals,
)
from dsub_dask.methods.algebra import (
    ROUNDING,
    add_dots,
    add_product,
    cholesky,
    dot,
    row_gram,
    solve_lower,
    solve_upper,
)
from dsub_dask.methods.grams import grams
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.runs import run_starts

_HISTORY = 10

# Rows that all members read before the next are fetched. This fixes the order of the gradient's sums.
_CHUNK_ROWS = 1024

# Terms read side by side. The processor fetches ahead along only a few.
_STREAMS = 8

# A new Hessian costs about one iteration for every so many terms.
_TERMS_PER_ITERATION = 16


def solver_bytes(n_rows: int, size: int, n_outputs: int) -> int:
    """One member's Gram matrix, and for each output a factor, a history and three values a row."""
    return 8 * (size * size + n_outputs * (size * (size + 2 * _HISTORY + 3) + 3 * n_rows))


def fit_by_descent(
    design: np.ndarray,
    subspaces: Sequence[np.ndarray],
    labels: Labels,
    cost: float,
    hinge: bool,
    tolerance: float,
    max_iterations: int,
) -> list[np.ndarray]:
    """One fit of shape (outputs, terms + 1) for each subspace; the last column holds the intercepts."""
    n_rows, costs = design.shape[1], cost * labels.weights
    problems = labels.signs[:, None] if hinge else labels.signs[None]

    def solve(features: np.ndarray, parts: list[np.ndarray]) -> Iterator[np.ndarray]:
        parts = [np.append(picks, len(features) - 1) for picks in parts]
        # Members share the fetching of the terms, but crowd each other's scores out of the cache.
        each = solver_bytes(n_rows, max(map(len, parts)), problems.shape[1])
        with_grams = zip(parts, grams(features, parts, np.sqrt(costs)), strict=True)
        for batch in batched(with_grams, max(1, features.nbytes // each), strict=False):
            own = [picks for picks, _ in batch]
            matrices = np.concatenate([matrix.ravel() for _, matrix in batch])
            layout = np.concatenate(own), run_starts(np.array(list(map(len, own))))
            shared = (features, *layout, matrices, costs, hinge, tolerance, max_iterations)
            found = np.stack([_minimise(signs, *shared) for signs in problems], axis=1)
            for fit, picks in zip(found, own, strict=True):
                yield fit[:, : problems.shape[1] * len(picks)].reshape(-1, len(picks))

    def solve_wide(picks: np.ndarray) -> np.ndarray:
        """The rows of the kernel matrix's factor are the terms in a basis of the space that rows span."""
        factor = row_gram(design, picks, design[-1])
        cholesky(factor, 100 * ROUNDING)
        [fit] = solve(np.vstack([factor, design[-1]]), [np.arange(n_rows)])
        duals = fit[:, :-1].copy()
        for row in duals:
            solve_upper(factor, row)
        return np.column_stack([dots(duals, design, picks), fit[:, -1]])

    tall = [picks for picks in subspaces if len(picks) <= n_rows]
    fits = solve(design, tall)
    return [next(fits) if len(picks) <= n_rows else solve_wide(picks) for picks in subspaces]


@kernel
def _precondition(factors: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Solve with each output's own block of the Hessian."""
    n_outputs = len(factors)
    by_output = shaped(vector, n_outputs, size)
    for c in range(n_outputs):
        factor = shaped(factors[c], size, size)
        solve_lower(factor, by_output[c])
        solve_upper(factor, by_output[c])
    # The blocks miss that a softmax ignores a shift of all scores. The optimum has none, so allow none.
    for j in range(size if n_outputs > 1 else 0):
        shift = 0.0
        for c in range(n_outputs):
            shift += by_output[c, j]
        for c in range(n_outputs):
            by_output[c, j] -= shift / n_outputs


@kernel
def _write_direction(
    gradient: np.ndarray,
    moves: np.ndarray,
    slope_changes: np.ndarray,
    age: int,
    factors: np.ndarray,
    size: int,
    direction: np.ndarray,
) -> None:
    """The two loops of L-BFGS. Step s since the Hessian left its move and its effect at ``s % _HISTORY``."""
    length, oldest = len(gradient), max(0, age - _HISTORY)
    amounts, inverses = np.empty(_HISTORY), np.empty(_HISTORY)
    for j in range(length):
        direction[j] = -gradient[j]
    for step in range(age - 1, oldest - 1, -1):
        at = step % _HISTORY
        bend = dot(moves[at, :length], slope_changes[at])
        inverses[at] = 1.0 / bend if bend > 0.0 else 0.0
        amount = amounts[at] = inverses[at] * dot(moves[at, :length], direction)
        for j in range(length):
            direction[j] -= amount * slope_changes[at, j]
    _precondition(factors, direction, size)
    if age > 0 and inverses[(age - 1) % _HISTORY] > 0.0:
        at = (age - 1) % _HISTORY
        solved = slope_changes[at, :length].copy()
        _precondition(factors, solved, size)
        stretch = 1.0 / (inverses[at] * dot(solved, slope_changes[at]))
        for j in range(length):
            direction[j] *= stretch
    for step in range(oldest, age):
        at = step % _HISTORY
        amount = amounts[at] - inverses[at] * dot(slope_changes[at, :length], direction)
        for j in range(length):
            direction[j] += amount * moves[at, j]


@kernel
def _sweep(
    design: np.ndarray,
    picks: np.ndarray,
    starts: np.ndarray,
    active: np.ndarray,
    by_term: np.ndarray,
    by_row: np.ndarray,
    to_rows: np.bool_,
) -> None:
    """Multiply the active members' terms by `by_term` into `by_row`, or the other way round.

    A softmax's outputs sum to zero on both sides, so the last follows from the others.
    Numba would compile a copy for each literal `to_rows`, so callers pass a NumPy boolean.
    """
    _, n_outputs, n_rows = by_row.shape
    n_swept = max(1, n_outputs - 1)
    for member in range(len(active)):
        if active[member] and not to_rows:
            by_term[member] = 0.0
    for low in range(0, n_rows, _CHUNK_ROWS):
        for member in range(len(active)):
            if active[member]:
                own = picks[starts[member] : starts[member + 1]]
                terms = shaped(by_term[member], n_swept, len(own))
                rows = by_row[member, :n_swept, low : low + _CHUNK_ROWS]
                if not to_rows:
                    add_dots(terms, rows, design[:, low:], own)
                    continue
                for c in range(n_outputs):
                    by_row[member, c, low : low + _CHUNK_ROWS] = 0.0
                for first in range(0, len(own), _STREAMS):
                    add_product(rows, terms[:, first:], design[:, low:], own[first : first + _STREAMS])
                _write_last_output(by_row[member], np.int64(low), low + _CHUNK_ROWS)
    for member in range(len(active)):
        if active[member] and not to_rows:
            size = starts[member + 1] - starts[member]
            _write_last_output(shaped(by_term[member], n_outputs, size), np.int64(0), size)


@kernel
def _write_last_output(outputs: np.ndarray, start: np.int64, stop: int) -> None:
    """Of several outputs, turn the last from zeros into minus the sum of the others."""
    last = outputs[-1, start:stop]
    for c in range(len(outputs) - 1):
        other = outputs[c, start:stop]
        for i in range(len(last)):
            last[i] -= other[i]


@kernel
def _minimise(
    signs: np.ndarray,
    design: np.ndarray,
    picks: np.ndarray,
    starts: np.ndarray,
    matrices: np.ndarray,
    costs: np.ndarray,
    hinge: bool,
    tolerance: float,
    max_iterations: int,
) -> np.ndarray:
    """Each member's fit, flat, at the start of its row. `matrices` holds their Gram matrices end to end."""
    n_members, (n_outputs, n_rows) = len(starts) - 1, signs.shape
    largest = 0
    for member in range(n_members):
        largest = max(largest, starts[member + 1] - starts[member])
    by_term, by_row = (n_members, n_outputs * largest), (n_members, n_outputs, n_rows)
    fits, gradients, directions = np.zeros(by_term), np.zeros(by_term), np.zeros(by_term)
    scores, changes, residuals = np.zeros(by_row), np.zeros(by_row), np.zeros(by_row)
    moves, slope_changes = (
        np.zeros((n_members, _HISTORY, by_term[1])),
        np.zeros((n_members, _HISTORY, by_term[1])),
    )
    factors = np.zeros((n_members, n_outputs, largest * largest))
    slopes, ages, active = np.zeros(n_members), np.zeros(n_members, np.int64), np.ones(n_members, np.bool_)

    curvature_at_zero, at = 2.0 if hinge else 0.25 if n_outputs == 1 else 1.0 / n_outputs, 0
    matrix_starts = np.empty(n_members, np.int64)
    for member in range(n_members):
        size = starts[member + 1] - starts[member]
        for c in range(n_outputs):
            write_factor(shaped(matrices[at:], size, size), curvature_at_zero, hinge, factors[member, c])
        write_residuals(scores[member], changes[member], 0.0, signs, costs, hinge, residuals[member])
        matrix_starts[member], at = at, at + size * size

    # Only the history knows how the outputs of a softmax interact, which matters most among few.
    patience = 0 if n_outputs == 1 else _HISTORY if n_outputs < MANY_OUTPUTS else 2
    for _ in range(max_iterations):
        _sweep(design, picks, starts, active, gradients, residuals, np.bool_(False))
        n_active = 0
        for member in range(n_members):
            if not active[member]:
                continue
            own = picks[starts[member] : starts[member + 1]]
            size, gradient = len(own), gradients[member, : n_outputs * len(own)]
            fit = shaped(fits[member], n_outputs, size)
            add_penalty(shaped(gradient, n_outputs, size), fit, hinge)
            for j in range(len(gradient) if ages[member] else 0):
                slope_changes[member, (ages[member] - 1) % _HISTORY, j] += gradient[j]
            if ages[member] > size // _TERMS_PER_ITERATION + patience:
                matrix = shaped(matrices[matrix_starts[member] :], size, size)
                write_factors(design, own, residuals[member], signs, costs, hinge, matrix, factors[member])
                ages[member] = 0
            direction = directions[member]
            _write_direction(
                gradient, moves[member], slope_changes[member], ages[member], factors[member], size, direction
            )
            slopes[member] = dot(gradient, direction)
            active[member] = not is_settled(slopes[member], fit, residuals[member], signs, hinge, tolerance)
            n_active += active[member]
        if n_active == 0:
            break
        _sweep(design, picks, starts, active, directions, changes, np.bool_(True))
        for member in range(n_members):
            if not active[member]:
                continue
            size = starts[member + 1] - starts[member]
            step = descend(
                shaped(fits[member], n_outputs, size),
                shaped(directions[member], n_outputs, size),
                slopes[member],
                scores[member],
                changes[member],
                signs,
                costs,
                hinge,
                residuals[member],
            )
            for j in range(n_outputs * size):
                moves[member, ages[member] % _HISTORY, j] = step * directions[member, j]
                slope_changes[member, ages[member] % _HISTORY, j] = -gradients[member, j]
            ages[member] += 1
    return fits
