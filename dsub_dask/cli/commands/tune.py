"""`dsub-dask tune`"""

from typing import Annotated, Any

import typer

from dsub_dask.cli.options import ColumnOptions, Data, Label, ModelOptions, parse_pairs, parse_value
from dsub_dask.cli.output import Output
from dsub_dask.cli.running import RunOptions
from dsub_dask.cli.summary import note_cautions
from dsub_dask.credentials import public_url
from dsub_dask.errors import DsubError
lazy from dsub_dask.analysis import tuning
lazy from dsub_dask.model.summary import summarise
lazy from dsub_dask.storage.writing import check_destination


def tune(
    data: Data,
    label: Label,
    grid: Annotated[
        list[str],
        typer.Option(
            "--grid",
            metavar="NAME=V1,V2",
            help="Values to try; repeatable. estimator__NAME is a parameter of the learner.",
        ),
    ],
    columns: ColumnOptions,
    parameters: ModelOptions,
    running: RunOptions,
    out: Output,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="MODEL", help="Fit the best on all rows, and save it."),
    ] = None,
    cv: Annotated[int, typer.Option("--cv", metavar="N", min=2, help="Folds.")] = 5,
    scoring: Annotated[
        str, typer.Option(metavar="NAME", help="accuracy, balanced_accuracy or auc.")
    ] = "accuracy",
) -> None:
    """Cross-validate every combination in a grid of parameters."""
    if output is not None:
        check_destination(output, "model", columns.storage)
    values = _parse_grid(grid)
    if parameters.param and "estimator" in values:
        raise DsubError(
            "the grid's learners would replace the one that --param sets; give --grid estimator__NAME=VALUE"
        )
    model = parameters.classifier(running.n_jobs, verbose=not out.quiet)
    with running.connected():
        result = tuning.tune(
            model,
            columns.source(data),
            label,
            values,
            cv=cv,
            scoring=scoring,
            groups=columns.group,
            sample_weight=columns.sample_weight,
            refit=output is not None,
        )
    if output is not None and (best := result.best_model) is not None:
        best.save(output, columns.storage)
        note_cautions(summarise(best.ensemble_) | {"left_out": best.left_out_}, out)
    rows = result.results.to_dict("records")
    output = output and public_url(output)
    summary = {"best_params": result.best_params, "best_score": result.best_score, "model": output}
    if out.result(summary | {"scoring": scoring, "cv": cv, "results": rows}):
        chosen = ", ".join(f"{name}={value}" for name, value in result.best_params.items())
        out.facts({"best": chosen, scoring: result.best_score} | ({"model": output} if output else {}))
        cells = (
            [row["rank"], *(str(row["params"][name]) for name in values), row["score"], row["std"]]
            for row in rows
        )
        out.table(f"Candidates, over {cv} folds", ["rank", *values, scoring, "std"], cells)


def _parse_grid(pairs: list[str]) -> dict[str, list[Any]]:
    """A name may be written as its option is, and given twice to add values."""
    grid: dict[str, list[Any]] = {}
    for pair in pairs:
        ((name, values),) = parse_pairs("--grid", [pair]).items()
        name = {"learner": "estimator", "k": "n_estimators"}.get(name, name.replace("-", "_"))
        grid.setdefault(name, []).extend(parse_value(value.strip()) for value in values.split(","))
    return grid
