"""Score Parquet data into Parquet files, in a way that can be interrupted and resumed."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from dsub_dask.credentials import public_url
from dsub_dask.data.binding import bind
from dsub_dask.data.dataset import warn_of_order
from dsub_dask.data.output import AGREEMENT, ScoreColumns, check_no_clash
from dsub_dask.data.output_place import Place
from dsub_dask.data.output_staging import Staging, open_staging
from dsub_dask.data.parquet import open_parquet
from dsub_dask.data.source import ParquetSource, as_parquet_source, name_list
from dsub_dask.errors import DsubError, check_number
from dsub_dask.model.ensemble import Ensemble
from dsub_dask.model.file import ensemble_of
from dsub_dask.model.summary import class_labels
from dsub_dask.pipeline.executor import Executor, open_executor
from dsub_dask.pipeline.score_plan import plan_targets, run_name
from dsub_dask.pipeline.score_tasks import TALLIED, Choices, Scoring, join_pieces, score_piece
from dsub_dask.storage.paths import PathLike


def score_parquet(
    model: Any,
    data: ParquetSource | PathLike | Sequence[PathLike],
    output: PathLike,
    keep: str | Sequence[str] | None = (),
    proba: bool = False,
    overwrite: bool = False,
    resume: bool = False,
    *,
    agreement: bool = False,
    threshold: float | None = None,
    n_jobs: int | None = -1,
    verbose: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Write a prediction for each row of `data`, on the active `distributed.Client` or `n_jobs` threads.

    Parameters
    ----------
    model : fitted classifier, or the path of a model file
    data : Parquet data
        A file, folder, glob, list, URL or `ParquetSource`. Only the columns used or kept are read.
    output : path or URL
        A folder, which gets one file for each input file; or one file, if the name ends in ``.parquet``.
    keep : list of str
        Input columns to copy. A partition column of a folder stays in the paths.
    proba : bool
        Add the column ``proba_<class>`` for each class.
    overwrite, resume : bool
        Replace what an earlier run wrote, or finish it. With neither, an existing output is refused.
    agreement : bool
        Add the column ``agreement``: the share of the members that vote for the predicted class.
    threshold : float, optional
        With two classes, predict the second in sorted order where its probability is above this.
    n_jobs : int
    verbose : bool
        Show progress bars on stderr.
    storage_options : dict, optional
        For the fsspec file system of `output`, and of `model` and `data` where they are plain URLs.

    Returns
    -------
    dict
        ``output``, ``fingerprint``, ``n_files``, ``n_rows``, ``class_counts`` (by label as text), the
        input values that were null (``n_nulls``), infinite (``n_infinite``) or an unseen category
        (``n_unseen``), the rows that an earlier attempt had scored (``n_resumed``), and the files in the
        output that this tool did not write (``foreign_files``).
    """
    if overwrite and resume:
        raise DsubError("give overwrite or resume, not both")
    ensemble = ensemble_of(model, storage_options)
    if threshold is not None:
        threshold = check_number("threshold", threshold, 0, 1)
        if len(ensemble.classes) != 2:
            raise DsubError(f"a threshold needs two classes, but the model has {len(ensemble.classes):,}")
    source = as_parquet_source(data)
    if source is None:
        raise DsubError(f"data must name Parquet files, not be a {type(data).__name__}; use model.predict")
    if source is not data:
        source = ParquetSource(source.path, storage_options=storage_options)
    choices = Choices(list(dict.fromkeys(name_list(keep))), bool(proba), bool(agreement), threshold)
    with open_executor(n_jobs, verbose) as executor:
        scoring = _prepare(ensemble, source, Place.at(output, storage_options), choices)
        executor.require_path(scoring.table.footers.filesystem, scoring.table.files[0].path)
        names = [target.name for target in scoring.targets]
        with open_staging(scoring.place, scoring.run, names, overwrite, resume) as staging:
            tally, n_resumed = _stage_files(scoring, staging, executor)
            labels = class_labels(ensemble.classes)
            summary = {
                "fingerprint": ensemble.fingerprint,
                "n_files": len(names),
                **{name: tally[name] for name in TALLIED},
                "class_counts": {str(label): tally[str(code)] for code, label in enumerate(labels)},
            }
            staging.publish(summary)
    return {
        "output": public_url(os.fspath(output)),
        **summary,
        "n_resumed": n_resumed,
        "foreign_files": staging.foreign,
    }


def _prepare(ensemble: Ensemble, source: ParquetSource, place: Place, choices: Choices) -> Scoring:
    """Make every check that needs no more than the footers."""
    used = ensemble.features.take(np.unique(ensemble.features.columns_of(ensemble.inputs))).names
    table = open_parquet(source, None if used is None else [*used, *choices.keep])
    targets = plan_targets(table, ensemble, place.single)
    place.check_apart(source, [file.path for file in table.files], [target.name for target in targets])
    binding = bind(ensemble, table)
    if place.single:
        warn_of_order(table)

    figures = [f"proba_{label}" for label in class_labels(ensemble.classes)] if choices.proba else []
    figures += [AGREEMENT] if choices.agreement else []
    keys = [set() if place.single else set(part.file.partition) for part in table.parts]
    check_no_clash(figures, choices.keep, set.union(*keys))
    # Readers take a partition column from the paths, and most refuse to find it in the files as well.
    in_paths = set.intersection(*keys)
    choices = replace(choices, keep=[name for name in choices.keep if name not in in_paths])
    columns = ScoreColumns.of(
        table.kept_schema(choices.keep), ensemble.classes, figures, ensemble.fingerprint
    )
    run = run_name(ensemble, table, targets, list(astuple(choices)))
    return Scoring(ensemble, table, binding, choices, columns, place, targets, run)


def _stage_files(scoring: Scoring, staging: Staging, executor: Executor) -> tuple[Counter[str], int]:
    """Make the files that no earlier attempt has; return the run's tally and the rows that were reused."""
    tallies: defaultdict[int, Counter[str]] = defaultdict(Counter)
    unscored, unjoined = [], []
    for file, target in enumerate(scoring.targets):
        if (tally := staging.finished(file)) is not None:
            tallies[file].update(tally)
            continue
        unjoined += [file] if len(target.pieces) > 1 else []
        for piece in range(len(target.pieces)):
            if (tally := staging.finished(file, piece)) is None:
                unscored.append((file, piece))
            tallies[file].update(tally)
    n_resumed = sum(tally["n_rows"] for tally in tallies.values())

    if unscored or unjoined:
        shared = executor.share(scoring)
        # With fewer tasks than threads, as for one large row group, each task takes its part of the rest.
        threads = -(-executor.threads // max(1, len(unscored)))
        calls = [(shared, file, piece, threads) for file, piece in unscored]
        for (file, _), tally in zip(unscored, executor.run("Scoring rows", score_piece, calls), strict=True):
            tallies[file].update(tally)
        if unjoined:
            executor.run(
                "Joining pieces", join_pieces, [(shared, file, dict(tallies[file])) for file in unjoined]
            )
    total = Counter[str]()
    for tally in tallies.values():
        total.update(tally)
    return total, n_resumed
