"""`dsub-dask fit`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from dsub_dask.cli.options import ColumnOptions, Data, Label, ModelOptions, Report
from dsub_dask.cli.output import Output
from dsub_dask.cli.running import RunOptions
from dsub_dask.cli.summary import note_cautions, show_model
from dsub_dask.errors import DsubError
lazy from dsub_dask.analysis.report import write_report
lazy from dsub_dask.model.summary import summarise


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
    _check_destination(output)
    model = parameters.classifier(running.n_jobs, verbose=not out.quiet)
    with running.connected():
        model.fit(columns.source(data), label, columns.sample_weight, columns.group, checkpoint=checkpoint)
    model.save(output, columns.storage)
    if report is not None:
        write_report(model, report)
    summary = {"model": output} | summarise(model.ensemble_) | {"left_out": model.left_out_}
    note_cautions(summary, out)
    if out.result(summary):
        show_model(summary, out)


def _check_destination(output: str) -> None:
    """Refuse before the long work what would fail after it, or would overwrite data."""
    if "://" in output:
        return
    path = Path(output).expanduser().absolute()
    if path.is_dir():
        raise DsubError(f"{output} is a folder; give the name of a model file")
    if path.is_file():
        with path.open("rb") as existing:
            if existing.read(4) == b"PAR1":
                raise DsubError(
                    f"{output} is a Parquet file, which the model would replace; choose another name"
                )
    folder = next(parent for parent in path.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise DsubError(f"cannot write {output}: {folder} is not a writable folder")
