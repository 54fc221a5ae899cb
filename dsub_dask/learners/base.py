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
from dsub_dask.methods.portable import ordered_sum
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
    def shares_rows(self) -> bool:
        """Whether the model is the training rows. Members with samples of their own then share them."""
        return self.family in FAMILIES and predictor_class(self.family).holds_rows

    @property
    def expands_text(self) -> bool:
        """Whether training turns a text column into indicator terms, rather than taking its codes."""
        return True

    @property
    def summarises(self) -> bool:
        """Whether a prepared column is a few figures, however many rows it had."""
        return self.prepared_bytes(1, 1, 2) == self.prepared_bytes(1 << 20, 1, 2)

    def check(self) -> None:  # noqa: B027
        """Raise `DsubError` for a bad parameter."""

    def check_size(self, n_rows: int, n_inputs: int) -> None:  # noqa: B027
        """Raise `DsubError` before training if the model would pass a stated limit."""

    def check_classes(self, classes: np.ndarray) -> None:  # noqa: B027
        """Raise `DsubError` for a parameter that does not suit these sorted labels."""

    def is_refusal(self, error: Exception) -> bool:
        """Whether `error` says only that some columns or rows cannot be fitted, so others may be tried."""
        return False

    def prepare(self, columns: Columns, target: Target) -> Any:
        """Do the work on single columns that members share, and return it as a `Prepared`."""
        return columns

    def prepared_bytes(self, n_rows: int, item_bytes: int, n_classes: int) -> int:
        """The memory that one prepared column takes, if a raw value takes `item_bytes`."""
        return n_rows * item_bytes

    def training_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        """The memory that training one member takes, beside its prepared columns."""
        return 16 * n_rows * (n_columns + n_classes)

    def member_bytes(self, n_rows: int, n_columns: int, n_classes: int) -> int:
        """The memory that a trained member holds until its group ends, where that can be large."""
        return 0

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

    def trial_votes(self, arrays: Arrays, layout: Layout, columns: Columns) -> np.ndarray:
        """The votes of members that are not kept. None depends on which others are among them."""
        return self.freeze(arrays, layout).vote_on(columns)

    def held_out_hits(
        self, columns: Columns, target: Target, subspaces: list[np.ndarray], is_tested: np.ndarray
    ) -> np.ndarray:
        """Whether a member on each subspace gets each tested row right, once trained on the other rows."""
        tested, trained = np.flatnonzero(is_tested), np.flatnonzero(~is_tested)
        sample = target.take(trained)
        # All have one index, so that no seed depends on the batch.
        members = [Member(0, subspace) for subspace in subspaces]
        arrays = self.train(self.prepare(columns.take_rows(trained), sample), sample, members)
        layout = Layout.of(subspaces, columns.n_categories, target.n_classes)
        return (
            sample.settle(self.trial_votes(arrays, layout, columns.take_rows(tested))) == target.codes[tested]
        )

    def column_accuracy(self, columns: Columns, target: Target, prepared: Any = None) -> np.ndarray:
        """The `accuracy` measure of each column. `prepared` is given if the caller has it anyway."""
        accuracy = np.full(len(columns), np.nan)
        if len(numeric := np.flatnonzero(columns.n_categories == 0)) == len(columns):
            accuracy = self.numeric_accuracy(columns, target, prepared)
        elif len(numeric):
            accuracy[numeric] = self.numeric_accuracy(columns.take(numeric), target, None)
        if len(left := np.flatnonzero(np.isnan(accuracy))):
            accuracy[left] = self.trained_accuracy(columns.take(left), target)
        return accuracy

    def numeric_accuracy(self, columns: Columns, target: Target, prepared: Any) -> np.ndarray:
        """`trained_accuracy` of numeric columns by a block kernel; NaN for those that it does not cover."""
        return np.full(len(columns), np.nan)

    def trained_accuracy(self, columns: Columns, target: Target) -> np.ndarray:
        """The measure as defined: train and apply a member of one column, for each column and half."""
        correct = np.empty((len(columns), 2))
        for span, tile in columns.tiles():
            block, subspaces = Columns(tile, columns.n_categories[span]), list(np.arange(len(tile))[:, None])
            for half, rows in enumerate(target.half_rows):
                hits = self.held_out_hits(block, target, subspaces, target.halves == half)
                correct[span, half] = ordered_sum(hits * target.row_weights[rows], 1)
        return target.mean_accuracy(correct)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        for name, value in params.items():
            setattr(self, check_choice(f"a parameter of {self.name!r}", name, self.get_params()), value)
        return self
