"""`dsub-dask inspect`"""

from typing import Annotated

import typer

from dsub_dask.cli.options import ModelPath, Report, StorageOptions
from dsub_dask.cli.output import Output
from dsub_dask.cli.summary import note_cautions, show_model
from dsub_dask.credentials import public_url
lazy from dsub_dask.analysis.report import write_report
lazy from dsub_dask.model.file import load_ensemble
lazy from dsub_dask.model.summary import summarise


def inspect(
    model: ModelPath,
    storage: StorageOptions,
    out: Output,
    top: Annotated[int, typer.Option(metavar="N", min=0, help="How many features to list.")] = 10,
    report: Report = None,
) -> None:
    """Show what a model file holds."""
    ensemble = load_ensemble(model, storage.storage)
    if report is not None:
        write_report(ensemble, report, storage_options=storage.storage)
    summary = {"model": public_url(model)} | summarise(ensemble, top)
    note_cautions(summary, out)
    if out.result(summary):
        show_model(summary, out)
