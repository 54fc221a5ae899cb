"""Where a process keeps the columns that RaSE's candidates read.

The candidates of one member reach all over the table, so no task could be given a small part of it. Each
process therefore decodes and prepares the table once, and spills it to a temporary file if it is large.
"""

import io
import tempfile
import threading
import weakref
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np

from dsub_dask.data.dataset import Dataset
from dsub_dask.methods.rase.candidates import Candidates
from dsub_dask.methods.rase.criterion import Criterion, Sheet, products
from dsub_dask.methods.runs import run_starts

_PREPARED_VALUES = 1 << 19
_LOADED_BYTES = 8 << 20
_CACHE_BYTES = 32 << 20


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to fill a store.

    Attributes
    ----------
    blocks : list of int64 arrays
        The usable features, in the runs in which to read them. Candidates count them from 0.
    budget : int
        The bytes that may stay in memory.
    n_pairs : int
        About how many pairs of features this process will look at.
    """

    criterion: Criterion
    blocks: list[np.ndarray]
    budget: int
    n_pairs: int


class Store:
    """Filled by the first task that uses it. A copy sent to another process arrives empty."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._lock = threading.Lock()
        self._sheet: Sheet | None = None
        self._file: Any = None

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), (self.recipe,)

    def judge(self, dataset: Dataset, candidates: Candidates) -> np.ndarray:
        with self._lock:
            sheet = self._sheet = self._sheet or self._fill(dataset)
        criterion, places = self.recipe.criterion, None
        if criterion.is_costly:
            candidates, places = candidates.distinct()
        if self._file is None:
            values = criterion.judge(sheet, candidates)
        else:
            parts = candidates.parts(_LOADED_BYTES // int(self._offsets[-1] // len(sheet.counts)))
            values = np.concatenate([criterion.judge(self._load(sheet, held), part) for held, part in parts])
        return values if places is None else values[places]

    def _fill(self, dataset: Dataset) -> Sheet:
        """The sheet of all the features; without its vectors if those went to the file."""
        recipe, step = self.recipe, max(1, _PREPARED_VALUES // dataset.n_rows)
        stream: Any = io.BytesIO()
        counts, n_categories = [], []
        for features in recipe.blocks:
            columns = dataset.read(features).columns()
            for start in range(0, len(columns), step):
                part = recipe.criterion.prepare(columns.take(slice(start, start + step)))
                counts.append(part.counts)
                n_categories.append(part.n_categories)
                stream.write(np.ascontiguousarray(part.vectors).data)
                if isinstance(stream, io.BytesIO) and stream.tell() > recipe.budget:
                    stream = self._spill(stream)
        sheet = Sheet(part.vectors[:0].copy(), np.concatenate(counts), np.concatenate(n_categories))
        width = part.vectors.shape[1]
        if not isinstance(stream, io.BytesIO):
            self._file, self._offsets = stream, 8 * width * run_starts(sheet.counts)
            return sheet

        sheet = replace(sheet, vectors=np.frombuffer(stream.getbuffer()).reshape(-1, width))
        bounds, n_terms = recipe.criterion.bounds, len(sheet.vectors)
        cache_bytes = 8 * (len(bounds) - 1) * n_terms * n_terms
        if 0 < cache_bytes <= min(_CACHE_BYTES, recipe.budget) and n_terms * n_terms // 2 < recipe.n_pairs:
            return replace(sheet, table=products(sheet.vectors, bounds, sheet.table, np.arange(n_terms)))
        return sheet

    def _spill(self, written: io.BytesIO) -> Any:
        # Read rather than mapped: mapped pages would count against the worker's memory limit.
        file = tempfile.TemporaryFile(dir=dask.config.get("temporary-directory", None))  # noqa: SIM115
        weakref.finalize(self, file.close)
        file.write(written.getbuffer())
        return file

    def _load(self, sheet: Sheet, features: np.ndarray) -> Sheet:
        counts = sheet.counts[features]
        vectors, starts = np.empty((counts.sum(), sheet.vectors.shape[1])), run_starts(counts).tolist()
        with self._lock:
            for place, offset in enumerate(self._offsets[features].tolist()):
                self._file.seek(offset)
                self._file.readinto(vectors[starts[place] : starts[place + 1]].data)
        return Sheet(vectors, counts, sheet.n_categories[features])
