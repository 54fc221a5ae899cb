"""The leave-one-out error of the nearest neighbours."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dsub_dask.methods.columns import Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.rase.candidates import Candidates
from dsub_dask.methods.rase.criterion import Criterion, Sheet
from dsub_dask.methods.terms import Terms
from dsub_dask.methods.voting import first_best


@dataclass(frozen=True, eq=False)
class LeaveOneOut(Criterion):
    """The share of the weight that the other rows' vote gets wrong, with the `knn` learner's tie rules.

    A vector holds a term in its own unit and last its scale, so that equal differences stay equal.

    Attributes
    ----------
    as_points : callable
        The learner's way from columns to unscaled terms.
    """

    n_neighbors: int
    as_points: Callable[[Terms, Columns], np.ndarray]

    def prepare(self, columns: Columns) -> Sheet:
        terms = Terms.learn(columns, self.target)
        vectors = np.column_stack([self.as_points(terms, columns), terms.scale])
        return Sheet(vectors, terms.counts, columns.n_categories)

    def judge(self, sheet: Sheet, candidates: Candidates) -> np.ndarray:
        (terms, _), target = sheet.terms(candidates), self.target
        n_neighbors = min(self.n_neighbors, len(target) - 1)
        wrong = _wrong_weights(
            sheet.vectors,
            terms.picks,
            terms.sizes,
            target.codes,
            target.row_weights,
            target.n_classes,
            n_neighbors,
        )
        return wrong / target.total_weight


@kernel
def _wrong_weights(
    vectors: np.ndarray,
    picks: np.ndarray,
    sizes: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    n_classes: int,
    n_neighbors: int,
) -> np.ndarray:
    n_rows, wrong = len(codes), np.zeros(len(picks))
    distances, tally = np.empty(n_rows), np.empty(n_classes)
    nearest, nearest_distances = np.zeros(n_neighbors, np.int64), np.empty(n_neighbors)
    for n in range(len(picks)):
        for row in range(n_rows):
            distances[:] = 0.0
            for j in range(sizes[n]):
                term = np.uint64(picks[n, j])
                value, scale = vectors[term, row], vectors[term, n_rows]
                for other in range(n_rows):
                    gap = (vectors[term, other] - value) * scale
                    distances[other] += gap * gap
            distances[row] = np.inf
            _keep_nearest(distances, nearest, nearest_distances)
            tally[:] = 0.0
            for near in nearest:
                tally[codes[near]] += weights[near]
            wrong[n] += weights[row] * (first_best(tally) != codes[row])
    return wrong


@kernel
def _keep_nearest(distances: np.ndarray, nearest: np.ndarray, nearest_distances: np.ndarray) -> None:
    """Fill `nearest` with the rows at the least distances; the earlier of equal ones is the nearer."""
    nearest_distances[:] = ceiling = np.inf
    for row in range(len(distances)):
        if distances[row] < ceiling:
            place = len(nearest) - 1
            while place and nearest_distances[place - 1] > distances[row]:
                nearest[place], nearest_distances[place] = nearest[place - 1], nearest_distances[place - 1]
                place -= 1
            nearest[place], nearest_distances[place] = row, distances[row]
            ceiling = nearest_distances[-1]
