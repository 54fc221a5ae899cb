"""Training data: which columns of a table are features, and the labels of which rows."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from dsub_dask.data.encoding import Block
from dsub_dask.data.labels import as_arrow, class_codes, class_factors, group_codes, row_weights
from dsub_dask.data.memory import memory_table
from dsub_dask.data.parquet import ParquetTable
from dsub_dask.data.schema import UNTYPED
from dsub_dask.data.source import as_parquet_source
from dsub_dask.data.table import Table
from dsub_dask.errors import DsubError
from dsub_dask.limits import MAX_ROWS
from dsub_dask.methods.portable import ordered_sum
from dsub_dask.methods.runs import run_positions
from dsub_dask.methods.target import Target
from dsub_dask.model.features import Features, Kind

# The arguments that give one value for each row, and what messages call them.
VECTORS = {"y": "the label", "sample_weight": "the weight", "groups": "the group"}

_NATURAL = "the files are read once each in natural order (part.2 before part.10)"


@dataclass(frozen=True, eq=False)
class Dataset:
    """The features of a table, numbered as the model will number them. Tasks read through this.

    Attributes
    ----------
    positions : int64 array of shape (d,)
        Each feature's position in the table.
    included : bool array of shape (d,)
        Whether the user asked for a feature, so that it is used even if it looks like an identifier.
    rows : int64 array, or None for all
        The ascending rows of the table that take part.
    """

    table: Table
    features: Features
    positions: np.ndarray
    included: np.ndarray
    rows: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return self.table.count(self.rows)

    def read(self, features: np.ndarray, rows: np.ndarray | None = None) -> Block:
        """Some features; `rows` are ascending, without repeats, and count the data set's own rows."""
        return self.table.read(
            self.positions[features], (self if rows is None else self.take_rows(rows)).rows
        )

    def take_rows(self, rows: np.ndarray) -> Self:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def readable(self) -> np.ndarray:
        """The features that are neither nested nor binary."""
        return np.flatnonzero(self.table.schema.kinds[self._table_columns()] != Kind.OTHER)

    def item_bytes(self) -> np.ndarray:
        return self.table.schema.item_bytes(self.positions)

    def may_count_rows(self, features: np.ndarray) -> np.ndarray:
        schema = self.table.schema
        return schema.integers[schema.columns_of(self.positions[features])] & ~self.included[features]

    def _table_columns(self) -> np.ndarray:
        return self.table.schema.columns_of(self.positions)


@dataclass(frozen=True, eq=False)
class Training:
    """A data set with what the coordinating process keeps of it.

    Attributes
    ----------
    classes : array of shape (C,)
    groups : int32 array of shape (N,), or None
    dropped : list of str
        The stored index columns, which take no position among the features.
    """

    dataset: Dataset
    target: Target
    classes: np.ndarray
    groups: np.ndarray | None
    dropped: list[str]

    def take_rows(self, rows: np.ndarray) -> Self:
        groups = None if self.groups is None else self.groups[rows]
        return replace(
            self, dataset=self.dataset.take_rows(rows), target=self.target.take(rows), groups=groups
        )

    def with_mean_weight_one(self) -> Self:
        if (weights := self.target.weights) is None:
            return self
        relative = weights / weights.max()
        relative *= len(relative) / ordered_sum(relative)
        return replace(self, target=replace(self.target, weights=relative)).weighted(None)

    def weighted(self, class_weight: Any) -> Self:
        """With `class_weight` applied, less the rows that weigh nothing, and the weights if all are one."""
        target = self.target
        if class_weight is not None:
            factors = class_factors(class_weight, self.classes, target.class_totals)
            target = replace(target, weights=target.row_weights * factors[target.codes])
        if target.weights is None:
            return self
        if not target.weights.any():
            raise DsubError("every sample weight is zero; at least one must be above zero")
        if np.count_nonzero(target.class_totals) < 2:
            raise DsubError("only one class has any weight; fitting needs at least two")
        training = replace(self, target=target)
        if not target.weights.all():
            training = training.take_rows(np.flatnonzero(target.weights))
        if (training.target.row_weights == 1).all():
            training = replace(training, target=replace(training.target, weights=None))
        return training


def open_table(X: Any, by_rows: bool = False) -> Table:
    """Open any input. Files may disagree on a column until it is asked for.

    `by_rows` says that the table is for prediction, and will be read in batches of rows.
    """
    if isinstance(X, Table):
        return X
    source = as_parquet_source(X)
    return memory_table(X, by_rows) if source is None else ParquetTable(source, needed=())


def warn_of_order(table: Table) -> None:
    """For results without a key, which the user can match to the rows only by position."""
    if table.is_reordered:
        _warn(f"{_NATURAL}, not as listed, and the results follow that order")


def _warn(message: str) -> None:
    warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def read_vector(table: Table, given: Any, argument: str) -> tuple[Any, str]:
    """One value for each row, from an array or the name of a column, and what to call it in a message."""
    if isinstance(given, str):
        role = VECTORS[argument]
        what = f"{role} column {given!r} of {table.origin}"
        return as_arrow(
            table.read_column(table.schema.find(given, role, table.origin)), what, table.n_rows
        ), what
    if table.is_reordered:
        raise DsubError(
            f"{_NATURAL}, not as listed, so the rows of {argument} are in doubt; "
            "list them in that order, or name a column"
        )
    if table.sorts_otherwise_as_text:
        _warn(f"{_NATURAL}, unlike in pandas; give {argument} in that order, or name a column")
    return as_arrow(given, argument, table.n_rows), argument


def open_training(X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Training:
    """Open `X`; `y`, `sample_weight` and `groups` are arrays or the names of its columns."""
    if y is None:
        raise DsubError(
            "fitting requires y to be passed, but the target y is None; give labels or a column name"
        )
    table = open_table(X)
    if not 0 < table.n_rows <= MAX_ROWS:
        raise DsubError(
            f"{table.origin} has {table.n_rows:,} rows (samples); fitting needs 2 to {MAX_ROWS:,}"
        )
    reserved = [name for name in (y, sample_weight, groups) if isinstance(name, str)]
    for name, role in zip((y, sample_weight, groups), VECTORS.values(), strict=True):
        if isinstance(name, str):
            table.schema.find(name, role, table.origin)
    dataset, dropped = choose_features(table, reserved)

    vector = partial(read_vector, table)
    classes, codes = class_codes(*vector(y, "y"))
    if isinstance(y, np.ndarray) and y.dtype.kind == "U":
        classes = classes.astype(y.dtype)
    weights = None if sample_weight is None else row_weights(*vector(sample_weight, "sample_weight"))
    grouping = None if groups is None else group_codes(*vector(groups, "groups"))
    training = Training(dataset, Target(codes, len(classes), weights), classes, grouping, dropped)
    return training.weighted(None)


def choose_features(table: Table, reserved: Sequence[str]) -> tuple[Dataset, list[str]]:
    """The columns that are neither `reserved` nor excluded, and the stored indexes that are dropped."""
    schema, exclude, include = table.schema, [*table.exclude, *reserved], table.include
    used, included = np.ones(len(schema.kinds), bool), np.zeros(len(schema.kinds), bool)
    included[[schema.find(name, "to include", table.origin) for name in include]] = True
    used[[schema.find(name, "to exclude", table.origin) for name in exclude]] = False
    index = [schema.index[name] for name in schema.stored_index if name in schema.index]
    index = [column for column in index if used[column] and not included[column]]
    used[index] = False
    columns = np.flatnonzero(used)
    if not len(columns):
        raise DsubError(
            f"{table.origin} has 0 feature(s) (shape=({table.n_rows}, 0)) while a minimum of 1 is required."
        )
    table.require(columns)
    features = schema.take(columns)
    features.kinds[features.kinds == UNTYPED] = Kind.NUMBER
    positions = run_positions(np.diff(schema.starts), columns)
    dataset = Dataset(table, features, positions, included[schema.columns_of(positions)])
    return dataset, [(schema.names or [])[column] for column in index]
