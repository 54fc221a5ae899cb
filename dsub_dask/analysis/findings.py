"""A study's accuracies, and the tables that follow from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dsub_dask.analysis.significance import LEVEL, combined_f_test, friedman
from dsub_dask.pipeline.study import DS, FOREST, N_REPEATS, RANDOM

SMALL_ALPHA, LARGE_ALPHA = 0.3, 0.7

# The tables that are short enough to print, with their titles.
TITLES = {
    "findings": f"Gain over random subspaces; small alpha is to {SMALL_ALPHA}, large from {LARGE_ALPHA}",
    "forest": "Trees at their best alpha, against random forest",
    "measures": "The quality measures, over all learners",
}
TABLES = (*TITLES, "by_alpha", "by_dataset", "ranks", "tests", "datasets", "accuracy")

_OUTCOMES = ["wins", "ties", "losses"]


@dataclass(frozen=True, eq=False)
class Study:
    """The result of `study`, as data frames. Accuracies are in percent, and gains in points.

    Attributes
    ----------
    accuracy : DataFrame
        One row for each data set, learner, fold and ensemble.
    datasets : DataFrame
        The rows, features and classes that took part.
    settings : dict
    """

    accuracy: pd.DataFrame
    datasets: pd.DataFrame
    settings: dict[str, Any]

    @cached_property
    def tests(self) -> pd.DataFrame:
        """Each DS ensemble against random subspaces of the same k, by the combined 5x2 cv F test."""
        return self._against(RANDOM)

    @cached_property
    def by_dataset(self) -> pd.DataFrame:
        """The mean over folds and k, for each data set and method."""
        keys = ["dataset", "learner", "method", "quality", "alpha"]
        return self.accuracy.groupby(keys, dropna=False, sort=False)["accuracy"].mean().reset_index()

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Friedman ranks among the alphas and the baselines, for each learner and measure; 1 is best."""
        parts = []
        for learner, rows in self.by_dataset.groupby("learner", sort=False):
            for quality in rows["quality"].dropna().unique():
                rivals = rows[rows["quality"].isna() | (rows["quality"] == quality)]
                table = rivals.pivot(index="dataset", columns=["method", "alpha"], values="accuracy")
                ranks, p_value = friedman(table.to_numpy())
                methods = table.columns.to_frame(index=False)
                figures = {"accuracy": table.mean().to_numpy(), "rank": ranks, "friedman_p": p_value}
                parts.append(pd.DataFrame({"learner": learner, "quality": quality, **methods, **figures}))
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def by_alpha(self) -> pd.DataFrame:
        """The mean over data sets and k, the counts of test outcomes among those, and the rank."""
        keys = ["learner", "quality", "alpha"]
        ranks = self.ranks[self.ranks["method"] == DS]
        return _pooled(self.tests, keys).merge(ranks[[*keys, "rank"]], on=keys)

    @cached_property
    def findings(self) -> pd.DataFrame:
        """For each learner and measure: the gain at small, large and the best-ranked alpha."""
        rows = []
        for (learner, quality), table in self.by_alpha.groupby(["learner", "quality"], sort=False):
            row = {"learner": learner, "quality": quality, "random": table["baseline"].mean()}
            alphas = table["alpha"]
            for name, part in (
                ("small", table[alphas <= SMALL_ALPHA]),
                ("large", table[alphas >= LARGE_ALPHA]),
            ):
                row |= {f"{name}_gain": part["gain"].mean(), f"{name}_w/t/l": _record(part)}
            best = table.loc[table["rank"].idxmin()]
            rows.append(row | {"best_alpha": best["alpha"], "best_gain": best["gain"]})
        return pd.DataFrame(rows)

    @cached_property
    def forest(self) -> pd.DataFrame:
        """`tree` at its best-ranked alpha against random forests of the same k; empty without `tree`."""
        rows = []
        for quality, ranks in self.ranks[self.ranks["learner"] == "tree"].groupby("quality", sort=False):
            best = ranks.loc[ranks.loc[ranks["method"] == DS, "rank"].idxmin()]
            forest = ranks[ranks["method"] == FOREST].iloc[0]
            tests = self._forest_tests
            tests = tests[(tests["quality"] == quality) & (tests["alpha"] == best["alpha"])]
            rows.append([quality, *best[["alpha", "accuracy", "rank"]], *forest[["accuracy", "rank"]]])
            rows[-1] += [_record(tests), best["friedman_p"]]
        names = "quality best_alpha accuracy rank forest_accuracy forest_rank w/t/l friedman_p"
        return pd.DataFrame(rows, columns=names.split())

    @cached_property
    def measures(self) -> pd.DataFrame:
        """Each measure over the whole grid, and at each learner's best-ranked alpha."""
        best = self.findings.groupby("quality", sort=False)["best_gain"].mean()
        return _pooled(self.tests, ["quality"]).join(best, on="quality")

    @cached_property
    def _forest_tests(self) -> pd.DataFrame:
        return self._against(FOREST)

    def _against(self, method: str) -> pd.DataFrame:
        """One row for each data set and DS ensemble whose learner has the baseline `method`."""
        shared, table = ["dataset", "learner", "k", "fold"], self.accuracy
        baseline = table.loc[table["method"] == method, [*shared, "accuracy"]]
        paired = table[table["method"] == DS].merge(
            baseline.rename(columns={"accuracy": "baseline"}), on=shared
        )
        keys = ["dataset", "learner", "quality", "k", "alpha"]
        folds = paired.pivot(index=keys, columns="fold", values=["accuracy", "baseline"])
        folds = folds.reindex(pd.MultiIndex.from_frame(paired[keys].drop_duplicates()))  # The order given.
        gains = (folds["accuracy"] - folds["baseline"]).to_numpy()
        statistic, p_value = combined_f_test(gains.reshape(-1, N_REPEATS, 2))
        gain = gains.mean(axis=1)
        outcome = np.sign(gain.round(9)) * (p_value < LEVEL)
        figures = {name: folds[name].mean(axis=1) for name in ("accuracy", "baseline")}
        figures |= {"gain": gain, "f": statistic, "p": p_value}
        figures |= {
            name: (outcome == sign).astype(int) for name, sign in zip(_OUTCOMES, (1, 0, -1), strict=True)
        }
        return pd.DataFrame(figures).reset_index()


def _pooled(tests: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    rules = dict.fromkeys(["accuracy", "baseline", "gain"], "mean") | dict.fromkeys(_OUTCOMES, "sum")
    return tests.groupby(keys, sort=False).agg(rules).reset_index()


def _record(tests: pd.DataFrame) -> str:
    """Significant wins, ties and significant losses."""
    return "/".join(str(tests[name].sum()) for name in _OUTCOMES)
