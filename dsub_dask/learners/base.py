"""What the pipeline asks of a base learner."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from dsub_dask.errors import check_choice
from dsub_dask.learners.predictor import Arrays, Layout, Predictor, join_arrays
from dsub_dask.learners.table import FAMILIES, predictor_class
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.target import Target


class Prepared(Protocol):
    """Whatever a learner works out for each column once, on behalf of all members."""

    def __len__(self) -> int: ...

    def take(self, columns: np.ndarray) -> Self: ...

    @classmethod
    def join(cls, blocks: Sequence[Self]) -> Self: ...


@dataclass(frozen=True, eq=False)
class Member:
    """One model to train.

    Attributes
    ----------
    index : int
        Its place in the ensemble; the only source of seeds and tie orders.
    columns : int64 array
        Its subspace, as positions in the data that come with it.
    rows : int64 array, or None for all
        Ascending; a row may repeat.
    """

    index: int
    columns: np.ndarray
    rows: np.ndarray | None = None

    def alone(self) -> Self:
        """This member, for data that are exactly its own columns and rows."""
        return replace(self, columns=np.arange(len(self.columns)), rows=None)


@dataclass
class Learner(ABC):
    """A base learner. Its dataclass fields are its parameters.

    The pipeline cuts columns into blocks and members into groups as the workers suggest, so a result
    must never depend on which other columns or members came in the same call.
    """

    name: ClassVar[str]
    family: ClassVar[str]

    #: Whether all members go to one call of `train`, with exactly the ensemble's inputs as columns.
    #: Such a learner can store what members have in common once.
    trains_together: ClassVar[bool] = False

    #: Into how many groups the members are cut for each task slot. Fewer groups share more work among
    #: their members; more balance the load better.
    groups_per_slot: ClassVar[int] = 1

    @property
    def stores_rows(self) -> bool:
        """Whether the model will contain training rows. Members with rows of their own then share them."""
        return self.family in FAMILIES and predictor_class(self.family).holds_rows

    @property
    def expands_text(self) -> bool:
        """Whether training turns a text column into indicator terms, rather than taking its codes."""
        return self.family not in ("tree", "bayes")

    @property
    def summarises(self) -> bool:
        """Whether a prepared column is a few figures, however many rows it had."""
        return self.prepared_bytes(1, 1, 2) == self.prepared_bytes(1 << 20, 1, 2)

    def check(self) -> None:  # noqa: B027
        """Raise `DsubError` for a bad parameter."""

    def check_size(self, n_rows: int, n_inputs: int, n_classes: int) -> None:  # noqa: B027
        """Raise `DsubError` before training if the model would pass a stated limit."""

    def prepare(self, columns: Columns, target: Target) -> Any:
        """Do the work on single columns that members share, and return it as a `Prepared`."""
        return columns

    def prepared_bytes(self, n_rows: int, item_bytes: int, n_classes: int) -> int:
        """The memory that one prepared column takes, if a raw value takes `item_bytes`."""
        return n_rows * item_bytes

    def training_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        """The memory that training one member takes, beside its prepared columns."""
        return 16 * n_rows * (n_columns + n_classes)

    @abstractmethod
    def train(self, prepared: Any, target: Target, members: Sequence[Member]) -> Arrays:
        """Train `members` on all rows. Joined along axis 0, the results of any grouping are equal."""

    def train_on_samples(self, columns: Columns, target: Target, members: Sequence[Member]) -> Arrays:
        """Train `members`, each on its own rows."""
        parts = []
        for member in members:
            assert member.rows is not None
            sample = target.take(member.rows)
            # Column by column, so that the rows outside the sample are never copied.
            values = np.stack([columns.values[column].take(member.rows) for column in member.columns])
            prepared = self.prepare(Columns(values, columns.n_categories[member.columns]), sample)
            parts.append(self.train(prepared, sample, [member.alone()]))
        return join_arrays(parts)

    def freeze(self, arrays: Arrays, layout: Layout) -> Predictor:
        return predictor_class(self.family)(arrays, layout)

    def column_accuracy(self, columns: Columns, target: Target, prepared: Any = None) -> np.ndarray:
        """The `accuracy` measure of each column. `prepared` is given if the caller has it anyway.

        This trains and applies a one-column member for each column and half. Learners override it with
        a block kernel, and may pass the columns that the kernel does not cover back here.
        """
        correct = np.empty((len(columns), 2))
        for half in range(2):
            tested = np.flatnonzero(target.halves == half)
            trained = np.flatnonzero(target.halves != half)
            sample = target.take(trained)
            for span, tile in columns.tiles():
                block = Columns(tile, columns.n_categories[span])
                subspaces = list(np.arange(len(block))[:, None])
                members = [Member(0, subspace) for subspace in subspaces]
                arrays = self.train(self.prepare(block.take_rows(trained), sample), sample, members)
                predictor = self.freeze(arrays, Layout.of(subspaces, block.n_categories, target.n_classes))
                votes, _ = predictor.vote(block.take_rows(tested).floats(), soft=False)
                votes[votes < 0] = np.argmax(sample.class_totals)
                hits = (votes == target.codes[tested]) * target.row_weights[tested]
                correct[span, half] = np.cumsum(hits, axis=1)[:, -1]
        return target.mean_accuracy(correct)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            setattr(self, check_choice(f"a parameter of {self.name!r}", name, self.get_params()), value)
        return self
