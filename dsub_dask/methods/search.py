"""The arithmetic of the search: which rows it sees, how held-out votes are scored, and who drops out.

Every sum here runs in a fixed order, so the choice is the same on every CPU type.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from dsub_dask.methods.folds import dealt_folds
from dsub_dask.methods.hashing import spread_positions
from dsub_dask.methods.kernel import kernel
from dsub_dask.methods.portable import exp, ordered_sum
from dsub_dask.methods.runs import rows_by_class
from dsub_dask.methods.sampling import class_quotas
from dsub_dask.methods.target import Target
from dsub_dask.methods.voting import count_votes

# The search sees at most MOST_ROWS rows, and of a very wide table fewer, down to FEWEST_ROWS.
MOST_ROWS = 4000
FEWEST_ROWS = 1200
MOST_VALUES = 50_000_000

# A rare class keeps this many rows in the sample, or it could not be judged.
_RARE_CLASS_ROWS = 40

# With fewer rows, held-out results are noise; and up to `_SMALL_ROWS`, each training row counts.
_FEWEST_SEARCHED_ROWS = 10
_SMALL_ROWS = 225

# From a vote share s to a probability proportional to exp(sharpness * s).
_SHARPNESSES = (1.0, 2.0, 3.0, 5.0, 8.0, 12.0, 20.0, 40.0)

# What an unlikely learner's score loses, times the root of the held-out rows: about a standard error.
_HANDICAP = 0.2

# After the first round, a candidate goes on if it is among the best few and not clearly behind.
FINALISTS = 5
_STANDARD_ERRORS = 2.0


def sample_rows(target: Target, n_features: int) -> tuple[np.ndarray | None, Target]:
    """The ascending rows that the search sees (None for all), and their target.

    Where a rare class gets more than its share of the rows, weights restore the shares.
    """
    most = int(np.clip(MOST_VALUES // max(1, n_features), FEWEST_ROWS, MOST_ROWS))
    if len(target) <= most:
        return None, target
    classes = [rows for rows in rows_by_class(target.codes) if len(rows)]
    sizes = np.array([len(rows) for rows in classes])
    even = class_quotas(sizes, most)
    quotas = np.maximum(even, np.minimum(sizes, min(_RARE_CLASS_ROWS, most // (2 * len(sizes)))))
    picked = [
        rows[spread_positions(0, quota, len(rows))] for rows, quota in zip(classes, quotas, strict=True)
    ]
    rows = np.sort(np.concatenate(picked)).astype(np.int64)
    sample = target.take(rows)
    if (quotas == even).all():
        return rows, sample
    factors = np.zeros(target.n_classes)
    factors[target.class_totals > 0] = sizes / quotas * (len(rows) / len(target))
    return rows, replace(sample, weights=sample.row_weights * factors[sample.codes])


@dataclass(frozen=True, eq=False)
class Split:
    """One fold: the ascending rows to train on, and those held out."""

    trained: np.ndarray
    tested: np.ndarray


def inner_splits(codes: np.ndarray, groups: np.ndarray | None) -> list[Split]:
    """The folds that hold rows out and leave two classes to train on. There may be none."""
    if len(codes) < _FEWEST_SEARCHED_ROWS:
        return []
    n_folds = 5 if len(codes) < _SMALL_ROWS else 3
    folds = dealt_folds(codes, n_folds, groups)
    splits = [Split(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(n_folds)]
    return [split for split in splits if len(split.tested) and len(np.unique(codes[split.trained])) > 1]


@dataclass(frozen=True, eq=False)
class Verdict:
    """How one candidate did on the held-out rows.

    Attributes
    ----------
    score : float
        The weighted mean of `row_scores`, less any handicap. At most 1.
    accuracy : float
        Weighted as the user weighted the rows.
    row_scores, weights : float64 arrays
        One less half of each row's Brier loss, and the row's share of the score.
    """

    score: float
    accuracy: float
    row_scores: np.ndarray
    weights: np.ndarray


def judge(votes: np.ndarray, tested: Target, priors: np.ndarray, unlikely: bool = False) -> Verdict:
    """Score the members' `votes`, of shape (members, rows), by the Brier score of their shares.

    Accuracy alone ties too often on few rows. Raw shares would punish a diverse ensemble for being right
    by narrow votes, so each candidate gets the sharpness that suits it best. A row weighs the inverse
    root of its class's prior: giving up a rare class costs more than its rows, yet less than a whole class.
    An `unlikely` candidate has to win by a margin, or on few rows luck would pick one of the many.
    """
    counts = count_votes(votes, tested.n_classes)
    weights = tested.row_weights / np.sqrt(priors[tested.codes])
    weights /= ordered_sum(weights)
    tried = [_brier_scores(counts, tested.codes, sharpness / len(votes)) for sharpness in _SHARPNESSES]
    row_scores = max(tried, key=lambda scores: ordered_sum(scores * weights))
    accuracy = ordered_sum((counts.argmax(axis=0) == tested.codes) * tested.row_weights) / ordered_sum(
        tested.row_weights
    )
    handicap = unlikely * _HANDICAP / math.sqrt(len(tested))
    return Verdict(float(ordered_sum(row_scores * weights)) - handicap, float(accuracy), row_scores, weights)


def ranked(verdicts: dict[int, Verdict]) -> list[int]:
    """The candidates' numbers, best first; a tie goes to the lower number."""
    return sorted(verdicts, key=lambda number: (-verdicts[number].score, number))


def finalists(verdicts: dict[int, Verdict]) -> list[int]:
    """The candidates that may yet win, judged by their differences from the leader on the same rows."""
    order = ranked(verdicts)[:FINALISTS]

    def may_win(own: Verdict, leader: Verdict) -> bool:
        gaps = leader.row_scores - own.row_scores
        deviations = (gaps - ordered_sum(gaps * own.weights)) * own.weights
        return leader.score - own.score <= _STANDARD_ERRORS * math.sqrt(ordered_sum(deviations * deviations))

    return sorted(number for number in order if may_win(verdicts[number], verdicts[order[0]]))


@kernel
def _brier_scores(counts: np.ndarray, codes: np.ndarray, sharpness: float) -> np.ndarray:
    scores = np.empty(len(codes))
    for i in range(len(codes)):
        total = squares = 0.0
        for c in range(len(counts)):
            odds = exp(sharpness * counts[c, i]) if counts[c, i] else 1.0
            total += odds
            squares += odds * odds
        scores[i] = 0.5 + exp(sharpness * counts[codes[i], i]) / total - 0.5 * squares / (total * total)
    return scores
