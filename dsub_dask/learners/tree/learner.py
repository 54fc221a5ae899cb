"""The `tree` learner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from dsub_dask.errors import check_integer
from dsub_dask.learners.base import Learner, Member
from dsub_dask.learners.predictor import Arrays, join_arrays
from dsub_dask.learners.tree.accuracy import nearest_value_hits
from dsub_dask.learners.tree.grower import grow
from dsub_dask.learners.tree.orderings import plan_orderings, workspace_size, write_root
from dsub_dask.learners.tree.rules import tree_arrays
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.hashing import shuffled
from dsub_dask.methods.runs import group_rows
from dsub_dask.methods.sorting import entry_type, sort_columns
from dsub_dask.methods.target import Target


@dataclass(frozen=True, eq=False)
class SortedColumns:
    """Columns with the `entries` and `spans` that `sort_columns` writes."""

    columns: Columns
    entries: np.ndarray
    spans: np.ndarray

    @classmethod
    def of(cls, columns: Columns) -> Self:
        entries: np.ndarray = np.empty(columns.values.shape, entry_type(columns.n_rows))
        spans = np.empty((len(columns), 3), np.int64)
        for span, tile in columns.tiles():
            sort_columns(tile, entries[span], spans[span])
        return cls(columns, entries, spans)

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self:
        if len(blocks) == 1:
            return blocks[0]
        return cls(
            Columns.join([block.columns for block in blocks]),
            np.concatenate([block.entries for block in blocks]),
            np.concatenate([block.spans for block in blocks]),
        )

    def __len__(self) -> int:
        return len(self.entries)

    def take(self, columns: np.ndarray | slice) -> Self:
        return type(self)(self.columns.take(columns), self.entries[columns], self.spans[columns])


@dataclass
class Tree(Learner):
    """A CART tree with exact splits by the Gini criterion.

    Among equally good splits a member takes the first in its own fixed shuffle of its features, so no
    column is favoured in every member. A text column is split into two sets of categories, ordered by
    their share of the node's heaviest class. Nulls go to the better side; at a node that met none, and
    for a category that it did not meet, the heavier side is taken.

    Parameters
    ----------
    max_depth : int, optional
    min_samples_leaf : int, default=1
    """

    max_depth: int | None = None
    min_samples_leaf: int = 1

    name: ClassVar[str] = "tree"
    family: ClassVar[str] = "tree"
    groups_per_slot: ClassVar[int] = 5

    @property
    def expands_text(self) -> bool:
        return False

    def check(self) -> None:
        if self.max_depth is not None:
            check_integer("max_depth", self.max_depth)
        check_integer("min_samples_leaf", self.min_samples_leaf)

    def prepared_bytes(self, n_rows: int, item_bytes: int, n_classes: int) -> int:
        return n_rows * (item_bytes + np.dtype(entry_type(n_rows)).itemsize)

    def training_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        return n_rows * (2 * n_columns * np.dtype(entry_type(n_rows)).itemsize + 64)

    def prepare(self, columns: Columns, target: Target) -> SortedColumns:
        return SortedColumns.of(columns)

    def train(self, prepared: SortedColumns, target: Target, members: Sequence[Member]) -> Arrays:
        n_rows = len(target)
        is_text = prepared.columns.n_categories > 0
        plan = plan_orderings(prepared.spans, is_text, n_rows)
        room = max(workspace_size(plan[member.columns], n_rows) for member in members)
        workspace = np.empty(room, prepared.entries.dtype)
        nodes, rows = np.empty((2 * n_rows, 4), np.int64), np.empty(n_rows, np.uint32)
        by_class, class_starts = group_rows(target.codes, target.n_classes)
        numbers, renumbered = np.empty_like(by_class), target.take(by_class)
        numbers[by_class] = np.arange(n_rows)
        settings = (
            renumbered.codes.astype(np.uint16),
            class_starts[1:],
            renumbered.weights,
            renumbered.row_weights if is_text.any() else None,
            np.empty(target.n_classes, np.int64 if target.weights is None else np.float64),
            int(min(self.max_depth or n_rows, n_rows)),
            int(min(self.min_samples_leaf, n_rows)),
        )
        trees = []
        for member in members:
            slot_order = shuffled(len(member.columns), member.index)
            root_stop = write_root(
                prepared.entries, plan, is_text, member.columns, slot_order, numbers, workspace
            )
            n_nodes = grow(workspace, root_stop, *settings, nodes, rows)
            trees.append(
                tree_arrays(nodes[:n_nodes], by_class[rows], prepared.columns, member.columns, target)
            )
        return join_arrays(trees)

    def numeric_accuracy(
        self, columns: Columns, target: Target, prepared: SortedColumns | None
    ) -> np.ndarray:
        if self.max_depth is not None or self.min_samples_leaf > 1:
            return super().numeric_accuracy(columns, target, prepared)
        correct = np.empty((len(columns), 2))
        labels = (target.halves, target.codes, target.row_weights, target.n_classes)
        for span, tile in columns.tiles():
            ordered = SortedColumns.of(Columns.numeric(tile)) if prepared is None else prepared.take(span)
            correct[span] = nearest_value_hits(tile, ordered.entries, ordered.spans, *labels)
        return target.mean_accuracy(correct)
