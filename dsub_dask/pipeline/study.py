"""The tasks of a study: many small ensembles on one half of a data set, tested on the other half."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
lazy from sklearn.ensemble import RandomForestClassifier

from dsub_dask.data.dataset import Dataset, Training
from dsub_dask.data.screening import screen
from dsub_dask.errors import DsubError
from dsub_dask.learners.base import Learner, Member
from dsub_dask.learners.predictor import Layout
from dsub_dask.learners.table import learner_class
from dsub_dask.methods.columns import Columns
from dsub_dask.methods.folds import dealt_folds
from dsub_dask.methods.quality import measure_columns
from dsub_dask.methods.random_subspaces import draw_subspaces
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.methods.selection import select_subspaces
from dsub_dask.methods.sizes import subspace_size
from dsub_dask.methods.target import Target
from dsub_dask.methods.voting import count_votes, write_shares
from dsub_dask.pipeline.executor import Executor

N_REPEATS = 5
N_FOLDS = 2 * N_REPEATS

DS, RANDOM, FOREST = "ds", "random", "forest"

# A tree settles ties by its place in the ensemble, so equal subspaces can give different members.
_PLACED_LEARNERS = ("tree",)

_MEMBERS_AT_ONCE = 128
_UNITS_PER_SLOT = 10


class Cell(NamedTuple):
    """One ensemble of the grid. Only `DS` has a quality measure and an alpha."""

    method: str
    k: int
    quality: str | None = None
    alpha: float | None = None


class Unit(NamedTuple):
    """The work of one task. Folds ``2r`` and ``2r + 1`` are the two halves of repeat r."""

    learner: str
    fold: int
    cells: list[Cell]


class Facts(NamedTuple):
    """What the coordinating process learns of a sample. `digest` changes when any value does."""

    digest: str
    rows: int
    features: int
    classes: int


class Half(NamedTuple):
    columns: Columns
    target: Target


@dataclass(frozen=True, eq=False)
class Sample:
    """A data set as the paper prepares it: no row with a null, and text as integer codes."""

    values: np.ndarray
    target: Target

    @property
    def facts(self) -> Facts:
        digest = hashlib.sha256(self.values.tobytes() + self.target.codes.tobytes()).hexdigest()
        return Facts(digest, len(self.target), len(self.values), len(np.unique(self.target.codes)))

    def halves(self, fold: int) -> tuple[Half, Half]:
        """The training and the test half, with the columns that vary in the first."""
        tested = dealt_folds(self.target.codes, 2, repeat=fold // 2) == fold % 2
        columns = Columns.numeric(self.values[np.ptp(self.values[:, ~tested], axis=1) > 0])
        train, test = np.flatnonzero(~tested), np.flatnonzero(tested)
        return (
            Half(columns.take_rows(train), self.target.take(train)),
            Half(columns.take_rows(test), self.target.take(test)),
        )


class Experiment:
    """One data set, held whole by the workers."""

    def __init__(self, executor: Executor, training: Training, max_rows: int | None) -> None:
        self._executor = executor
        (self._sample,) = executor.start(None, _read_sample, [(training.dataset, training.target, max_rows)])
        self.facts: Facts = executor.gather([self._sample], attrgetter("facts"))[0]

    def run(self, units: Sequence[Unit], max_features: float | str) -> Iterator[tuple[Unit, list[float]]]:
        """Each unit with the accuracy of its cells, a batch at a time so that an interrupt loses little."""
        executor, step = self._executor, _UNITS_PER_SLOT * self._executor.slots
        for start in range(0, len(units), step):
            batch = units[start : start + step]
            # Wrapped, because Dask would search a bare tuple or list for keys.
            orders = [_Order(unit) for unit in batch]
            surveys = executor.run(None, _survey_half, [(self._sample, order) for order in orders])
            orders = [
                _Order(unit, _choose(unit, n_usable, quality, max_features))
                for unit, (n_usable, quality) in zip(batch, surveys, strict=True)
            ]
            results = executor.run(None, _test_cells, [(self._sample, order) for order in orders])
            yield from zip(batch, results, strict=True)


class _Order:
    """A unit, and once they are chosen the subspaces of each of its cells but the forests."""

    def __init__(self, unit: Unit, subspaces: dict[Cell, np.ndarray] | None = None) -> None:
        self.unit, self.subspaces = unit, subspaces or {}


def _read_sample(dataset: Dataset, target: Target, max_rows: int | None) -> Sample:
    features = dataset.readable()
    block = dataset.read(features)
    values = block.columns().floats()[screen(dataset, features, block)[0]]
    rows = np.flatnonzero(~np.isnan(values).any(axis=0))
    if not len(values) or len(rows) < 4 or len(np.unique(target.codes[rows])) < 2:
        raise DsubError(
            f"{dataset.table.origin} has {len(values):,} usable features and {len(rows):,} rows without a "
            "null; a study needs one feature, and four such rows of two classes"
        )
    rows = rows[RowSampling(max_rows).rows(target.codes[rows], [0], 1)[0]]
    return Sample(np.take(values, rows, axis=1), target.take(rows))


def _survey_half(sample: Sample, order: _Order) -> tuple[int, dict[str, np.ndarray]]:
    """The number of usable features, and their quality by each measure that the unit needs."""
    train, _ = sample.halves(order.unit.fold)
    learner = learner_class(order.unit.learner)()
    measures = {cell.quality for cell in order.unit.cells if cell.quality and len(train.columns)}
    return len(train.columns), {measure: measure_columns(measure, *train, learner) for measure in measures}


def _choose(
    unit: Unit, n_usable: int, quality: dict[str, np.ndarray], max_features: float | str
) -> dict[Cell, np.ndarray]:
    size = subspace_size(max_features, n_usable)
    chosen = {}
    for cell in unit.cells:
        if cell.method == RANDOM:
            chosen[cell] = np.asarray(draw_subspaces(np.arange(n_usable), cell.k, size, unit.fold))
        elif cell.quality is not None and cell.alpha is not None:
            chosen[cell] = select_subspaces(quality[cell.quality], cell.k, size, cell.alpha)
    return chosen


def _test_cells(sample: Sample, order: _Order) -> list[float]:
    unit = order.unit
    train, test = sample.halves(unit.fold)
    members, teams = _distinct_members(order.subspaces, unit.learner in _PLACED_LEARNERS)
    votes = _member_votes(learner_class(unit.learner)(), members, train, test)
    predicted = _forest_predictions([cell for cell in unit.cells if cell.method == FOREST], unit, train, test)
    shares = np.empty((len(test.target), train.target.n_classes))
    for cell, team in teams.items():
        write_shares(count_votes(votes[team], train.target.n_classes), train.target.priors, shares)
        predicted[cell] = shares.argmax(axis=1)
    return [float(np.mean(predicted[cell] == test.target.codes)) for cell in unit.cells]


def _distinct_members(
    subspaces: dict[Cell, np.ndarray], placed: bool
) -> tuple[list[Member], dict[Cell, list[int]]]:
    """The members that need training, and which of them vote in each cell."""
    numbers: dict[tuple[int, bytes], int] = {}
    teams = {
        cell: [
            numbers.setdefault((place * placed, columns.tobytes()), len(numbers))
            for place, columns in enumerate((rows if placed else np.sort(rows, axis=1)).astype(np.int64))
        ]
        for cell, rows in subspaces.items()
    }
    return [Member(place, np.frombuffer(columns, np.int64).copy()) for place, columns in numbers], teams


def _member_votes(learner: Learner, members: list[Member], train: Half, test: Half) -> np.ndarray:
    votes = np.empty((len(members), len(test.target)), np.int32)
    prepared = learner.prepare(*train)
    for first in range(0, len(members), _MEMBERS_AT_ONCE):
        group = members[first : first + _MEMBERS_AT_ONCE]
        subspaces = [member.columns for member in group]
        layout = Layout.of(subspaces, train.columns.n_categories, train.target.n_classes)
        arrays = learner.train(prepared, train.target, group)
        votes[first : first + len(group)] = learner.trial_votes(arrays, layout, test.columns)
    return votes


def _forest_predictions(cells: list[Cell], unit: Unit, train: Half, test: Half) -> dict[Cell, np.ndarray]:
    if not cells:
        return {}
    forest, predicted = RandomForestClassifier(random_state=unit.fold, warm_start=True), {}
    for cell in sorted(cells, key=attrgetter("k")):
        forest.set_params(n_estimators=cell.k).fit(train.columns.values.T, train.target.codes)
        predicted[cell] = forest.predict(test.columns.values.T)
    return predicted
