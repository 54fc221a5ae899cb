"""The figures that follow from a tally of predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from dsub_dask.analysis.records import records
from dsub_dask.pipeline.holdout import Tally


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """The result of `evaluate`. With sample weights, every count is a sum of weights.

    Attributes
    ----------
    classes : list
        The model's classes, followed by `unseen`.
    unseen : list
        Labels that the model was not fitted on. Their rows count as errors.
    n_rows : int
    counts : sparse array of shape (C, C)
        Rows by true class (down) and predicted class (across); `confusion` is the same, dense.
    class_auc : array of shape (C,)
        Each class against the rest, averaged over the folds; NaN where it is not defined.
    fold_accuracy : list of float
        Empty without cross-validation.
    """

    classes: list[Any]
    unseen: list[Any]
    n_rows: int
    counts: sparse.coo_array
    class_auc: np.ndarray
    fold_accuracy: list[float]

    @classmethod
    def of(cls, tallies: Sequence[Tally], classes: list[Any], unseen: list[Any], n_rows: int) -> Self:
        """From one tally for each fold, or from that of a single test."""
        size = len(classes) + len(unseen)
        true, predicted, weights = np.hstack([tally.pairs for tally in tallies])
        counts = sparse.coo_array((weights, (true.astype(int), predicted.astype(int))), (size, size))
        counts.sum_duplicates()
        if (counts.data == counts.data.round()).all():
            counts = counts.astype(np.int64)
        # Folds have different models, whose scores are not on one scale, so AUC is not pooled.
        areas = pd.DataFrame(
            [[_area(own, others) for _, own, others in tally.scores] for tally in tallies]
        ).mean()
        if size == 2:
            areas[:] = areas.iloc[-1]  # The first class's share may round differently.
        folds = [tally.accuracy for tally in tallies]
        class_auc = areas.reindex(range(size)).to_numpy()
        return cls(classes + unseen, unseen, n_rows, counts, class_auc, folds if len(folds) > 1 else [])

    @property
    def confusion(self) -> np.ndarray:
        return self.counts.toarray()

    @property
    def accuracy(self) -> float:
        return float(self.counts.trace() / self.counts.sum())

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occur."""
        return float(self.per_class["recall"].mean())

    @property
    def auc(self) -> float | None:
        """The mean of `class_auc`; None where the rows have one class only."""
        return None if np.isnan(self.class_auc).all() else float(np.nanmean(self.class_auc))

    @cached_property
    def per_class(self) -> pd.DataFrame:
        """Each class's rows, precision, recall, F1 and AUC; NaN where one is not defined."""
        counts = self.counts
        hits, rows, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
        with np.errstate(invalid="ignore"):
            precision, recall, f1 = hits / predicted, hits / rows, 2 * hits / (rows + predicted)
        figures = {"precision": precision, "recall": recall, "f1": f1, "auc": self.class_auc}
        return pd.DataFrame({"class": pd.Series(self.classes, dtype=object), "rows": rows} | figures)

    @property
    def baseline(self) -> dict[str, Any]:
        """The figures of always predicting the most common class of these rows."""
        rows = self.counts.sum(axis=1)
        return {
            "class": self.classes[rows.argmax()],
            "accuracy": float(rows.max() / rows.sum()),
            "balanced_accuracy": 1 / int(np.count_nonzero(rows)),
            "auc": None if self.auc is None else 0.5,
        }

    def headline(self) -> list[tuple[str, float | None, float | None]]:
        """Each main figure's name, its value and the baseline's."""
        names = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "auc": "AUC"}
        return [(title, getattr(self, name), self.baseline[name]) for name, title in names.items()]

    def commonest(self, count: int) -> tuple[list[Any], np.ndarray]:
        """At most `count` classes, those with most rows, and their part of the confusion matrix."""
        shown = np.sort(np.argsort(-self.counts.sum(axis=1), kind="stable")[:count])
        return [self.classes[place] for place in shown], self.counts.tocsr()[shown][:, shown].toarray()

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON values."""
        names = "n_rows accuracy balanced_accuracy auc baseline fold_accuracy classes unseen"
        tables = {"per_class": records(self.per_class), "confusion": self.confusion.tolist()}
        return {name: getattr(self, name) for name in names.split()} | tables

    def __repr__(self) -> str:
        figures = [f"{name} {own:.4f} (baseline {base:.4f})" for name, own, base in self.headline() if base]
        return f"<Evaluation on {self.n_rows:,} rows: {', '.join(figures)}>"


def _area(own: np.ndarray, others: np.ndarray) -> float:
    """The area under the ROC curve. Importing scikit-learn's takes longer than a small evaluation."""
    if not (own.any() and others.any()):
        return np.nan
    beaten = np.cumsum(others) - others / 2  # A tie counts half.
    return float(np.average(beaten, weights=own) / others.sum())
