"""The two statistical tests of the paper."""

import numpy as np
from scipy import stats

LEVEL = 0.05


def combined_f_test(differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Alpaydin's combined 5x2 cv F test.

    Parameters
    ----------
    differences : array of shape (..., 5, 2)
        One method's accuracy less the other's, by repeat and half.

    Returns
    -------
    statistic, p_value : arrays of shape (...)
        No difference at all gives 0 and 1; one that never varies gives infinity and 0.
    """
    n_repeats = differences.shape[-2]
    signal = np.square(differences).sum(axis=(-2, -1))
    noise = 2 * differences.var(axis=-1, ddof=1).sum(axis=-1)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = np.where(signal > 0, signal / noise, 0.0)
    return statistic, stats.f.sf(statistic, 2 * n_repeats, n_repeats)


def friedman(accuracy: np.ndarray) -> tuple[np.ndarray, float]:
    """The mean rank of each method (1 is best) and Friedman's p-value, from a (data sets, methods) table.

    The p-value is NaN with fewer than two data sets or three methods, or if all methods tie everywhere.
    """
    ranks = stats.rankdata(-accuracy.round(12), axis=1)  # The order of a mean's terms must not break a tie.
    testable = len(ranks) >= 2 and ranks.shape[1] >= 3 and np.ptp(ranks) > 0
    return ranks.mean(axis=0), float(stats.friedmanchisquare(*ranks.T).pvalue) if testable else np.nan
