"""What the linear solvers work on: standardised terms, the classes present, and shared Gram entries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from dsub_dask.learners.linear.predictor import n_outputs
from dsub_dask.methods.algebra import add_dots, gram, gram_top
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.target import Target
from dsub_dask.methods.terms import Terms, run_starts, standardise


@dataclass(frozen=True, eq=False)
class Scaled:
    """Columns in their narrow type, with the recipe that standardises them."""

    columns: Columns
    terms: Terms

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        recipes = [vars(block.terms) for block in blocks]
        terms = Terms(*(np.concatenate([recipe[name] for recipe in recipes]) for name in recipes[0]))
        return cls(Columns.join([block.columns for block in blocks]), terms)

    def __len__(self) -> int:
        return len(self.columns)

    def take(self, columns: np.ndarray) -> Self:
        return type(self)(self.columns.take(columns), self.terms.take(columns))

    def design(self) -> np.ndarray:
        """The standardised terms, and last a term of ones for an intercept; of shape (t + 1, N)."""
        terms, starts = self.terms, run_starts(self.terms.counts)
        result = np.empty((len(terms) + 1, self.columns.n_rows))
        result[-1] = 1.0
        for span, tile in self.columns.tiles():
            standardise(tile, starts[span.start :], terms.category, terms.centre, terms.scale, result)
        return result


@dataclass(frozen=True, eq=False)
class Labels:
    """A target reduced to the classes that have rows. Solvers fit `n_outputs` of their number."""

    target: Target

    @cached_property
    def classes(self) -> np.ndarray:
        return np.flatnonzero(self.target.class_totals)

    @cached_property
    def scored_classes(self) -> np.ndarray:
        """The class of each output."""
        return self.classes[-n_outputs(len(self.classes)) :]

    @cached_property
    def totals(self) -> np.ndarray:
        return self.target.class_totals[self.classes]

    @cached_property
    def total(self) -> float:
        return float(np.cumsum(self.totals)[-1])

    @property
    def weights(self) -> np.ndarray:
        return self.target.row_weights

    @cached_property
    def signs(self) -> np.ndarray:
        """1 for the rows of an output's class, else -1; of shape (outputs, N)."""
        return np.where(self.target.codes == self.scored_classes[:, None], 1.0, -1.0)

    @cached_property
    def mean_signs(self) -> np.ndarray:
        return 2.0 * self.target.class_totals[self.scored_classes] / self.total - 1.0


def as_outputs(by_class: np.ndarray) -> np.ndarray:
    """Scores with the classes present along axis 0, as outputs."""
    return by_class[1:] - by_class[:1] if len(by_class) == 2 else by_class


def dots(left: np.ndarray, design: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """``left @ design[picks].T``."""
    result = np.zeros((len(left), len(picks)))
    add_dots(result, left, design, picks)
    return result


def grams(design: np.ndarray, subspaces: Sequence[np.ndarray], scales: np.ndarray) -> Iterator[np.ndarray]:
    """A fresh Gram matrix for each subspace. The entries of a core of terms are computed once for all.

    The core is every term, those that most subspaces hold, or none: whichever is least work. All give
    the same bits.
    """
    if not subspaces:
        return
    every = np.concatenate(subspaces)
    holders, starts = np.bincount(every), run_starts(np.array(list(map(len, subspaces))))
    n_used = np.count_nonzero(holders)

    def work(in_core: np.ndarray) -> int:
        rests = np.diff(run_starts(~in_core[every])[starts])
        return _gram_work(np.count_nonzero(in_core), n_used) + _gram_work(rests, rests).sum()

    in_core = min((holders > fewest for fewest in (len(every), len(subspaces) // 2, 0)), key=work)
    order = np.concatenate([np.flatnonzero(in_core), np.flatnonzero(~in_core & (holders > 0))])
    places, height = np.zeros(len(holders), np.int64), int(np.count_nonzero(in_core))
    places[order] = np.arange(n_used)
    shared = gram_top(design, order, scales, height) if height else None
    for picks in subspaces:
        own = gram(design, picks[~in_core[picks]], scales)
        yield own if shared is None else _merged(shared, places[picks], own)


def _gram_work(height: Any, width: Any) -> Any:
    """Twice the products of `gram_top`. Copying a term into its panels costs about as much as 32 of them."""
    return height * (2 * width - height) + 64 * width * (height > 0)


@kernel
def _merged(shared: np.ndarray, places: np.ndarray, own: np.ndarray) -> np.ndarray:
    """The Gram matrix of the terms at `places`: the core's entries from `shared`, the others from `own`."""
    result, rest = np.empty((len(places), len(places))), np.flatnonzero(places >= len(shared))
    for term in np.flatnonzero(places < len(shared)):
        row = shared[places[term]]
        for j in range(len(places)):
            result[term, j] = row[np.uint64(places[j])]
        for other in rest:
            result[other, term] = result[term, other]
    for i in range(len(rest)):
        for j in range(len(rest)):
            result[rest[i], rest[j]] = own[i, j]
    return result
