"""`dsub-dask study`"""

from typing import Annotated, Any

import typer

from dsub_dask.cli.options import StorageOptions, parse_value
from dsub_dask.cli.output import Output
from dsub_dask.cli.running import RunOptions
from dsub_dask.errors import DsubError
lazy from dsub_dask.analysis import experiment
lazy from dsub_dask.analysis.findings import TITLES
lazy from dsub_dask.analysis.records import records
lazy from dsub_dask.analysis.study_output import formatted


def _listed(*names: str, help: str) -> Any:
    return typer.Option(*names, metavar="A,B,...", help=help, show_default=False)


def study(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Each file or subfolder is a data set.")],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="DIR", help="For the results; a later run resumes here.")
    ],
    storage: StorageOptions,
    running: RunOptions,
    out: Output,
    label: Annotated[
        str | None, typer.Option("--label", metavar="COL", help="By default each data set's last column.")
    ] = None,
    learners: Annotated[list[str] | None, _listed("--learners", help="By default the paper's seven.")] = None,
    measures: Annotated[list[str] | None, _listed("--measures", help="By default all three.")] = None,
    n_estimators: Annotated[
        list[str] | None, _listed("--n-estimators", "-k", help="Ensemble sizes; by default 5,10,...,50.")
    ] = None,
    alphas: Annotated[list[str] | None, _listed("--alphas", help="By default 0,0.1,...,1.")] = None,
    max_features: Annotated[str, typer.Option(metavar="N", help="Features for each member.")] = "0.5",
    max_rows: Annotated[
        int | None, typer.Option(metavar="N", help="A stratified sample of each larger data set.")
    ] = None,
) -> None:
    """Run the paper's experiment: DS against random subspaces and random forest, by 5x2 cross-validation."""
    if storage.key is not None:
        raise DsubError("--key does not apply to a study, which takes each file as one data set")
    lists = {"learners": learners, "measures": measures, "n_estimators": n_estimators, "alphas": alphas}
    grid: dict[str, Any] = {
        name: [parse_value(item.strip()) for item in ",".join(given).split(",")]
        for name, given in lists.items()
        if given
    }
    with running.connected():
        result = experiment.study(
            folder,
            output,
            label=label,
            max_features=parse_value(max_features),
            max_rows=max_rows,
            storage_options=storage.storage,
            n_jobs=running.n_jobs,
            verbose=not out.quiet,
            **grid,
        )
    tables = {name: records(getattr(result, name)) for name in ("datasets", *TITLES, "by_alpha", "ranks")}
    if out.result({"output": output, "settings": result.settings} | tables):
        out.facts({"data sets": len(result.datasets), "tables and figures": output})
        for name, title in TITLES.items():
            # All columns would not fit a terminal's width; summary.md has them.
            if len(table := getattr(result, name).filter(regex="^(?!.*w/t/l|friedman)")):
                out.table(title, [column.replace("_", " ") for column in table], formatted(table))
