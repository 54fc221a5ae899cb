"""The paper's experiment, on any folder of Parquet data sets."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from dsub_dask import __version__
from dsub_dask.analysis.findings import Study
from dsub_dask.data.dataset import Training, open_table, open_training
from dsub_dask.data.files import find_files
from dsub_dask.data.source import ParquetSource, name_list
from dsub_dask.errors import DsubError, check_choice, check_integer, check_number
from dsub_dask.learners.table import LEARNERS
from dsub_dask.methods.quality import MEASURES
from dsub_dask.methods.sizes import check_max_features, check_member_count
from dsub_dask.pipeline.executor import open_executor
from dsub_dask.pipeline.progress import progress_bar
from dsub_dask.pipeline.study import DS, FOREST, N_FOLDS, RANDOM, Cell, Experiment, Unit
from dsub_dask.storage.paths import PathLike
from dsub_dask.storage.writing import replacing
lazy from dsub_dask.analysis.study_output import write_study

PAPER_LEARNERS = ("tree", "nb", "knn", "svm", "parzen", "kde", "gmm")
PAPER_SIZES = tuple(range(5, 51, 5))
PAPER_ALPHAS = tuple(tenths / 10 for tenths in range(11))


def study(
    folder: PathLike,
    output: PathLike,
    *,
    label: str | None = None,
    learners: Sequence[str] = PAPER_LEARNERS,
    measures: Sequence[str] = MEASURES,
    n_estimators: Sequence[int] = PAPER_SIZES,
    alphas: Sequence[float] = PAPER_ALPHAS,
    max_features: float | str = 0.5,
    max_rows: int | None = None,
    storage_options: dict[str, Any] | None = None,
    n_jobs: int | None = -1,
    verbose: bool = False,
) -> Study:
    """Compare DS with random subspaces and random forest by 5x2 cross-validation.

    As in the paper, rows with a null are dropped and text is coded as integers. Each data set must fit
    in one worker's memory.

    Parameters
    ----------
    folder : path or URL
        Each Parquet file or subfolder in it is one data set.
    output : path
        A local folder for the tables, the figures and the finished work. A later run computes only
        the ensembles that it does not find there for the same values.
    label : str, optional
        The label column; by default each data set's last.
    learners, measures, n_estimators, alphas : sequences
        The grid; by default the paper's.
    max_features : int, float or str, default=0.5
    max_rows : int, optional
        Use a fixed, stratified sample of this many rows of each larger data set.
    """
    grid: dict[str, list[Any]] = {
        "learners": [
            check_choice("a learner", name, LEARNERS) for name in dict.fromkeys(name_list(learners))
        ],
        "measures": [
            check_choice("a measure", name, MEASURES) for name in dict.fromkeys(name_list(measures))
        ],
        "n_estimators": sorted({check_member_count(k) for k in n_estimators}),
        "alphas": sorted({check_number("alpha", alpha, 0, 1) for alpha in alphas}),
    }
    for name in (name for name, values in grid.items() if not values):
        raise DsubError(f"{name} is empty; a study needs at least one")
    check_max_features(max_features)
    if max_rows is not None:
        check_integer("max_rows", max_rows, 4)
    if "://" in os.fspath(output):
        raise DsubError(f"a study writes to a local folder, not to {output}")
    trainings = _open_datasets(ParquetSource(folder, storage_options=storage_options), label)
    home = Path(output).expanduser()
    (home / "units").mkdir(parents=True, exist_ok=True)

    units = [Unit(name, fold, _cells(name, grid)) for name in grid["learners"] for fold in range(N_FOLDS)]
    rows, facts = [], []
    with (
        open_executor(n_jobs) as executor,
        progress_bar("Study", len(trainings) * len(units), verbose) as advance,
    ):
        for name, training in trainings.items():
            experiment = Experiment(executor, training, max_rows)
            store = _Store(home / "units", [__version__, experiment.facts.digest, repr(max_features)])
            pending = [unit for unit in map(store.remainder, units) if unit.cells]
            for _ in range(len(units) - len(pending)):
                advance()
            for unit, accuracies in experiment.run(pending, max_features):
                store.add(unit, accuracies)
                advance()
            facts.append({"dataset": name, **experiment.facts._asdict()})
            for unit in units:
                known = store.read(unit)
                rows += [(name, unit.learner, unit.fold, *cell, 100 * known[cell]) for cell in unit.cells]

    accuracy = pd.DataFrame(rows, columns=["dataset", "learner", "fold", *Cell._fields, "accuracy"])
    settings = grid | {"max_features": max_features, "max_rows": max_rows}
    result = Study(accuracy, pd.DataFrame(facts).drop(columns="digest"), settings)
    write_study(result, home)
    return result


def _cells(learner: str, grid: dict[str, list[Any]]) -> list[Cell]:
    baselines = (RANDOM, FOREST) if learner == "tree" else (RANDOM,)
    return [Cell(method, k) for method, k in product(baselines, grid["n_estimators"])] + [
        Cell(DS, k, measure, alpha)
        for measure, alpha, k in product(grid["measures"], grid["alphas"], grid["n_estimators"])
    ]


def _open_datasets(source: ParquetSource, label: str | None) -> dict[str, Training]:
    """Open them all first, so that a bad one is refused before the long work."""
    filesystem, files = find_files(source)
    members: dict[str, list[PathLike]] = {}
    for file in files:
        members.setdefault(file.relative.partition("/")[0], []).append(filesystem.unstrip_protocol(file.path))
    trainings = {}
    for entry, paths in members.items():
        table = open_table(replace(source, path=paths))
        stem = entry.removesuffix(".parquet")
        columns = [name for name in table.schema.names or [] if name not in table.schema.stored_index]
        trainings[entry if stem in members else stem] = open_training(table, label or columns[-1])
    return trainings


class _Store:
    """One JSON file for each unit, named for everything that its accuracies depend on."""

    def __init__(self, folder: Path, identity: list[str]) -> None:
        self._folder, self._identity = folder, identity

    def read(self, unit: Unit) -> dict[Cell, float]:
        try:
            return {
                Cell(*cell): float(accuracy) for *cell, accuracy in json.loads(self._path(unit).read_bytes())
            }
        except FileNotFoundError, TypeError, ValueError:  # A damaged unit is computed again.
            return {}

    def remainder(self, unit: Unit) -> Unit:
        known = self.read(unit)
        return unit._replace(cells=[cell for cell in unit.cells if cell not in known])

    def add(self, unit: Unit, accuracies: list[float]) -> None:
        known = self.read(unit) | dict(zip(unit.cells, accuracies, strict=True))
        with replacing(self._path(unit)) as stream:
            stream.write(json.dumps([[*cell, accuracy] for cell, accuracy in known.items()]).encode())

    def _path(self, unit: Unit) -> Path:
        key = hashlib.sha256(json.dumps(self._identity).encode()).hexdigest()[:24]
        return self._folder / f"{key}-{unit.learner}-{unit.fold}.json"
