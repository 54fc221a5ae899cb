"""How a scoring run is cut into files and tasks, and the name by which a resumed run knows it.

Neither depends on the workers, so a run can be resumed on others.
"""

import hashlib
import json
import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dsub_dask.data.output_place import ITSELF
from dsub_dask.data.parquet import ParquetTable
from dsub_dask.errors import DsubError
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.model.summary import class_labels

# A task joins row groups until it has this many rows, or this many (row, slot) pairs.
PIECE_ROWS = 1 << 18
_PIECE_WORK = 1 << 27

# The pieces of one output file are joined by one task, so a longer input file gives several.
FILE_ROWS = 1 << 24


@dataclass(frozen=True)
class Piece:
    """The rows that one task scores: whole row groups of one part of the table."""

    part: int
    start: int
    stop: int


@dataclass(frozen=True)
class Target:
    """One output file, by its path within the output."""

    name: str
    pieces: list[Piece]


def plan_targets(table: ParquetTable, ensemble: Ensemble, single: bool) -> list[Target]:
    # Members that hold rows compare each new row with all of them.
    row_work = len(ensemble.layout.slots) * (64 if ensemble.predictor.holds_rows else 1)
    least = min(PIECE_ROWS, max(1, _PIECE_WORK // row_work))
    targets: list[Target] = []
    for part, shard in enumerate(table.parts):
        starts = table.row_groups(part)
        cuts = starts[_cuts(starts, least)]
        pieces = [Piece(part, start, stop) for start, stop in pairwise(cuts.tolist())]
        targets += _split(_visible(shard.file.relative), pieces, _cuts(cuts, FILE_ROWS))
    if single:
        return [Target(ITSELF, [piece for target in targets for piece in target.pieces])]
    name, count = Counter(target.name for target in targets).most_common(1)[0]
    if count > 1:
        raise DsubError(f"two input files would both be scored to {name}; rename one")
    return targets


def run_name(ensemble: Ensemble, table: ParquetTable, targets: list[Target], options: list[Any]) -> str:
    """One hash each for the model, the input and the options. Equal names mean equal output."""
    features, classes = ensemble.features, ensemble.classes
    columns = features.columns_of(ensemble.inputs)
    # The fingerprint leaves out all of these.
    binding = [features.labels(ensemble.inputs), features.kinds[columns].tolist(), ensemble.voting]
    labels = [class_labels(classes), "text" if classes.dtype.kind in "OU" else classes.dtype.name]
    files = [(file.path, file.relative, file.identity) for file in table.files]
    parts = [ensemble.fingerprint, binding, labels], [files, table.key], [options, repr(targets)]
    return "-".join(hashlib.sha256(json.dumps(part).encode()).hexdigest()[:16] for part in parts)


def _cuts(starts: np.ndarray, least: int) -> list[int]:
    """Positions in `starts`, from the first to the last, that leave runs of about `least` rows or more."""
    cuts, end = [0], len(starts) - 1
    while True:
        cut = int(np.searchsorted(starts, starts[cuts[-1]] + least))
        if cut >= end or 2 * (starts[end] - starts[cut]) < least:
            return [*cuts, end]
        cuts.append(cut)


def _split(name: str, pieces: list[Piece], cuts: list[int]) -> Iterator[Target]:
    stem, suffix = posixpath.splitext(name)
    for number, (first, last) in enumerate(pairwise(cuts)):
        # Padded, so that the parts are in order for readers that sort names as text.
        yield Target(name if len(cuts) == 2 else f"{stem}.part-{number:05}{suffix}", pieces[first:last])


def _visible(relative: str) -> str:
    """Readers skip a file whose name starts with a dot or an underscore."""
    folder, name = posixpath.split(relative)
    return posixpath.join(folder, f"scored{name}") if name.startswith((".", "_")) else relative
