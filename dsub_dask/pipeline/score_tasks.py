"""The tasks of a scoring run: score one piece into the staging folder, and join the pieces of a file."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import numpy as np

from dsub_dask.data.binding import Binding
from dsub_dask.data.output import ScoreColumns, Stamp
from dsub_dask.data.output_place import Place
from dsub_dask.data.output_staging import staged_name
from dsub_dask.data.parquet import ParquetTable
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.pipeline.score_plan import Piece, Target
from dsub_dask.storage.writing import replacing_on

# One call of the model takes in, and gives back, at most about this many values.
_SLICE_VALUES = 1 << 21

# A tally holds the counts of the summary by these names, and each class's count by its position as text.
TALLIED = ("n_rows", "n_nulls", "n_infinite", "n_unseen")


@dataclass(frozen=True)
class Choices:
    """The options that decide what a scored file holds."""

    keep: list[str]
    proba: bool
    agreement: bool
    threshold: float | None


@dataclass(frozen=True, eq=False)
class Scoring:
    """All that the tasks of one run need. It goes to each worker once."""

    ensemble: Ensemble
    table: ParquetTable
    binding: Binding
    choices: Choices
    columns: ScoreColumns
    place: Place
    targets: list[Target]
    run: str

    def stage(self, file: int, piece: int | None, tables: Iterable[Any], tally: Counter[str]) -> Counter[str]:
        path = self.place.staged(staged_name(self.run, file, piece))
        with replacing_on(self.place.filesystem, path) as stream:
            self.columns.write(stream, tables, Stamp(self.run, self.targets[file].name, tally), piece is None)
        return tally


def score_piece(scoring: Scoring, file: int, piece: int, threads: int) -> Counter[str]:
    """A file's only piece is staged as the file itself. `threads` may vote while this one reads."""
    pieces, tally = scoring.targets[file].pieces, Counter[str]()

    def tables() -> Iterator[Any]:
        for table, counts in _in_order(_score_slice, _slices(scoring, pieces[piece]), threads):
            tally.update(counts)
            yield table

    return scoring.stage(file, piece if len(pieces) > 1 else None, tables(), tally)


def join_pieces(scoring: Scoring, file: int, tally: dict[str, int]) -> Counter[str]:
    def tables() -> Iterator[Any]:
        for piece in range(len(scoring.targets[file].pieces)):
            with scoring.place.open(scoring.place.staged(staged_name(scoring.run, file, piece))) as stream:
                yield from scoring.columns.read(stream)

    return scoring.stage(file, None, tables(), Counter(tally))


def _slices(scoring: Scoring, piece: Piece) -> Iterator[tuple[Scoring, np.ndarray, Any, int]]:
    """The arguments of `_score_slice` for each run of the piece's rows."""
    ensemble, choices = scoring.ensemble, scoring.choices
    layout, tile_rows = ensemble.layout, ensemble.predictor.tile_rows
    width = max(layout.n_inputs, layout.n_classes + layout.n_members * choices.agreement)
    step = max(1, _SLICE_VALUES // width // tile_rows) * tile_rows
    for block, kept in scoring.table.batches(
        piece.part, piece.start, piece.stop, scoring.binding.positions, choices.keep
    ):
        n_unseen = scoring.binding.encode(block)
        for start in range(0, block.values.shape[1], step):
            yield scoring, block.values[:, start : start + step], kept.slice(start, step), n_unseen
            n_unseen = 0
        del block  # Before the next is read: a wide one is large.


def _score_slice(
    scoring: Scoring, values: np.ndarray, kept: Any, n_unseen: int
) -> tuple[Any, dict[str, int]]:
    choices = scoring.choices
    ballot = scoring.ensemble.vote(values, keep_votes=choices.agreement)
    if choices.threshold is None:
        codes = ballot.shares.argmax(axis=1)
    else:
        codes = (ballot.shares[:, 1] > choices.threshold).astype(np.intp)
    figures = list(ballot.shares.T) if choices.proba else []
    if ballot.votes is not None:
        figures.append((ballot.votes == codes.astype(np.int32)).mean(axis=0))
    # Unseen categories reached the model as nulls.
    totals = len(codes), ballot.n_missing - n_unseen, ballot.n_infinite, n_unseen
    counts = {str(code): count for code, count in enumerate(np.bincount(codes).tolist()) if count}
    return scoring.columns.table(kept, codes, figures), counts | dict(zip(TALLIED, totals, strict=True))


def _in_order(function: Callable[..., Any], calls: Iterator[tuple], threads: int) -> Iterator[Any]:
    """The result of each call. Unlike a pool's `map`, this draws no more calls than are about to run."""
    if threads == 1:
        yield from starmap(function, calls)
        return
    running: deque[Future] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for call in calls:
            running.append(pool.submit(function, *call))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
