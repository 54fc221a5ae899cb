"""RaSE's stages: rounds of judging candidates in tasks, and the threshold of the trained ensemble."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from dsub_dask.data.binding import known_categories
from dsub_dask.data.dataset import Dataset
from dsub_dask.learners.base import Learner
from dsub_dask.methods.rase.criterion import Criterion
from dsub_dask.methods.rase.draws import Urn, frequencies, weights_from_frequencies, weights_from_quality
from dsub_dask.methods.rase.search import best_subspaces
from dsub_dask.methods.rase.threshold import best_threshold
from dsub_dask.methods.sizes import subspace_size
from dsub_dask.methods.target import Target
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.plan import column_blocks
from dsub_dask.pipeline.rase_store import Recipe, Store

_STORED_SHARE = 0.2
_TASKS_PER_SLOT = 4
_VOTES_PER_TASK = 1 << 20


@dataclass(frozen=True, eq=False)
class Search:
    """The parameters of the search, as `RaSEClassifier` names them."""

    n_estimators: int
    n_candidates: int
    max_features: int | float | str
    n_iterations: int
    random_state: int


def choose_subspaces(
    job: Job, learner: Learner, criterion: Criterion, search: Search, quality: np.ndarray
) -> list[np.ndarray]:
    """The last round's subspaces. `quality` weighs the first round's draws, and is NaN where unusable."""
    executor, usable = job.executor, np.flatnonzero(~np.isnan(quality))
    max_size = _max_size(search.max_features, len(usable), learner, job.training.target)
    n_rounds = search.n_iterations + 1
    n_pairs = n_rounds * search.n_estimators * search.n_candidates * max_size**2 // (6 * executor.n_processes)
    recipe = Recipe(criterion, column_blocks(job, usable), int(_STORED_SHARE * executor.memory), n_pairs)
    store, reader = executor.share(Store(recipe)), job.reader(usable)
    n_tasks = min(search.n_estimators, _TASKS_PER_SLOT * executor.slots)
    groups = np.array_split(np.arange(search.n_estimators), n_tasks)

    weights = weights_from_quality(quality[usable], max_size)
    for iteration in range(n_rounds):
        urn = executor.share(Urn.of(weights, max_size, search.random_state, iteration))
        calls = [(reader, store, urn, members, search.n_candidates) for members in groups]
        found = executor.run(f"Round {iteration + 1} of {n_rounds}", _judge_candidates, calls)
        subspaces = [subspace for group in found for subspace in group]
        weights = weights_from_frequencies(frequencies(subspaces, len(usable)))
    return [usable[subspace] for subspace in subspaces]


def _max_size(max_features: int | float | str, n_usable: int, learner: Learner, target: Target) -> int:
    size = subspace_size(max_features, n_usable)
    if max_features != "auto":
        return size
    class_sizes = np.bincount(target.codes)
    n_rows = class_sizes[class_sizes > 0].min() if learner.name == "qda" else len(target)
    return min(math.isqrt(n_rows), n_usable)


def _judge_candidates(
    dataset: Dataset, store: Store, urn: Urn, members: np.ndarray, n_candidates: int
) -> list[np.ndarray]:
    return best_subspaces(urn, members, n_candidates, partial(store.judge, dataset))


def learn_threshold(job: Job, ensemble: Ensemble) -> float:
    """The threshold with the least training error. Tasks vote on runs of rows and return one share each."""
    executor, target = job.executor, job.training.target
    n_rows, task_bytes = len(target), executor.memory // (12 * executor.threads)
    for_memory = math.ceil(8 * n_rows * len(ensemble.inputs) / task_bytes)
    for_balance = min(executor.slots, n_rows * len(ensemble.layout.slots) // _VOTES_PER_TASK)
    runs = np.array_split(np.arange(n_rows), min(n_rows, max(for_memory, for_balance, 1)))
    reader, shared = job.reader(ensemble.inputs), executor.share(ensemble)
    calls = [(reader, shared, int(rows[0]), int(rows[-1]) + 1) for rows in runs]
    return best_threshold(np.concatenate(executor.run("Setting threshold", _second_shares, calls)), target)


def _second_shares(dataset: Dataset, ensemble: Ensemble, start: int, stop: int) -> np.ndarray:
    block = dataset.read(ensemble.inputs, np.arange(start, stop))
    block.recode(known_categories(ensemble.inputs, ensemble.categories))
    return ensemble.vote(block.values).shares[:, 1]
