"""`dsub-dask evaluate`"""

from typing import Annotated

import typer

from dsub_dask.cli.options import ColumnOptions, Label, ModelOptions, Report
from dsub_dask.cli.output import Output
from dsub_dask.cli.running import RunOptions
from dsub_dask.errors import DsubError
lazy from dsub_dask.analysis import evaluation
lazy from dsub_dask.analysis.metrics import Evaluation
lazy from dsub_dask.analysis.records import records
lazy from dsub_dask.analysis.report import write_report
lazy from dsub_dask.estimators.loading import load
lazy from dsub_dask.storage.kinds import file_kind
lazy from dsub_dask.storage.paths import locate
lazy from dsub_dask.storage.writing import check_destination

_LISTED_CLASSES = 30
_MATRIX_CLASSES = 10


def evaluate(
    data: Annotated[
        list[str],
        typer.Argument(
            metavar="[MODEL] DATA...", help="A model file, if any; then Parquet data.", show_default=False
        ),
    ],
    label: Label,
    columns: ColumnOptions,
    parameters: ModelOptions,
    running: RunOptions,
    out: Output,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="The model file to test.")
    ] = None,
    cv: Annotated[
        int | None, typer.Option("--cv", metavar="N", min=2, help="Folds; 5 if there is no model file.")
    ] = None,
    report: Report = None,
) -> None:
    """Test a saved model on labelled data, or cross-validate the options of a fit."""
    if model is None and file_kind(*locate(data[0], columns.storage)) == "model":
        model, *data = data
    if not data:
        raise DsubError(f"{model} is a model file; give the labelled data after it")
    if report is not None:
        check_destination(report, "report", columns.storage)
    if model is None:
        classifier = parameters.classifier(running.n_jobs, verbose=False)
    else:
        for name in (
            name for name, value in vars(parameters).items() if value != getattr(ModelOptions, name)
        ):
            raise DsubError(
                f"--{name.replace('_', '-')} does not apply to a saved model; leave one of them out"
            )
        classifier = load(model, columns.storage)
    classifier.set_params(n_jobs=running.n_jobs, verbose=not out.quiet)
    source, weight = columns.source(data), columns.sample_weight
    with running.connected():
        result = evaluation.evaluate(
            classifier, source, label, cv=cv, groups=columns.group, sample_weight=weight
        )
        if report is not None and model is None:
            classifier.fit(source, label, weight, columns.group)  # The page describes a model of all rows.
    if report is not None:
        write_report(classifier, report, result, columns.storage)
    if result.unseen:
        listed = ", ".join(map(repr, result.unseen[:5])) + ", ..." * (len(result.unseen) > 5)
        out.note(
            f"{len(result.unseen):,} label(s) were not seen in fitting ({listed}); their rows count as errors"
        )
    if out.result(result.to_dict() if out.json else None):
        _show(result, out)


def _show(result: Evaluation, out: Output) -> None:
    facts, folds = (
        {"rows": f"{result.n_rows:,}", "majority class": result.baseline["class"]},
        result.fold_accuracy,
    )
    if folds:
        facts["folds"] = f"{len(folds)}, with accuracy from {min(folds):.4f} to {max(folds):.4f}"
    out.facts(facts)
    out.table("Overall", ["", "model", "majority baseline"], result.headline())
    classes = result.per_class.nlargest(_LISTED_CLASSES, "rows").sort_index()
    part = f" (the {len(classes)} most common; --json has all)" * (len(classes) < len(result.classes))
    out.table(f"By class{part}", list(classes), (list(row.values()) for row in records(classes)))
    names, counts = result.commonest(_MATRIX_CLASSES)
    part = f" (the {len(names)} most common classes)" * (len(names) < len(result.classes))
    rows = ([name, *row] for name, row in zip(names, counts.tolist(), strict=True))
    out.table(f"Confusion matrix, true down and predicted across{part}", ["", *names], rows)
