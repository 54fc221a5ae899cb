"""`dsub-dask rank`"""

from typing import Annotated, Any

import typer

from dsub_dask.cli.options import ColumnOptions, Data, Label, ModelOptions
from dsub_dask.cli.output import Output
from dsub_dask.cli.running import RunOptions
from dsub_dask.credentials import public_url
from dsub_dask.errors import DsubError
lazy from dsub_dask.analysis import ranking
lazy from dsub_dask.analysis.records import records
lazy from dsub_dask.data.export import check_export, export_frame

_LISTED = 20

# The model options that change a feature's quality.
_SCORING_OPTIONS = ("method", "quality", "estimator", "param", "class_weight")


def rank(
    data: Data,
    label: Label,
    columns: ColumnOptions,
    parameters: ModelOptions,
    running: RunOptions,
    out: Output,
    top: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="How many to print; by default 20, and all with --json."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write all scores to this Parquet file."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")] = False,
) -> None:
    """Rank all features by quality or, with another --method, by that model's importances."""
    source = columns.source(data)
    if output is not None:
        check_export(output, source, overwrite)
    measure, arguments = _ranking_arguments(parameters, running.n_jobs, not out.quiet)
    with running.connected():
        table = ranking.rank(
            source, label, sample_weight=columns.sample_weight, groups=columns.group, **arguments
        )
    if output is not None:
        export_frame(table, output, columns.storage)
        output = public_url(output)
    rows = records(table[: _LISTED if top is None and not out.json else top])
    n_usable = int(table["score"].count())
    summary = {"measure": measure, "n_features": len(table), "n_usable": n_usable, "output": output}
    if out.result(summary | {"features": rows}):
        out.facts(
            {"features": f"{len(table):,} given, {n_usable:,} usable"}
            | ({"scores": output} if output else {})
        )
        cells = ([row["rank"], row["feature"], row["score"]] for row in rows)
        out.table("Best features", ["rank", "feature", measure], cells)


def _ranking_arguments(parameters: ModelOptions, n_jobs: int, verbose: bool) -> tuple[str, dict[str, Any]]:
    """What the scores are called, and the arguments of `rank` that give them."""
    if parameters.method != "ds":
        return "importance", {"model": parameters.classifier(n_jobs, verbose)}
    for name, value in vars(parameters).items():
        if value is not None and name not in _SCORING_OPTIONS:
            raise DsubError(f"--{name.replace('_', '-')} has no effect on a feature's quality; leave it out")
    parameters.quality = parameters.quality or "mutual_info"
    parameters.estimator = "tree" if parameters.estimator in (None, "auto") else parameters.estimator
    given = parameters.classifier(n_jobs, verbose).get_params()
    return parameters.quality, {
        name: given[name] for name in ("quality", "estimator", "class_weight", "n_jobs", "verbose")
    }
