"""`dsub-dask fit`"""

from typing import Annotated

import typer

from dsub_dask.cli.options import ColumnOptions, Data, Label, ModelOptions, Report
from dsub_dask.cli.output import Output
from dsub_dask.cli.running import RunOptions
from dsub_dask.cli.summary import note_cautions, show_model
from dsub_dask.credentials import public_url
lazy from dsub_dask.analysis.report import write_report
lazy from dsub_dask.model.summary import summarise
lazy from dsub_dask.storage.writing import check_destination


def fit(
    data: Data,
    label: Label,
    output: Annotated[str, typer.Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    columns: ColumnOptions,
    parameters: ModelOptions,
    running: RunOptions,
    out: Output,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="DIR", help="Keep finished work here, and reuse it in a later run.")
    ] = None,
    report: Report = None,
) -> None:
    """Fit an ensemble on Parquet data, and save it."""
    check_destination(output, "model", columns.storage)
    if report is not None:
        check_destination(report, "report", columns.storage)
    model = parameters.classifier(running.n_jobs, verbose=not out.quiet)
    with running.connected():
        model.fit(columns.source(data), label, columns.sample_weight, columns.group, checkpoint=checkpoint)
    model.save(output, columns.storage)
    if report is not None:
        write_report(model, report, storage_options=columns.storage)
    summary = {"model": public_url(output)} | summarise(model.ensemble_) | {"left_out": model.left_out_}
    note_cautions(summary, out)
    if out.result(summary):
        show_model(summary, out)
