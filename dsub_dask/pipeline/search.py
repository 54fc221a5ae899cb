"""Choose the learner, alpha and the subspace size by a deterministic inner cross-validation.

Tasks score features and train members. This process selects each fold's subspaces and judges the votes.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from dsub_dask.learners.base import Learner
from dsub_dask.methods.quality import CustomMeasure, Measure
from dsub_dask.methods.sampling import RowSampling
from dsub_dask.methods.search import Verdict, finalists, inner_splits, judge, ranked, sample_rows
from dsub_dask.methods.selection import select_subspaces
from dsub_dask.methods.terms import MAX_INDICATORS
from dsub_dask.model.features import Kind
from dsub_dask.pipeline.checkpoint import Checkpoint
from dsub_dask.pipeline.job import Job
from dsub_dask.pipeline.search_candidates import (
    Candidate,
    Extent,
    Request,
    candidate_learners,
    list_candidates,
)
from dsub_dask.pipeline.search_sample import Sample, SampleSurvey, survey_sample
from dsub_dask.pipeline.search_trials import Bench, Trial

RESULT_KEYS = ("learner", "alpha", "max_features", "score", "accuracy", "folds", "chosen")

# A candidate is judged by this many of its members, spread evenly over the ensemble.
TRIED_MEMBERS = 16

# Selection takes time with the square of the members, and more of them barely change what alpha does.
_MOST_SELECTED = 100


@dataclass(frozen=True, eq=False)
class Choice:
    """The search's outcome.

    Attributes
    ----------
    size : int or None
        None where the user's `max_features` stands.
    results : dict
        For each of `RESULT_KEYS`, a JSON value for each candidate that was judged. Empty if none was.
    """

    learner: Learner
    alpha: float
    size: int | None
    results: dict[str, list[Any]] = field(default_factory=dict)


def search(
    job: Job, request: Request, measure: Measure | np.ndarray, n_members: int, sampling: RowSampling
) -> Choice:
    """Settle what `request` leaves open, or take the outcome of an earlier search from the checkpoint."""
    if request.learner is not None and request.alpha is not None:
        return Choice(request.learner, request.alpha, None)
    training = job.training
    learners = candidate_learners(request, len(training.target), len(training.dataset.readable()))
    learners[0].check_classes(training.classes)
    checkpoint = Checkpoint()
    if not isinstance(measure, CustomMeasure):
        checkpoint = Checkpoint.of(job, "search", request, measure, n_members, sampling, training.groups)
    for facts, _ in checkpoint.entries():
        return Choice(learners[facts["learner"]], facts["alpha"], facts["size"], facts["results"])
    choice = _cross_validate(job, request, learners, measure, n_members, sampling)
    checkpoint.save(0, 0, vars(choice) | {"learner": learners.index(choice.learner)}, {})
    return choice


def _cross_validate(
    job: Job,
    request: Request,
    learners: list[Learner],
    measure: Measure | np.ndarray,
    n_members: int,
    sampling: RowSampling,
) -> Choice:
    """Data that cannot be cross-validated get the first of `learners`."""
    training, n_features = job.training, len(job.training.dataset.readable())
    unsearched = Choice(learners[0], 0.5 if request.alpha is None else request.alpha, None)
    rows, target = sample_rows(training.target, n_features)
    groups = training.groups if rows is None or training.groups is None else training.groups[rows]
    sample = Sample(rows, target, inner_splits(target.codes, groups))
    if not (sample.splits and n_features):
        return unsearched
    if isinstance(measure, np.ndarray) and measure.shape != (len(training.dataset.features),):
        return unsearched  # The fit refuses these scores.

    # Only the `accuracy` measure depends on the learner.
    scorers = learners if isinstance(measure, str) and measure == "accuracy" else learners[:1]
    shared = job.executor.share(sample)
    survey, blocks = survey_sample(job, sample, shared, measure, scorers)
    n_usable = int(np.count_nonzero(~np.isnan(survey.quality), axis=2).min())
    if not n_usable:
        return unsearched
    candidates = list_candidates(request, learners, n_usable, _extent(job, sample, survey, sampling))
    bench = Bench(job, sample, shared, blocks, sampling, min(n_members, _MOST_SELECTED))
    race = _Race(bench, survey, [learner.name for learner in learners], candidates)

    folds = range(len(sample.splits))
    n_first = max(1, len(folds) // 2)
    verdicts = race.run("Trying candidates", list(range(len(candidates))), folds[:n_first])
    if len(running := finalists(verdicts)) > 1 and folds[n_first:]:
        final = race.run("Trying finalists", running, folds[n_first:])
    else:
        final = {number: verdicts[number] for number in running}
    if not final:
        return unsearched
    best = ranked(final)[0]
    table = [
        (
            _label(candidates[number].learner),
            candidates[number].alpha,
            candidates[number].size,
            verdict.score,
            verdict.accuracy,
            len(race.votes[number]),
            number == best,
        )
        for number, verdict in (verdicts | final).items()
    ]
    results = {key: list(column) for key, column in zip(RESULT_KEYS, zip(*table, strict=True), strict=True)}
    winner = candidates[best]
    return Choice(
        winner.learner, winner.alpha, winner.size if request.max_features == "auto" else None, results
    )


@dataclass(frozen=True, eq=False)
class _Race:
    """Candidates go through the folds in order. `votes` holds each one's votes in those it has run.

    `learners` are names, the likeliest first. The survey has a quality for each, or one for all.
    """

    bench: Bench
    survey: SampleSurvey
    learners: list[str]
    candidates: list[Candidate]
    votes: dict[int, list[np.ndarray]] = field(default_factory=dict)

    def run(self, title: str, numbers: list[int], folds: range) -> dict[int, Verdict]:
        """Run further folds, and judge on all so far. A candidate whose learner refused one is left out."""
        found = self.bench.votes(title, self._trials(numbers, folds))
        sample = self.bench.sample
        tested = sample.target.take(np.concatenate([split.tested for split in sample.splits[: folds.stop]]))
        verdicts = {}
        for number in numbers:
            new = [votes for fold in folds if (votes := found[number, fold]) is not None]
            if len(new) == len(folds):
                self.votes.setdefault(number, []).extend(new)
                unlikely = self.candidates[number].learner.name != self.learners[0]
                verdicts[number] = judge(
                    np.hstack(self.votes[number]), tested, sample.target.priors, unlikely
                )
        return verdicts

    def _trials(self, numbers: list[int], folds: range) -> list[Trial]:
        """One selection serves all sizes at an alpha, since smaller subspaces are prefixes of larger."""
        n_members, executor = self.bench.n_members, self.bench.job.executor
        n_tried = min(TRIED_MEMBERS, n_members)
        members = np.arange(n_tried) * n_members // n_tried
        entries = []
        sizes: dict[tuple[int, int, float], int] = {}
        for fold, number in product(folds, numbers):
            candidate = self.candidates[number]
            scorer = self.learners.index(candidate.learner.name) if len(self.survey.quality) > 1 else 0
            key = scorer, fold, candidate.alpha
            sizes[key] = max(sizes.get(key, 0), candidate.size)
            entries.append((number, fold, candidate, key))

        def select(key: tuple[int, int, float]) -> np.ndarray:
            scorer, fold, alpha = key
            places = select_subspaces(self.survey.quality[scorer, fold], n_members, sizes[key], alpha)
            return self.survey.features[places[members]]

        with ThreadPoolExecutor(executor.threads if executor.is_local else None) as pool:
            selected = dict(zip(sizes, pool.map(select, sizes), strict=True))
        return [
            Trial(number, fold, candidate.learner, members, selected[key][:, : candidate.size])
            for number, fold, candidate, key in entries
        ]


def _extent(job: Job, sample: Sample, survey: SampleSurvey, sampling: RowSampling) -> Extent:
    training = job.training
    if sample.rows is None:
        n_features, n_categories = len(survey.features), survey.n_categories[survey.n_categories > 0]
        extra_terms = np.sort(np.minimum(n_categories - 1, MAX_INDICATORS))[::-1]
    else:  # The other rows may make any feature usable, and bring any number of categories.
        n_features = len(training.dataset.readable())
        extra_terms = np.full(np.count_nonzero(training.dataset.features.kinds == Kind.TEXT), MAX_INDICATORS)
    return Extent(
        n_features,
        extra_terms,
        sampling.size(len(training.target)),
        sampling.size(min(len(split.trained) for split in sample.splits)),
        int(np.count_nonzero(sample.target.class_totals)),
    )


def _label(learner: Learner) -> str:
    """The learner's name, or the class of the scikit-learn estimator that it wraps."""
    wrapped = learner.get_params(deep=False).get("estimator")
    return learner.name if wrapped is None else type(wrapped).__name__
