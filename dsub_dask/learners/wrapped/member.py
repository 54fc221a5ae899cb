"""One fitted scikit-learn estimator, with the encoding of its columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsub_dask.methods.columns import Columns
from dsub_dask.methods.terms import NUMERIC, Terms


@dataclass(frozen=True, eq=False)
class Encoding:
    """How a member's columns become the estimator's, which are not standardised.

    Attributes
    ----------
    terms : Terms
        The scales are 1, and the centres are the training means.
    keeps_nulls : bool
        Whether a null stays NaN rather than taking the mean.
    """

    terms: Terms
    keeps_nulls: bool

    def apply(self, values: np.ndarray) -> np.ndarray:
        """The estimator's X, of shape (rows, t), from float64 `values` (n, rows) that it may overwrite."""
        nulls = np.isnan(values)
        if np.any(self.terms.category != NUMERIC):
            values = replace(self.terms, centre=np.zeros(len(self.terms))).apply(Columns.numeric(values))
            nulls = np.repeat(nulls, self.terms.counts, axis=0)
        if nulls.any():
            np.copyto(values, np.nan if self.keeps_nulls else self.terms.centre[:, None], where=nulls)
        return values.T


@dataclass(frozen=True, eq=False)
class FittedMember:
    """`estimator` was fitted to the codes in `classes`; it is None if there was only one."""

    estimator: Any
    classes: np.ndarray
    encoding: Encoding
